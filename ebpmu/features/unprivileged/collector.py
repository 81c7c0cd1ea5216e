"""Does for a COMMAND what a `Collector` does, without BPF.

The counters give exact totals at any time, and a thread's own counts at its exit. The records of switches
give each thread's CPU time, switches and migrations as they happen.
"""

import os
import shutil
import stat
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime
from itertools import count
from typing import Self, TypeVar

from ebpmu.counting.plan import Plan
from ebpmu.counting.programs import Drained
from ebpmu.counting.stopwatch import Stopwatch
from ebpmu.errors import PrivilegeError, as_our_errors
from ebpmu.features.unprivileged.attribution import apportioned, attributed
from ebpmu.features.unprivileged.counters import InheritedCounters
from ebpmu.features.unprivileged.records import CodeListener, Records
from ebpmu.features.unprivileged.threads import Change, FollowedProcess, FollowedThread, Threads
from ebpmu.host.machine import Machine
from ebpmu.host.processes import own_pid_namespace, process_lives
from ebpmu.model.counts import FIRST_READING, CpuTotals, Process, ProcessFacts, ThreadUsage, sum_usage
from ebpmu.model.grouping import TopologyScope
from ebpmu.model.losses import Loss, plain_losses
from ebpmu.results.counts import Counts, Schema
from ebpmu.results.counts_sum import CountsSum
from ebpmu.results.row import Layout

_ANYWHERE = TopologyScope(None, None, None)
_WITHOUT_BPF = "it was measured without BPF, which takes root"
_NO_CGROUPS = "a run without BPF knows no cgroups; run it as root"
_IS_SETUID = "without BPF the kernel counts no program that is setuid, setgid or unreadable"
# Without a pause, a COMMAND that forks a lot would wake us for each record.
_PAUSE_SECONDS = 0.001
_PROMPT_READ_NS, _READ_ATTEMPTS = 500_000, 3
_Result = TypeVar("_Result")


def require_countable(program: str) -> None:
    """Refuses a program at whose exec the kernel would remove our events, before it has run in vain."""
    if not (path := shutil.which(program)):
        return
    file = os.stat(path)
    changes_user = file.st_mode & stat.S_ISUID and file.st_uid != os.getuid()
    changes_group = file.st_mode & stat.S_ISGID and file.st_gid != os.getgid()
    if changes_user or changes_group or not os.access(path, os.R_OK, effective_ids=True):
        raise PrivilegeError(f"{_IS_SETUID}, as {path} is")


class InheritedCollector:
    """Counts the COMMAND that `launch` starts. It has to be a watcher of the run's loop."""

    def __init__(self, plan: Plan, on_code: CodeListener | None = None) -> None:
        self.plan, self.notes = plan, plan.notes
        with as_our_errors(), ExitStack() as resources:
            own_pid_namespace()  # refuses the /proc of another namespace
            # The events are a thread's that starts nothing else, or our own children would count too.
            self._spawner = resources.enter_context(ThreadPoolExecutor(1))
            self._counters = self.on_spawner(lambda: InheritedCounters(plan.events, plan.partners, resources))
            self.records = self.on_spawner(lambda: Records(on_code, resources))
            has_times = any(event.resolved.kind == "tool" for event in plan.events)
            self._stopwatch = Stopwatch(plan.target, has_bpf=False) if has_times else None
            columns = self._counters.columns
            layout = Layout(self._stopwatch.adopted(columns) if self._stopwatch else columns)
            empty = self._counters.empty
            self.schema = Schema(layout, empty, False, plan.by, plan.regroup, _NO_CGROUPS)
            self.resources = resources.pop_all()
        self.descriptors = [self.records.poller.fileno()]
        self.threads, self._sum, self._sequence = Threads(), CountsSum(), count(1)
        self._command_pid = self._charged_ns = self._attributed_ns = self._totals_read_ns = 0
        self._has_all_rows = True
        self._totals: Sequence[int] = empty[FIRST_READING:]
        self._own_readings: dict[int, Sequence[int]] = {}
        self._began_ns = self.drained_ns = time.monotonic_ns()

    def on_spawner(self, job: Callable[[], _Result]) -> _Result:
        return self._spawner.submit(job).result()

    def launch(self, start: Callable[[], int]) -> None:
        """Calls `start`, which spawns the COMMAND and returns its id."""
        if not self._totals_read_ns:  # a trace's time has begun with its first part
            self._began_ns = time.monotonic_ns()
        self._command_pid = self.on_spawner(start)

    @property
    def lost(self) -> Counter[str]:
        """The losses that the next `take` will report. A tracer adds its own."""
        return self._sum.lost

    @property
    def has_living_tasks(self) -> bool:
        self.follow()
        return self.threads.any_lives

    def on_wake(self, is_readable: bool) -> bool:
        if is_readable:
            self.follow()
            time.sleep(_PAUSE_SECONDS)
        return True

    def follow(self, until_ns: int | None = None) -> None:
        """Empties the rings, and applies their records up to that time, or else to now."""
        until_ns = until_ns or time.monotonic_ns()
        exits = self._counters.take_exits()
        reads = [(time_ns, Change.READ, 0, pid, tid, read) for time_ns, pid, tid, *read in exits]
        for last in self.threads.apply(self.records.take(until_ns, reads)):
            # At such an exec the kernel writes the same records as at an exit.
            self.records.lost[Loss.SETUID_PROGRAMS] += process_lives(last.process.pid)

    def _read_clock(self) -> tuple[int, int]:
        """Returns the time, and the CPU time of all tasks until then."""
        for _ in range(_READ_ATTEMPTS):
            now_ns, cpu_ns = time.monotonic_ns(), self._counters.cpu_ns()
            if time.monotonic_ns() - now_ns < _PROMPT_READ_NS:
                break
        return now_ns, cpu_ns

    def collect(self, with_readings: bool = False) -> Drained:
        """Returns what has been used since the last call. Any readings are still all in [overflow]."""
        with as_our_errors():
            was_missed = (
                self._command_pid and not self.threads.has_begun and not process_lives(self._command_pid)
            )
            now_ns, cpu_ns = self._read_clock()
            totals = list(map(max, self._totals, self._counters.totals())) if with_readings else self._totals
            self._totals_read_ns = time.monotonic_ns()
            self.follow(now_ns)
            has_new_cpus = not Machine().online_cpus() <= self.records.cpus
        if was_missed and not self.threads.has_begun:
            raise PrivilegeError(f"nothing was counted: {_IS_SETUID}")
        lost, self.records.lost = +self.records.lost, Counter[str]()
        lost[Loss.CPU_HOTPLUG] += has_new_cpus and Loss.CPU_HOTPLUG not in self._sum.lost
        changed, has_gap = self.threads.take_changed(now_ns), self.records.gap_until_ns > self.drained_ns
        # A thread that began to run while the totals were read is in them, but not yet among the rows.
        self._has_all_rows = self.records.next_threads(self._totals_read_ns) <= {each.tid for each in changed}
        unowned_ns = self._charge(changed, cpu_ns - self._charged_ns, has_gap or has_new_cpus)
        threads = list(map(self._take_usage, changed))
        readings: Sequence[int] = self.schema.empty[FIRST_READING:]
        if with_readings:
            readings = self._counters.between(self._totals, totals)
        # A switch has two records.
        overflow, empty = (unowned_ns, lost[Loss.SWITCH_RECORDS] // 2, 0, *readings), self.schema.empty
        cpus = {_ANYWHERE: CpuTotals(sum_usage(empty, (each.usage for each in threads)), overflow, empty)}
        self._sum.add(
            threads, {each.process.serial: _described(each.process) for each in changed}, cpus, lost
        )
        self._totals, self.drained_ns = totals, now_ns
        return Drained(threads, cpus, lost, now_ns, 0)

    def _charge(self, threads: list[FollowedThread], cpu_ns: int, has_gap: bool) -> int:
        """Makes the threads' times add up to the clock's, and returns what is known to be nobody's.

        The clock also runs during a switch, between its two records.
        """
        seen_ns = [thread.cpu_ns for thread in threads]
        owned_ns = min(cpu_ns, sum(seen_ns)) if has_gap or not any(seen_ns) else cpu_ns
        for thread, share_ns in zip(threads, apportioned(owned_ns, seen_ns), strict=True):
            thread.cpu_ns = share_ns
        unowned_ns = cpu_ns - owned_ns if has_gap else 0
        self._charged_ns += owned_ns + unowned_ns
        return unowned_ns

    def _take_usage(self, thread: FollowedThread) -> ThreadUsage:
        usage = thread.cpu_ns, thread.switches, thread.migrations, *self.schema.empty[FIRST_READING:]
        thread.drained_cpu_ns += thread.cpu_ns
        thread.cpu_ns = thread.switches = thread.migrations = 0
        if readings := self._counters.readings_of(thread.readings, thread.drained_cpu_ns):
            thread.readings.clear()
            # An older thread's readings include what earlier results have shown.
            if thread.born_ns > self._attributed_ns:
                self._own_readings[thread.serial] = readings
        process = thread.process
        leader_since_ns = thread.born_ns if thread.tid == process.pid else 0
        ids = thread.serial, process.serial, next(self._sequence), leader_since_ns, thread.tid, process.pid
        return ThreadUsage(*ids, thread.comm, None, _ANYWHERE, thread.exited, False, usage)

    def take(self) -> Counts:
        """Returns all that has been drained since the last call."""
        total, self._sum = self._sum, CountsSum()
        seconds, self._began_ns = (self.drained_ns - self._began_ns) / 1e9, self.drained_ns
        lost = plain_losses(total.lost)
        times = self._stopwatch.lap(seconds, total.threads) if self._stopwatch else None
        return Counts(
            datetime.now(UTC),
            seconds,
            lost,
            self.schema,
            total.threads,
            total.processes,
            total.cpus,
            times=times,
        )

    def attribute(self, counts: Counts) -> Counts:
        """Takes the sum of what `take` has returned since the last call, and gives rows their counts."""
        own_readings, self._own_readings, self._attributed_ns = self._own_readings, {}, self._totals_read_ns
        return attributed(counts, own_readings, self._has_all_rows)

    def read(self) -> Counts:
        self.collect(with_readings=True)
        return self.attribute(self.take())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.resources.close()


def _described(process: FollowedProcess) -> Process:
    why_no_exit = None if process.living else _WITHOUT_BPF
    facts = ProcessFacts(process.parent_pid, why_no_command_line=_WITHOUT_BPF, why_no_exit=why_no_exit)
    return Process(process.pid, process.comm, None, not process.living, facts)
