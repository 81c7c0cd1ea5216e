"""Writes a page that holds all it needs. Names reach it as JSON only, and its script shows them as text."""

import base64
import hashlib
import json
import shlex
from importlib.resources import files
from string import Template

from ebpmu.analysis.annotation.annotator import Annotator
from ebpmu.analysis.functions import Functions
from ebpmu.analysis.switches import is_wait
from ebpmu.exporters.html.boxes import Boxes
from ebpmu.exporters.html.code import annotated_code
from ebpmu.exporters.html.history import with_gap_steps
from ebpmu.exporters.html.samples import SampledFrames, stack_columns
from ebpmu.exporters.json import Document
from ebpmu.exporters.metric_report import reports_of
from ebpmu.exporters.section_report import SectionReport, section_reports
from ebpmu.exporters.text.clocks import with_one_clock
from ebpmu.exporters.text.formatting import printable
from ebpmu.exporters.text.layout import fit, fit_frame
from ebpmu.exporters.text.stat import footer_lines, shown_rows, table_cells
from ebpmu.exporters.text.thread_waits import thread_table
from ebpmu.exporters.text.warnings import FEW_SAMPLES, sampling_lines, split_caveats
from ebpmu.exporters.text.weights import kind_of
from ebpmu.model.counts import Sampling
from ebpmu.model.frames import Frame
from ebpmu.results.columns import Quantity
from ebpmu.results.profile import Profile

_SCRIPTS = (
    *("text", "columns", "tree", "samples", "steps", "search", "view", "layout", "inverted", "row_heights"),
    *("flame", "timeline", "hotspots", "code", "details", "findings", "topdown", "main"),
)
_FRAME_ROOM, _CELL_ROOM = 80, 120
_NO_STEPS = (
    "A stretch cannot be chosen, since this capture has its samples only as sums over the whole run. "
    "Those of formats 1 and 2 do; trace again."
)


def html_page(profile: Profile, most_rows: int, capture: str = "CAPTURE") -> str:
    """`capture` is the file's name in the commands that the page shows."""
    folder = files(__package__)
    script = "\n".join(['"use strict";', *((folder / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)])
    style = (folder / "style.css").read_text("utf-8")
    document = _page_data(profile, most_rows) | {"capture": printable(shlex.quote(capture))}
    # Without a "<" nothing in the data can end its element or begin a comment.
    data = json.dumps(document, separators=(",", ":")).replace("<", "\\u003c")
    return Template((folder / "page.html").read_text("utf-8")).substitute(
        script=script, script_hash=_digest(script), style=style, style_hash=_digest(style), data=data
    )


def _digest(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def _page_data(profile: Profile, most_rows: int) -> Document:
    profile, history = with_gap_steps(profile)
    functions, counts, selection = Functions(profile.frames), profile.counts, profile.selection
    boxes, frames = Boxes(functions), SampledFrames(profile, functions)
    facts = [f"{counts.time:%F %T} UTC", f"{counts.seconds:,.3f} s"]
    facts += (profile.machine.get(fact, "") for fact in ("cpu", "kernel"))
    _, *footnotes = *footer_lines([counts]), *sampling_lines(profile)  # the first repeats the facts
    grave, minor = split_caveats(profile)
    has_steps = counts.cpu_steps and all(bin_.steps for bin_ in profile.bins)
    sections = section_reports(profile)
    if table := thread_table(profile, functions, most_rows, _CELL_ROOM):
        sections["waits"] = SectionReport("Waits", (), lambda _: [table], dict)
    data: Document = {
        "target": printable(profile.target),
        "facts": [printable(str(fact)) for fact in facts if fact],
        "totals": table_cells([with_one_clock(profile)], None, most_rows),
        "footnotes": list(map(printable, footnotes)),
        "caveats": list(map(printable, grave)),
        "notes": list(map(printable, minor)),
        "fewSamples": FEW_SAMPLES,
        "hasStacks": profile.has_stacks,
        "isCut": bool(selection and (selection.time or history)),
        "history": history,
        "isFiltered": bool(selection and (selection.tasks or selection.code)),
        "whyNoStretch": None if has_steps else _NO_STEPS,
        "steps": [[tick.end_seconds, tick.seconds] for tick in profile.timeline],
        "events": [
            _event(profile, each) | {"columns": stack_columns(profile, each.event, boxes, frames)}
            for each in profile.sampling
        ],
        "boxes": boxes.all,
        **frames.fields(),
        "code": annotated_code(profile, Annotator(profile, functions), frames),
        "sections": [_section(*each, most_rows) for each in sections.items()],
    }
    for report in reports_of(counts):
        data |= report.page_fields(shown_rows([counts], None, most_rows), counts, profile.command)
    return data


def _section(name: str, report: SectionReport, most_rows: int) -> Document:
    def text(cell: str | Frame) -> str:
        return fit_frame(cell, _FRAME_ROOM) if isinstance(cell, Frame) else fit(cell, _CELL_ROOM)

    return {
        "name": name,
        "title": report.title,
        "findings": list(map(printable, (*report.findings, *report.warnings, *report.method))),
        "tables": [
            {"title": printable(title), "numbers": numbers, "rows": [list(map(text, row)) for row in rows]}
            for title, rows, numbers, _ in report.tables(most_rows)
        ],
    }


def _event(profile: Profile, sampling: Sampling) -> Document:
    event = sampling.event
    return {
        "name": printable(event),
        "reason": sampling.reason and printable(sampling.reason),
        "precision": sampling.precision and printable(sampling.precision),
        "isTime": kind_of(profile, event) == Quantity.TIME,
        "isWait": is_wait(profile, event),
        "isEstimate": 0 < (profile.counts.total.coverage[event] or 0) < 1,
        "counts": [tick.counts.get(event) for tick in profile.timeline],
    }
