"""Decides which tracepoints BPF programs count, in place of counters."""

from collections.abc import Sequence

from ebpmu.events.catalog import MAX_EVENTS
from ebpmu.events.event import Event

_MOST_WITH_COUNTERS = 2


def counted_by_programs(events: Sequence[Event]) -> list[Event]:
    """Returns the tracepoints that get no counter. One or two keep theirs, if they are only counted.

    A tracepoint's counter takes a read at every switch, and tens of milliseconds to close.
    """
    hooked = [event for event in events if event.resolved.hook]
    # perf drops the hits within its own wake-up of a ring's reader, so a counter would miss some samples.
    is_traced = any(event.is_traced for event in hooked)
    return hooked if is_traced or len(hooked) > _MOST_WITH_COUNTERS or len(events) > MAX_EVENTS else []
