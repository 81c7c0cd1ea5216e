"""Does for a COMMAND what a `Tracer` does, without BPF. perf writes every sample, and Python sums them."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from itertools import chain, dropwhile, islice, takewhile
from typing import Self

from ebpmu.counting.plan import Plan
from ebpmu.errors import as_our_errors
from ebpmu.features.unprivileged.collector import InheritedCollector
from ebpmu.features.unprivileged.sampled_events import InheritedSamples, Sample
from ebpmu.host.facts import machine_facts
from ebpmu.host.machine import Machine
from ebpmu.host.sample_rate import lowered_rate_notes, max_sample_rate
from ebpmu.model.cuts import Cut
from ebpmu.model.frames import is_kernel_address
from ebpmu.model.grouping import grouped
from ebpmu.results.histogram import Histogram
from ebpmu.results.profile import Profile
from ebpmu.sampling.config import Request
from ebpmu.sampling.finishing import AroundLookup, finished
from ebpmu.sampling.precise_stacks import PreciseStacks, Stack
from ebpmu.sampling.stacks import can_unwind, why_cut
from ebpmu.sampling.steps import Steps
from ebpmu.sampling.unwind.copied_stacks import BATCH
from ebpmu.sampling.unwind.unwinder import Sampled, Unwinder
from ebpmu.sampling.unwind.walk import UserStack
from ebpmu.symbols.options import NamingOptions
from ebpmu.symbols.symbolizer import Symbolizer

_BATCH_WITHOUT_COPIES = 8192
_MOST_WAITING_COPIES = 1024


class InheritedTracer:
    def __init__(
        self,
        plan: Plan,
        request: Request,
        warning: str,
        label: str,
        command: Sequence[str],
        naming: NamingOptions,
    ) -> None:
        self._request, self._label, self._command = request, label, tuple(command)
        self._machine, self._rate_limit = machine_facts(Machine()), max_sample_rate()
        warnings = [warning]
        has_copies = request.stacks and can_unwind(request, warnings)
        with as_our_errors(), ExitStack() as resources:
            self._symbolizer = Symbolizer(resources, naming)
            self._symbolizer.watch((), everyone=True)  # only the COMMAND's tasks make records
            self._unwinder = Unwinder(self._symbolizer, resources) if has_copies else None
            self.collector = resources.enter_context(InheritedCollector(plan, self._symbolizer.apply))
            self._events = self.collector.on_spawner(
                lambda: InheritedSamples(plan.events, request, has_copies, resources)
            )
            self._resources = resources.pop_all()
        self.descriptors = [ring.owner for ring in self._events.rings.cpus.values()]
        self.warnings, self.notes = tuple(warnings), (*warnings, *plan.notes)
        self._histogram, self._precise = Histogram(), PreciseStacks()
        self._waiting: list[Sample] = []
        """These have left the rings, and are not yet summed."""
        self._deepest = Machine().sysctl("kernel.perf_event_max_stack")
        self._steps = Steps(self.collector.schema, self.collector.drained_ns)

    def start(self) -> Profile:
        """Leaves out the time in which we prepared."""
        self.collector.read()
        self._steps = Steps(self.collector.schema, self.collector.drained_ns)
        return self.take_part()

    def on_wake(self, is_readable: bool) -> bool:
        # The first stacks in each file are slow to unwind, so a short burst is only taken out of the rings.
        if is_readable and not (self._unwinder and self._take_copies()):
            self._read_samples()
        return True

    def _take_copies(self) -> bool:
        """Moves samples out of the rings, and tells whether there is room for more."""
        room = _MOST_WAITING_COPIES - len(self._waiting)
        self._waiting += islice(self._events.take(self.collector.lost), room)
        return len(self._waiting) < _MOST_WAITING_COPIES

    def _read_samples(self) -> None:
        samples, self._waiting = chain(self._waiting, self._events.take(self.collector.lost)), []
        while batch := list(islice(samples, BATCH if self._unwinder else _BATCH_WITHOUT_COPIES)):
            self.collector.follow()  # it then has all that came before these samples
            if self._unwinder:
                for sample, user in zip(batch, _unwound(batch, self._unwinder), strict=True):
                    self._add([sample], user)
            else:
                for alike in grouped(batch, lambda each: each[:6]).values():
                    self._add(alike, None)

    def _add(self, alike: list[Sample], user: UserStack | None) -> None:
        first, times = alike[0], [each.time_ns for each in alike]

        def named(addresses: Sequence[int], samples: int = len(alike)) -> tuple[Stack, bool]:
            return self._symbolizer.stack(first.pid, addresses, min(times), max(times), samples, first.event)

        cut: Cut | None = None
        if user:
            in_kernel = list(takewhile(is_kernel_address, first.callchain))
            stack, _ = named([*in_kernel, *user.addresses])
            cut = why_cut(stack, in_kernel, user)
        else:
            stack, is_cut = named(first.callchain or [first.address])
            if is_cut and self._request.stacks:
                cut = Cut.BITS_32 if self._unwinder else Cut.FRAME_POINTER
                cut = Cut.DEPTH if len(stack) == self._deepest else cut
        if first.interrupts_late:
            self._precise.learn(stack)
            (sampled,), _ = named([first.address], 0)
            joined = self._precise.joined(sampled, stack)
            stack, cut = joined or (sampled,), cut if joined else Cut.SKID
        thread = self.collector.threads.seen(first.pid, first.tid, first.time_ns).serial
        weight, step = sum(each.weight for each in alike), len(self._steps.timeline)
        self._histogram.add(first.event, thread, stack, cut, step, len(alike), weight)

    def collect(self) -> None:
        settled_ns = time.monotonic_ns()
        with as_our_errors():
            self._read_samples()
            self._steps.add(self.collector.collect(with_readings=True))
            self._symbolizer.forget(settled_ns)

    def take_part(self) -> Profile:
        self.collect()
        steps, self._steps = self._steps, self._steps.following()
        frames, bins = self._histogram.take()
        return Profile(
            self._label,
            self._machine,
            steps.added_to(self.collector.take()),
            steps.timeline,
            self._events.sampling,
            self._request.stacks,
            frames,
            bins,
            notes=[*self.notes, *self._symbolizer.notes],
            is_complete=False,
            command=self._command,
        )

    def stop(self) -> None:
        with as_our_errors():
            self._events.disable()
            self._read_samples()
            self._events.count_last_losses(self.collector.lost)

    def finished(self, whole: Profile, around_lookup: AroundLookup = nullcontext) -> Profile:
        counts = self.collector.attribute(whole.counts)
        notes = [*self.notes, *counts.merge_notes, *self._events.coverage_notes(counts.total.cpu_ns)]
        notes += self._unwinder.notes() if self._unwinder else []
        with as_our_errors():
            whole = finished(replace(whole, counts=counts, notes=notes), self._symbolizer, around_lookup)
        return replace(whole, notes=[*whole.notes, *lowered_rate_notes(self._rate_limit)])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()


def _unwound(samples: list[Sample], unwinder: Unwinder) -> list[UserStack | None]:
    """Returns None for each sample without a copy or without user code."""
    jobs: list[Sampled | None] = []
    for each in samples:
        user = tuple(dropwhile(is_kernel_address, each.callchain))
        copy = each.copy._replace(callchain=user) if each.copy and user else None
        jobs.append(Sampled(each.pid, each.time_ns, user, copy) if copy else None)
    stacks = iter(unwinder.unwind([job for job in jobs if job]))
    return [next(stacks) if job else None for job in jobs]
