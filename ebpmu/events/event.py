"""Describes an event as the kernel needs it, once its name has been resolved."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple, Self

from ebpmu.host.machine import format_cpu_list
from ebpmu.model.counts import EventInfo, with_modifiers_on_each

# On a hybrid CPU a generic event names its PMU in the upper half of its config.
PMU_TYPE_SHIFT = 32
# The bits of a raw code that choose an x86 event, without and with its unit mask.
EVENT_NUMBER, EVENT_AND_MASK = 0xFF, 0xFFFF
IBS = "ibs_op"
"""This is AMD's PMU for precise samples."""
SYS_ENTER, SYS_EXIT = "sys_enter", "sys_exit"


class PerfType(IntEnum):
    HARDWARE = 0
    SOFTWARE = 1
    TRACEPOINT = 2
    CACHE = 3
    RAW = 4
    BREAKPOINT = 5


class Encoding(NamedTuple):
    """Holds the fields of perf_event_attr that choose an event."""

    pmu: str
    type: int
    config: int
    config1: int = 0
    config2: int = 0
    breakpoint_access: int = 0
    cpus: frozenset[int] | None = None
    """These CPUs have the PMU. None stands for all."""


def encoding_on(cpu: int, encodings: Iterable[Encoding]) -> Encoding | None:
    """Returns the encoding for a CPU, or None if its core type lacks the event."""
    return next((each for each in encodings if each.cpus is None or cpu in each.cpus), None)


def why_not_served(encodings: Iterable[Encoding]) -> str:
    """Explains why an event has an encoding on none of the chosen CPUs."""
    served = frozenset(cpu for encoding in encodings for cpu in encoding.cpus or ())
    if not served:
        return "all the CPUs of its PMU are offline"
    return f"its PMU serves only CPUs {format_cpu_list(served)}"


class Hook(NamedTuple):
    """Says where a BPF program sees the hits of a tracepoint."""

    tracepoint: str
    """It is the name of a raw tracepoint."""
    system_call: int | None = None
    """At SYS_ENTER and SYS_EXIT, only the calls with this number are hits."""
    counts_ns: bool = False
    """A hit counts for as much as its second argument says."""


class Summand(NamedTuple):
    """Describes one of the uncore events that add up to a socket's bytes or joules."""

    encodings: tuple[Encoding, ...]
    """There is one for each instance of its PMU."""
    scale: float
    """One count is this many bytes or joules."""


@dataclass(frozen=True)
class ResolvedEvent:
    """Says what a name counts on this machine, whatever modifiers it is given."""

    canonical: str
    kind: str
    """It is hardware, software, tracepoint, breakpoint, tool, socket (bandwidth and energy) or pmu."""
    description: str
    encodings: tuple[Encoding, ...] = ()
    counted_as: str | None = None
    """This is the code behind a portable or a vendor's name."""
    reason: str | None = None
    note: str | None = None
    unit: str | None = None
    scheduler_field: int | None = None
    """An event that a context switch tells without reading a counter has this position in a Usage."""
    shared_by: str | None = None
    """The smallest row that it can be charged to is core with the AnyThread bit, and socket if uncore."""
    summands: tuple[Summand, ...] = ()
    is_approximate: bool = False
    """These two are only for the kind socket."""
    hook: Hook | None = None
    """Tracepoints have one, except for probes, user events, namesakes, and system calls new to us."""

    def with_note(self, *notes: str | None) -> Self:
        return replace(self, note="; ".join(filter(None, (self.note, *notes))) or None)

    def without(self, reasons_by_pmu: Mapping[str, str]) -> Self:
        """Leaves out some core types, with a note. If none is left, the event is unavailable."""
        if not reasons_by_pmu:
            return self
        kept = tuple(each for each in self.encodings if each.pmu not in reasons_by_pmu)
        if not kept:
            return replace(self, reason=next(iter(reasons_by_pmu.values())))
        codes = (self.counted_as or "").split(" + ")
        counted_as = " + ".join(code for code in codes if code.partition("/")[0] not in reasons_by_pmu)
        notes = (
            f"not counted on {each.pmu} (CPUs {format_cpu_list(each.cpus or frozenset())}): {reason}"
            for each in self.encodings
            if (reason := reasons_by_pmu.get(each.pmu))
        )
        return replace(self, encodings=kept, counted_as=counted_as or None).with_note(*notes)


@dataclass(frozen=True)
class Event:
    """Holds one event of a run: what it counts, and the label and options that the user gave it."""

    name: str
    resolved: ResolvedEvent
    modifiers: str = ""
    group: int | None = None
    precision: int | None = None
    """Samples must honour this number of :p. None asks for the best that works."""
    period: int | None = None
    frequency: int | None = None
    """These two come from its own terms, and override the run's."""
    why_only_sampled: str | None = None
    """It says why the event has samples but no count."""
    pinned: bool = False
    """A pinned counter is kept out of the kernel's multiplexing."""
    is_traced: bool = False
    """It was resolved for sampling."""

    def info(self, refusal: str | None = None) -> EventInfo:
        """Describes the event for users. `refusal` says why the kernel would not open it."""
        resolved = self.resolved
        return EventInfo(
            name=self.name,
            canonical=self._with_modifiers(resolved.canonical),
            counted_as=self._with_modifiers(resolved.counted_as or resolved.canonical),
            reason=resolved.reason or self.why_only_sampled or refusal,
            note=resolved.note,
            unit=resolved.unit,
        )

    def _with_modifiers(self, spelling: str) -> str:
        separator = ":" if self.modifiers and not spelling.endswith("/") else ""
        return with_modifiers_on_each(f"{spelling}{separator}{self.modifiers}")
