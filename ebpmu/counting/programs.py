"""Sets up the counting programs for a target, and drains what they have charged."""

import itertools
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from struct import Struct
from typing import NamedTuple

from ebpmu.bpf import abi, loaders
from ebpmu.bpf.links import Links
from ebpmu.bpf.load_request import LoadRequest
from ebpmu.counting import read_fallback
from ebpmu.counting.comm_pattern import NamePattern
from ebpmu.counting.counter_set import CounterSet
from ebpmu.counting.cpu_states import CpuStates
from ebpmu.counting.deltas import Deltas
from ebpmu.counting.fast_slots import FastSlots, Slot
from ebpmu.counting.fault_notice import FaultNotice, noticed_faults
from ebpmu.counting.living_tasks import LivingTasks
from ebpmu.counting.maps import create_maps
from ebpmu.counting.origins import Origins
from ebpmu.counting.pid_namespaces import NestedIds
from ebpmu.counting.plan import Plan
from ebpmu.counting.read_kinds import read_kinds, times_filler
from ebpmu.counting.settings import counting_settings, target_settings
from ebpmu.counting.targets import InitialTargets
from ebpmu.host import cgroups, processes
from ebpmu.host.containers.names import ContainerNames
from ebpmu.host.descriptors import owned
from ebpmu.host.exit_watcher import ExitWatcher
from ebpmu.host.limits import allow_descriptors, allow_locked_memory
from ebpmu.host.machine import Machine
from ebpmu.model import counts
from ebpmu.model.counts import FIRST_READING, READING_FIELDS, CpuTotals, ThreadUsage, Usage, sum_usage
from ebpmu.model.grouping import TopologyScope
from ebpmu.model.losses import Loss
from ebpmu.perf.cgroup_records import CgroupRecords
from ebpmu.perf.perf_event import EventRefusedError

_SOURCE = loaders.SOURCES / "counting.bpf.c"
_TRACEPOINTS = {
    "on_free": "sched_process_free",
    "on_fork": "task_newtask",
    "on_exit": "sched_process_exit",
    "on_rename": "task_rename",
    "on_cgroup_move": "cgroup_attach_task",
    "on_migrate": "sched_migrate_task",
    "on_switch": "sched_switch",
}
_BEFORE_DESCENDANTS = ("on_free", "on_fork")
_WHILE_COUNTING = ("on_migrate", "on_switch")
_LOSSES = {
    Loss.MAP_FULL: abi.LOSS_MAP_FULL,
    Loss.UNTRACKED_THREADS: abi.LOSS_UNTRACKED_THREADS,
    Loss.MISSED_SWITCHES: abi.LOSS_MISSED_SWITCHES,
    Loss.JOINED_MID_SLICE: abi.LOSS_JOINED_MID_SLICE,
}
# These are all that tasks.h needs to tell a target, in any program.
_TARGET_MAPS = ("control", "tasks", "initial_targets", "target_cgroup")
# There is a ring for new cgroups and one for nested ids, and Python's mmap duplicates each one's descriptor.
_RING_DESCRIPTORS_A_CPU = 4
# The wait is counted in tries, since a clock would also run while we ourselves are stopped.
_TRIES, _PAUSE_SECONDS = 500, 0.0002


def patient_tries() -> Iterator[None]:
    """Yields for each try at something that a preempted program holds up."""
    for _ in range(_TRIES):
        yield
        # Yielding the CPU would not let that task run if we have the higher priority.
        time.sleep(_PAUSE_SECONDS)


class Drained(NamedTuple):
    threads: list[ThreadUsage]
    cpus: dict[TopologyScope, CpuTotals]
    lost: Counter[str]
    monotonic_ns: int
    missed_switch_ns: int


class CountingPrograms:
    """Loads and attaches the programs of counting.bpf.c. Drain from one thread: flushes must not nest."""

    def __init__(self, plan: Plan, counter_set: CounterSet, resources: ExitStack) -> None:
        counters = counter_set.counters
        self._counter_set, self.place_of = counter_set, counter_set.topology.place_of
        self._plan, self._counters, self._machine = plan, counters, Machine()
        self._usage = Struct(f"{FIRST_READING + READING_FIELDS * len(counters.events)}Q")
        pattern = None if plan.target.comm is None else NamePattern(plan.target.comm)
        namespace = processes.own_pid_namespace() if plan.names_tasks else None

        allow_locked_memory()
        allow_descriptors(_RING_DESCRIPTORS_A_CPU * len(counters.cpus))
        self._maps = create_maps(plan, len(counters.events), self._machine.cpu_slots(), resources)
        self.living_tasks = LivingTasks(self._maps["tasks"])
        self._control = self._maps["control"].memory(resources)
        self.cpu_states = CpuStates(self._maps["cpus"], self._usage, resources)
        faults = noticed_faults(counters.events)
        kinds = read_kinds(counters.events, faults)
        self._fill_times = times_filler(kinds)
        self._deltas = Deltas(self._maps, self._usage, self._fill_times)
        self.scopes = self._deltas.scopes
        """The scope in a CPU's state, and in the keys of maps, is an index into this list."""
        self._slots = FastSlots(self._maps["fast_slots"], self._usage, resources)
        self._new_cgroups = CgroupRecords(len(counters.cpus), resources)
        for cpu in counters.cpus if plan.counts else ():
            self._new_cgroups.start(cpu)
        self.cgroups, self.containers = cgroups.CgroupNames(), ContainerNames()
        self.origins = Origins(self.cgroups, self.containers, self._new_cgroups)
        id_rings = self._maps["id_rings"]
        self._nested_ids = NestedIds(id_rings, len(counters.cpus), resources) if namespace else None
        has_times = not counters.events or read_fallback.helper_gives_times(self._maps["counters"])
        self._coverage = None if has_times else read_fallback.MachineCoverage(counters)

        counts_migrations = any(event.resolved.scheduler_field == counts.MIGRATIONS for event in plan.events)
        needed = {"on_migrate": counts_migrations, "on_switch": plan.counts}
        hooks = [name for name in _TRACEPOINTS if needed.get(name, True)]
        self.target_settings = target_settings(plan, namespace)
        self.target_maps = {name: self._maps[name] for name in _TARGET_MAPS}
        self.cache_maps = {name: self._maps[name] for name in ("task_cache", "fast_slots")}
        settings = self.target_settings | counting_settings(plan, kinds, has_times)
        request = LoadRequest(_SOURCE, abi.counting_settings, settings, self._maps, [*hooks, "flush"])
        self.backend, self._programs = loaders.load(request, plan.backend, resources)
        self._fault_notice = None
        if faults and plan.counts:
            self._fault_notice = FaultNotice(
                counters.events, faults, self.cpu_states, self.backend, resources
            )
        targets = InitialTargets(self._maps["initial_targets"], self._control, namespace is None)
        pausable = {_TRACEPOINTS[name]: self._programs[name] for name in hooks if name in _WHILE_COUNTING}
        self._links, self.is_paused = Links(pausable, resources), False
        self._attach(hooks, pattern, targets, resources)

        self._buffer = 0
        self._stamps = itertools.count(1)
        self._counting: set[int] = set()
        self.started_cpus: set[int] = set()
        self._losses, self._missed_switch_ns = self.losses_so_far(), 0
        self.started_ns = time.monotonic_ns()
        counter_set.shared.start()
        # A CPU that has come online since the counters were opened is picked up by the first drain.
        for cpu in counters.cpus if plan.counts else ():
            self._start(cpu)

    @property
    def drained_buffer(self) -> int:
        return 1 - self._buffer

    def _attach(
        self, hooks: list[str], pattern: NamePattern | None, targets: InitialTargets, resources: ExitStack
    ) -> None:
        target = self._plan.target
        for index, folder in enumerate(target.cgroups):
            with ExitStack() as opened:
                self._maps["target_cgroup"].set_descriptor(index, owned(os.open(folder, os.O_RDONLY), opened))
        targets.add_named(target, pattern)
        for name in _BEFORE_DESCENDANTS:
            self._programs[name].attach(_TRACEPOINTS[name], resources)
        self.exit_watcher = ExitWatcher(target, targets.add_descendants(target))
        for name in hooks:
            if name not in (*_BEFORE_DESCENDANTS, *_WHILE_COUNTING):
                self._programs[name].attach(_TRACEPOINTS[name], resources)
        self._links.open()

    def pause(self, detaches: bool = True) -> None:
        """Counts nothing until `resume`, but still follows tasks. Detached, it costs a switch nothing."""
        for cpu in () if self.is_paused else sorted(self._counting):
            self._flush(cpu, abi.FLUSH_SWAP)  # the buffer stays the same, so this only ends the slice
            self.cpu_states.write(cpu, abi.cpu_state.counting, 0)
        self.is_paused = True
        if detaches:
            self._links.close()

    def resume(self) -> None:
        self._links.open()
        for cpu in sorted(self._counting) if self.is_paused else ():
            self._flush(cpu, abi.FLUSH_START)  # a drain deals with a CPU that has gone offline
        self.is_paused = False

    def switches_so_far(self) -> tuple[int, int]:
        """Returns how many switches the program has seen while counting, and at how many it has read."""
        return self.cpu_states.sum_of(abi.cpu_state.seen_switches), self.cpu_states.sum_of(
            abi.cpu_state.reads
        )

    def forks_so_far(self) -> int:
        return self.cpu_states.sum_of(abi.cpu_state.forks)

    def _start(self, cpu: int) -> None:
        number = self._deltas.number_of(self.place_of(cpu).widened_to(self._plan.scope))
        self.cpu_states.write(cpu, abi.cpu_state.scope, number)
        for slot, descriptor in self._counters.enable(cpu).items():
            self._maps["counters"].set_descriptor(cpu * len(self._counters.events) + slot, descriptor)
        if self._fault_notice:
            self._fault_notice.start(cpu)
        if self._nested_ids:
            self._nested_ids.start(cpu)
        if self._coverage:
            self._coverage.start(cpu)
        if self.is_paused or self._flush(cpu, abi.FLUSH_START):
            self._counting.add(cpu)
            self.started_cpus.add(cpu)

    def _stop(self, cpu: int) -> None:
        self.cpu_states.write(cpu, abi.cpu_state.counting, 0)
        self._counting.discard(cpu)
        self._counters.close(cpu)

    def _flush(self, cpu: int, action: int) -> bool:
        """Runs the flush program on a CPU. Returns False if the CPU is offline or could not be started.

        The program declines while a task is inside end_slice(). That takes a microsecond, unless it is
        preempted there: a real-time task can then keep it off its CPU for any time.
        """
        flush = self._programs["flush"]
        for _ in patient_tries():
            if not (declined := flush.run_on(cpu, action, self._buffer, next(self._stamps))):
                return declined is not None
        if action != abi.FLUSH_SWAP:
            return False
        return flush.run_on(cpu, abi.FLUSH_FORCE, self._buffer, next(self._stamps)) == 0

    def drain(self, on_flushed: Callable[[int], None] | None = None) -> Drained:
        """Charges each CPU's running task, moves the CPU to the other buffer, and empties the one it left.

        `on_flushed` is given the time at which the interval ends, as soon as it has ended.
        """
        drained, self._buffer = self._buffer, 1 - self._buffer
        counted = sorted(self._counting)
        for cpu in () if self.is_paused else counted:
            if not self._flush(cpu, abi.FLUSH_SWAP):
                self._stop(cpu)
        monotonic_ns = time.monotonic_ns()
        if on_flushed:
            on_flushed(monotonic_ns)
        cpus, slots = dict[int, CpuTotals](), list[Slot]()
        for cpu in counted:
            cpus[cpu], own = self._take_totals(cpu, drained)
            slots += own
        if self._plan.names_tasks:
            ids = self._nested_ids.take() if self._nested_ids else {}
            usages = self._deltas.take(drained, slots, ids, self.origins.of)
        else:
            usages = self._deltas.take_by_cgroup(drained, slots, self.origins.of)

        if self._coverage:
            self._coverage.update({cpu: self.place_of(cpu).kind for cpu in self._counting})
        if self._fault_notice:
            for cpu in self._counting:
                self._fault_notice.after_drain(cpu, cpus[cpu])
        before, self._losses = self._losses, self.losses_so_far()
        lost = self._losses - before
        lost.update(self._follow_hotplug(cpus))

        scopes = {self.place_of(cpu): totals for cpu, totals in cpus.items()}
        if self._counter_set.needs_widening or (self._coverage and self._coverage.shortfalls):
            usages = [each._replace(usage=self._translated(each.usage, each.place)) for each in usages]
            for scope, totals in scopes.items():
                scopes[scope] = CpuTotals(*(self._translated(usage, scope) for usage in totals))
        self._counter_set.add_shared_counts(scopes)
        before_ns = self._missed_switch_ns
        (self._missed_switch_ns,) = abi.control.missed_switch_ns.read(self._control)
        return Drained(usages, scopes, lost, monotonic_ns, self._missed_switch_ns - before_ns)

    def _translated(self, usage: Usage, scope: TopologyScope) -> Usage:
        covered = self._coverage.applied_to(usage, scope.kind) if self._coverage else usage
        return self._counter_set.widen(covered, scope.kind)

    def _take_totals(self, cpu: int, buffer: int) -> tuple[CpuTotals, list[Slot]]:
        """Returns the CPU's totals, and its fast slots, which they include."""
        targets, *rest = self.cpu_states.take_totals(cpu, buffer)
        if slots := list(self._slots.take(cpu, buffer)) if targets[counts.SWITCHES] else []:
            targets = sum_usage(targets, (usage for _, usage in slots))
        return CpuTotals(*map(self._fill_times, (targets, *rest))), slots

    def _follow_hotplug(self, cpus: dict[int, CpuTotals]) -> Counter[str]:
        """Resumes counting on the CPUs that have come online. What they ran until now is a loss."""
        for cpu in sorted(self._counting):
            # Without the kernel's times, nothing else shows that counters stand still.
            lacks_times = self._coverage or self._fault_notice
            if (lacks_times or _missed_time(cpus[cpu])) and self._counters.frozen(cpu):
                self._stop(cpu)
        gaps: Counter[str] = Counter()
        missing = self._plan.cpus - self._counting
        if returned := missing and missing & self._machine.online_cpus():
            allow_descriptors((len(self._counters.events) + _RING_DESCRIPTORS_A_CPU) * len(returned))
        for cpu in returned:
            gaps[Loss.CPU_HOTPLUG] += 1
            try:
                self._counters.reopen(cpu)
            except EventRefusedError:
                continue  # not all the way up yet, or gone again
            self._new_cgroups.start(cpu)
            self._start(cpu)
        return gaps

    def losses_so_far(self) -> Counter[str]:
        by_kind = abi.control.losses.read(self._control)
        losses = Counter[str]({cause: by_kind[index] for cause, index in _LOSSES.items()})
        losses[Loss.SKIPPED_HOOKS] = sum(program.skipped_runs() for program in self._programs.values())
        losses[Loss.NESTED_IDS] = self._nested_ids.dropped if self._nested_ids else 0
        losses[Loss.REPLACED_CGROUPS] = self.exit_watcher.replacements()
        return losses


def _missed_time(totals: CpuTotals) -> bool:
    """Tells whether the counters of a CPU were off for some time, as they are once it has been offline."""
    enabled = slice(FIRST_READING + counts.ENABLED_NS, None, READING_FIELDS)
    running = slice(FIRST_READING + counts.RUNNING_NS, None, READING_FIELDS)
    whole = sum_usage(totals.targets, totals[1:])
    # Where this core type lacks the first event, BPF has another clock and cannot see the others freeze.
    return whole[enabled] != whole[running] or max(whole[enabled], default=0) < 0.99 * whole[counts.CPU_NS]
