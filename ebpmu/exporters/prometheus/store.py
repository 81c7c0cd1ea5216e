"""Holds all that an exporter knows. One loop writes it, and scrapes only read it."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol

from ebpmu.errors import UsageError
from ebpmu.exporters.prometheus.exposition import Family
from ebpmu.exporters.prometheus.labels import Labeller, columns_by_label, shape_of
from ebpmu.exporters.prometheus.series import Increment, Labels, SeriesTable, Shape, SocketSeries, Values
from ebpmu.host import processes
from ebpmu.host.cgroups import CgroupNames
from ebpmu.host.containers.names import ContainerNames
from ebpmu.host.containers.paths import parse_container_path
from ebpmu.model.counts import EventColumn, EventInfo, Positions
from ebpmu.model.features import feature_module
from ebpmu.model.grouping import Grouping
from ebpmu.results.counts import Counts

_LEAST_STALL_SECONDS = 10
_INTERVALS_IN_A_STALL = 3


class Limits(NamedTuple):
    interval_seconds: float
    expiry_seconds: float
    max_series: int


class MoreSeries(Protocol):
    """Holds the series that a feature adds to the rows of a group."""

    def series_count(self) -> int: ...

    def families(self) -> Iterator[Family]: ...


class GroupSnapshot(NamedTuple):
    shape: Shape
    rows: list[tuple[Labels, Values]]
    series_limit: int | None
    waits: MoreSeries | None


class Snapshot(NamedTuple):
    events: dict[str, EventInfo]
    """They go by label. The available ones are in the order of the values."""
    groups: list[GroupSnapshot]
    latest: Counts
    lost: Counter[str]
    missed_switch_ns: int
    drains: int
    drain_seconds: float
    sockets: list[SocketSeries]
    history: Mapping[str, int]
    overhead: list[Family]


class MetricStore:
    """Sums counts into the series of each group. It measures nothing itself, so any drain can feed it."""

    def __init__(
        self,
        first: Counts,
        typed_events: list[str] | None,
        groups: Sequence[Grouping],
        cgroups: CgroupNames,
        containers: ContainerNames,
        limits: Limits,
    ) -> None:
        for by in groups:
            first.schema.require(by)
        columns = columns_by_label(first.schema.layout.columns, typed_events)
        # Their metrics are named after them, so name= has nothing to change.
        socket_columns = {each.event.canonical: each for each in first.schema.layout.socket_columns}
        if clashes := columns.keys() & socket_columns.keys():
            raise UsageError(f"two different events would be labelled {min(clashes)!r}; choose another name=")
        self._cgroups, self._limits = cgroups, limits
        self._lock = threading.Lock()
        self._events = {label: column.event for label, column in columns.items()}
        counted = [column for column in columns.values() if column.event.available]
        self._counted_names = [column.event.name for column in counted]
        waits = feature_module("waits", "prometheus") if first.schema.has_waits else None
        self._row_series = len(counted) + 1 + (waits.ROW_SERIES if waits else 0)
        needed = self._row_series * max(1, sum(by.task_key is not None for by in groups))
        if not (most_rows := limits.max_series // needed):
            raise UsageError(
                f"--max-series must be at least {needed}: a row has one for each event and for CPU time"
                + (f", and {waits.ROW_SERIES} for its waits" if waits else "")
            )
        self._tables: dict[SeriesTable, Labeller] = {}
        for by in groups:
            limit = most_rows if by.task_key else None
            table = SeriesTable(shape_of(by), _positions(counted, by.scope), limit)
            self._tables[table] = Labeller(by, containers)
        self._waits = {
            table: waits.WaitSeries(table, labeller, by.task_key, first.schema.has_quotas)
            for by, (table, labeller) in zip(groups, self._tables.items(), strict=True)
            if waits
        }
        self._idle = SeriesTable(Shape("idle"), _positions(counted, None))
        self._sockets = None
        if socket_columns:
            self._sockets = feature_module("sockets", "prometheus").SocketTotals(socket_columns.values())
        self._zeros: Values = (0, *[None] * len(counted))
        """A new row starts with these. An event that has never been on a counter has None."""
        self._lost: Counter[str] = Counter()
        self._missed_switch_ns = 0
        self._drains, self._drain_seconds = 0, 0.0
        self.history: Callable[[], Mapping[str, int]] = dict
        """It gives the progress of the recorder, if there is one."""
        self.overhead: Callable[[], Iterable[Family]] = list
        self.add(first)

    def _lives(self, task_key: str, source: str | int) -> bool:
        """Tells whether a cgroup, given by its path, or a task, given by its id, still exists."""
        if isinstance(source, str):
            # A container outlives the cgroups below its own.
            container = parse_container_path(source) if task_key == "container" else None
            return self._cgroups.exists(container.path if container else source)
        return processes.task_stat(source) is not None

    def add(self, counts: Counts, drain_seconds: float = 0.0) -> None:
        """Adds the counts of one drain, which took `drain_seconds` of CPU time."""
        began = time.thread_time() - drain_seconds
        overflow, idle = counts.sum_of("overflow").usage, counts.sum_of("others").usage
        with self._lock:
            now = time.monotonic()
            for table, labeller in self._tables.items():
                table.add(labeller.increments(counts, table, now), now)
                if any(overflow):
                    table.add_overflow(overflow, now)
                if waits := self._waits.get(table):
                    waits.add(counts, now)
                seconds, lives = self._limits.expiry_seconds, partial(self._lives, table.shape.name)
                if table.shape.task_labels and table.expire(now, seconds, lives) and waits:
                    waits.expire(now, seconds)
            if counts.schema.whole_machine:  # or else it has all the tasks that are no target too
                self._idle.add([Increment((), idle)], now)
            if self._sockets:
                self._sockets.add(counts, now)
            if None in self._zeros:
                totals = counts.totals
                seen = (None if totals[name] is None else 0 for name in self._counted_names)
                self._zeros = tuple(
                    old if new is None else new for old, new in zip(self._zeros, (0, *seen), strict=True)
                )
            self._latest = replace(counts, threads=[], processes={}, delays={}, sleepers=())
            self._lost.update(counts.lost)
            self._missed_switch_ns += counts.missed_switch_ns
            self._drained = now
            self._drains += 1
            self._drain_seconds += time.thread_time() - began

    def stalled_seconds(self) -> float | None:
        """Returns the age of the counts if they are too old. It takes no lock, which a drain may hold."""
        since = time.monotonic() - self._drained
        patience = max(_LEAST_STALL_SECONDS, _INTERVALS_IN_A_STALL * self._limits.interval_seconds)
        return since if since > patience else None

    def snapshot(self, zero_from: float) -> Snapshot:
        with self._lock:
            now, groups = time.monotonic(), []
            for table in (*self._tables, self._idle):
                limit = table.most_rows and table.most_rows * self._row_series
                rows = table.snapshot(self._zeros, zero_from, now)
                waits = self._waits[table].snapshot(zero_from, now) if table in self._waits else None
                groups.append(GroupSnapshot(table.shape, rows, limit, waits))
            sockets, lost = self._sockets.snapshot(now) if self._sockets else [], self._lost.copy()
            cost = self._drains, self._drain_seconds
            return Snapshot(
                self._events,
                groups,
                self._latest,
                lost,
                self._missed_switch_ns,
                *cost,
                sockets,
                self.history(),
                list(self.overhead()),
            )


def _positions(columns: list[EventColumn], level: str | None) -> list[Positions]:
    return [column.positions if column.is_seen_at(level) else () for column in columns]
