"""Keeps the waits of an exporter's rows, as counters that never fall. A row's waits come and go with it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from itertools import chain

from ebpmu.exporters.prometheus.labels import Labeller
from ebpmu.exporters.prometheus.series import Labels, SeriesTable
from ebpmu.features.waits.prometheus_holders import HALF_LIFE_SECONDS, MOST_HOLDERS, LargestHolders
from ebpmu.features.waits.prometheus_metrics import FIXED_SERIES, RowSnapshot, WaitsSnapshot
from ebpmu.model.counts import Delays, Task, ThreadUsage
from ebpmu.model.waits import ENDED_NS, NO_WAITS, Cause, add_waits
from ebpmu.results.counts import Counts
from ebpmu.results.waits import RowWaits
from ebpmu.results.waits_by_row import cause_of

ROW_SERIES = FIXED_SERIES + MOST_HOLDERS


class _Row:
    __slots__ = ("blamed_ns", "born", "caused_ns", "holders", "sums", "task_labels", "unknown_ns")

    def __init__(self, born: float, task_labels: Labels) -> None:
        self.born, self.task_labels = born, task_labels
        self.sums = NO_WAITS
        self.blamed_ns = dict.fromkeys((Cause.SELF, Cause.CONTAINER, Cause.HOST), 0)
        self.caused_ns = self.unknown_ns = 0
        self.holders = LargestHolders()

    def causes_ns(self, held_ns: int) -> dict[Cause, int]:
        """`held_ns` is the part of the sums whose holder will be known once it has a name."""
        causes = RowWaits(self.sums).causes
        for cause, ns in self.blamed_ns.items():
            causes[cause] += ns
        unexplained_ns = causes[Cause.UNKNOWN] - sum(self.blamed_ns.values()) - held_ns
        causes[Cause.UNKNOWN] = self.unknown_ns = max(self.unknown_ns, unexplained_ns)
        return causes


# This finds a task's own labels, and the row that counts for them, which may be the remainder.
_Finder = Callable[[ThreadUsage | Task], tuple[Labels, _Row] | None]


class WaitSeries:
    def __init__(
        self, table: SeriesTable, labeller: Labeller, task_key: str | None, has_quotas: bool
    ) -> None:
        self._table, self._labeller, self._task_key = table, labeller, task_key
        self._has_quotas = has_quotas
        self._rows: dict[Labels, _Row] = {}
        self._held_threads: list[ThreadUsage] = []
        """These and the held delays are of containers that wait for their names."""
        self._held_delays: Delays = Counter()
        self._held_ns = Counter[_Row]()
        self._halved = 0.0

    def add(self, counts: Counts, now: float) -> None:
        """Adds a drain whose counts the table has just been given."""
        find = self._finder(counts, now)
        threads, self._held_threads = chain(self._held_threads, counts.threads), []
        for thread in threads:
            if not thread.waits:
                continue
            if found := find(thread):
                found[1].sums = add_waits(found[1].sums, thread.waits)
            else:
                self._held_threads.append(thread)
        find_holder = find if counts.schema.whole_machine else self._finder(counts, now, admits=False)
        held = self._held_delays  # this keeps its tasks at their addresses
        self._add_delays(chain(held.items(), counts.delays.items()), find, find_holder, now)
        if now - self._halved >= HALF_LIFE_SECONDS:
            self._halved = now
            for row in self._rows.values():
                row.holders.halve()

    def _finder(self, counts: Counts, now: float, admits: bool = True) -> _Finder:
        labels_of, table = self._labeller.of_tasks(counts), self._table
        known: dict[object, tuple[Labels, _Row] | None] = {}

        def look_up(task: ThreadUsage | Task) -> tuple[Labels, _Row] | None:
            if (labels := labels_of(task)) is None:
                return None
            if not (admits or labels in self._rows):
                # It may be no target, and a row of zeros would say that it has never run or waited.
                return labels, _Row(now, labels[: len(table.shape.task_labels)])
            shown = labels if labels in self._rows else table.admit(labels, now)
            if shown not in self._rows:
                self._rows[shown] = _Row(now, shown[: len(table.shape.task_labels)])
            return labels, self._rows[shown]

        def find(task: ThreadUsage | Task) -> tuple[Labels, _Row] | None:
            key = task.thread, task.comm, task.cgroup, task.place
            return known.get(key) or known.setdefault(key, look_up(task))

        return find

    def _add_delays(
        self, delays: Iterable[tuple[tuple[Task, Task], int]], find: _Finder, find_holder: _Finder, now: float
    ) -> None:
        self._held_delays, self._held_ns = Counter(), Counter()
        by_holder: defaultdict[_Row, dict[Labels, int]] = defaultdict(dict)
        # There are thousands of pairs of the same few objects, whose addresses are the quickest keys.
        waiters: dict[int, tuple[Labels, _Row] | None] = {}
        holders: dict[int, tuple[Labels, _Row] | None] = {}
        for (waiter, holder), ns in delays:
            waiting = waiters.get(id(waiter)) or waiters.setdefault(id(waiter), find(waiter))
            holding = holders.get(id(holder)) or holders.setdefault(id(holder), find_holder(holder))
            if not (waiting and holding):
                self._held_delays[waiter, holder] += ns
                if waiting:
                    self._held_ns[waiting[1]] += ns
                continue
            (labels, row), (other_labels, other) = waiting, holding
            is_same_row = labels == other_labels
            if (cause := cause_of(waiter, holder, is_same_row, self._task_key)) in row.blamed_ns:
                row.blamed_ns[cause] += ns
            if not is_same_row:
                other.caused_ns += ns
                own = by_holder[row]
                own[other.task_labels] = own.get(other.task_labels, 0) + ns
        for row, own in by_holder.items():
            row.holders.add(own, now)

    def expire(self, now: float, seconds: float) -> None:
        """Follows the table, which has just dropped rows."""
        self._rows = {labels: row for labels, row in self._rows.items() if self._table.has_row(labels)}
        for row in self._rows.values():
            row.holders.expire(now, seconds)

    def snapshot(self, zero_from: float, now: float) -> WaitsSnapshot:
        """Returns all rows. Those born since `zero_from` are 0, as they were at birth."""
        rows, blank = [], _Row(now, ())
        for labels, row in self._rows.items():
            shown = row if row.born < zero_from else blank
            buckets, holders = RowWaits(shown.sums).buckets, row.holders.snapshot(zero_from, now)
            causes_ns = shown.causes_ns(self._held_ns[shown])
            if not self._has_quotas:
                del causes_ns[Cause.THROTTLED]
            rows.append(
                RowSnapshot(labels, causes_ns, shown.caused_ns, buckets, shown.sums[ENDED_NS], holders)
            )
        return WaitsSnapshot(self._table.shape, rows)
