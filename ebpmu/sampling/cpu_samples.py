"""Samples the instruction, and with -g its callers, at each overflow. This is a plain trace."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial

from ebpmu.counting.plan import CountingOptions, EventNames, Plan, make_plan
from ebpmu.events.event import Event
from ebpmu.model.target import Target
from ebpmu.perf.probing import resolve_events
from ebpmu.results.histogram import Histogram
from ebpmu.results.profile import Profile
from ebpmu.sampling.config import Request
from ebpmu.sampling.pinning import with_totals_pinned
from ebpmu.sampling.sampled_events import SAMPLING, SampledEvents, method_here
from ebpmu.sampling.source import SourceSetup, TraceContext
from ebpmu.sampling.tracepoints import from_the_hit


def trace_plan(names: EventNames, request: Request, target: Target, options: CountingOptions) -> Plan:
    """Returns the plan that counts these events exactly while they are sampled too."""

    def resolve(names: EventNames) -> tuple[list[Event], str | None]:
        events, note = resolve_events(names, SAMPLING)
        # Top-down's groups can need every counter, and would never run beside pinned events.
        return events if options.topdown else with_totals_pinned(events, request), note

    return make_plan(names, target, options._replace(regroup=True), resolve)


def cpu_samples(request: Request, events: Sequence[Event] = ()) -> SourceSetup:
    """Samples these of the events that the plan counts, or else all."""
    return SourceSetup(partial(CpuSamples, request, events), reserve_locked_memory=room_for_stacks(request))


def room_for_stacks(request: Request) -> Callable[[Plan], AbstractContextManager[object]]:
    if not request.stacks or request.call_graph == "fp":
        return nullcontext
    from ebpmu.sampling.unwind.copies import room_for_rings

    return room_for_rings


class CpuSamples:
    def __init__(self, request: Request, events: Sequence[Event], context: TraceContext) -> None:
        self._request, self._context, self._stacks = request, context, None
        if request.stacks:
            from ebpmu.sampling.stacks import Stacks

            self._stacks = Stacks(request, context)
        methods = [method_here(event, request) for event in events or context.plan.events]
        program = self._stacks.program if self._stacks else None
        self._events = SampledEvents(
            methods, request, context.collector.programs, context.rings, context.resources, program
        )
        if self._stacks:
            self._stacks.attach(self._events)
        self.sampling, self._histogram = self._events.sampling, Histogram()
        self.take = self._histogram.take
        self._shortfalls = Counter[str]()
        """Each event's weights are so far this much below the target's count."""

    def enable(self) -> None:
        self._events.enable()

    def before_drain(self) -> None:
        self._events.tables.swap()

    def drain(self) -> None:
        context, names = self._context, [each.event for each in self._events.sampling]
        entries = context.owned_entries(self._events.tables)
        if self._stacks:
            for entry, stack, cut, samples, weight in self._stacks.of(entries):
                self._histogram.add(
                    names[entry.event], entry.thread, stack, cut, context.step, samples, weight
                )
            return
        for _, entry in entries:
            event, pid = names[entry.event], context.pid_of(entry.thread)
            times = entry.first_ns, entry.last_ns
            stack, _ = context.symbolizer.stack(pid, entry.addresses, *times, entry.samples, event)
            stack = from_the_hit(self._events.sampling[entry.event], stack)[:1]
            self._histogram.add(event, entry.thread, stack, None, context.step, entry.samples, entry.weight)

    def add_to(self, part: Profile) -> Profile:
        (frames, bins), counts = self._histogram.take(), part.counts.sum_of("targets", "overflow").counts
        self._shortfalls.update({event: count for event, count in counts.items() if count is not None})
        for bin_ in bins:
            if bin_.event in self._shortfalls:
                self._shortfalls[bin_.event] -= bin_.weight
        sampling, has_stacks = self._events.sampling, self._request.stacks
        return replace(part, sampling=sampling, has_stacks=has_stacks, frames=frames, bins=bins)

    def stop(self) -> None:
        self._events.disable()

    def skipped(self) -> int:
        return self._events.skipped(self._shortfalls)

    def finish(self, whole: Profile) -> Profile:
        return replace(whole, notes=[*whole.notes, *self.notes()])

    def notes(self) -> list[str]:
        return [*self._events.coverage_notes(), *(self._stacks.notes() if self._stacks else ())]
