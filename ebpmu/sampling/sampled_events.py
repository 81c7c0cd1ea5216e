"""Opens sampled events on each CPU, with the BPF program that runs when they overflow."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple, Protocol

from ebpmu.bpf import abi, loaders
from ebpmu.bpf.load_request import LoadRequest
from ebpmu.bpf.objects import Map, Program
from ebpmu.counting.programs import CountingPrograms
from ebpmu.errors import UnavailableError
from ebpmu.events.event import Encoding, Event, Hook, why_not_served
from ebpmu.events.pmus import Pmus
from ebpmu.host import uapi
from ebpmu.host.limits import allow_descriptors
from ebpmu.host.machine import Machine
from ebpmu.host.sample_rate import max_sample_rate
from ebpmu.model.counts import Sampling, refusal_lines
from ebpmu.perf import perf_event
from ebpmu.perf.online_pmus import current_encoding_on, online_encodings
from ebpmu.perf.perf_event import ANY, Attr, EventRefusedError, NoDebugRegisterError, RetryingOpener
from ebpmu.perf.probing import Purpose
from ebpmu.sampling import config, tracepoints
from ebpmu.sampling.config import Request, SamplingMethod
from ebpmu.sampling.rings import SampleRings
from ebpmu.sampling.sample_tables import SampleTables
from ebpmu.sampling.skipped_samples import missing_overflows

TAKES_TWO = "a traced address takes two"
_FULL_COVERAGE = 0.99
Opener = Callable[[Event, Encoding, int, int, int, Attr], int]
"""A function with the arguments of perf_event.open_counter."""


class OverflowProgram(NamedTuple):
    """A BPF program for an event's overflows, with the maps that it needs beside the sample tables."""

    source: Path = loaders.SOURCES / "sampling.bpf.c"
    name: str = "on_overflow"
    maps: Mapping[str, Map] = {}
    settings: Mapping[str, int] = {}


class EventsWithStacks(Protocol):
    """What the unwinding of stacks has to know of the events whose samples they are."""

    tables: SampleTables
    sampling: list[Sampling]

    def interrupts_late(self, index: int, cpu: int) -> bool: ...


class Opened(NamedTuple):
    """A sampled event on one CPU."""

    descriptor: int
    encoding: Encoding
    precision: int
    """The precise_ip that it opened with."""

    @property
    def interrupts_late(self) -> bool:
        return config.is_pebs_or_ibs(self.encoding, self.precision)


def method_here(event: Event, request: Request) -> SamplingMethod:
    highest_frequency = max_sample_rate() or config.HIGHEST_FREQUENCY
    return config.method_for(event, request, highest_frequency, config.RUNS_ON_ARM, Pmus(Machine()))


def open_sampled(
    opener: Opener, method: SamplingMethod, request: Request, task: int, cpu: int
) -> Opened | None:
    """Opens the event in the best mode that works. Returns None if this core type lacks the event."""
    if cpu == ANY:
        encoding = next(iter(online_encodings(method.encodings)), None)
    else:
        encoding = current_encoding_on(cpu, method.encodings)
    if encoding is None:
        return None
    for attempt, precision in method.attempts(encoding):
        attr = method.attr(request, attempt, precision)
        try:
            return Opened(opener(method.event, attempt, task, cpu, ANY, attr), attempt, precision)
        except NoDebugRegisterError as refusal:
            raise EventRefusedError(f"{refusal}; {TAKES_TWO}") from None
        except EventRefusedError:
            continue
    if method.precise_modes and (method.event.precision or method.needs_precision):
        raise EventRefusedError(method.why_not_precise(encoding.pmu))
    raise EventRefusedError(
        "its PMU cannot interrupt on it, or not at this period; `ebpmu stat` may count it"
    )


def _why_unsamplable(event: Event) -> str | None:
    """Tries the event on this thread, which disturbs nobody."""
    method = method_here(event, Request())
    if method.why_impossible:
        return method.why_impossible
    try:
        if opened := open_sampled(RetryingOpener().open, method, Request(), perf_event.THIS_THREAD, ANY):
            os.close(opened.descriptor)
    except EventRefusedError as refusal:
        return str(refusal)
    return None


SAMPLING = Purpose(True, "cycles", _why_unsamplable, "cpu-clock", "sampling the CPU clock instead of cycles")


class SampledEvents:
    """Samples the target's events from `enable` on. `sampling` says how, or why one cannot be sampled."""

    def __init__(
        self,
        methods: list[SamplingMethod],
        request: Request,
        counting: CountingPrograms,
        rings: SampleRings,
        resources: ExitStack,
        program: OverflowProgram | None = None,
        opener: Opener | None = None,
    ) -> None:
        self.methods, self._request, self._rings = methods, request, rings
        self._program, self._opener = program or OverflowProgram(), opener or RetryingOpener().open
        self.tables = SampleTables(request.streams, resources, request.table_bytes)
        self.opened: dict[tuple[int, int], Opened] = {}
        """The key is the event's index in `methods`, and the CPU."""
        self._programs: dict[int, Program] = {}
        self._at_tracepoints: dict[int, Program] = {}
        self._samplers = self.tables.maps["samplers"].memory(resources)
        self._is_enabled = False
        self._process = os.getpid()
        allow_descriptors(len(methods) * len(rings.cpus))
        self.sampling = [self._add(index, counting, resources) for index in range(len(methods))]
        if not (self._programs or self._at_tracepoints):
            raise UnavailableError("; ".join(refusal_lines(self.sampling)))
        rings.on_hotplug.append(self._resume)

    def _add(self, index: int, counting: CountingPrograms, resources: ExitStack) -> Sampling:
        method = self.methods[index]
        if reason := method.why_impossible:
            return Sampling(method.event.name, reason)
        if hook := method.event.resolved.hook:
            return self._add_tracepoint(index, hook, counting, resources)
        self._programs[index] = self._load(index, self._program, counting, resources)
        try:
            if not [cpu for cpu in self._rings.cpus if self._open(index, cpu)]:
                raise EventRefusedError(why_not_served(method.encodings))
        except EventRefusedError as refusal:
            del self._programs[index]
            for cpu in self._rings.cpus:
                self._close(index, cpu)
            return Sampling(method.event.name, str(refusal))
        modes = {(each.encoding.pmu, each.precision) for each in self._of_event(index)}
        return Sampling(method.event.name, None, method.rate_text, method.precision_text(modes))

    def _add_tracepoint(
        self, index: int, hook: Hook, counting: CountingPrograms, resources: ExitStack
    ) -> Sampling:
        method, usual = self.methods[index], self._program
        if self._request.streams or usual.source not in tracepoints.COUNTERPARTS:
            return Sampling(
                method.event.name, "a tracepoint is streamed only with stacks; add -g, or stacks=True"
            )
        settings = {**usual.settings, **tracepoints.settings_for(hook)}
        source = tracepoints.COUNTERPARTS[usual.source]
        program = OverflowProgram(source, tracepoints.PROGRAM, usual.maps, settings)
        self._at_tracepoints[index] = self._load(index, program, counting, resources)
        self._at_tracepoints[index].attach(hook.tracepoint, resources)
        return Sampling(method.event.name, None, method.rate_text, method.precision_text(()))

    def _load(
        self, index: int, program: OverflowProgram, counting: CountingPrograms, resources: ExitStack
    ) -> Program:
        method, request = self.methods[index], self._request
        settings = counting.target_settings | method.by_bpf._asdict()
        settings |= {"event": index, "is_arm": method.is_arm, "subsample_after": method.subsample_after}
        settings |= {"streams": request.streams, "table_words": self.tables.words, **program.settings}
        maps = {**counting.target_maps, **self.tables.maps, **program.maps}
        type_ = (
            uapi.BPF_PROG_TYPE_RAW_TRACEPOINT if method.event.resolved.hook else uapi.BPF_PROG_TYPE_PERF_EVENT
        )
        load = LoadRequest(program.source, abi.sampling_settings, settings, maps, [program.name], type_)
        return loaders.load(load, counting.backend, resources)[1][program.name]

    def _open(self, index: int, cpu: int) -> Opened | None:
        if not (opened := open_sampled(self._opener, self.methods[index], self._request, ANY, cpu)):
            return None
        ring, self.opened[index, cpu] = self._rings.cpus[cpu], opened
        ring.resources.callback(self._close, index, cpu)
        perf_event.set_output(opened.descriptor, ring.owner)
        try:
            perf_event.set_program(opened.descriptor, self._programs[index].fd)
        except OSError as error:
            raise EventRefusedError(f"the kernel runs no overflow program on it ({error.strerror})") from None
        return opened

    def _set_enabled(self, is_enabled: bool) -> None:
        self._is_enabled = is_enabled
        for cpu in self._rings.cpus:
            abi.sampler.takes_tracepoints.write(self._samplers, is_enabled, base=cpu * abi.sampler.SIZE)

    def _resume(self, cpu: int) -> None:
        self._set_enabled(self._is_enabled)
        for index in self._programs:
            if (opened := self._open(index, cpu)) and self._is_enabled:
                perf_event.enable(opened.descriptor)

    def _close(self, index: int, cpu: int) -> None:
        if opened := self.opened.pop((index, cpu), None):
            perf_event.close(opened.descriptor, self._process)

    def _of_event(self, index: int) -> list[Opened]:
        return [each for (own, _), each in self.opened.items() if own == index]

    def interrupts_late(self, index: int, cpu: int) -> bool:
        return (index, cpu) in self.opened and self.opened[index, cpu].interrupts_late

    def enable(self) -> None:
        self._set_enabled(True)
        for opened in self.opened.values():
            perf_event.enable(opened.descriptor)

    def disable(self) -> None:
        self._set_enabled(False)
        for opened in self.opened.values():
            perf_event.disable(opened.descriptor)

    def skipped(self, shortfalls: Mapping[str, int] | None = None) -> int:
        """Returns how many samples the kernel has skipped. Call it after `disable`.

        `shortfalls` says by how many events the target's weights miss its counts, where that is known. What
        was skipped beyond that belonged to other tasks.
        """
        total = self.tables.total(abi.sampler.nested)
        for index, program in self._at_tracepoints.items():
            method, missing = self.methods[index], program.skipped_runs()
            if shortfalls and method.event.name in shortfalls:
                missing = min(missing, max(0, shortfalls[method.event.name]))
            total += missing // (method.by_bpf.period or 1)
        for index in self._programs:
            method = self.methods[index]
            # A clock also counts the time that is not sampled.
            if method.event.resolved.unit == "ns":
                continue
            period, seen = method.by_kernel.period, self.tables.overflow_counts(index)
            counts = [perf_event.read(each.descriptor).events for each in self._of_event(index)]
            missing = missing_overflows(counts, seen, period, is_exact=period == 1 and shortfalls is not None)
            if period and shortfalls and method.event.name in shortfalls:
                missing = min(missing, max(0, shortfalls[method.event.name]) // period)
            total += missing // (method.by_bpf.period or 1)
        return total

    def coverage_notes(self) -> Iterator[str]:
        """Yields a line for each event that was multiplexed, and so has missed samples."""
        for index in self._programs:
            readings = [perf_event.read(each.descriptor) for each in self._of_event(index)]
            enabled_ns = sum(each.enabled_ns for each in readings)
            running_ns = sum(each.running_ns for each in readings)
            if running_ns < _FULL_COVERAGE * enabled_ns:
                yield (
                    f"{self.methods[index].event.name} had a counter to sample with for only "
                    f"{running_ns / enabled_ns:.0%} of the time, so its weights are too low; "
                    "trace fewer events, since each takes two counters, and with :ppp only certain ones"
                )
