"""Follows a COMMAND's threads through perf's records: their names, CPU time and switches."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import count
from typing import Any

from ebpmu.perf.perf_event import Reading

_UNKNOWN_NAME = "[unknown]"
# A thread's last readings and samples can come after its exit.
_DRAINS_AFTER_EXIT = 3


class Change(Enum):
    """Says what a record tells, and so what its last field is."""

    SWITCH_IN = auto()
    SWITCH_OUT = auto()
    FORK = auto()
    """It comes with the ids of the parent's process and thread."""
    COMM = auto()
    """It comes with the new name."""
    EXIT = auto()
    READ = auto()
    """It comes with a counter's descriptor and its last reading."""
    GAP = auto()
    """Records of the CPU were dropped from here on."""


Record = tuple[int, Change, int, int, int, Any]
"""It has the time, the change, the CPU, the process's and the thread's id, and what comes with the change."""


@dataclass(eq=False, slots=True)
class FollowedProcess:
    serial: int
    pid: int
    comm: str
    parent_pid: int | None
    living: set["FollowedThread"] = field(default_factory=set)


@dataclass(eq=False, slots=True)
class FollowedThread:
    serial: int
    process: FollowedProcess
    tid: int
    comm: str
    born_ns: int
    cpu: int | None = None
    cpu_ns: int = 0
    switches: int = 0
    migrations: int = 0
    """This and the two fields above count from the last drain."""
    drained_cpu_ns: int = 0
    readings: dict[int, Reading] = field(default_factory=dict)

    @property
    def exited(self) -> bool:
        return self not in self.process.living


class Threads:
    def __init__(self) -> None:
        self._by_tid: dict[int, FollowedThread] = {}
        self._by_pid: dict[int, FollowedProcess] = {}
        self._running: dict[int, tuple[FollowedThread, int]] = {}
        """It has the thread that is on each CPU, and the time up to which that is charged."""
        self._serials = count(1)
        self._changed: set[FollowedThread] = set()
        self._ended = deque(list[FollowedThread]() for _ in range(_DRAINS_AFTER_EXIT))
        self.has_begun = False

    @property
    def any_lives(self) -> bool:
        return any(process.living for process in self._by_pid.values())

    def apply(self, records: Iterable[Record]) -> list[FollowedThread]:
        """Takes records in the order of time, and returns the last thread of each process that ends."""
        last_threads = []
        for time_ns, change, cpu, pid, tid, detail in records:
            if change is Change.SWITCH_IN:
                thread = self._living(pid, tid, time_ns)
                thread.migrations += thread.cpu not in (cpu, None)
                thread.cpu, self._running[cpu] = cpu, (thread, time_ns)
            elif change is Change.SWITCH_OUT:
                self._leave(pid, tid, cpu, time_ns).switches += 1
            elif change is Change.FORK:
                parent = self._by_tid.get(detail[1])
                self._begin(pid, tid, parent.comm if parent else _UNKNOWN_NAME, detail[0], time_ns)
            elif change is Change.COMM:
                self._rename(self._living(pid, tid, time_ns), detail, cpu, time_ns)
            elif change is Change.EXIT:
                thread = self._leave(pid, tid, cpu, time_ns)
                thread.process.living.discard(thread)
                self._ended[-1].append(thread)
                last_threads += [] if thread.process.living else [thread]
            elif change is Change.READ:
                self.seen(pid, tid, time_ns).readings[detail[0]] = detail[1]
            else:
                self._running.pop(cpu, None)
        return last_threads

    def seen(self, pid: int, tid: int, time_ns: int) -> FollowedThread:
        """Returns the last thread with these ids, which the next drain will have."""
        if not (thread := self._by_tid.get(tid)) or thread.process.pid != pid:
            thread = self._begin(pid, tid, _UNKNOWN_NAME, None, time_ns)
        self._changed.add(thread)
        return thread

    def _living(self, pid: int, tid: int, time_ns: int) -> FollowedThread:
        thread = self._by_tid.get(tid)
        if not thread or thread not in thread.process.living or thread.process.pid != pid:
            if tid == pid and pid in self._by_pid and len(living := self._by_pid[pid].living) == 1:
                # The process's last thread is in an exec, and has taken its main thread's id.
                (thread,) = living
                self._by_tid.pop(thread.tid, None)
                thread.tid, self._by_tid[tid] = tid, thread
            else:  # its fork was dropped
                thread = self._begin(pid, tid, _UNKNOWN_NAME, None, time_ns)
        self._changed.add(thread)
        return thread

    def _begin(self, pid: int, tid: int, comm: str, parent_pid: int | None, time_ns: int) -> FollowedThread:
        serial, self.has_begun = next(self._serials), True
        if tid == pid or pid not in self._by_pid:
            self._by_pid[pid] = FollowedProcess(serial, pid, comm, parent_pid)
        process = self._by_pid[pid]
        thread = self._by_tid[tid] = FollowedThread(serial, process, tid, comm, time_ns)
        process.living.add(thread)
        return thread

    def _rename(self, thread: FollowedThread, comm: str, cpu: int, time_ns: int) -> None:
        thread.comm = comm
        if thread.tid == thread.process.pid:
            thread.process.comm = comm
        if thread.serial == 1 and thread.cpu is None:  # the records begin here, at the COMMAND's exec
            thread.cpu, self._running[cpu] = cpu, (thread, time_ns)

    def _leave(self, pid: int, tid: int, cpu: int, time_ns: int) -> FollowedThread:
        thread = self._living(pid, tid, time_ns)
        running, since_ns = self._running.pop(cpu, (None, 0))
        if running is thread and time_ns > since_ns:
            thread.cpu_ns += time_ns - since_ns
        return thread

    def _forget(self, ended: list[FollowedThread]) -> None:
        for thread in ended:
            if self._by_tid.get(thread.tid) is thread:
                del self._by_tid[thread.tid]
            if not (process := thread.process).living and self._by_pid.get(process.pid) is process:
                del self._by_pid[process.pid]

    def take_changed(self, now_ns: int) -> list[FollowedThread]:
        """Charges the running threads up to this time, and returns all that have run since the last call."""
        for cpu, (thread, since_ns) in self._running.items():
            thread.cpu_ns += max(0, now_ns - since_ns)
            self._running[cpu] = thread, now_ns
            self._changed.add(thread)
        self._forget(self._ended.popleft())
        self._ended.append([])
        changed, self._changed = self._changed, set()
        return sorted(changed, key=lambda thread: thread.serial)
