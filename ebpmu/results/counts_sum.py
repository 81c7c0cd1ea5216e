"""Adds drains up until the next read. With a limit, it merges the smallest of the threads that have ended."""

import os
from collections import Counter
from collections.abc import Callable, Set

from ebpmu.model.counts import (
    CPU_NS,
    MERGED_MARK,
    MERGED_SERIALS,
    CpuTotals,
    Process,
    ThreadUsage,
    Usage,
    add_usage,
    latest_by_thread,
    with_waits,
)
from ebpmu.model.grouping import TopologyScope
from ebpmu.model.waits import add_waits, blocked_for
from ebpmu.results.delays_sum import DelaysSum
from ebpmu.results.late_names import ContainersOf, late_names
from ebpmu.results.series import Series, added


class CountsSum:
    def __init__(
        self, most_ended: int | None = None, is_gone: Callable[[int | None], bool] | None = None
    ) -> None:
        """`is_gone` tells whether the task with an id has ended. By default the kernel is asked."""
        self._is_gone = is_gone or _is_gone
        self._usages: dict[tuple[int, str, str | None, TopologyScope], ThreadUsage] = {}
        self.processes: dict[int, Process] = {}
        self.cpus: dict[TopologyScope, CpuTotals] = {}
        self.lost: Counter[str] = Counter()
        self.missed_switch_ns = 0
        self.delays = DelaysSum(self.lost)
        self._most_ended = self._sweep_size = most_ended or 0
        self._last_added: list[ThreadUsage] = []
        self._gone: set[int] = set()
        self._serials = iter(MERGED_SERIALS)

    @property
    def threads(self) -> list[ThreadUsage]:
        return list(self._usages.values())

    def add(
        self,
        threads: list[ThreadUsage],
        processes: dict[int, Process],
        cpus: dict[TopologyScope, CpuTotals],
        lost: Counter[str],
        missed_switch_ns: int = 0,
    ) -> None:
        self._last_added = threads
        for each in threads:
            self._add(each)
        self.processes |= processes
        for cpu, totals in cpus.items():
            self.cpus[cpu] = (
                CpuTotals(*map(add_usage, self.cpus[cpu], totals)) if cpu in self.cpus else totals
            )
        self.lost += lost
        self.missed_switch_ns += missed_switch_ns

    def add_sleeps(
        self, sleeps: list[tuple[ThreadUsage, int]], processes: dict[int, Process], empty: Usage
    ) -> None:
        """Adds the nanoseconds for which each of these threads was blocked."""
        for thread, blocked_ns in sleeps:
            each = self._usages.get(key := thread.key) or thread._replace(usage=empty, waits=())
            self._usages[key] = with_waits(each, blocked_for(blocked_ns, each.waits))
        self.processes |= processes

    def _add(self, each: ThreadUsage) -> None:
        key = each.key
        if (other := self._usages.setdefault(key, each)) is not each:
            older, newer = (other, each) if other.sequence < each.sequence else (each, other)
            self._usages[key] = newer._replace(
                sequence=newer.sequence + (older.sequence if each.is_merged else 0),
                usage=add_usage(older.usage, newer.usage),
                tid=newer.tid or older.tid,
                pid=newer.pid or older.pid,
                steps=added(older.steps, newer.steps, len(each.usage)),
                waits=add_waits(older.waits, newer.waits),
            )

    def change_steps(self, change: Callable[[Series], Series]) -> None:
        self._usages = {key: each._replace(steps=change(each.steps)) for key, each in self._usages.items()}

    def name_containers(self, containers_of: ContainersOf) -> None:
        named = late_names(self._usages.values(), containers_of)
        for key, each in self._usages.items():
            if each.cgroup in named:
                self._usages[key] = each._replace(container=named[each.cgroup])
        self.delays.name_containers(containers_of)

    def merge_ended(self, pinned: Callable[[], Set[int]] = frozenset) -> dict[int, int]:
        """Merges the smallest ended threads if there are too many, and returns their new serial numbers."""
        if not self._most_ended or len(self._usages) <= self._sweep_size:
            return {}
        latest, to_keep, moved = latest_by_thread(self._usages.values()), self._most_ended // 2, {}
        # The last samples of a thread can come one drain after its counts.
        recent = {each.thread for each in self._last_added}
        quiet = [
            last
            for last in latest.values()
            if last.born_in_session and not last.is_merged and last.thread not in recent
        ]
        ended = [last.thread for last in quiet if last.exited or last.thread in self._gone]
        if len(ended) > self._most_ended:
            of_thread, of_process = Counter[int](), Counter[int]()
            for each in self._usages.values():
                of_thread[each.thread] += each.usage[CPU_NS]
                of_process[each.process] += each.usage[CPU_NS]
            ended.sort(key=of_thread.__getitem__, reverse=True)
            small, least_ns = set(ended[to_keep:]) - pinned(), of_thread[ended[to_keep]]
            # A process may be large though all its threads are small.
            kept = {process for process, cpu_ns in of_process.most_common(to_keep) if cpu_ns > least_ns}
            kept |= {last.process for last in latest.values() if not (last.thread in small or last.is_merged)}
            kept |= {key for key, each in self.processes.items() if not (each.exited or key in self._gone)}
            moved = self._merge(latest, small, kept)
        # We see no exit of a task that has left the target. By the next sweep its last counts have come.
        self._gone = {last.thread for last in quiet if not last.exited and self._is_gone(last.tid)}
        self._gone |= {
            key for key, each in self.processes.items() if not each.exited and self._is_gone(each.pid)
        }
        self._sweep_size = len(self._usages) + to_keep
        return moved

    def _merge(self, latest: dict[int, ThreadUsage], small: set[int], kept: set[int]) -> dict[int, int]:
        """Makes one thread of all that had the same last name and cgroup, in a kept or a merged process."""
        processes = {each: serial for serial, each in self.processes.items() if serial in MERGED_SERIALS}
        threads = {(at.process, at.comm, at.cgroup): at.thread for at in latest.values() if at.is_merged}
        moved, homes = {}, {}
        for last in latest.values():
            if (home := last.process) not in kept and home not in MERGED_SERIALS:
                was = self.processes[home]
                merged = Process(None, MERGED_MARK + was.comm, was.cgroup, exited=True)
                home = homes[last.process] = processes.setdefault(merged, next(self._serials))
            if last.thread in small or home != last.process:
                moved[last.thread] = threads.setdefault((home, last.comm, last.cgroup), next(self._serials))
        for key in [key for key in self._usages if key[0] in moved]:
            each = self._usages.pop(key)
            process = homes.get(each.process, each.process)
            number = each.sequence if each.is_merged else int(each is latest[each.thread])
            ids = moved[each.thread], process, number, 0, None, None if each.process in homes else each.pid
            self._add(
                ThreadUsage(*ids, *key[1:], True, False, each.usage, each.container, each.steps, each.waits)
            )
        self.delays.merge(moved, homes)
        self.processes = {serial: each for serial, each in self.processes.items() if serial not in homes}
        self.processes |= {serial: each for each, serial in processes.items()}
        return moved


def _is_gone(task: int | None) -> bool:
    try:
        os.getpgid(task or 0)  # unlike /proc, it hides nobody's tasks
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
