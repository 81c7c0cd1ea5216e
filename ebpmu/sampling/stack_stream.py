"""Reads single samples with their named stacks, for streams. Naming needs all of a trace, so it runs one."""

from collections import Counter
from contextlib import ExitStack
from functools import lru_cache, partial
from operator import attrgetter

from ebpmu.counting.plan import CountingOptions, Plan, make_plan
from ebpmu.events.event import Encoding, Event
from ebpmu.host import uapi
from ebpmu.model.counts import refusal_lines
from ebpmu.perf.fault_events import PAGE_FAULTS
from ebpmu.perf.perf_event import Attr, RetryingOpener
from ebpmu.results.profile import Profile
from ebpmu.results.stack_sample import StackSample, public_frame
from ebpmu.sampling.config import Request, SamplingMethod
from ebpmu.sampling.cpu_samples import room_for_stacks
from ebpmu.sampling.sampled_events import SampledEvents, method_here
from ebpmu.sampling.source import SourceSetup, TraceContext
from ebpmu.sampling.stacks import Stacks
from ebpmu.sampling.streamer import Streamer
from ebpmu.sampling.tracer import DRAIN_SECONDS, Tracer
from ebpmu.symbols.options import NamingOptions

_NOTABLE_SHARE = 0.01
_LATE_NAMES = (
    "some generated code has no names, since a stream cannot wait for its runtime to write them; "
    "run node with --perf-basic-prof, a JVM needs --jvm-map, or trace without a stream"
)
_CACHED_FRAMES = 1 << 14
# These are the configs of page-faults, minor-faults, major-faults and alignment-faults.
_FAULTS = *PAGE_FAULTS, uapi.PERF_COUNT_SW_ALIGNMENT_FAULTS


def stack_streamer(
    plan: Plan, request: Request, naming: NamingOptions = NamingOptions()
) -> Streamer[StackSample]:
    """Samples the plan's events. Only CPU time is counted, which names the threads."""
    options = CountingOptions(by="thread", max_threads=plan.max_threads, backend=plan.backend)
    counting = make_plan("task-clock", plan.target, options)._replace(notes=plan.notes)
    setup = SourceSetup(
        partial(_StackSamples, plan.events, request), reserve_locked_memory=room_for_stacks(request)
    )
    with ExitStack() as on_failure:
        tracer = on_failure.enter_context(Tracer(counting, "", [setup], naming=naming))
        streamer = Streamer(tracer.collector, _StackReader(tracer), DRAIN_SECONDS, watcher=tracer)
        on_failure.pop_all()
    return streamer


class _StackSamples:
    """Is a source that keeps each sample for `take`, and adds nothing to the profile."""

    def __init__(self, events: list[Event], request: Request, context: TraceContext) -> None:
        self._context, self._stacks = context, Stacks(request, context, keeps_each=True)
        methods = [method_here(event, request._replace(streams=True)) for event in events]
        shared = context.collector.programs, context.rings, context.resources
        opener = partial(_open_with_address, RetryingOpener())
        self._events = SampledEvents(methods, request, *shared, self._stacks.program, opener)
        self._stacks.attach(self._events)
        self._samples: list[StackSample] = []
        self._taken = self._unnamed = 0
        self._public = lru_cache(_CACHED_FRAMES)(public_frame)

    def enable(self) -> None:
        self._events.enable()

    def before_drain(self) -> None:
        self._events.tables.swap()

    def drain(self) -> None:
        entries = list(self._context.owned_entries(self._events.tables))
        cpus = {(entry.event, entry.thread, entry.first_ns): cpu for cpu, entry in entries}
        for entry, stack, cut, _, weight in self._stacks.of(entries):
            cpu, usage = cpus[entry.event, entry.thread, entry.first_ns], self._context.threads[entry.thread]
            method = self._events.methods[entry.event]
            is_precise = self._events.interrupts_late(entry.event, cpu)
            address = entry.further[0] if _sets_address(method, is_precise) else 0
            head = entry.first_ns, cpu, usage.pid or 0, usage.tid or 0, method.event.name, stack[0].address
            frames = tuple(map(self._public, stack))
            self._taken += 1
            self._unnamed += stack[0].kind == "jit" and not stack[0].symbol
            self._samples.append(StackSample(*head, weight, address or None, frames, cut and str(cut)))

    def take(self) -> list[StackSample]:
        samples, self._samples = self._samples, []
        return sorted(samples, key=attrgetter("time_ns"))

    def notes(self) -> list[str]:
        late = [_LATE_NAMES] if self._unnamed > _NOTABLE_SHARE * self._taken else []
        return [*refusal_lines(self._events.sampling), *self._stacks.notes(), *late]

    def add_to(self, part: Profile) -> Profile:
        return part

    def stop(self) -> None:
        self._events.disable()

    def skipped(self) -> int:
        return self._events.skipped()

    def finish(self, whole: Profile) -> Profile:
        return whole


class _StackReader:
    def __init__(self, tracer: Tracer) -> None:
        (source,) = tracer.sources
        assert isinstance(source, _StackSamples)
        self._tracer, self._source, self.stop = tracer, source, tracer.stop
        self.lost: Counter[str] = Counter()
        self._learn(tracer.start())

    def _learn(self, part: Profile) -> None:
        # A new Counter, since another thread may be reading the old one.
        self.lost = self.lost + Counter(part.counts.lost)
        self.notes = [*part.notes, *self._source.notes()]

    def take(self) -> list[StackSample]:
        self._learn(self._tracer.take_part())
        return self._source.take()


def _open_with_address(
    opener: RetryingOpener, event: Event, encoding: Encoding, task: int, cpu: int, leader: int, attr: Attr
) -> int:
    """PEBS gives BPF a data address only if perf's record would have one."""
    fields = attr["sample_type"] | uapi.PERF_SAMPLE_ADDR
    return opener.open(event, encoding, task, cpu, leader, attr | {"sample_type": fields})


def _sets_address(method: SamplingMethod, is_precise: bool) -> bool:
    """Tells whether each sample has its address set. Linux 6.1 and 6.2 show BPF junk where it is not."""
    resolved = method.event.resolved
    if resolved.kind == "software":
        return method.encodings[0].config in _FAULTS
    return resolved.kind == "breakpoint" or (is_precise and method.is_intel)
