"""Defines `ebpmu.Interval` and `ebpmu.Row`, which show users the stable part of `Counts` and `RowData`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from datetime import datetime
from operator import attrgetter
from typing import TYPE_CHECKING, cast

from ebpmu.model.counts import EventInfo
from ebpmu.results.counts import Counts
from ebpmu.results.public_waits import Waits, public_waits
from ebpmu.results.row import RowData

if TYPE_CHECKING:
    from ebpmu.features.sockets.metric import Sockets, SocketUsage


@dataclass(frozen=True, slots=True, repr=False)
class Row:
    """Holds what one task, group of tasks or CPU used. The fields that do not apply to it are None."""

    _data: RowData
    pid: int | None = None
    tid: int | None = None
    comm: str | None = None
    cgroup: str | None = None
    cpu: int | None = None
    core: int | None = None
    socket: int | None = None
    exited: bool = False
    overflow: bool = False
    """This row holds what could not be charged to any task."""
    waits: Waits | None = None
    namespace: str | None = None
    pod: str | None = None
    container: str | None = None
    """It is the container's name, or else its short id. `[host]` has all that is in no container."""

    @property
    def cpu_ns(self) -> int:
        return self._data.cpu_ns

    @property
    def switches(self) -> int:
        return self._data.switches

    @property
    def counts(self) -> dict[str, int | None]:
        """A count is None where nothing was measured, and an estimate where `coverage` is below 1."""
        return self._data.counts

    @property
    def coverage(self) -> dict[str, float | None]:
        """Gives the share of the row's time in which each event was on a counter."""
        return self._data.coverage

    @property
    def metrics(self) -> dict[str, float | None]:
        """Gives the values that are derived from the counts, such as `ipc`."""
        return self._data.metrics

    def __repr__(self) -> str:
        owner = ("pid", "tid", "comm", "cgroup", "namespace", "pod", "container")
        names = (*owner, "cpu", "core", "socket", "exited", "overflow", "cpu_ns", "switches", "counts")
        shown = ((name, getattr(self, name)) for name in names)
        fields = (f"{name}={value!r}" for name, value in shown if value is not None and value is not False)
        return f"Row({', '.join(fields)})"


_identity_of = attrgetter(*(each.name for each in fields(Row)[1:]))


def _row_of(data: RowData) -> Row:
    row = Row(data, *_identity_of(data))
    return replace(row, waits=public_waits(data.waits)) if data.waits else row


@dataclass(frozen=True)
class Interval:
    """Holds all that happened between two reads of a session."""

    time: datetime
    """It is when the interval ended, in UTC."""
    seconds: float
    lost: Mapping[str, int]
    """It says how often something went uncounted or unattributed, by cause."""
    _counts: Counts = field(repr=False)

    @property
    def events(self) -> tuple[EventInfo, ...]:
        return self._counts.events

    @property
    def total(self) -> Row:
        """Gives the sum of the rows and, for the whole machine, of idle."""
        return _row_of(self._counts.total)

    @property
    def totals(self) -> dict[str, int | None]:
        return self._counts.totals

    @property
    def idle(self) -> Row | None:
        """Gives what the CPUs counted with no task on them. It is known only for the whole machine."""
        return _row_of(idle) if (idle := self._counts.idle) else None

    @property
    def socket_events(self) -> tuple[EventInfo, ...]:
        """Gives the events of memory bandwidth and energy. They are in `sockets`, and in no row."""
        return self._counts.socket_events

    @property
    def sockets(self) -> "list[SocketUsage]":
        """Gives what each whole socket used, whatever the target. It is empty without `socket_events`."""
        metric = cast("Sockets | None", self._counts.schema.layout.metrics.get("sockets"))
        return metric.usages(self._counts.cpus) if metric else []

    @property
    def warnings(self) -> tuple[str, ...]:
        """Gives lines about events that never ran, and about counts that are implausible for the CPU time."""
        return self._counts.warnings

    def rows(self, by: str | None = None) -> list[Row]:
        """Returns all that ran, most CPU time first, by the session's grouping unless `by` names another."""
        return list(map(_row_of, self._counts.rows(by)))


def public_interval(counts: Counts) -> Interval:
    return Interval(counts.time, counts.seconds, counts.lost, counts)
