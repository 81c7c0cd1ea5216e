"""Lays out what the trace of a row has found."""

import re
from functools import partial

from ebpmu.analysis.functions import Functions
from ebpmu.exporters.text.hotspots import event_lines
from ebpmu.exporters.text.layout import LEAST_WIDTH, wrapped
from ebpmu.exporters.text.warnings import caveats, sampling_lines
from ebpmu.results.profile import Profile
from ebpmu.ui.grid import Line
from ebpmu.ui.state import TRACE_SECONDS, TraceStatus

# The table's heading, titles, remainder and modules, of which one may wrap.
_TABLE_FRAME = 5
# Besides those, the status and two gaps.
_OTHER_LINES = _TABLE_FRAME + 3
_LONGER = re.compile(r"(choose a longer --time|trace for longer, raise -F or lower -c)$")


def findings_lines(findings: TraceStatus, width: int, height: int) -> list[Line]:
    lines: list[Line] = [[(_status(findings), "bold")], []]
    if findings.saving:
        lines[1:1] = [[(line, "cyan")] for line in wrapped(findings.saving, max(width, LEAST_WIDTH))]
        height -= len(lines) - 2
    width = max(width, LEAST_WIDTH)
    if findings.problem:
        return lines + [[(line, "yellow")] for line in wrapped(findings.problem, width)]
    return lines + _profile_lines(findings, findings.profile, width, height) if findings.profile else lines


def _status(findings: TraceStatus) -> str:
    if findings.heading:
        return findings.heading
    seconds = findings.profile.counts.seconds if findings.profile else 0
    if findings.is_running:
        return f"Tracing {findings.target}: {seconds:.0f} of {TRACE_SECONDS} s"
    if findings.problem:
        return f"Cannot trace {findings.target}"
    return f"Traced {findings.target} for {seconds:.0f} s"


def _profile_lines(findings: TraceStatus, profile: Profile, width: int, height: int) -> list[Line]:
    warnings = caveats(profile, is_verbose=False)
    if findings.heading:  # it names the stretch and the tasks, and the table has told of the events
        known = ("history of ", "filtered to ", "software events only", "cannot count ")
        warnings = [
            _LONGER.sub("+ widens the stretch", line) for line in warnings if not line.startswith(known)
        ]
    styled = ((warnings, "yellow"), (sampling_lines(profile), "dim"))
    remarks: list[Line] = [
        [(line, style)] for texts, style in styled for text in texts for line in wrapped(text, width)
    ][: height // 3]
    room = height - len(remarks) - _OTHER_LINES
    lines_for = partial(
        event_lines, profile, Functions(profile.frames), findings.event or profile.sampling[0].event
    )
    # Each function's callers take some lines too.
    table = lines_for(most_rows := max(1, room), width)
    while most_rows > 1 and len(table) > room + _TABLE_FRAME:
        most_rows = max(1, most_rows * (room + _TABLE_FRAME) // len(table))
        table = lines_for(most_rows, width)
    return [*([(line, "")] for line in table), [], *remarks]
