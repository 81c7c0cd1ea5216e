"""Opens a plan's events, and says where the counts of each stand in a Usage.

After the scheduler's fields come the readings that BPF takes, once for each core type so that none is ever
scaled across kinds. Then come those of shared events, of the tracepoints that programs count, and last of
off-cpu and run-queue.
"""

from contextlib import ExitStack
from functools import partial

from ebpmu.counting.plan import Plan
from ebpmu.events.event import Event, ResolvedEvent, Summand
from ebpmu.events.hooks import counted_by_programs
from ebpmu.events.pmus import Pmus
from ebpmu.host.limits import allow_descriptors
from ebpmu.host.machine import Machine
from ebpmu.host.topology import Topology
from ebpmu.model import counts
from ebpmu.model.counts import (
    FIRST_READING,
    READING_FIELDS,
    CpuTotals,
    EventColumn,
    EventInfo,
    SocketColumn,
    Usage,
)
from ebpmu.model.grouping import TopologyScope
from ebpmu.model.waits import WAIT_EVENTS
from ebpmu.perf.cpu_counters import CpuCounters
from ebpmu.perf.groups import arrange, try_on_cpus
from ebpmu.perf.perf_event import EventRefusedError
from ebpmu.perf.uncore_counters import SharedCounters, why_not_chargeable


class CounterSet:
    def __init__(self, plan: Plan, resources: ExitStack) -> None:
        machine = Machine()
        pmus = Pmus(machine)
        self.topology = Topology(machine, [pmu.cpus for pmu in pmus.cores])
        online = plan.cpus & machine.online_cpus()
        events = [*plan.events, *plan.topdown_events]
        hooks = dict.fromkeys(
            each.resolved.hook for each in counted_by_programs(events) if each.resolved.hook
        )
        self.hooks = list(hooks)
        """Programs count these tracepoints. One's index here is its slot."""
        to_read = [each for each in events if each.info().available and each.resolved.scheduler_field is None]
        to_read = [each for each in to_read if each.resolved.hook not in hooks]
        counters = sum(len(each.cpus or online) for event in to_read for each in event.resolved.encodings)
        allow_descriptors(counters + 2 * len(online))

        by_core_type = {self.topology.place_of(cpu).kind: cpu for cpu in sorted(online)}
        own = [event for event in to_read if not event.resolved.shared_by]
        own = arrange(own, plan.partners, partial(try_on_cpus, frozenset(by_core_type.values())))
        self.counters = CpuCounters(own, online, resources)
        self.shared = SharedCounters(self.topology, pmus, plan.cpus, resources)
        refusals = self.counters.refusals | {
            event.name: refusal
            for event in to_read
            if event.resolved.shared_by and (refusal := self._add_shared(event, plan))
        }

        self._section = READING_FIELDS * len(self.counters.events)
        self._first_shared = FIRST_READING + self._section * self.topology.core_types
        self.first_hook = self._first_shared + READING_FIELDS * len(self.shared.events)
        self._hook_positions = {hook: self.first_hook + READING_FIELDS * at for at, hook in enumerate(hooks)}
        self.empty: Usage = (0,) * (self.first_hook + READING_FIELDS * len(hooks))
        wait_columns = []
        for name in WAIT_EVENTS if plan.wait_events else ():
            wait_columns.append(
                EventColumn(EventInfo(name, name, name, None, None, "ns"), (len(self.empty),))
            )
            self.empty += (0,) * READING_FIELDS
        self.needs_widening = len(self.empty) > FIRST_READING + self._section
        arranged = {event.name: event for event in (*events, *own)}
        self.columns = [self._column(event, refusals.get(name)) for name, event in arranged.items()]
        self.columns += wait_columns

    def _column(self, event: Event, refusal: str | None) -> EventColumn | SocketColumn:
        info, resolved = event.info(refusal), event.resolved
        if resolved.kind != "socket":
            return EventColumn(info, self._positions(event), resolved.shared_by)
        scales = (
            (position, summand.scale)
            for summand in resolved.summands
            for position in self._positions(_event_of(summand))
        )
        return SocketColumn(info, tuple(scales) if info.available else (), resolved.is_approximate)

    def _add_shared(self, event: Event, plan: Plan) -> str | None:
        if event.resolved.kind == "socket":
            parts = list(map(_event_of, event.resolved.summands))
        elif reason := why_not_chargeable(event, plan.by, plan.target):
            return reason
        else:
            parts = [event]
        try:
            for part in parts:
                if part not in self.shared.events:
                    self.shared.add(part)
        except EventRefusedError as refusal:
            return str(refusal)
        return None

    def _positions(self, event: Event) -> tuple[int, ...]:
        if event.resolved.hook in self._hook_positions:
            return (self._hook_positions[event.resolved.hook],)
        if event in self.counters.events:
            first = FIRST_READING + READING_FIELDS * self.counters.events.index(event)
            return tuple(range(first, self._first_shared, self._section))
        if event in self.shared.events:
            return (self._first_shared + READING_FIELDS * self.shared.events.index(event),)
        return () if event.resolved.scheduler_field is None else (event.resolved.scheduler_field,)

    def widen(self, usage: Usage, kind: int) -> Usage:
        """Moves the readings of a Usage from BPF to the section of this core type."""
        readings = list(usage[FIRST_READING:])
        for at in range(0, len(readings), READING_FIELDS):
            # An event that this core type lacks has missed all of this time.
            if not (readings[at + counts.ENABLED_NS] or readings[at + counts.COUNT]):
                readings[at + counts.ENABLED_NS] = usage[counts.CPU_NS]
        start = FIRST_READING + self._section * kind
        before, after = self.empty[FIRST_READING:start], self.empty[start + self._section :]
        return (*usage[:FIRST_READING], *before, *readings, *after)

    def add_shared_counts(self, cpus: dict[TopologyScope, CpuTotals]) -> None:
        for slot, scope, reading in self.shared.take():
            start = self._first_shared + READING_FIELDS * slot
            totals = cpus.get(scope, CpuTotals(self.empty, self.empty, self.empty))
            counted = (*self.empty[:start], *reading, *self.empty[start + READING_FIELDS :])
            cpus[scope] = totals._replace(targets=counts.add_usage(totals.targets, counted))


def _event_of(summand: Summand) -> Event:
    """Returns one event for all the names that have this summand, so that they use the same counters."""
    return Event("", ResolvedEvent("", "socket", "", summand.encodings, shared_by="socket"))
