"""What a tracer asks of each kind of sample, and what it offers them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import NamedTuple, Protocol

from ebpmu.counting.collector import Collector
from ebpmu.counting.plan import Plan
from ebpmu.counting.programs import Drained
from ebpmu.host.targets import processes_of
from ebpmu.model.counts import ThreadUsage
from ebpmu.model.losses import Loss
from ebpmu.model.sideband import MmapRecord, SidebandRecord
from ebpmu.perf.perf_event import Attr
from ebpmu.results.profile import Profile
from ebpmu.sampling.rings import SampleRings
from ebpmu.sampling.sample_tables import SampleEntry, SampleTables
from ebpmu.sampling.sideband import Sideband
from ebpmu.symbols.options import NamingOptions
from ebpmu.symbols.symbolizer import Symbolizer

# A sample is drained at most one drain after its thread's counts, so this leaves a wide margin.
_DRAINS_TO_REMEMBER, _LONG_DRAINS_TO_REMEMBER = 10, 2


class Source(Protocol):
    """One kind of sample in a trace: stacks, branches or data accesses."""

    def enable(self) -> None: ...

    def before_drain(self) -> None:
        """Swaps its tables. Draining the counts then interrupts each CPU, which makes it see the swap."""

    def drain(self) -> None:
        """Names and sums its samples. Their threads and their mappings are known by now."""

    def add_to(self, part: Profile) -> Profile:
        """Returns the part with all that this source has summed since the last one."""

    def stop(self) -> None: ...

    def skipped(self) -> int:
        """Returns how many of its overflows BPF never saw. It is called once, for the last part."""

    def finish(self, whole: Profile) -> Profile:
        """Returns the profile with the notes that only the whole run can give."""


class TraceContext:
    """What the sources of one trace share."""

    def __init__(
        self,
        collector: Collector,
        sideband: Attr,
        naming: NamingOptions,
        ring_bytes: int | None = None,
    ) -> None:
        self.collector, self.plan, self.resources = collector, collector.plan, collector.resources
        self.rings = SampleRings(self.plan.cpus, sideband, self.resources, ring_bytes)
        self.sideband = Sideband(self.rings, self.resources)
        self.naming = naming
        # This stack holds nothing but the present symbolizer.
        self._of_symbolizer = self.resources.enter_context(ExitStack())
        self.symbolizer = self._new_symbolizer()
        self.on_renewal: list[Callable[[], None]] = []
        """These are called when there is a new symbolizer, and let go of all that the old one has given."""
        self.on_stack_copy: list[Callable[[int], None]] = []
        """These get the id of a process that has just been sampled."""
        self.on_sideband: list[Callable[[list[SidebandRecord]], None]] = []
        self.ring_readers: dict[int, Callable[[], None]] = {}
        """Sources with rings of their own put a descriptor here, with what to call when it is readable."""
        self.notes = list(collector.notes)
        self.warnings: list[str] = []
        """These notes are for a person to see before the run."""
        self.threads: dict[int, ThreadUsage] = {}
        """The threads that have lately run, by their serial numbers. A sample of any other is unowned."""
        self.drained_threads: Sequence[ThreadUsage] = ()
        """These are the counts of the present drain."""
        self._recent: set[int] = set()
        self._drains = 0
        self._reported = Counter[str]()
        self.step = 0
        """The number of the present drain within its part."""

    def _new_symbolizer(self) -> Symbolizer:
        symbolizer, target = Symbolizer(self._of_symbolizer, self.naming), self.plan.target
        if self.naming.is_continuous:  # a renewal would lose track of a target's descendants
            symbolizer.watch((), everyone=True)
        else:
            symbolizer.watch(processes_of(target), everyone=not target.by_id)
        return symbolizer

    def renew_symbolizer(self) -> tuple[Symbolizer, ExitStack]:
        """Returns the old one and what closes it. The new one knows nothing of earlier samples."""
        retired = self.symbolizer, self._of_symbolizer.pop_all()
        self.symbolizer = self._new_symbolizer()
        for listener in self.on_renewal:
            listener()
        return retired

    def drain(self, sources: Sequence[Source], step_of: Callable[[Drained], int] = lambda _: 0) -> None:
        """Drains the counts and every source. `step_of` gives the drain's number within its part."""
        settled_ns, hotplugs = self.sideband.latest_ns, self.lost[Loss.CPU_HOTPLUG]
        for source in sources:
            source.before_drain()
        drained = self.collector.collect()
        self.step = step_of(drained)
        self._learn_threads(drained.threads)
        self.follow_sideband()
        for source in sources:
            source.drain()
        self.symbolizer.forget(settled_ns)
        self.lost.update(self.sideband.lost - self._reported)
        self._reported = self.sideband.lost.copy()
        if self.lost[Loss.CPU_HOTPLUG] > hotplugs:
            self.rings.follow_hotplug()

    def read_rings(self) -> None:
        self.follow_sideband()
        for read in self.ring_readers.values():
            read()

    @property
    def lost(self) -> Counter[str]:
        return self.collector.lost

    def follow_sideband(self) -> None:
        """Opens the files of new processes, which may live for only some milliseconds."""
        records = self.sideband.take()
        self.symbolizer.apply([each for each in records if not isinstance(each, MmapRecord) or each.is_code])
        for listener in self.on_sideband:
            listener(records)

    def _learn_threads(self, drained: Sequence[ThreadUsage]) -> None:
        self.drained_threads = drained
        self._drains += 1
        remembered = _LONG_DRAINS_TO_REMEMBER if self.naming.is_continuous else _DRAINS_TO_REMEMBER
        if self._drains % remembered == 0:
            self.threads, self._recent = {serial: self.threads[serial] for serial in self._recent}, set()
        for each in drained:
            self._recent.add(each.thread)
            if each.pid or each.thread not in self.threads:
                self.threads[each.thread] = each

    def owned_entries(self, tables: SampleTables) -> Iterator[tuple[int, SampleEntry]]:
        """Empties the tables, and yields each entry of a known thread with its CPU. The rest is counted."""
        for cpu in self.rings.cpus:
            for entry in tables.take([cpu]):
                if entry.thread in self.threads:
                    yield cpu, entry
                else:
                    self.lost[Loss.UNOWNED_SAMPLES] += entry.samples
        self.lost[Loss.DROPPED_SAMPLES] += tables.take_dropped()

    def pid_of(self, thread: int) -> int:
        """Returns 0 for a thread outside our PID namespace."""
        return self.threads[thread].pid or 0


class SourceSetup(NamedTuple):
    """How to open a source, and what the tracer has to do for it first."""

    open: Callable[[TraceContext], Source]
    needs_data_mappings: bool = False
    has_inherited_events: bool = False
    """Whether a process that the tracer's thread starts would inherit this source's events."""
    reserve_locked_memory: Callable[[Plan], AbstractContextManager[object]] = nullcontext
    """While this is entered the tracer's rings are opened, so that they leave room for the source's own."""
