"""Gives each sampled wait its stack, and adds it to the profile as the events off-cpu and run-queue."""

import time
from dataclasses import replace
from functools import partial

from ebpmu.analysis.sampling_error import WAIT_FREQUENCY
from ebpmu.analysis.switches import without_scheduler
from ebpmu.bpf import abi
from ebpmu.features.off_cpu.programs import LastWait, OffCpuPrograms, Pace
from ebpmu.features.off_cpu.sleepers import NO_STACK, Sleepers
from ebpmu.host.processes import thread_lives
from ebpmu.model.counts import CPU_NS, OLDER_THAN_SESSION, Sampling, ThreadUsage, latest_by_thread
from ebpmu.model.cuts import Cut
from ebpmu.model.losses import Loss
from ebpmu.model.waits import OFF_CPU_EVENT, RUN_QUEUE_EVENT, WAIT_EVENTS
from ebpmu.results.histogram import Histogram
from ebpmu.results.profile import Profile, Span
from ebpmu.results.scaling import count_at
from ebpmu.results.spans import add_spans
from ebpmu.sampling.config import Request
from ebpmu.sampling.cpu_samples import room_for_stacks
from ebpmu.sampling.precise_stacks import Stack
from ebpmu.sampling.sample_tables import WORD_BYTES, SampleTables
from ebpmu.sampling.source import SourceSetup, TraceContext
from ebpmu.sampling.stacks import Stacks

_BURST = 600
# One reader unwinds for all CPUs, so past this many each gets less.
_CPUS_AT_FULL_PACE = 16
# Its first half, in which no wait is passed over, holds 500 stacks.
_RING_BYTES = 32 << 20
_SAMPLE_WORDS = abi.off_cpu_sample.SIZE // WORD_BYTES
_SECONDS_FOR_THE_RUNNABLE = 0.02


def off_cpu_samples(request: Request) -> SourceSetup:
    """The plan must count the two events, as `CountingOptions.wait_events` has it do."""
    return SourceSetup(partial(OffCpuSamples, request), reserve_locked_memory=room_for_stacks(request))


class _Waits:
    """Stands where `Stacks` expects sampled events."""

    def __init__(self, tables: SampleTables) -> None:
        self.tables, self.sampling = tables, [Sampling(OFF_CPU_EVENT, None)]

    def interrupts_late(self, index: int, cpu: int) -> bool:
        return False


class OffCpuSamples:
    def __init__(self, request: Request, context: TraceContext) -> None:
        self._context, self._stacks = context, Stacks(request, context, ring_bytes=_RING_BYTES)
        self._tables = SampleTables(False, context.resources)
        self._stacks.attach(_Waits(self._tables))
        self._sleepers = Sleepers(self._stacks, request.stack_bytes, context.symbolizer)
        share = min(1, _CPUS_AT_FULL_PACE / len(context.rings.cpus))
        pace = Pace(request.frequency or max(1, round(WAIT_FREQUENCY * share)), round(_BURST * share))
        self._programs = OffCpuPrograms(context, self._stacks.program, self._tables, pace)
        rate = (
            f"each wait, but past a burst of {pace.burst:,} on a CPU about {pace.frequency:,} Hz, "
            f"in proportion to their lengths; each of {abi.LONG_WAIT_NS // 10**6} ms or more"
        )
        self._sampling = [Sampling(event, None, rate) for event in WAIT_EVENTS]
        self._spans: list[Span] = []
        self._first_sleepers: set[int] | None = None
        self._began_ns, self._is_ending = 0, False

    def enable(self) -> None:
        self._began_ns = self._context.collector.drained_ns
        self._programs.begin(self._began_ns)

    def before_drain(self) -> None:
        self._tables.swap()

    def drain(self) -> None:
        # The drain before the start also covers the loading, in which a thread may have run unseen.
        if self._first_sleepers is None and self._began_ns:
            self._first_sleepers = self._blocked_threads()
        self._take_samples()
        if self._is_ending:
            self._is_ending = False
            self._take_open_waits()

    def _blocked_threads(self) -> set[int]:
        """Returns those that have neither run nor waited for a CPU in this drain, by the exact counts."""
        columns = self._context.collector.schema.layout.columns
        queued = next(at for event, at, _ in columns if event.canonical == RUN_QUEUE_EVENT)
        threads = self._context.drained_threads
        awake = {each.thread for each in threads if each.usage[CPU_NS] or count_at(each.usage, queued)}
        return {each.thread for each in threads} - awake

    def _take_samples(self) -> None:
        self._context.lost[Loss.WAITS_MAP_FULL] += self._programs.take_left_out()
        entries, waits = [], {}
        for cpu, entry in self._context.owned_entries(self._tables):
            waits[entry.thread, entry.first_ns] = entry.further[:_SAMPLE_WORDS]
            # The stacks of other samples have a fingerprint before Python's frames.
            entries.append((cpu, entry._replace(further=(0, *entry.further[_SAMPLE_WORDS:]))))
        for entry, stack, cut, _, _ in self._stacks.of(entries):
            left_ns, woken_ns, returned_ns, blocked, queued = waits[entry.thread, entry.first_ns]
            if woken_ns == self._began_ns and entry.thread in (self._first_sleepers or ()):
                # BPF saw it neither leave nor wake, since the VM hid that, and took it for runnable.
                woken_ns, blocked, queued = returned_ns, queued, 0
            if not (stack := without_scheduler(stack)):
                stack, cut = NO_STACK, Cut.NO_STACK
            elif cut is Cut.NO_STACK and stack[0].symbol == "ret_from_fork":
                cut = None  # a new thread has made no call yet
            self._add(OFF_CPU_EVENT, entry.thread, stack, cut, left_ns, woken_ns, blocked)
            self._add(RUN_QUEUE_EVENT, entry.thread, stack, cut, woken_ns, returned_ns, queued)

    def _add(
        self, event: str, thread: int, stack: Stack, cut: Cut | None, start_ns: int, end_ns: int, weight: int
    ) -> None:
        if weight > 0:
            start, end = (start_ns - self._began_ns) / 1e9, (end_ns - self._began_ns) / 1e9
            self._spans.append(Span(event, thread, stack, cut, start, end, 1, weight))

    def _take_open_waits(self) -> None:
        """Reads their stacks from /proc. A thread that comes back meanwhile is sampled as usual instead."""
        ended_ns, waiting = self._context.collector.drained_ns, self._open_waits()
        if any(_woken_ns(wait) is not None for _, wait in waiting):
            time.sleep(_SECONDS_FOR_THE_RUNNABLE)
        self._context.follow_sideband()
        stacks = {thread.thread: self._sleepers.stack_of(thread) for thread, _ in waiting}
        self._programs.freeze()
        self._tables.swap()
        for thread, wait in self._open_waits():
            if not wait.left_ns and self._programs.was_full:
                self._context.lost[Loss.WAITS_MAP_FULL] += 1
                continue
            stack, cut = stacks.get(thread.thread, (NO_STACK, Cut.STILL_WAITING))
            left_ns, woken = max(wait.left_ns, self._began_ns), _woken_ns(wait)
            woken_ns = ended_ns if woken is None else min(max(woken, left_ns), ended_ns)
            self._add(OFF_CPU_EVENT, thread.thread, stack, cut, left_ns, woken_ns, woken_ns - left_ns)
            self._add(RUN_QUEUE_EVENT, thread.thread, stack, cut, woken_ns, ended_ns, ended_ns - woken_ns)
        self._take_samples()

    def _open_waits(self) -> list[tuple[ThreadUsage, LastWait]]:
        waits, found = self._programs.last_waits(), []
        for thread in latest_by_thread(self._context.drained_threads).values():
            if thread.thread not in waits and _has_exited(thread):
                continue  # its last wait was sampled when it came back to exit
            wait = waits.get(thread.thread, LastWait())
            # A thread that we have never seen switch has either run all along or not at all.
            is_running = wait.state == abi.OFF_CPU_RUNNING or (not wait.left_ns and thread.usage[CPU_NS])
            if not (wait.left_ns or wait.woken_ns or thread.thread in (self._first_sleepers or ())):
                wait = wait._replace(state=abi.OFF_CPU_RUNNABLE)
            if not (is_running or thread.exited):
                found.append((thread, wait))
        return sorted(found, key=lambda each: each[0].process)

    def add_to(self, part: Profile) -> Profile:
        histogram, spans, self._spans = Histogram(), self._spans, []
        histogram.merge(part.frames, part.bins)
        earlier = add_spans(histogram, part.timeline, spans)
        frames, bins = histogram.take()
        sampling = [*part.sampling, *self._sampling]
        return replace(part, sampling=sampling, has_stacks=True, frames=frames, bins=bins, earlier=earlier)

    def stop(self) -> None:
        self._programs.begin_no_waits()
        self._is_ending = True

    def skipped(self) -> int:
        return 0

    def finish(self, whole: Profile) -> Profile:
        return replace(
            whole, notes=list(dict.fromkeys([*whole.notes, *self._stacks.notes("stacks of waits")]))
        )


def _has_exited(thread: ThreadUsage) -> bool:
    """Tells it of a thread that BPF does not know. One that was born in the trace was known once."""
    return not thread_lives(thread.tid) if thread.tid else not thread.thread & OLDER_THAN_SESSION


def _woken_ns(wait: LastWait) -> int | None:
    """Returns since when the thread has been runnable, or None if it is blocked."""
    return wait.left_ns if wait.state == abi.OFF_CPU_RUNNABLE else wait.woken_ns or None
