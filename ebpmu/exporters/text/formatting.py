"""Formats names and numbers as people read them."""

from collections.abc import Iterable

from ebpmu.model.counts import EventInfo
from ebpmu.model.grouping import Grouping
from ebpmu.results.columns import Column, Quantity
from ebpmu.results.row import RowData

NOT_AVAILABLE = "n/a"
GAP = "  "
_BARS = "▁▂▃▄▅▆▇█"
_ID_TITLES = {"pid": "PID", "tid": "TID", "cpu": "CPU#", "core": "CORE", "socket": "SOCKET"}
_NAME_TITLES = {
    "process": "COMMAND",
    "thread": "THREAD",
    "comm": "NAME",
    "cgroup": "CGROUP",
    "container": "CONTAINER",
    None: "",
}


def printable(name: str) -> str:
    """Turns control characters and the like into visible escapes, since names are untrusted."""
    if name.isprintable():
        return name
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in name)


def id_titles(by: Grouping) -> list[str]:
    return [_ID_TITLES[field] for field in by.id_fields]


def id_cells(row: RowData, by: Grouping) -> list[str]:
    ids = (getattr(row, field) for field in by.id_fields)
    return ["-" if id_ is None else str(id_) for id_ in ids]


def name_title(by: Grouping) -> str:
    return _NAME_TITLES[by.task_key]


def inexact_mark(column: Column) -> str:
    return ">" if column.is_wait else "~"


def duration_text(ns: float) -> str:
    """Formats a time of any size with at most three digits, unless it is very long."""
    for unit, size in (("ns", 1), ("µs", 1e3), ("ms", 1e6)):
        if ns / size < 999.5:
            return f"{ns / size:.3g} {unit}"
    return f"{ns / 1e9:.3g} s" if ns < 999.5e9 else f"{ns / 1e9:,.0f} s"


def full_number(value: float, kind: Quantity) -> str:
    if kind == Quantity.LATENCY:
        return duration_text(float(f"{value:.2g}"))  # a histogram tells no more
    if kind in (Quantity.TIME, Quantity.WAIT):
        return f"{value / 1e6:,.2f} ms"
    if kind == Quantity.SHARE:
        return f"{value:.2%}"
    decimals = 2 if kind == Quantity.RATIO else int(value != int(value))
    return f"{value:,.{decimals}f}"


def percent(share: float) -> str:
    """Formats a fraction so that only nothing reads as 0.0%, and only everything as 100.0%."""
    return "<0.1%" if 0 < share < 0.0005 else f"{min(share, 0.999) if share < 1 else share:.1%}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def rows_to_show(rows: int, most_rows: int) -> int:
    """Returns how many rows a table shows before the line that sums the rest, which never has only one."""
    return most_rows if 0 < most_rows < rows - 1 else rows


def event_note(event: EventInfo) -> str | None:
    """Returns what was really counted, where the name does not say it."""
    stands_for = f"counted as {event.counted_as}" if event.counted_as != event.canonical else None
    return ": ".join(filter(None, (stands_for, event.note))) or None if event.available else None


def event_note_lines(events: Iterable[EventInfo]) -> list[str]:
    return [f"{event.name}: {resolved}" for event in events if (resolved := event_note(event))]


def sparkline(values: list[float | None]) -> str:
    """Draws bars that are scaled from zero to the largest value. Unknown values leave a gap."""
    highest = max((value for value in values if value), default=1.0)
    return "".join(
        " " if value is None else _BARS[round(value / highest * (len(_BARS) - 1))] for value in values
    )
