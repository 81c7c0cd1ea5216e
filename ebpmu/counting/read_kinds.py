"""Decides which counters BPF reads with their times, and fills in the times of the others."""

from collections.abc import Callable, Sequence
from operator import itemgetter

from ebpmu.bpf import abi
from ebpmu.events.event import Event
from ebpmu.model.counts import CPU_NS, FIRST_READING, Usage


def read_kinds(events: Sequence[Event], faults: Sequence[Event]) -> list[int]:
    """Returns an `enum read_kind` for each event. `faults` are those at which a program runs."""

    def kind_of(slot: int, event: Event) -> int:
        if event in faults:
            return abi.READ_AFTER_FAULT
        return abi.READ_COUNT if slot and _run_together(events[slot - 1], event) else abi.READ_WITH_TIMES

    return [kind_of(slot, event) for slot, event in enumerate(events)]


def times_filler(kinds: Sequence[int]) -> Callable[[Usage], Usage]:
    """Returns a function that completes a Usage from BPF."""
    sources, times = list(range(FIRST_READING)), (CPU_NS, CPU_NS)
    for kind in kinds:
        count = len(sources)
        if kind != abi.READ_COUNT:
            times = (count + 1, count + 2) if kind == abi.READ_WITH_TIMES else (CPU_NS, CPU_NS)
        sources += count, *times
    return tuple if sources == list(range(len(sources))) else itemgetter(*sources)


def _run_together(first: Event, second: Event) -> bool:
    if {each.cpus for each in first.resolved.encodings} != {each.cpus for each in second.resolved.encodings}:
        return False
    if first.group is None and second.group is None:
        return {first.resolved.kind, second.resolved.kind} <= {"software", "tracepoint"}
    return first.group == second.group
