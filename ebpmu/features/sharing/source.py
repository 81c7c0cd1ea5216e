"""Adds data accesses to a trace: which thread used which bytes, and from which code."""

import mmap
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

from ebpmu.counting.plan import CountingOptions, EventNames, Plan, make_plan
from ebpmu.errors import PrivilegeError, UnavailableError, UsageError, as_our_errors
from ebpmu.events.breakpoints import WRITES
from ebpmu.events.event import Event, ResolvedEvent
from ebpmu.features.sharing.accesses import (
    ACCESSES,
    AccessCount,
    AccessSampling,
    AccessSum,
    Action,
    MemoryAccess,
    SampleKey,
)
from ebpmu.features.sharing.bpf_accesses import access_program, decode_hits
from ebpmu.features.sharing.data_addresses import DataAddressResolver
from ebpmu.features.sharing.data_source import precise_access
from ebpmu.features.sharing.events import WHAT_ELSE_WORKS, address_events, source_kind
from ebpmu.features.sharing.memory_events import SHOWING_ANY_WRITE, STORES, Sampled
from ebpmu.features.sharing.pebs_ibs import PreciseReader
from ebpmu.features.sharing.watchpoints.hits import misses_reads, watched_accesses
from ebpmu.features.sharing.watchpoints.resolve import watch_events
from ebpmu.features.sharing.watchpoints.spec import Watch, parse_watches
from ebpmu.host.machine import Machine
from ebpmu.host.targets import chosen_cpus, processes_of
from ebpmu.model.counts import Sampling, refusal_lines
from ebpmu.model.frames import Frame, Location, is_kernel_address
from ebpmu.model.losses import Loss
from ebpmu.model.target import Target
from ebpmu.results.profile import Profile
from ebpmu.sampling.config import Request
from ebpmu.sampling.cpu_samples import room_for_stacks
from ebpmu.sampling.sample_tables import SampleEntry
from ebpmu.sampling.sampled_events import TAKES_TWO, SampledEvents, method_here
from ebpmu.sampling.source import SourceSetup, TraceContext

if TYPE_CHECKING:
    from ebpmu.features.sharing.stack_source import AccessStacks

_USUAL_LINE_BYTES = 64
_SLOWDOWN = "each watched access costs the target microseconds, so trust the counts and not the timing"
_ONLY_SAMPLED = "`sharing` only samples them, so the totals are sums of weights"

_Sampled = tuple[tuple[int, int, int, int], list[tuple[MemoryAccess, AccessCount]]]
"""It has the fields of a SampleKey, and the accesses that those samples come to."""


def sharing_plan(target: Target, options: CountingOptions, has_stacks: bool = False) -> Plan:
    """Returns the plan of a trace of data accesses alone. It counts CPU time, which names the threads."""
    plan = make_plan("task-clock", target, options._replace(regroup=True))
    # Every report, an earlier release's too, looks for the event of a bin among those of the counts.
    accesses = Event(ACCESSES, ResolvedEvent(ACCESSES, "software", "data accesses", reason=_ONLY_SAMPLED))
    return plan._replace(events=[*plan.events, accesses]) if has_stacks else plan


def data_accesses(
    names: EventNames,
    watch: str | int | Iterable[str | int] | None,
    request: Request,
    target: Target,
    launch: Callable[[], int] | None = None,
) -> SourceSetup:
    """Samples events that carry a data address, or watches variables. `launch` starts the target COMMAND."""
    if names is not None and watch is not None:
        raise UsageError("give events or something to watch, not both")
    watches = [] if watch is None else parse_watches(watch)
    with as_our_errors():
        events = [] if watches else address_events(names, chosen_cpus(target.cpus, Machine()))
    source = partial(DataAccesses, events, watches, request, launch)
    return SourceSetup(source, needs_data_mappings=True, reserve_locked_memory=room_for_stacks(request))


class DataAccesses:
    def __init__(
        self,
        events: list[Event],
        watches: list[Watch],
        request: Request,
        launch: Callable[[], int] | None,
        context: TraceContext,
    ) -> None:
        self._context, target = context, context.plan.target
        self._resolver = context.resources.enter_context(closing(DataAddressResolver()))
        self._resolver.spaces.watch(processes_of(target), everyone=not target.by_id)
        context.on_sideband.append(self._resolver.spaces.apply)
        if watches:
            names = watch_events(watches, target, context.collector.programs, launch)
            events = address_events(names, context.plan.cpus)
        kind = source_kind(events)
        self._stacks: AccessStacks | None = None
        if request.stacks:
            from ebpmu.features.sharing import stack_source

            self._stacks = stack_source.AccessStacks(kind, request, context)
        self._open(events, kind, request)
        if self._stacks:
            self._stacks.attach(self._events)
        self._encodings = [event.resolved.encodings[0] for event in events]
        context.notes += [_SLOWDOWN] if kind == "watch" else []
        sees_reads, sees_writes = self._what_is_seen(kind)
        self._sampling = AccessSampling(
            kind,
            mmap.PAGESIZE if kind == "faults" else _line_bytes(),
            tuple(Sampling(each.event, None, each.rate) for each in self._events.sampling),
            not sees_reads,
            _blind_spot(sees_writes, target),
        )
        self._sum = AccessSum(self._sampling)
        self._without_address = self._settled_ns = 0
        self._has_stopped = False

    def _open(self, events: list[Event], kind: str, request: Request) -> None:
        context, program = self._context, self._stacks.program if self._stacks else None
        if kind == "watch" and not (request.period or request.frequency):
            request = request._replace(period=1)  # the trap is the cost, whether it is counted or not
        try:
            self._precise = PreciseReader(events, request, context, program) if kind == "precise" else None
            if self._precise:
                self._events = self._precise.events
            else:
                methods = [method_here(event, request) for event in events]
                program = program or access_program(kind == "watch", context.resources)
                self._events = SampledEvents(
                    methods, request, context.collector.programs, context.rings, context.resources, program
                )
            # Without its loads, its stores or one of its breakpoints a run would give a wrong verdict.
            if refusals := refusal_lines(self._events.sampling):
                raise UnavailableError(refusals[0].replace(TAKES_TWO, f"this run needs {len(events)}"))
        except UnavailableError as error:
            if kind != "precise" or isinstance(error, PrivilegeError):
                raise
            raise UnavailableError(f"{error}. Without Intel PEBS or AMD IBS, {WHAT_ELSE_WORKS}") from None

    def _what_is_seen(self, kind: str) -> tuple[bool, bool]:
        """Returns whether the samples can show reads, and whether they can show that a line was written."""
        if self._precise:
            sampled = set(self._precise.sampled.values())
            return not sampled <= STORES, bool(sampled & SHOWING_ANY_WRITE)
        if kind == "watch":
            sees_writes = any(each.breakpoint_access & WRITES for each in self._encodings)
            return not misses_reads(self._encodings), sees_writes
        return True, True

    def enable(self) -> None:
        self._events.enable()

    def before_drain(self) -> None:
        self._settled_ns = self._context.sideband.latest_ns
        self._events.tables.swap()

    def drain(self) -> None:
        stacks: list[tuple[int, SampleEntry]] = []
        for key, accesses in chain(self._summed_accesses(stacks), self._precise_accesses()):
            for access, count in accesses:
                self._sum.add(access, count)
            if self._stacks:
                self._stacks.expect(SampleKey(*key), accesses)
        for called, count in self._stacks.joined(stacks) if self._stacks else ():
            self._sum.add_stack(called, count)
        self._resolver.spaces.forget(self._settled_ns)
        self._context.lost[Loss.DROPPED_SAMPLES] += self._events.tables.take_dropped()
        if self._precise and self._has_stopped:
            self._precise.settle_losses()

    def _location(self, thread: int, address: int, first_ns: int, last_ns: int) -> Location:
        usage = self._context.threads[thread]
        return self._resolver.locate(usage.pid or 0, usage.process, address, first_ns, last_ns)

    def _frame(self, thread: int, instruction: int, first_ns: int, last_ns: int, samples: int) -> Frame:
        pid = self._context.pid_of(thread)
        return self._context.symbolizer.stack(pid, [instruction], first_ns, last_ns, samples)[0][0]

    def _summed_accesses(self, stacks: list[tuple[int, SampleEntry]]) -> Iterator[_Sampled]:
        """Empties the tables. The entries that are stacks go to `stacks`, each with its CPU."""
        if self._precise and not self._stacks:
            return
        take = self._events.tables.take
        taken = ((cpu, entry) for cpu in self._context.rings.cpus for entry in take([cpu]))
        for cpu, entry in taken:
            if entry.further:
                stacks.append((cpu, entry))
            elif entry.thread not in self._context.threads:
                self._context.lost[Loss.UNOWNED_SAMPLES] += entry.samples
            elif self._sampling.kind == "watch":
                instruction, _, earlier_hits, *_ = entry.addresses
                yield (entry.event, entry.thread, instruction, earlier_hits), [*self._watched_accesses(entry)]
            else:
                (instruction, address), times = entry.addresses, (entry.first_ns, entry.last_ns)
                location = self._location(entry.thread, address, *times)
                frame = self._frame(entry.thread, instruction, *times, entry.samples)
                action = Action.ACCESS if location.is_writable else Action.READ
                access = MemoryAccess(entry.thread, location, frame, action, 0, 1)
                yield (
                    (entry.event, entry.thread, instruction, address),
                    [(access, AccessCount(entry.samples, entry.weight))],
                )

    def _watched_accesses(self, entry: SampleEntry) -> Iterator[tuple[MemoryAccess, AccessCount]]:
        method, times = self._events.methods[entry.event], (entry.first_ns, entry.last_ns)
        # One byte back is within the instruction that made the access, and so on its source line.
        frame = self._frame(entry.thread, entry.addresses[0] - method.traps_late, *times, entry.samples)
        for fired, code, sign in decode_hits(entry):
            watched = watched_accesses(self._encodings, fired, code, self._sampling.line_bytes, method.is_arm)
            for address, action, least, most in watched:
                location = self._location(entry.thread, address, *times)
                access = MemoryAccess(entry.thread, location, frame, action, least, most)
                yield access, AccessCount(sign * entry.samples, sign * entry.weight)

    def _precise_accesses(self) -> Iterator[_Sampled]:
        if not (reader := self._precise):
            return
        # Where an id has been reused, the thread that lives comes last and so takes it.
        usages = sorted(self._context.threads.values(), key=lambda usage: not usage.exited)
        threads = {usage.tid: usage.thread for usage in usages}
        # IBS cannot leave the kernel out.
        skips_the_kernel = Sampled.LOADS_AND_STORES in reader.sampled.values()
        # Later samples wait for the drain that names their threads.
        for sample in reader.samples_until(self._context.collector.drained_ns):
            if skips_the_kernel and is_kernel_address(sample.instruction):
                continue
            if not sample.address:
                self._without_address += 1
            elif (thread := threads.get(sample.tid)) is None:
                self._context.lost[Loss.UNOWNED_SAMPLES] += 1
            else:
                location = self._location(thread, sample.address, sample.time_ns, sample.time_ns)
                frame = self._frame(thread, sample.instruction, sample.time_ns, sample.time_ns, 1)
                found = precise_access(
                    thread, location, frame, sample.data_source, sample.period, sample.cycles
                )
                yield (reader.indexes[sample.event_id], thread, sample.instruction, sample.address), [found]

    def add_to(self, part: Profile) -> Profile:
        accesses, self._sum = self._sum.contents(), AccessSum(self._sampling)
        if self._stacks:
            part = self._stacks.add_to(part)
        return replace(part, sections={**part.sections, "sharing": accesses})

    def stop(self) -> None:
        self._events.disable()
        self._has_stopped = True

    def skipped(self) -> int:
        return self._events.skipped({})

    def finish(self, whole: Profile) -> Profile:
        notes = [*self._events.coverage_notes(), *(self._stacks.notes() if self._stacks else ())]
        if self._without_address and not whole.sections["sharing"].samples:
            notes.append(
                f"none of the {self._without_address:,} samples had a data address; "
                "that takes a load or store event, and with IBS Linux 6.1"
            )
        return replace(whole, notes=[*whole.notes, *notes])


def _blind_spot(sees_writes: bool, target: Target) -> str | None:
    if not sees_writes:
        return "these events miss most writes and HITM; add mem-stores, or leave -e out"
    if len(target.tids) == 1 and not target.pids:
        return "the target is a single thread; name its process with -p"
    return None


def _line_bytes() -> int:
    file = Machine().sys / "devices/system/cpu/cpu0/cache/index0/coherency_line_size"
    return (file.exists() and int(file.read_text())) or _USUAL_LINE_BYTES
