"""Writes the table of `--processes`, which has all that is known of each process."""

import shlex
from collections import Counter
from collections.abc import Iterator

from ebpmu.exporters.text import layout
from ebpmu.exporters.text.formatting import NOT_AVAILABLE, printable, rows_to_show
from ebpmu.exporters.text.namesakes import status_text
from ebpmu.model.counts import MERGED_SERIALS, Process, ProcessFacts
from ebpmu.results.columns import columns_of, sort_column, sorted_rows
from ebpmu.results.counts import Counts

_TITLES = ["PID", "PPID", "USER", "SYSTEM", "PEAK RSS", "STATUS", "COMMAND LINE"]
_NUMBERS = _TITLES.index("STATUS")
_OF_AN_OLDER_RELEASE = "the release that recorded this capture kept only the names of processes"


def process_lines(counts: Counts, sort: str | None, most_rows: int, width: int) -> list[str]:
    """Returns the table, in the order of the counts, and why facts are missing. No command line is cut."""
    rows = sorted_rows(counts.rows("process"), sort_column(columns_of(counts.schema), sort))
    serials = [row.process for row in rows if row.process is not None]
    shown = serials[: rows_to_show(len(serials), most_rows)]
    cells = [_TITLES, *(_cells(counts.processes[serial]) for serial in shown)]
    if more := len(serials) - len(shown):
        cells.append([*[""] * (len(_TITLES) - 1), f"[{more:,} more; --rows 0 shows all]"])
    reasons = Counter(why for serial in serials for why in _reasons(serial, counts.processes[serial]))
    notes = (f"for {number:,} of {len(serials):,}, {why}" for why, number in reasons.most_common())
    # Padding the last column to the longest command line would take time and memory for nothing.
    starts = layout.aligned([[*line[:-1], "|"] for line in cells], _NUMBERS)
    table = (start[:-1] + line[-1] for start, line in zip(starts, cells, strict=True))
    return [*table, *layout.paragraph(notes, max(width, layout.LEAST_WIDTH))]


def _cells(process: Process) -> list[str]:
    facts = process.facts or ProcessFacts()
    status = status_text(facts)
    absent = NOT_AVAILABLE if process.exited or status else "-"
    ids = (str(id_ or NOT_AVAILABLE) for id_ in (process.pid, facts.parent_pid))
    times = (absent if ns is None else f"{ns / 1e9:,.2f} s" for ns in (facts.user_ns, facts.system_ns))
    peak = absent if facts.peak_rss_bytes is None else f"{facts.peak_rss_bytes / 1e6:,.1f} MB"
    command = process.comm if process.comm.startswith("[") else f"[{process.comm}]"
    if line := facts.command_line:
        command = shlex.join(line.arguments) + layout.ELLIPSIS * line.is_truncated
    return [
        *ids,
        *times,
        peak,
        status or (NOT_AVAILABLE if process.exited else "running"),
        printable(command),
    ]


def _reasons(serial: int, process: Process) -> Iterator[str]:
    if not process.facts:
        yield "the row stands for many processes" if serial in MERGED_SERIALS else _OF_AN_OLDER_RELEASE
        return
    if why := process.facts.why_no_command_line:
        yield f"the command line is missing: {why}"
    if why := process.facts.why_no_exit:
        yield f"the status, memory or times are missing: {why}"
