"""Defines the numeric columns of a result, which tables and the live view share."""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import NamedTuple

from ebpmu.errors import UsageError
from ebpmu.events.syntax import folded, without_modifiers
from ebpmu.model.counts import CPU_NS, TOOL_EVENTS, EventInfo, Positions, is_tracepoint
from ebpmu.model.waits import WAIT_EVENTS
from ebpmu.results.counts import Schema
from ebpmu.results.metric import DerivedColumn
from ebpmu.results.row import RowData
from ebpmu.results.scaling import count_at, coverage_at


class Quantity(Enum):
    COUNT = auto()
    TIME = auto()
    WAIT = auto()
    LATENCY = auto()
    RATIO = auto()
    SHARE = auto()


class Column(NamedTuple):
    key: str
    title: str
    kind: Quantity
    value: Callable[[RowData], float | None]
    is_exact: Callable[[RowData], bool]
    event: EventInfo | None = None

    @property
    def is_wait(self) -> bool:
        """Whether it is a sum of waits, which if it is not exact is a lower bound."""
        return self.kind == Quantity.WAIT or (self.event is not None and self.event.canonical in WAIT_EVENTS)


def _at(key: str, title: str, kind: Quantity, positions: Positions, event: EventInfo | None = None) -> Column:
    def is_exact(row: RowData) -> bool:
        if event and event.canonical in WAIT_EVENTS and row.layout.lacks_waits:
            return False
        return coverage_at(row.usage, positions) == row.layout.counted_share == 1.0

    return Column(key, title, kind, lambda row: count_at(row.usage, positions), is_exact, event)


def _of_tool(event: EventInfo) -> Column:
    def value(row: RowData) -> int | None:
        return row.times.get(event.canonical) if row.times else None

    return Column(event.name, event.name, Quantity.TIME, value, lambda _: True, event)


def _of_metric(column: DerivedColumn) -> Column:
    key, title, value, is_exact, is_share = column
    kind = Quantity.SHARE if is_share else Quantity.RATIO
    return Column(
        key,
        title,
        kind,
        lambda row: value(row.usage),
        lambda row: is_exact(row.usage) and row.layout.counted_share == 1,
    )


def _of_waits(key: str, field: str) -> Column:
    def is_exact(row: RowData) -> bool:
        return row.waits is not None and (
            row.waits.is_io_complete if field == "io_ns" else not row.waits.has_losses
        )

    return Column(key, key.upper(), Quantity.WAIT, lambda row: getattr(row.waits, field, None), is_exact)


def _of_percentile(percent: int) -> Column:
    def value(row: RowData) -> int | None:
        return row.waits.percentile_ns(percent) if row.waits else None

    return Column(f"p{percent}", f"RUNQ-P{percent}", Quantity.LATENCY, value, lambda _: False)


RUN_QUEUE, IO_WAIT = _of_waits("runq", "run_queue_ns"), _of_waits("iowait", "io_ns")
BLOCKED, THROTTLED = _of_waits("blocked", "blocked_ns"), _of_waits("throttled", "throttled_ns")
P50, P99 = _of_percentile(50), _of_percentile(99)
WAIT_COLUMNS = (RUN_QUEUE, IO_WAIT, BLOCKED, THROTTLED, P50, P99)
MOST_TRACEPOINT_COLUMNS = 8


def is_clock(column: Column) -> bool:
    is_other_time = column.event and column.event.canonical in (*WAIT_EVENTS, *TOOL_EVENTS)
    return column.kind == Quantity.TIME and not is_other_time


def columns_of(schema: Schema) -> list[Column]:
    """Returns the columns to show. CPU time comes first, unless a clock event already shows it."""
    columns = []
    for event, positions, _ in schema.layout.columns:
        is_time = positions == (CPU_NS,) or event.canonical in WAIT_EVENTS
        kind = Quantity.TIME if is_time else Quantity.COUNT
        is_tool = event.canonical in TOOL_EVENTS
        columns.append(_of_tool(event) if is_tool else _at(event.name, event.name, kind, positions, event))
    if not any(map(is_clock, columns)):
        columns.insert(0, _at("cpu", "CPU", Quantity.TIME, (CPU_NS,)))
    columns += map(_of_metric, schema.layout.derived)
    if schema.has_waits:
        columns += WAIT_COLUMNS
    return columns


def listed_columns(columns: list[Column]) -> list[Column]:
    """Returns the tracepoints if they are too many for a table. Most are then 0 in any one row."""
    tracepoints = [each for each in columns if each.event and is_tracepoint(each.event.canonical)]
    return tracepoints if len(tracepoints) > MOST_TRACEPOINT_COLUMNS else []


def fold_name(name: str) -> str:
    return folded(name.strip()).removesuffix("/s").strip("%")


def bare_names(events: Sequence[EventInfo]) -> dict[str, str]:
    """Returns the events' names by their folded spellings without modifiers, where those fit only one."""
    found: dict[str, set[str]] = {}
    for event in events:
        for spelling in (event.name, event.canonical):
            found.setdefault(fold_name(without_modifiers(spelling)), set()).add(event.name)
    return {bare: names.pop() for bare, names in found.items() if len(names) == 1}


def is_wait_column(name: str) -> bool:
    return any(fold_name(name) in (fold_name(each.key), fold_name(each.title)) for each in WAIT_COLUMNS)


def sort_column(columns: list[Column], name: str | None) -> Column:
    """Returns the column that `--sort` names, or by default that of the first event that is counted."""
    clock = next(filter(is_clock, columns))
    if name is None:
        passed = {
            *listed_columns(columns),
            *(each for each in columns if each.event and each.event.canonical in TOOL_EVENTS),
        }
        return next(
            (each for each in columns if each.event and each.event.available and each not in passed), clock
        )
    choices = {fold_name(column.event.canonical): column for column in columns if column.event}
    choices |= {fold_name(spelling): column for column in columns for spelling in (column.title, column.key)}
    bare = bare_names([column.event for column in columns if column.event])
    choices = {spelling: choices[fold_name(whole)] for spelling, whole in bare.items()} | choices
    for column, spellings in (
        (clock, "cpu cpu-ns"),
        (BY_ID, "pid tid id"),
        (BY_NAME, "name comm command cgroup container pod namespace"),
    ):
        choices = dict.fromkeys(spellings.split(), column) | choices
    if fold_name(name) not in choices:
        listed = set(listed_columns(columns))
        own = ("a tracepoint's name" if column in listed else column.key for column in columns)
        keys = dict.fromkeys(["cpu", *own, "pid", "name"])
        advice = "add --waits" if is_wait_column(name) else f"choose from {', '.join(keys)}"
        raise UsageError(f"cannot sort by {name!r}; {advice}")
    return choices[fold_name(name)]


def _own_id(row: RowData) -> int | None:
    return next((id_ for id_ in (row.tid, row.pid, row.cpu, row.core, row.socket) if id_ is not None), None)


def row_name(row: RowData) -> str:
    if row.container is not None:
        return "/".join(filter(None, (row.namespace, row.pod, row.container)))
    return row.comm if row.comm is not None else row.cgroup or ""


BY_ID = Column("pid", "PID", Quantity.COUNT, _own_id, lambda _: True)
BY_NAME = Column("name", "NAME", Quantity.COUNT, lambda _: None, lambda _: True)


def sorted_rows(rows: list[RowData], column: Column, reverse: bool = False) -> list[RowData]:
    """Sorts the largest first, but ids and names ascend. Ties keep their order; unknown values come last."""
    if column is BY_NAME:
        return sorted(rows, key=lambda row: row_name(row).casefold(), reverse=reverse)
    sign = 1 if (column is BY_ID) != reverse else -1
    return sorted(
        rows, key=lambda row: float("inf") if (value := column.value(row)) is None else sign * value
    )
