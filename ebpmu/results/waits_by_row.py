"""Sums the waits of threads into rows, and names the rows that delayed them."""

from collections import Counter, defaultdict
from functools import cache, cached_property
from typing import Any

from ebpmu.model.counts import MERGED_MARK, Task, ThreadUsage, latest_by_thread, sum_usage
from ebpmu.model.grouping import CGROUP_KEYS, TASK_KEYS, Grouping
from ebpmu.model.losses import Loss
from ebpmu.model.waits import NO_WAITS, Cause, add_waits, blocked_for
from ebpmu.results.counts import Counts, RowKey, row_key
from ebpmu.results.row import RowData
from ebpmu.results.waits import Delay, RowWaits


class WaitsByRow:
    def __init__(self, counts: Counts, by: Grouping) -> None:
        self._counts, self._by = counts, by
        key_of = row_key(by)
        # A thread that sleeps throughout is in no other's row, and has none on a whole machine.
        has_sleepers = not (by.task_key == "thread" and counts.schema.whole_machine)
        keys = list(map(key_of, counts.sleepers)) if has_sleepers else []
        self.sleepers = dict(zip(keys, counts.sleepers, strict=False))
        """It has one of the threads of each row that were blocked for the whole interval."""
        self._asleep = Counter(keys)
        self._delays: defaultdict[RowKey, Counter[tuple[RowKey, Cause]]] = defaultdict(Counter)
        self._holders: dict[RowKey, Task] = {}
        self._holder_rows: dict[RowKey, RowData] = {}
        key_of = cache(key_of)
        for (waiter, holder), ns in counts.delays.items():
            own, other = key_of(waiter), key_of(holder)
            self._delays[own][other, self._cause(waiter, holder, own == other)] += ns
            self._holders[other] = holder

    def _cause(self, waiter: Task, holder: Task, is_same_row: bool) -> Cause:
        # Where rows are cgroups, a task stands for any of that cgroup's.
        is_sibling = waiter.process == holder.process and self._by.task_key not in CGROUP_KEYS
        if is_sibling or (is_same_row and self._by.task_key):
            return Cause.SELF
        return Cause.CONTAINER if holder.container else Cause.HOST

    def of(self, key: RowKey, threads: list[ThreadUsage]) -> RowWaits:
        parts = [each.waits for each in threads if each.waits]
        sums = parts[0] if len(parts) == 1 else sum_usage(NO_WAITS, parts)
        if asleep := self._asleep.get(key):
            sums = add_waits(sums, blocked_for(asleep * round(self._counts.seconds * 1e9)))
        delays, same_row_ns = [], 0
        for (other, cause), ns in self._delays[key].most_common() if key in self._delays else ():
            if other == key and cause == Cause.SELF:
                same_row_ns += ns
            else:
                delays.append(Delay(self._holder_row(other) if self._by.task_key else None, cause, ns))
        io = self._io_of(threads) if self._counts.schema.has_io_waits else (None, True)
        return RowWaits(sums, delays, same_row_ns, *io, Loss.WAITS_MAP_FULL in self._counts.lost)

    @cached_property
    def _latest(self) -> dict[int, ThreadUsage]:
        return latest_by_thread(self._counts.threads)

    def _io_of(self, threads: list[ThreadUsage]) -> tuple[int | None, bool]:
        """Sums the I/O delay of a row. A thread's goes with its latest name, cgroup and topology scope."""
        # The kernel books a delay when the thread wakes, so one that has not run has none.
        ran = [each for each in threads if each.thread in self._latest]
        asked, latest = self._counts.io_waits, self._latest
        known = [asked[each.thread] for each in ran if latest[each.thread] is each and each.thread in asked]
        return (sum(known) if known or not ran else None), len(known) == len({each.thread for each in ran})

    def _holder_row(self, key: RowKey) -> RowData:
        if key not in self._holder_rows:
            schema = self._counts.schema
            names = self._names_of(self._holders[key], key) | dict(key[1])
            self._holder_rows[key] = RowData(schema.layout, schema.empty, key, **names)
        return self._holder_rows[key]

    def _names_of(self, task: Task, key: RowKey) -> dict[str, Any]:
        task_key = self._by.task_key
        if task_key not in ("process", "thread"):
            values = key[0] if task_key == "container" else key[:1]
            return dict(zip(TASK_KEYS.get(task_key or "", ()), values, strict=False))
        process = self._counts.processes.get(task.process) or task.bystander
        names = {"process": task.process, "pid": task.pid, "comm": task.comm, "cgroup": task.cgroup}
        names |= {"exited": bool(process and process.exited)}
        if task_key == "process":
            return names | (
                {"pid": process.pid, "comm": process.comm, "cgroup": process.cgroup} if process else {}
            )
        if last := self._latest.get(task.thread):
            comm = MERGED_MARK + last.comm if last.is_merged else last.comm
            return names | {
                "pid": last.pid,
                "tid": last.tid,
                "comm": comm,
                "cgroup": last.cgroup,
                "exited": last.exited,
            }
        return names | {"tid": task.tid}
