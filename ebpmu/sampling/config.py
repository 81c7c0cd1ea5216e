"""Decides how an event is sampled: at what rate, how precisely, or why not at all."""

import os
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from ebpmu.errors import UsageError
from ebpmu.events.breakpoints import EXECUTES
from ebpmu.events.cpus.precision import PreciseMode, Support, precise_mode
from ebpmu.events.event import EVENT_AND_MASK, IBS, Encoding, Event, PerfType
from ebpmu.events.pmus import Pmus
from ebpmu.host import uapi
from ebpmu.model.counts import AT_A_TRACEPOINT, CONSTANT_SKID, LESS_SKID, PRECISE
from ebpmu.perf.perf_event import CPU_CLOCK, Attr

# A prime, so that it does not keep step with timers.
DEFAULT_FREQUENCY = 997
DEFAULT_SOFTWARE_FREQUENCY, SUBSAMPLE_AFTER = 20_000, 100_000
HIGHEST_FREQUENCY = 100_000
RUNS_ON_ARM = os.uname().machine == "aarch64"
LONGEST_PERIOD = 2**32 - 1
DEFAULT_STACK_BYTES, MOST_STACK_BYTES = 32768, 65528
SHORTEST_CLOCK_PERIOD_NS = 10_000
STREAMED_FIELDS = uapi.PERF_SAMPLE_IP | uapi.PERF_SAMPLE_TID | uapi.PERF_SAMPLE_TIME | uapi.PERF_SAMPLE_ADDR
STREAMED_FIELDS |= uapi.PERF_SAMPLE_ID | uapi.PERF_SAMPLE_CPU | uapi.PERF_SAMPLE_PERIOD

_BRANCHES = {(PerfType.HARDWARE, uapi.PERF_COUNT_HW_BRANCH_INSTRUCTIONS), (PerfType.RAW, 0xC4)}
# :ppp confines most events to one counter, for which they would then have to take turns.
_DEFAULT_PRECISIONS = (2, 1)
_EXACT = "exact addresses"
_AT_A_TIMER = "addresses are those at a timer interrupt, so time with interrupts off goes to later code"
_SKID = "addresses may skid: they can lie some instructions after the cause"
_WORST_FIRST = (_SKID, LESS_SKID, CONSTANT_SKID, PRECISE)


class Request(NamedTuple):
    """What a user asks of all events. With neither a frequency nor a period, each gets its default."""

    frequency: int | None = None
    period: int | None = None
    stacks: bool = False
    streams: bool = False
    call_graph: str = "auto"
    """It is fp for frame pointers alone, dwarf for copies of the stack, or auto for the best that works."""
    stack_bytes: int = DEFAULT_STACK_BYTES
    table_bytes: int | None = None
    """A CPU's samples need at most this room from one drain to the next, if the rate tells that."""

    def checked(self) -> "Request":
        if self.frequency is not None and self.period is not None:
            raise UsageError("give a frequency or a period, not both")
        limits = (("frequency", self.frequency, HIGHEST_FREQUENCY), ("period", self.period, LONGEST_PERIOD))
        for name, value, most in limits:
            if value is not None and not (type(value) is int and 1 <= value <= most):
                raise UsageError(f"the {name} must be a whole number from 1 to {most:,}, not {value!r}")
        return self


class SampleRate(NamedTuple):
    """Either one sample in `period` events, or `frequency` samples a second."""

    period: int = 0
    frequency: int = 0


class SamplingMethod(NamedTuple):
    """Says how one event is sampled. The kernel sets the rate, unless BPF subsamples a software event."""

    event: Event
    encodings: tuple[Encoding, ...]
    by_kernel: SampleRate
    by_bpf: SampleRate = SampleRate()
    subsample_after: int = 0
    """How many events on each CPU are all kept, before BPF begins to subsample."""
    is_arm: bool = RUNS_ON_ARM
    is_intel: bool = False
    precise_modes: Mapping[str, PreciseMode] = MappingProxyType({})
    """This has only the PMUs that obey precise_ip. The others would accept it and ignore it."""
    needs_precision: bool = False
    """Without precise_ip the event would give no samples, or none with a data address."""
    pinned: bool = False

    def attempts(self, encoding: Encoding) -> list[tuple[Encoding, int]]:
        """Returns what to try on the encoding's core type, each with its precise_ip, the best first."""
        if not (mode := self.precise_modes.get(encoding.pmu)):
            return [(encoding, 0)]
        if self.event.precision or self.needs_precision:
            levels = (self.event.precision,) if self.event.precision else _DEFAULT_PRECISIONS
            return [(mode.encoding, level) for level in levels if mode.support > Support.NONE]
        precise = [(mode.encoding, level) for level in _DEFAULT_PRECISIONS]
        return [*(precise if mode.support >= Support.LESS_SKID else ()), (encoding, 0)]

    def attr(self, request: Request, encoding: Encoding, precision: int) -> Attr:
        fields = STREAMED_FIELDS if request.streams else uapi.PERF_SAMPLE_IP
        # The kernel gives a precise event's stack to BPF only if perf's record would have one.
        fields |= uapi.PERF_SAMPLE_CALLCHAIN if is_pebs_or_ibs(encoding, precision) and request.stacks else 0
        return {
            "sample_period": max(self.by_kernel),
            "freq": bool(self.by_kernel.frequency),
            "sample_type": fields,
            "precise_ip": precision,
            "exclude_idle": self.event.resolved.unit == "ns",
            "pinned": self.pinned,
            # Asking to be woken for each record turns large PEBS off, whose batches bypass BPF.
            "wakeup_events": bool(precision),
        }

    @property
    def rate_text(self) -> str:
        period, frequency = self.by_bpf if any(self.by_bpf) else self.by_kernel
        if self.subsample_after:
            return f"each of the first {self.subsample_after:,} on a CPU, then up to {frequency:,} Hz"
        if frequency:
            return f"{'up to ' if self.by_bpf.frequency else ''}{frequency:,} Hz"
        if self.event.resolved.unit == "ns":
            return f"every {period:,} ns"
        return "every event" if period == 1 else f"1 in {period:,}"

    def precision_text(self, opened: Iterable[tuple[str, int]]) -> str:
        """Takes each PMU with the precise_ip that opened there, and claims only what holds on all."""
        if self.event.resolved.unit == "ns":
            return _AT_A_TIMER
        if self.event.resolved.kind == "tracepoint":
            return AT_A_TRACEPOINT
        if self.event.resolved.kind not in ("hardware", "pmu"):
            return "addresses are those of the instruction after the access" if self.traps_late else _EXACT
        claims = ((self._claim(pmu, precision), precision) for pmu, precision in opened)
        claim, precision = min(claims, key=lambda each: (_WORST_FIRST.index(each[0]), each[1]))
        return f"{claim} (:{'p' * precision})" if precision else claim

    def _claim(self, pmu: str, precision: int) -> str:
        if pmu == IBS:
            return PRECISE
        if not precision:
            return _SKID
        if self.precise_modes[pmu].support < Support.PRECISE:
            return LESS_SKID
        return CONSTANT_SKID if precision == 1 and self.is_intel else PRECISE

    def why_not_precise(self, pmu: str) -> str:
        """Explains why an event that had to be precise did not open so."""
        asked = f"with :{'p' * self.event.precision}" if self.event.precision else "precisely"
        if not self.is_intel:
            return (
                f"this PMU cannot sample it {asked}; AMD's IBS takes only cycles, with at most :pp "
                "and no other modifier, and VMs lack it"
            )
        if self.precise_modes[pmu].support == Support.NONE:
            return (
                f"this CPU would take no sample of it {asked}, since only retired instructions have PEBS "
                "here; leave :p out, or take such an event from `ebpmu list retired`"
            )
        remedy = "ask for less" if self.event.precision else "that needs PEBS, which many VMs lack"
        return f"this PMU cannot sample it {asked}; {remedy}"

    @property
    def traps_late(self) -> bool:
        is_data = self.event.resolved.kind == "breakpoint" and self.encodings[0].breakpoint_access != EXECUTES
        return is_data and not self.is_arm

    @property
    def why_impossible(self) -> str | None:
        resolved, precision = self.event.resolved, self.event.precision
        if resolved.reason:
            return resolved.reason
        if resolved.kind == "tracepoint" and not resolved.hook:
            return "we know of no raw tracepoint for it, and a probe has none; `ebpmu stat` counts it"
        if resolved.shared_by:
            return f"it counts for a whole {resolved.shared_by}, so a sample would blame whoever is running"
        if precision and self.traps_late:
            return "this CPU reports a watched access one instruction late; leave :p out"
        if precision and resolved.kind == "hardware" and self.is_arm:
            return "Arm's core PMU has no precise mode; leave :p out"
        codes = {(encoding.type, encoding.config & EVENT_AND_MASK) for encoding in self.encodings}
        if self.by_kernel.period == 1 and codes & _BRANCHES and not self.is_arm:
            return "at period 1 the kernel would use Intel's BTS, whose records BPF cannot see; raise -c"
        return None


def is_pebs_or_ibs(encoding: Encoding, precision: int) -> bool:
    return bool(precision) or encoding.pmu == IBS


def method_for(
    event: Event, request: Request, highest_frequency: int, is_arm: bool, pmus: Pmus
) -> SamplingMethod:
    """Chooses the method. `highest_frequency` is the kernel's limit, which does not bind subsampling."""
    resolved = event.resolved
    is_clock = resolved.unit == "ns"
    if event.period is not None or event.frequency is not None:
        request = request._replace(period=event.period, frequency=event.frequency).checked()
    asked = SampleRate(request.period or 0, request.frequency or 0)
    # A stream's record has no field for a weight that BPF varies.
    is_software = resolved.kind in ("software", "breakpoint") and not is_clock
    if resolved.kind == "tracepoint" or (is_software and not (request.streams and asked.frequency)):
        default = (
            SampleRate(period=1) if request.streams else SampleRate(frequency=DEFAULT_SOFTWARE_FREQUENCY)
        )
        subsample_after = 0 if any(asked) or request.streams else SUBSAMPLE_AFTER
        by_bpf = asked if any(asked) else default
        return SamplingMethod(
            event, resolved.encodings, SampleRate(period=1), by_bpf, subsample_after, is_arm
        )

    if asked.frequency > highest_frequency:
        raise UsageError(
            f"this kernel samples {event.name} at up to {highest_frequency:,} Hz; "
            "ask for less, or raise the sysctl kernel.perf_event_max_sample_rate"
        )
    if is_clock and 0 < asked.period < SHORTEST_CLOCK_PERIOD_NS:
        raise UsageError(f"the period of {event.name} is in ns, and at least {SHORTEST_CLOCK_PERIOD_NS:,}")
    by_kernel = asked if any(asked) else SampleRate(frequency=min(DEFAULT_FREQUENCY, highest_frequency))
    encodings = (CPU_CLOCK,) if is_clock else resolved.encodings
    method = SamplingMethod(event, encodings, by_kernel, is_arm=is_arm)
    if is_arm:
        # Pinned, it gets the cycle counter before the exact total does. QEMU interrupts on time for no other.
        return method._replace(pinned=resolved.canonical == "cycles")
    if resolved.kind != "hardware":
        return method
    return method._replace(
        is_intel=pmus.machine.is_intel,
        precise_modes={encoding.pmu: precise_mode(pmus, encoding) for encoding in resolved.encodings},
        needs_precision=bool(event.why_only_sampled),
    )
