"""Writes what `trace` and `report` print: exact totals, then each event's hottest functions."""

from collections.abc import Iterator

from ebpmu.analysis.function_ratios import FunctionRatios
from ebpmu.analysis.functions import Functions
from ebpmu.analysis.hotspots import (
    sampled_events,
)
from ebpmu.exporters.section_report import Table, section_reports
from ebpmu.exporters.text import calls, layout
from ebpmu.exporters.text.clocks import with_one_clock
from ebpmu.exporters.text.formatting import GAP, printable
from ebpmu.exporters.text.function_ratios import ratio_lines
from ebpmu.exporters.text.hotspots import event_lines
from ebpmu.exporters.text.processes import process_lines
from ebpmu.exporters.text.selection import selection_lines
from ebpmu.exporters.text.stat import stat_table
from ebpmu.exporters.text.thread_waits import thread_lines
from ebpmu.exporters.text.timeline import timeline_lines
from ebpmu.exporters.text.view import View
from ebpmu.exporters.text.warnings import closing_lines
from ebpmu.model.frames import Frame
from ebpmu.results.profile import Profile

_LEAST_FRAME_ROOM = 16


def profile_text(profile: Profile, most_rows: int, width: int, view: View = View()) -> str:
    """Returns the whole report. `most_rows` caps each table, and 0 shows all."""
    width = max(width, layout.LEAST_WIDTH)
    functions, reports = Functions(profile.frames), section_reports(profile).values()
    blocks = [layout.paragraph(list(selection_lines(profile)), width)]
    for report in reports:
        blocks.append(layout.paragraph(report.findings, width))
        blocks += (_table_lines(table, width) for table in report.tables(most_rows))
    if not profile.has_only_sections:
        counts = with_one_clock(profile)
        blocks.append(stat_table([counts], None, most_rows, width, profile.command).splitlines())
    blocks.append(timeline_lines(profile, width))
    if view.processes:
        blocks.append(process_lines(profile.counts, None, most_rows, width))
    blocks += _event_blocks(profile, functions, most_rows, width, view)
    of_sections = [line for report in reports for line in (*report.method, *report.warnings)]
    remarks = [*of_sections, *closing_lines(profile, view.is_verbose)]
    return layout.joined([*blocks, layout.paragraph(remarks, width)])


def _event_blocks(
    profile: Profile, functions: Functions, most_rows: int, width: int, view: View
) -> Iterator[list[str]]:
    callers = None if view.callers is None else calls.callers_finder(profile, functions, view.callers)
    if not (view.children or view.tree or callers):
        yield thread_lines(profile, functions, most_rows, width)
    for event in sampled_events(profile):
        if view.children:
            yield calls.children_lines(profile, functions, event, most_rows, width, view.sort)
        if view.tree:
            yield calls.tree_lines(profile, functions, event, most_rows, width)
        if callers:
            yield callers(event, most_rows, width)
        if not (view.children or view.tree or callers):
            yield event_lines(profile, functions, event, most_rows, width, view.sort)
    if not (view.tree or callers):
        yield ratio_lines(FunctionRatios(profile, functions), most_rows, width, view.sort)


def _table_lines(table: Table, width: int) -> list[str]:
    columns = list(zip(*table.rows, strict=True))
    texts = [column for column in columns if not any(isinstance(cell, Frame) for cell in column)]
    if len(texts) == len(columns):
        rows = [list(map(str, row)) for row in table.rows]
        return [*layout.wrapped(table.title, width), *layout.function_table(rows, len(columns) - 1, width)]
    taken = len(GAP) * (len(columns) - 1) + sum(max(len(str(cell)) for cell in each) for each in texts)
    room = (width - taken) // (len(columns) - len(texts))
    if room < _LEAST_FRAME_ROOM and (at := table.optional) is not None:
        narrower = [[*row[:at], *row[at + 1 :]] for row in table.rows]
        return _table_lines(table._replace(rows=narrower, optional=None), width)
    rows = [
        [layout.fit_frame(cell, room) if isinstance(cell, Frame) else printable(cell) for cell in row]
        for row in table.rows
    ]
    return [*layout.wrapped(table.title, width), *layout.aligned(rows, table.numbers % len(columns))]
