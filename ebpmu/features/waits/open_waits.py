"""Finds the tasks that were on a CPU or waiting for one at the moment of a cut."""

from collections.abc import Iterable

from ebpmu.bpf import abi
from ebpmu.features.waits.programs import WaitPrograms
from ebpmu.features.waits.records import Waiter
from ebpmu.host.processes import process_of, task_stat

# To name a task that has not run since the start, all such tasks have to be looked up in /proc.
_WORTH_A_SEARCH_NS = 20_000_000


class OpenWaits:
    def __init__(self, programs: WaitPrograms, asks_proc: bool) -> None:
        self._programs, self._asks_proc = programs, asks_proc
        self.unseen: dict[int, tuple[int, int, int]] = {}
        """It has the process, the cgroup and the tid of each thread that has not run since the start."""
        self.unseen_ready_ns: dict[int, int] = {}
        """Those of them that are runnable have been so since this time."""
        self._searched_for: set[int] = set()
        self._runnable_since: set[int] = set()

    def renumber(self, listed: int, thread: int, process: int) -> None:
        self.unseen[thread] = process, *self.unseen.pop(listed)[1:]
        if listed in self.unseen_ready_ns:
            self.unseen_ready_ns[thread] = self.unseen_ready_ns.pop(listed)

    def saw(self, threads: Iterable[int]) -> None:
        if self.unseen:
            for thread in threads:
                self.unseen.pop(thread, None)
                self.unseen_ready_ns.pop(thread, None)
        self._programs.expect_unseen_waiters(bool(self.unseen_ready_ns))

    def find(self) -> list[Waiter]:
        """Returns those that BPF can name. Call it after a flush."""
        programs, known = self._programs, self._runnable_since
        waiting, self._runnable_since, unnamed = {}, set(), set()

        def may_be_runnable(since_ns: int) -> bool:
            return self._asks_proc and (since_ns >= programs.previous_cut_ns or since_ns in known)

        for pointer, waiter in list(programs.waiters(may_be_runnable)):
            if not waiter.thread:
                if (
                    waiter.departure != abi.NEVER_RAN
                    and 0 < waiter.ready_ns < programs.cut_ns - _WORTH_A_SEARCH_NS
                ):
                    unnamed.add(waiter.ready_ns)
            elif waiter.departure == abi.LEFT_UNKNOWN and not self._asks_proc:
                continue  # BPF charges all of this wait when it ends
            elif waiter.is_target and (
                ready := waiter if waiter.ready_ns else self._ask_proc(pointer, waiter)
            ):
                waiting[waiter.thread] = ready
        if new := unnamed - self._searched_for:
            self.unseen_ready_ns = dict.fromkeys(self.unseen, max(new)) | self.unseen_ready_ns
        self._searched_for = unnamed
        # These come last: a task that has moved on since we looked has left its copy by now.
        return list((waiting | {each.thread: each for each in programs.take_straddlers()}).values())

    def _ask_proc(self, pointer: bytes, waiter: Waiter) -> Waiter | None:
        """Returns the task's wait, if it is runnable and has not been woken since it left its CPU."""
        stat = task_stat(waiter.tid) if waiter.tid else None
        if not (stat and stat.is_runnable) or self._programs.waiter_at(pointer) != waiter:
            return None
        self._runnable_since.add(waiter.since_ns)
        return waiter._replace(ready_ns=waiter.since_ns)

    def find_unseen(self, ran: set[int]) -> list[Waiter]:
        """Returns those that have not run since the start. `ran` has threads that have done so by now."""
        found = []
        for thread, ready_ns in list(self.unseen_ready_ns.items()):
            process, cgroup, tid = self.unseen[thread]
            if thread not in ran and (stat := task_stat(tid)) and stat.is_runnable:
                who = thread, process, cgroup, stat.name, tid, process_of(tid) or 0
                found.append(Waiter(*who, 0, ready_ns, 0, 0, 0, stat.cpu + 1, abi.LEFT_RUNNABLE, 1, 0, 0))
            else:
                del self.unseen_ready_ns[thread]
        return found
