"""Provides `ebpmu.Session`, the public way to count."""

from collections.abc import Iterable
from pathlib import PurePath
from typing import Self

from ebpmu.counting.collector import Collector
from ebpmu.counting.plan import CountingOptions, make_plan
from ebpmu.host.interrupts import deferred_signals
from ebpmu.host.targets import find_target
from ebpmu.model.counts import EventInfo
from ebpmu.results.public import Interval, public_interval


class Session:
    """Counts events from now until it is closed, for the whole machine or for a target.

    Args:
        events: Names in perf's syntax. The default is cycles, instructions and the LLC pair.
        pid, tid: Processes, with all their threads, and single threads.
        inherit: Whether a process brings its descendants.
        children: Whether to count the programs that the calling thread starts from now on.
        comm, user, cgroup, pod, container, cpus: These narrow the choice. `comm` is a shell pattern, `pod`
            is NAMESPACE/NAME, and `container` is a name or an id.
        by: The rows that will be asked for. That saves reads, unless `regroup` keeps the others possible.
        waits: Whether to add the time spent blocked and waiting for a CPU, and who held the CPU meanwhile.
        topdown: 1 or 2 adds that level's shares of the pipeline slots to each row's `metrics`.
        max_threads: How many may run between two calls of `read` or `collect`. More go to the overflow row.
        backend: The loader of the BPF programs: "libbpf", "bcc" or "auto".
    """

    def __init__(
        self,
        events: str | Iterable[str] | None = None,
        *,
        pid: int | Iterable[int] | None = None,
        tid: int | Iterable[int] | None = None,
        comm: str | None = None,
        user: str | int | None = None,
        cgroup: str | PurePath | None = None,
        pod: str | None = None,
        container: str | None = None,
        cpus: str | int | Iterable[int] | None = None,
        inherit: bool = True,
        children: bool = False,
        by: str | None = None,
        regroup: bool = False,
        waits: bool = False,
        topdown: int | None = None,
        max_threads: int | None = None,
        backend: str = "auto",
    ) -> None:
        target = find_target(pid, tid, comm, user, cgroup, pod, container, cpus, inherit, children)
        options = CountingOptions(by, regroup, waits, topdown, max_threads, backend)
        self._collector = Collector(make_plan(events, target, options))

    @property
    def events(self) -> tuple[EventInfo, ...]:
        """Gives the events in the order asked for, unavailable ones included."""
        return self._collector.schema.events

    @property
    def notes(self) -> tuple[str, ...]:
        """Gives lines for a person to read, such as that the default events had to be software ones."""
        return self._collector.notes

    @property
    def backend(self) -> str:
        return self._collector.programs.backend

    @property
    def target_exited(self) -> bool:
        """Is true once the target's tasks and their descendants have exited, or its cgroups are removed."""
        return self._collector.target_exited

    def collect(self) -> None:
        """Makes room in the kernel's maps. The counts wait here for the next `read`."""
        with self._collector.lock, deferred_signals():
            self._collector.collect()

    def read(self) -> Interval:
        """Returns all that has happened since the last read, or since the start."""
        counts = None
        try:
            with self._collector.lock, deferred_signals():
                return public_interval(counts := self._collector.read())
        except BaseException:
            if counts:  # a signal handler has raised, so they belong to the next read
                self._collector.put_back(counts)
            raise

    def close(self) -> None:
        """Detaches from the kernel and releases every descriptor."""
        self._collector.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
