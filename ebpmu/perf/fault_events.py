"""Picks the kinds of fault at which a program runs, so that a slice without a fault need not read them."""

import os
from collections.abc import Sequence

from ebpmu.events.event import Event, PerfType
from ebpmu.host import uapi

PAGE_FAULTS = (
    uapi.PERF_COUNT_SW_PAGE_FAULTS,
    uapi.PERF_COUNT_SW_PAGE_FAULTS_MIN,
    uapi.PERF_COUNT_SW_PAGE_FAULTS_MAJ,
)
_FAULTS = *PAGE_FAULTS, uapi.PERF_COUNT_SW_ALIGNMENT_FAULTS, uapi.PERF_COUNT_SW_EMULATION_FAULTS
# The program costs a fault about as much as a read costs a switch, so it pays only in place of several reads.
_FEWEST_EVENTS = 3


def noticed_faults(events: Sequence[Event]) -> list[Event]:
    """Returns the events that are read only after a fault."""
    faults = [event for event in events if _is_fault(event)]
    # A real-time kernel also lets a task sleep while it keeps programs from running, which no switch shows.
    return faults if len(faults) >= _FEWEST_EVENTS and "PREEMPT_RT" not in os.uname().version else []


def needs_program(event: Event, faults: Sequence[Event]) -> bool:
    """Tells whether it is the first of its kind to be counted in every mode, or none of its kind is."""
    same = (each for each in faults if each.resolved.encodings == event.resolved.encodings)
    return event in faults and next((each for each in same if not each.modifiers), event) == event


def _is_fault(event: Event) -> bool:
    encodings = event.resolved.encodings
    return event.group is None and all(
        each.type == PerfType.SOFTWARE and each.config in _FAULTS for each in encodings
    )
