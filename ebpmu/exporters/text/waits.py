"""Says in words whom rows waited for."""

from collections import Counter
from collections.abc import Iterable, Mapping
from heapq import nlargest
from typing import Any

from ebpmu.analysis.wait_totals import summed_waits
from ebpmu.exporters.metric_report import Matched
from ebpmu.exporters.text import formatting
from ebpmu.exporters.text.layout import fit_path
from ebpmu.model.grouping import SCOPES, Grouping
from ebpmu.model.waits import ESTIMATED_NS, Cause
from ebpmu.results.row import RowData
from ebpmu.results.waits import RowWaits

_MOST_ROWS = _MOST_HOLDERS = 3
_LEAST_SHARE = 0.01
_NAME_ROOM = 48
_OWN = {
    "process": "behind its own threads",
    "comm": "behind tasks of the same name",
    None: "behind threads of the same process",
}
_CAUSES = {
    Cause.CONTAINER: "behind tasks in containers",
    Cause.HOST: "behind tasks of the host",
    Cause.THROTTLED: "throttled by its own CPU quota",
    Cause.IDLE: "while the CPU was idle or waking up",
    Cause.UNKNOWN: "for an unknown cause",
}


def label_of(names: Mapping[str, Any], room: int = _NAME_ROOM) -> str:
    """Names a row by the fields that identify it. Its ids are never cut."""
    place = next((f"{level} {names[level]}" for level in SCOPES if names.get(level) is not None), "")
    place = place.replace("cpu", "CPU")
    if "container" in names:
        name = "/".join(filter(None, (names["namespace"], names["pod"], names["container"])))
    elif "comm" in names or "cgroup" in names:
        name = names.get("comm", names.get("cgroup")) or "?"
    else:
        return place
    own_id = names.get("tid", names.get("pid"))
    ids = (f" ({own_id})" if own_id else "") + (f" on {place}" if place else "")
    return fit_path(name, room - len(ids)) + ids


def names_of(row: RowData, by: Grouping) -> dict[str, Any]:
    return {field: getattr(row, field) for field in by.fields}


def blame_mark(waits: RowWaits) -> str:
    return "~" if waits.sums[ESTIMATED_NS] else ""


def share_texts(waits: RowWaits, parts: Iterable[tuple[str, int]]) -> list[str]:
    """Lists parts of the run-queue time with their shares, but not those too small to matter."""
    shares = ((words, ns / waits.run_queue_ns) for words, ns in parts)
    return [f"{blame_mark(waits)}{share:.0%} {words}" for words, share in shares if share >= _LEAST_SHARE]


def _parts(waits: RowWaits, by: Grouping) -> list[tuple[str, int]]:
    """Divides the run-queue time among the rows that held the CPU and the causes that name no row."""
    unnamed = Counter(waits.causes)
    for holder, cause, ns in waits.delays:
        unnamed[cause] -= ns if holder else 0
    words = _CAUSES | {Cause.SELF: _OWN.get(by.task_key, "behind its own tasks")}
    if waits.throttled_ns:
        words[Cause.UNKNOWN] = "blamed on nobody, since it was throttled"
    holders, least_ns = waits.holders, _LEAST_SHARE * waits.run_queue_ns
    named = [(f"behind {label_of(each.names)}", ns) for each, ns in holders[:_MOST_HOLDERS] if ns >= least_ns]
    parts = sorted(named + [(words[cause], ns) for cause, ns in unnamed.items()], key=lambda part: -part[1])
    if rest := holders[len(named) :]:
        parts.append((f"behind {formatting.counted(len(rest), 'other')}", sum(ns for _, ns in rest)))
    return parts


def longest_waits_lines(matched: Iterable[Matched], by: Grouping, width: int) -> list[str]:
    """Returns a sentence for each of the few rows that waited longest for a CPU. Runs give their mean."""

    def waited_ns(rows: Matched) -> int:
        return sum(row.waits.run_queue_ns for row in rows if row.waits)

    lines = []
    for rows in nlargest(_MOST_ROWS, filter(waited_ns, matched), key=waited_ns):
        waits = summed_waits(rows)
        assert waits
        time = (">" if waits.has_losses else "") + formatting.duration_text(waits.run_queue_ns / len(rows))
        who = ("" if by.task_key else "tasks on ") + label_of(names_of(rows[0], by))
        lines.append(f"{who} waited {time} for a CPU:")
        for part in share_texts(waits, _parts(waits, by)):
            # A line breaks only between parts, since names have spaces too.
            if len(f"{lines[-1]} {part},") > width:
                lines.append(" ")
            lines[-1] += f" {part},"
        lines[-1] = lines[-1][:-1]
    return lines
