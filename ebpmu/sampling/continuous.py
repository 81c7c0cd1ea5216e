"""Counts and samples from one drain, as a tracer does, but at a low rate and for months.

Nothing that names samples is ever pruned. `renew` instead puts a new symbolizer in the place of the old one,
which then has all that the last minutes' samples need, and can finish them in another thread.
"""

from contextlib import ExitStack
from dataclasses import replace
from time import monotonic, sleep
from typing import NamedTuple

from ebpmu.counting.collector import Collector
from ebpmu.errors import as_our_errors
from ebpmu.events.event import Event
from ebpmu.host.libdw import has_libdw
from ebpmu.model.counts import ThreadUsage, latest_by_thread
from ebpmu.model.frames import Frame
from ebpmu.results.profile import Bin, Profile
from ebpmu.sampling.config import Request
from ebpmu.sampling.cpu_samples import CpuSamples
from ebpmu.sampling.finishing import finished
from ebpmu.sampling.sample_tables import LONGEST_ENTRY_BYTES
from ebpmu.sampling.sideband import CODE_SIDEBAND
from ebpmu.sampling.source import TraceContext
from ebpmu.symbols.options import NamingOptions
from ebpmu.symbols.symbolizer import Symbolizer

# A prime, so that it does not keep step with timers.
FREQUENCY = 19
_SIDEBAND_BYTES = 256 << 10
_SIDEBAND_WHEN_FILLING = CODE_SIDEBAND | {"wakeup_events": 32 << 10}
# A busy machine would otherwise wake us for each sample.
_PAUSE_SECONDS = 0.01


class Samples(NamedTuple):
    """Holds the samples of one drain."""

    frames: list[Frame]
    bins: list[Bin]
    threads: dict[int, ThreadUsage]
    """It has each sampled thread as it was last seen."""


class RetiredNames(NamedTuple):
    symbolizer: Symbolizer
    resources: ExitStack
    notes: list[str]

    def finish(self, whole: Profile) -> Profile:
        """Adds source lines, late names and code to the samples that it has named, and closes its files."""
        with self.resources:
            return finished(replace(whole, notes=self.notes), self.symbolizer)


class ContinuousTracer:
    """Samples from the first `drain` until the collector is closed. It has to be a watcher of the loop."""

    def __init__(
        self, collector: Collector, events: list[Event], interval_seconds: float, code_bytes: int
    ) -> None:
        """The events are among the collector's. `code_bytes` is the machine code that a capture gets."""
        # A sample wakes us only through the copy of its stack. Without those, each new mapping has to.
        is_lazy = has_libdw()
        naming = NamingOptions(keep_code=code_bytes > 0, code_bytes=code_bytes, is_continuous=True)
        request = Request(FREQUENCY, stacks=True, call_graph="dwarf" if is_lazy else "auto")
        if not any(event.period or event.frequency for event in events):
            samples = len(events) * FREQUENCY * (interval_seconds + 1)
            request = request._replace(table_bytes=round(samples * LONGEST_ENTRY_BYTES))
        with as_our_errors():
            sideband = _SIDEBAND_WHEN_FILLING if is_lazy else CODE_SIDEBAND
            self._context = context = TraceContext(
                collector, sideband, naming._replace(is_lazy=is_lazy), _SIDEBAND_BYTES
            )
            self._source = CpuSamples(request, events, context)
        self.sampling, self._is_enabled = self._source.sampling, False
        self._read_at = 0.0
        self.warnings = tuple(context.warnings)
        self.descriptors = [context.sideband.descriptor, *context.ring_readers]

    def on_wake(self, is_readable: bool) -> bool:
        if is_readable:
            if (pause := self._read_at + _PAUSE_SECONDS - monotonic()) > 0:
                sleep(pause)
            with as_our_errors():
                self._context.read_rings()
            self._read_at = monotonic()
        return True

    def drain(self) -> Samples:
        """Returns the samples. The counts wait in the collector."""
        context = self._context
        with as_our_errors():
            context.drain([self._source])
            if not self._is_enabled:
                self._is_enabled = True
                self._source.enable()
        frames, bins = self._source.take()
        threads = {each.thread: context.threads[each.thread] for each in bins}
        threads |= latest_by_thread(
            each for each in context.drained_threads if each.thread in threads and each.pid
        )
        context.drained_threads = ()
        return Samples(frames, bins, threads)

    @property
    def notes(self) -> list[str]:
        """These notes cover the time since the last `renew`."""
        return [*self._notes_on_sampling(), *self._context.symbolizer.notes]

    def _notes_on_sampling(self) -> list[str]:
        return [*self._context.notes, *self.warnings, *self._source.notes()]

    def renew(self) -> RetiredNames:
        """Call it right after a drain. The caller closes what it returns."""
        with as_our_errors():
            notes = self._notes_on_sampling()
            return RetiredNames(*self._context.renew_symbolizer(), notes)
