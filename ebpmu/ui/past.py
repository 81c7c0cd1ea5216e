"""Defines the source of intervals that the view moves over, and what it knows of each without its rows."""

import sys
from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple, Protocol

from ebpmu.model.counts import sum_usage
from ebpmu.model.losses import lacks_waits
from ebpmu.model.waits import NO_WAITS, WAIT_EVENTS, blocked_for
from ebpmu.results.columns import Column, Quantity
from ebpmu.results.counts import Counts
from ebpmu.results.row import RowData
from ebpmu.results.waits import RowWaits

if TYPE_CHECKING:
    from ebpmu.capture.history.index import Entry

HISTORY_FRAMES = 60
EXIT_MEMORY_SECONDS = 10


class Summary(NamedTuple):
    """Holds the totals of one interval."""

    position: int
    """It orders the intervals of a source, which their times do not when the clock is set back."""
    time: datetime
    seconds: float
    total: RowData
    idle_ns: int
    exited: Sequence[int]
    """It has the serial numbers of the processes that exited."""
    exited_names: Sequence[str]
    columns: Mapping[str, Column] | None = None
    """A stored interval has its own by their keys, since the next may have other events."""
    run: str = ""
    """Serial numbers mean the same only within one."""
    entry: "Entry | None" = None

    def rate(self, column: Column) -> float | None:
        """Returns a column's total, by the second if it grows with time. CPU time is without idle."""
        own = column if self.columns is None else self.columns.get(column.key)
        if not own or _counted(own) != _counted(column):
            return None
        value = own.value(self.total)
        if value is None or column.kind not in (Quantity.COUNT, Quantity.TIME, Quantity.WAIT):
            return value
        has_idle = column.kind == Quantity.TIME and not is_of_waits(column)
        return (value - (self.idle_ns if has_idle else 0)) / self.seconds


def _counted(column: Column) -> str | None:
    return column.event.canonical if column.event else None


def is_of_waits(column: Column) -> bool:
    """Tells whether it is an event of `trace --off-cpu`, whose time is no CPU time."""
    return _counted(column) in WAIT_EVENTS


class Past(Protocol):
    """Gives past intervals. There may be too many to list, and the oldest may go between two calls."""

    def newest(self) -> Summary | None: ...

    def neighbour(self, interval: Summary, step: int) -> Summary | None:
        """Returns the nearest interval before this one if `step` is -1, or after it if `step` is 1."""

    def at(self, time: datetime) -> Summary | None:
        """Returns the interval that holds this time, or else the nearest one."""

    def leading_to(self, interval: Summary) -> Iterator[Summary]:
        """Yields this interval and those before it, which need not have their counts any more."""

    def counts(self, interval: Summary) -> Counts:
        """Returns all of an interval that one of the first three methods has just given."""


def summary_of(counts: Counts, position: int) -> Summary:
    total, idle = counts.total, counts.idle
    exits = {serial: process.comm for serial, process in counts.processes.items() if process.exited}
    return Summary(
        position,
        counts.time,
        counts.seconds,
        replace(total, waits=_all_waits(counts)) if counts.schema.has_waits else total,
        idle.cpu_ns if idle else 0,
        array("Q", exits),
        tuple(map(sys.intern, exits.values())),
    )


def _all_waits(counts: Counts) -> RowWaits:
    asleep = blocked_for(len(counts.sleepers) * round(counts.seconds * 1e9))
    sums = sum_usage(asleep, (each.waits or NO_WAITS for each in counts.threads))
    io_ns = sum(counts.io_waits.values()) if counts.schema.has_io_waits else None
    return RowWaits(
        sums, io_ns=io_ns, has_losses=lacks_waits(counts.lost), has_quotas=counts.schema.has_quotas
    )
