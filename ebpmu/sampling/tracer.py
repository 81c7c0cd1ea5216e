"""Counts and samples together, from one drain, and yields the parts of a profile."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from typing import Self

from ebpmu.counting.collector import Collector
from ebpmu.counting.plan import Plan
from ebpmu.errors import as_our_errors
from ebpmu.host.facts import machine_facts
from ebpmu.host.machine import Machine
from ebpmu.host.sample_rate import lowered_rate_notes, max_sample_rate
from ebpmu.model.losses import Loss, plain_losses
from ebpmu.results.profile import Profile
from ebpmu.sampling.finishing import AroundLookup, finished
from ebpmu.sampling.sideband import CODE_AND_DATA_SIDEBAND, CODE_SIDEBAND
from ebpmu.sampling.source import SourceSetup, TraceContext
from ebpmu.sampling.steps import Steps
from ebpmu.symbols.options import NamingOptions

DRAIN_SECONDS = 0.1
# Without a pause, a machine that forks a lot would wake us for each record.
_PAUSE_SECONDS = 0.001


class Tracer:
    """Holds a collector and a list of sources.

    Call `collect` or `take_part` every DRAIN_SECONDS, in a DrainLoop that has the tracer as a watcher.
    """

    def __init__(
        self,
        plan: Plan,
        label: str,
        setups: Sequence[SourceSetup],
        command: Sequence[str] = (),
        naming: NamingOptions = NamingOptions(),
    ) -> None:
        self._command = tuple(command)
        self._label, self._rate_limit = label, max_sample_rate()
        self._has_stopped = False
        with as_our_errors(), ExitStack() as on_failure:
            self.collector = on_failure.enter_context(Collector(plan))
            self._machine = machine_facts(Machine())
            self._namer = None
            if any(setup.has_inherited_events for setup in setups):
                from concurrent.futures import ThreadPoolExecutor

                # Naming may start a child. From a thread that is older than the events, it inherits none.
                self._namer = self.collector.resources.enter_context(ThreadPoolExecutor(1))
                self._namer.submit(int).result()
            with ExitStack() as reserved:
                for setup in setups:
                    reserved.enter_context(setup.reserve_locked_memory(plan))
                with_data = any(setup.needs_data_mappings for setup in setups)
                self._context = TraceContext(
                    self.collector, CODE_AND_DATA_SIDEBAND if with_data else CODE_SIDEBAND, naming
                )
            self.sources = [setup.open(self._context) for setup in setups]
            on_failure.pop_all()
        self._steps = Steps(self.collector.schema, self.collector.drained_ns)
        self.warnings = tuple(self._context.warnings)
        self.notes = (*self._context.notes, *self.warnings)
        self.descriptors = [self._context.sideband.descriptor, *self._context.ring_readers]

    def start(self) -> Profile:
        """Drops what was counted while we prepared, so that counts and samples cover the same time."""
        self.collect()
        # A drain goes on for milliseconds after its interval has ended. Sampling cannot wait for that.
        self.collector.collect(self._enable)
        self.collector.take()
        self._steps = Steps(self.collector.schema, self.collector.drained_ns)
        return self.take_part()

    def _enable(self) -> None:
        for source in self.sources:
            source.enable()

    def on_wake(self, is_readable: bool) -> bool:
        if is_readable:
            with as_our_errors():
                self._context.read_rings()
            time.sleep(_PAUSE_SECONDS)
        return True

    def collect(self) -> None:
        """Drains the counts and every source. The sums wait for the next `take_part`."""
        with as_our_errors():
            if self._namer:
                self._namer.submit(self._drain).result()
            else:
                self._drain()

    def _drain(self) -> None:
        self._context.drain(self.sources, self._steps.add)

    def take_part(self) -> Profile:
        """Drains, and returns all that has happened since the last part."""
        self.collect()
        steps, self._steps = self._steps, self._steps.following()
        counts = steps.added_to(self.collector.take())
        part = Profile(
            self._label,
            self._machine,
            counts,
            steps.timeline,
            notes=[*self.notes, *self._context.symbolizer.notes],
            is_complete=False,
            command=self._command,
        )
        for source in self.sources:
            part = source.add_to(part)
        if not self._has_stopped:
            return part
        self._has_stopped = False
        # What the driver has reported, or delivered past BPF, is among the overflows that were not seen.
        reported = self._context.sideband.lost
        known = reported[Loss.SKIPPED_SAMPLES] + reported[Loss.BYPASSED_SAMPLES]
        skipped = max(0, sum(source.skipped() for source in self.sources) - known)
        lost = Counter(counts.lost) + Counter({Loss.SKIPPED_SAMPLES: skipped})
        return replace(part, counts=replace(counts, lost=plain_losses(lost)))

    def stop(self) -> None:
        """Ends the sampling. One more part is to be taken afterwards."""
        with as_our_errors():
            for source in self.sources:
                source.stop()
        self._has_stopped = True

    def finished(self, whole: Profile, around_lookup: AroundLookup = nullcontext) -> Profile:
        """Returns the complete profile, with its last notes, names, source lines and code."""
        # A release that knows nothing of merged threads still shows the notes.
        whole = replace(whole, notes=[*self.notes, *whole.counts.merge_notes])
        with as_our_errors():
            for source in self.sources:
                whole = source.finish(whole)
            whole = finished(whole, self._context.symbolizer, around_lookup)
        return replace(whole, notes=[*whole.notes, *lowered_rate_notes(self._rate_limit)])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.collector.close()
