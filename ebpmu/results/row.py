"""Defines one line of a result, and where its events are in the raw sums."""

from collections.abc import Hashable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass

from ebpmu.model.counts import (
    CPU_NS,
    ENABLED_NS,
    READING_FIELDS,
    SWITCHES,
    EventColumn,
    SocketColumn,
    Usage,
)
from ebpmu.model.features import FEATURES
from ebpmu.model.losses import Loss, lacks_waits
from ebpmu.results.metric import AnyColumn, metrics_of
from ebpmu.results.scaling import count_at, coverage_at
from ebpmu.results.waits import RowWaits

_INPUT_PREFIXES = tuple(feature.input_prefix for feature in FEATURES.values() if feature.input_prefix)


class Layout:
    """Knows where each event of a session is found in a Usage, and which metrics follow from them."""

    def __init__(self, columns: Iterable[AnyColumn]) -> None:
        given = tuple(columns)
        self.counted = tuple(column for column in given if isinstance(column, EventColumn))
        self.socket_columns = tuple(column for column in given if isinstance(column, SocketColumn))
        self.socket_events = tuple(column.event for column in self.socket_columns)
        self.columns = tuple(
            each for each in self.counted if not each.event.canonical.startswith(_INPUT_PREFIXES)
        )
        """These events were asked for by name."""
        self.metrics = metrics_of(given)
        self.derived = tuple(column for metric in self.metrics.values() for column in metric.columns)
        self.counted_share = 1.0
        """The usages were counted in this share of their time, and have been scaled up to all of it."""
        self.lacks_waits = False
        """Some waits were not measured, so their sums are lower bounds."""

    def with_losses(self, lost: Mapping[str, int], seconds: float) -> "Layout":
        """Returns the layout for the rows of a time with these losses."""
        if Loss.PAUSED_COUNTING not in lost and not lacks_waits(lost):
            return self
        layout = copy(self)
        layout.lacks_waits = lacks_waits(lost)
        if Loss.PAUSED_COUNTING in lost:
            layout.counted_share = max(0.0, 1 - lost[Loss.PAUSED_COUNTING] / 1000 / seconds)
        return layout

    def seen_at(self, level: str | None, usage: Usage) -> Usage:
        """Marks the events of a whole core or socket as missed in a row that is smaller than that.

        A row without a reading has missed them too, even with no CPU time: they go on while no task runs.
        """
        fields = list(usage)
        for column in self.columns:
            for at in column.positions if column.shared_by else ():
                if not usage[at + ENABLED_NS] or not column.is_seen_at(level):
                    fields[at : at + READING_FIELDS] = 0, 1, 0
        return tuple(fields)


@dataclass(frozen=True, slots=True)
class RowData:
    """Holds what one group of tasks or CPUs used. `ebpmu.Row` documents the members."""

    layout: Layout
    usage: Usage
    key: Hashable = None
    """It is the same in every interval, and never reused as ids are."""
    process: int | None = None
    pid: int | None = None
    tid: int | None = None
    comm: str | None = None
    cgroup: str | None = None
    cpu: int | None = None
    core: int | None = None
    socket: int | None = None
    exited: bool = False
    overflow: bool = False
    waits: RowWaits | None = None
    namespace: str | None = None
    pod: str | None = None
    container: str | None = None
    times: Mapping[str, int] | None = None
    """It has the tool events that are known for this row, by their canonical names."""

    @property
    def cpu_ns(self) -> int:
        return self.usage[CPU_NS]

    @property
    def switches(self) -> int:
        return self.usage[SWITCHES]

    @property
    def counts(self) -> dict[str, int | None]:
        counts = {event.name: count_at(self.usage, at) for event, at, _ in self.layout.columns}
        return counts | self._named_times(self.times) if self.times else counts

    @property
    def coverage(self) -> dict[str, float | None]:
        coverage = {
            event.name: (own := coverage_at(self.usage, at))
            and own * (1 if shared else self.layout.counted_share)
            for event, at, shared in self.layout.columns
        }
        return coverage | dict.fromkeys(self._named_times(self.times), 1.0) if self.times else coverage

    def _named_times(self, times: Mapping[str, int]) -> dict[str, int]:
        return {
            event.name: times[event.canonical]
            for event, *_ in self.layout.columns
            if event.canonical in times
        }

    @property
    def metrics(self) -> dict[str, float | None]:
        return {column.key: column.value(self.usage) for column in self.layout.derived}
