"""Owns the kernel's resources for one measurement, and drains them into counts."""

import os
import threading
import weakref
from collections import ChainMap, Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from time import monotonic_ns
from typing import Protocol, Self

from ebpmu.counting.counter_set import CounterSet
from ebpmu.counting.plan import Plan
from ebpmu.counting.programs import CountingPrograms, Drained
from ebpmu.errors import PrivilegeError, UsageError, as_our_errors
from ebpmu.host import cgroups, privileges
from ebpmu.host.interrupts import deferred_signals
from ebpmu.host.process_names import describe_processes
from ebpmu.model.counts import Process, ThreadUsage
from ebpmu.model.features import feature_module
from ebpmu.model.losses import plain_losses
from ebpmu.model.waits import blocked_for
from ebpmu.results.counts import Counts, Schema
from ebpmu.results.counts_sum import CountsSum
from ebpmu.results.row import Layout

MOST_ENDED_THREADS = 20_000
# With hundreds of events, fewer threads fit in the same memory.
_MOST_ENDED_FIELDS = 1 << 24


class FactFinder(Protocol):
    def add_facts(
        self, drained: Drained, described: dict[int, Process], known: Mapping[int, Process]
    ) -> None:
        """Gives a drain's processes their facts. `known` has them as earlier drains left them."""


class WaitMeter(Protocol):
    """Measures the time off the CPU. It is in `features/waits`, which is loaded only on demand."""

    notes: tuple[str, ...]
    has_io: bool
    has_quotas: bool
    is_paused: bool

    def pause(self) -> None:
        """Unloads the programs. Until `resume`, drains have a loss in the place of their waits."""

    def resume(self, collect: Callable[[], object]) -> None:
        """Loads the programs again. It has to drain once, for which it calls `collect`."""

    def cut(self, monotonic_ns: int) -> None:
        """Ends the interval of all waits at this time, which has just passed."""

    def add_waits(self, drained: Drained, total: CountsSum) -> Drained:
        """Returns a drain with the waits up to the cut, and adds its delays to the total."""

    def finish(self, total: CountsSum) -> tuple[list[ThreadUsage], dict[int, int]]:
        """Adds the time that threads have slept since they ran. Returns the sleepers and the I/O delays."""


class TracepointMeter(Protocol):
    """Counts the tracepoints that have no counter. It is in `features/tracepoints`."""

    def add_hits(self, drained: Drained) -> Drained:
        """Returns a drain with the hits of its interval."""


class Collector:
    """Counts what a plan says, from now until it is closed or dropped.

    Whoever uses it from several threads holds `lock`. What is put on `resources` is released with it, and
    must not refer to it.
    """

    def __init__(self, plan: Plan, may_merge_rows: bool = False) -> None:
        self.plan, self.lock, target = plan, threading.RLock(), plan.target
        with as_our_errors(), ExitStack() as resources:
            if obstacle := privileges.known_obstacle():
                raise PrivilegeError(obstacle)
            counter_set = CounterSet(plan, resources)
            columns, self._stopwatch = counter_set.columns, None
            if any(event.resolved.kind == "tool" for event in plan.events):
                from ebpmu.counting.stopwatch import Stopwatch

                self._stopwatch = Stopwatch(target)
                columns = self._stopwatch.adopted(columns)
            self.schema = Schema(
                Layout(columns),
                counter_set.empty,
                whole_machine=target.is_everyone,
                by=plan.by,
                regroup=plan.regroup,
                why_no_cgroups=None if cgroups.find_tree() else cgroups.NO_CGROUP_V2,
                has_waits=plan.waits,
                times_are_of_lives=target.spawner is not None,
            )
            self.schema.require(plan.by)
            for metric in self.schema.layout.metrics.values():
                metric.require_available()
            self.programs = CountingPrograms(plan, counter_set, resources)
            self.wait_meter: WaitMeter | None = None
            if plan.measures_waits:
                meter = feature_module("waits", "meter").WaitMeter(
                    plan, counter_set, self.programs, resources
                )
                self.wait_meter = meter
                self.schema = replace(self.schema, has_io_waits=meter.has_io, has_quotas=meter.has_quotas)
            self._tracepoints: TracepointMeter | None = None
            if counter_set.hooks and plan.counts:
                self._tracepoints = feature_module("tracepoints", "meter").TracepointMeter(
                    plan, counter_set, self.programs, resources
                )
            self.resources = resources.pop_all()
        self._release = weakref.finalize(self, self.resources.close)
        _open_collectors.add(self)
        self.notes = plan.notes + (self.wait_meter.notes if self.wait_meter else ())
        most_ended = min(MOST_ENDED_THREADS, _MOST_ENDED_FIELDS // len(self.schema.empty))
        self._most_ended = most_ended if may_merge_rows or not self.schema.has_task_rows else None
        self._sum = CountsSum(self._most_ended)
        self._unread_io = Counter[int]()
        self._earlier_processes: dict[int, Process] = {}
        self._unread_ns = 0
        self.fact_finder: FactFinder | None = None
        self._began_ns = self.drained_ns = self.programs.started_ns
        if self.wait_meter or self._tracepoints or self._stopwatch:
            self.read()  # counting began before they did

    @property
    def is_open(self) -> bool:
        return self._release.alive

    @property
    def end_reason(self) -> str | None:
        """A sentence once the whole target has ended, and None until then."""
        watcher = self.programs.exit_watcher
        if reason := watcher.removed_cgroups():
            return reason
        reason = watcher.exited_tasks()
        return None if reason and watcher.waits_for_descendants and self.has_living_tasks else reason

    @property
    def has_living_tasks(self) -> bool:
        """Whether BPF still follows a task that the target has named by id, or has inherited."""
        with self.lock, as_our_errors():
            return self.is_open and self.programs.living_tasks.any()

    @property
    def target_exited(self) -> bool:
        return self.end_reason is not None

    @property
    def lost(self) -> Counter[str]:
        """The losses that the next `take` will report. A tracer adds its own."""
        return self._sum.lost

    def collect(self, on_flushed: Callable[[], None] | None = None) -> Drained:
        """Drains the kernel's maps and returns what was in them. It also waits here for the next `take`.

        `on_flushed` is called as soon as the interval has ended, which `drained_ns` says by then.
        """
        if not self.is_open:
            raise UsageError("this session is closed")
        with as_our_errors():
            containers = self.programs.containers
            version = containers.version
            meter = self.wait_meter

            def end_interval(ended_ns: int) -> None:
                if meter:
                    meter.cut(ended_ns)
                if on_flushed:
                    self.drained_ns = ended_ns
                    on_flushed()

            drained = self.programs.drain(end_interval)
            if meter:
                drained = meter.add_waits(drained, self._sum)
            if self._tracepoints:
                drained = self._tracepoints.add_hits(drained)
            threads, cpus, lost, self.drained_ns, missed_switch_ns = drained
            known = ChainMap(self._sum.processes, self._earlier_processes)
            described = describe_processes(threads, known) if self.plan.names_tasks else {}
            if self.fact_finder:
                self.fact_finder.add_facts(drained, described, known)
            self._sum.add(threads, described, cpus, lost, missed_switch_ns)
            if containers.version != version:
                self._sum.name_containers(containers.of)
            self._sum.merge_ended()
        return drained

    def take(self) -> Counts:
        """Returns all that has been drained since the last call."""
        total, self._sum = self._sum, CountsSum(self._most_ended)
        slept_ns = self.drained_ns - self._began_ns
        seconds, self._unread_ns = (slept_ns + self._unread_ns) / 1e9, 0
        self._began_ns, self._earlier_processes = self.drained_ns, total.processes
        # A tracer may have spent some time on the drain's samples since.
        time = datetime.now(UTC) - timedelta(microseconds=(monotonic_ns() - self.drained_ns) / 1000)
        with as_our_errors():
            sleepers, io_waits = self.wait_meter.finish(total) if self.wait_meter else ([], {})
        unread_io, self._unread_io = self._unread_io, Counter[int]()
        unread_io.update(io_waits)
        return Counts(
            time,
            seconds,
            plain_losses(total.lost),
            self.schema,
            total.threads,
            total.processes,
            total.cpus,
            missed_switch_ns=total.missed_switch_ns,
            delays=total.delays.pairs,
            sleepers=sleepers,
            slept_ns=slept_ns,
            io_waits=unread_io,
            times=self._stopwatch.lap(seconds, total.threads) if self._stopwatch else None,
        )

    def put_back(self, counts: Counts) -> None:
        """Adds what `take` has returned to what it will return next."""
        with self.lock, deferred_signals():
            slept = blocked_for(counts.slept_ns)
            sleepers = [each._replace(usage=self.schema.empty, waits=slept) for each in counts.sleepers]
            processes = describe_processes(sleepers, counts.processes) | counts.processes
            threads = [*counts.threads, *sleepers]
            self._sum.add(threads, processes, counts.cpus, Counter(counts.lost), counts.missed_switch_ns)
            self._unread_ns += round(counts.seconds * 1e9)
            self._sum.delays.add(counts.delays)
            self._unread_io = Counter(counts.io_waits)
            if self._stopwatch:
                self._stopwatch.undo_lap()

    def read(self) -> Counts:
        """Drains, and returns all that has happened since the last read."""
        self.collect()
        return self.take()

    def close(self) -> None:
        with self.lock, deferred_signals():
            self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _close_inherited_collectors() -> None:
    # A forked child's descriptors would keep the programs attached after its parent has closed them.
    for collector in _open_collectors:
        collector.lock = threading.RLock()
        collector.close()


_open_collectors = weakref.WeakSet[Collector]()
os.register_at_fork(after_in_child=_close_inherited_collectors)
