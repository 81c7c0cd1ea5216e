"""Charges the time that threads have slept since they last ran, which BPF tells only when they wake."""

from collections.abc import Iterable

from ebpmu.host.processes import thread_lives
from ebpmu.model.counts import ThreadUsage
from ebpmu.results.late_names import ContainersOf, late_names


class Sleepers:
    """Knows every living thread of the target. A drain costs nothing for one that goes on sleeping."""

    def __init__(self, start_ns: int) -> None:
        self.threads: dict[int, ThreadUsage] = {}
        """It has each as it was last seen, by serial number."""
        self._start_ns = start_ns
        self._until_ns: dict[int, int] = {}
        """A thread's life is accounted for up to this time, or else up to the start of the interval."""

    def wake(self, serial: int, from_ns: int) -> tuple[ThreadUsage, int] | None:
        """Forgets a thread whose time BPF has charged from `from_ns` on, and returns its sleep until then."""
        thread, until_ns = self.threads.pop(serial, None), self._until_ns.pop(serial, self._start_ns)
        return (thread, from_ns - until_ns) if thread and until_ns < from_ns else None

    def add(self, thread: ThreadUsage, until_ns: int) -> None:
        self.threads[thread.thread], self._until_ns[thread.thread] = thread, until_ns

    def forget(self, serials: Iterable[int]) -> None:
        for serial in serials:
            self.wake(serial, 0)

    def forget_dead(self) -> None:
        """Finds the threads whose last record has been lost."""
        self.forget(
            [serial for serial, each in self.threads.items() if each.tid and not thread_lives(each.tid)]
        )

    def end_interval(self, end_ns: int) -> tuple[list[tuple[ThreadUsage, int]], list[ThreadUsage]]:
        """Returns the last sleep of the threads that have run, and the threads that have slept throughout."""
        until, threads = self._until_ns, self.threads
        last_sleeps = [(threads[serial], end_ns - ns) for serial, ns in until.items() if ns < end_ns]
        throughout = [each for serial, each in threads.items() if serial not in until]
        self._start_ns, self._until_ns = end_ns, {serial: ns for serial, ns in until.items() if ns > end_ns}
        return last_sleeps, throughout

    def name_containers(self, containers_of: ContainersOf) -> None:
        named = late_names(self.threads.values(), containers_of)
        for serial, each in self.threads.items():
            if each.cgroup in named:
                self.threads[serial] = each._replace(container=named[each.cgroup])
