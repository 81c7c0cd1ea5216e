"""Says what a session is to count, once its arguments have been checked."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from ebpmu.bpf.loaders import checked_backend
from ebpmu.errors import UsageError, as_our_errors
from ebpmu.events.event import Event
from ebpmu.events.hooks import counted_by_programs
from ebpmu.events.perf_metrics import grouped_with_slots
from ebpmu.events.pmus import Pmus
from ebpmu.host import processes
from ebpmu.host.machine import Machine
from ebpmu.model.features import feature_module
from ebpmu.model.grouping import Grouping
from ebpmu.model.target import Target
from ebpmu.perf.probing import on_supported_pmus, open_catalog, resolve_events
from ebpmu.results.metric import partners_among

DEFAULT_MAX_THREADS = 32768
LARGEST_MAX_THREADS = 1 << 22
# The usual defaults would take counters that top-down needs.
_BESIDE_TOPDOWN = "cpu-clock"

EventNames = str | Iterable[str] | None
Resolver = Callable[[EventNames], tuple[list[Event], str | None]]


class CountingOptions(NamedTuple):
    """Says how to count, as the caller asked for it. `Session` explains the first six."""

    by: str | None = None
    regroup: bool = False
    waits: bool = False
    topdown: int | None = None
    max_threads: int | None = None
    backend: str = "auto"
    counts: bool = True
    """False only follows who is a target, which costs a context switch nothing."""
    names_tasks: bool = True
    """False sums by cgroup and CPU without telling tasks apart, which is much cheaper to drain."""
    wait_events: bool = False
    """True adds the events off-cpu and run-queue, which each drain has for all the target's threads."""
    io_waits: bool = True
    """False leaves the I/O delay out of the waits."""


class Plan(NamedTuple):
    """Holds the checked options, with the events and the CPUs that they come to on this machine."""

    events: list[Event]
    partners: list[tuple[str, str]]
    """These name the two sides of each ratio, which should share a group."""
    target: Target
    cpus: frozenset[int]
    by: Grouping
    regroup: bool
    max_threads: int
    backend: str
    waits: bool
    counts: bool
    names_tasks: bool
    notes: tuple[str, ...]
    topdown_events: tuple[Event, ...] = ()
    """These are counted beside `events`, and never sampled."""
    wait_events: bool = False
    io_waits: bool = True

    @property
    def measures_waits(self) -> bool:
        return self.waits or self.wait_events

    @property
    def scope(self) -> str:
        """Names the smallest part of the topology by which the sums of a task are kept apart."""
        return self.by.scope if self.by.scope and (self.by.task_key or self.waits) else "socket"


def resolve_counted(names: EventNames) -> tuple[list[Event], str | None]:
    """Does what `resolve_events` does, and takes as many tracepoints as a collector can count."""
    if not isinstance(names, Iterable):
        return resolve_events(names)
    with open_catalog() as catalog:
        events = map(on_supported_pmus, catalog.resolve(names, has_programs=True))
        return grouped_with_slots(list(events), catalog), None


def make_plan(
    names: EventNames, target: Target, options: CountingOptions, resolve: Resolver = resolve_counted
) -> Plan:
    """Checks the options. `resolve` turns the names into events, with a note if it had to fall back."""
    with as_our_errors():
        events, note = resolve(_BESIDE_TOPDOWN if options.topdown and names is None else names)
        plan = Plan(
            events=events,
            partners=partners_among(event.info() for event in events),
            target=target,
            cpus=target.cpus or Machine().possible_cpus(),
            by=Grouping.parse("process" if options.by is None else options.by),
            regroup=options.regroup or options.by is None,
            max_threads=_checked_max_threads(options.max_threads),
            backend=checked_backend(options.backend),
            waits=options.waits,
            counts=options.counts,
            names_tasks=options.names_tasks,
            notes=(note,) if note else (),
            wait_events=options.wait_events,
            io_waits=options.io_waits,
        )
        return plan if options.topdown is None else _with_topdown(plan, options.topdown)


def _with_topdown(plan: Plan, level: int) -> Plan:
    inputs = feature_module("topdown", "events").topdown_inputs
    events, partners = inputs(
        Pmus(Machine()), level, plan.cpus, len(plan.events) - len(counted_by_programs(plan.events))
    )
    return plan._replace(topdown_events=tuple(events), partners=[*partners, *plan.partners])


def _checked_max_threads(max_threads: int | None) -> int:
    if max_threads is None:
        return max(DEFAULT_MAX_THREADS, 2 * processes.thread_count())
    if not isinstance(max_threads, int) or not 1 <= max_threads <= LARGEST_MAX_THREADS:
        raise UsageError(f"the thread limit must be between 1 and {LARGEST_MAX_THREADS}, not {max_threads!r}")
    return max_threads
