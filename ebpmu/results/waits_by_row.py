"""Sums the waits of threads into rows, and names the rows that delayed them."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from operator import attrgetter
from typing import Any, NamedTuple

from ebpmu.model.counts import (
    MERGED_MARK,
    UNKNOWN_CONTAINER,
    Delays,
    Process,
    Task,
    ThreadUsage,
    latest_by_thread,
    sum_usage,
)
from ebpmu.model.grouping import CGROUP_KEYS, Grouping
from ebpmu.model.waits import NO_WAITS, Cause, blocked_for
from ebpmu.results.row_keys import RowKey, names_in, row_key
from ebpmu.results.waits import Delay, Holder, RowWaits


class Waited(NamedTuple):
    """Has the members of a `Counts` that tell of waits."""

    threads: Sequence[ThreadUsage]
    processes: Mapping[int, Process]
    delays: Delays
    sleepers: Sequence[ThreadUsage]
    slept_ns: int
    io_waits: Mapping[int, int] | None
    has_losses: bool
    has_quotas: bool


def cause_of(waiter: Task, holder: Task, is_same_row: bool, task_key: str | None) -> Cause:
    # Where rows are cgroups, a task stands for any of that cgroup's. Process 0 is one that was not named.
    is_sibling = waiter.process == holder.process != 0 and task_key not in CGROUP_KEYS
    if is_sibling or (is_same_row and task_key):
        return Cause.SELF
    if holder.container == UNKNOWN_CONTAINER:
        return Cause.UNKNOWN
    return Cause.CONTAINER if holder.container else Cause.HOST


class WaitsByRow:
    def __init__(self, waited: Waited, by: Grouping) -> None:
        self._waited, self._by = waited, by
        key_of = row_key(by)
        self.sleepers: dict[RowKey, ThreadUsage] = {}
        """It has one of the threads of each row that were blocked for the whole interval."""
        self._asleep = Counter[RowKey]()
        # There can be tens of thousands, and these two passes run no Python.
        fields_of = attrgetter(*filter(None, (by.task_key, by.scope and "place")))
        alike = dict(zip(map(fields_of, waited.sleepers), waited.sleepers, strict=True))
        for fields, count in Counter(map(fields_of, waited.sleepers)).items():
            self.sleepers[key := key_of(alike[fields])] = alike[fields]
            self._asleep[key] += count
        self._delays: defaultdict[RowKey, Counter[tuple[RowKey, Cause]]] = defaultdict(Counter)
        self._holders: dict[RowKey, Task] = {}
        self._named: dict[RowKey, Holder] = {}
        key_of = cache(key_of)
        for (waiter, holder), ns in waited.delays.items():
            own, other = key_of(waiter), key_of(holder)
            self._delays[own][other, cause_of(waiter, holder, own == other, by.task_key)] += ns
            self._holders[other] = holder

    def of(self, key: RowKey, threads: list[ThreadUsage]) -> RowWaits:
        parts = [each.waits for each in threads if each.waits]
        sums = parts[0] if len(parts) == 1 else sum_usage(NO_WAITS, parts)
        if asleep := self._asleep.get(key):
            sums = blocked_for(asleep * self._waited.slept_ns, sums)
        delays, same_row_ns = [], 0
        for (other, cause), ns in self._delays[key].most_common() if key in self._delays else ():
            if other == key and cause == Cause.SELF:
                same_row_ns += ns
            else:
                delays.append(Delay(self._holder_of(other), cause, ns))
        io = self._io_of(threads)
        return RowWaits(sums, delays, same_row_ns, *io, self._waited.has_losses, self._waited.has_quotas)

    @cached_property
    def _latest(self) -> dict[int, ThreadUsage]:
        return latest_by_thread(self._waited.threads)

    def _io_of(self, threads: list[ThreadUsage]) -> tuple[int | None, bool]:
        """Sums the I/O delay of a row. A thread's goes with its latest name, cgroup and topology scope."""
        if (asked := self._waited.io_waits) is None:
            return None, True
        # The kernel books a delay when the thread wakes, so one that has not run has none.
        ran = [each for each in threads if each.thread in self._latest]
        latest = self._latest
        known = [asked[each.thread] for each in ran if latest[each.thread] is each and each.thread in asked]
        return (sum(known) if known or not ran else None), len(known) == len({each.thread for each in ran})

    def _holder_of(self, key: RowKey) -> Holder | None:
        if key not in self._named and (task_key := self._by.task_key):
            is_by_id = task_key in ("process", "thread")
            names = self._names_of(self._holders[key]) if is_by_id else names_in(key, task_key)
            self._named[key] = Holder(key, names | dict(key[1]))
        return self._named.get(key)

    def _names_of(self, task: Task) -> dict[str, Any]:
        """Returns the fields of a task's row by process or thread, or what they would be if it had one."""
        process = self._waited.processes.get(task.process) or task.bystander
        exited = bool(process and process.exited)
        # A history merges the tasks that caused little delay. By id they all belong to the row `[others]`.
        if not task.thread and (many := task.bystander):
            task = task._replace(comm=many.comm, cgroup=many.cgroup)
        if self._by.task_key == "process":
            own = process or task
            return {"pid": own.pid, "comm": own.comm, "cgroup": own.cgroup, "exited": exited}
        last = self._latest.get(task.thread)
        names = {name: getattr(last or task, name) for name in ("pid", "tid", "comm", "cgroup")}
        if last and last.is_merged:
            names["comm"] = MERGED_MARK + last.comm
        return names | {"exited": last.exited if last else exited}
