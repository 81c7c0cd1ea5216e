"""Groups Intel's topdown-* events, which come from the PERF_METRICS register, behind slots."""

from dataclasses import replace
from functools import partial

from ebpmu.errors import UsageError
from ebpmu.events.catalog import MAX_EVENTS, Catalog
from ebpmu.events.event import EVENT_AND_MASK, Encoding, Event, PerfType
from ebpmu.events.hooks import counted_by_programs
from ebpmu.events.pmus import Pmus

# Linux's pseudo-codes INTEL_TD_SLOTS, and INTEL_TD_METRIC_RETIRING to INTEL_TD_METRIC_MEM_BOUND.
_SLOTS, _METRICS = 0x0400, range(0x8000, 0x8800, 0x100)
_ADDED = "added because the topdown-* events count only in its group"


def is_topdown_metric(encoding: Encoding) -> bool:
    """Tells a topdown-* event by its code alone, which other CPUs may use for something else."""
    return encoding.config & EVENT_AND_MASK in _METRICS


def slots_for(pmus: Pmus, encoding: Encoding) -> Encoding | None:
    """Returns the leader that the driver demands for this encoding, if it demands one."""
    pmu = pmus.by_name.get(encoding.pmu.lower()) if is_topdown_metric(encoding) else None
    has_slots = pmu and (pmu.type, pmu.named_configs.get("slots")) == (encoding.type, _SLOTS)
    return encoding._replace(config=_SLOTS) if has_slots else None


def leaders_first(events: list[Event]) -> list[Event]:
    """Returns the events in an order in which they can be opened. A group's first becomes its leader."""
    return sorted(events, key=lambda event: not _is_slots(event))


def grouped_with_slots(events: list[Event], catalog: Catalog) -> list[Event]:
    """Puts the topdown-* events into one group with slots, which is added at the end if it is missing."""
    leader_of = partial(slots_for, catalog.pmus)
    available = (event for event in events if not event.resolved.reason)
    needy = [event for event in available if any(map(leader_of, event.resolved.encodings))]
    # They count in the modes of their leader, whatever their own modifiers say, so each set has its own.
    for modifiers in dict.fromkeys(event.modifiers for event in needy):
        names = {event.name for event in needy if event.modifiers == modifiers}
        leader = next((event for event in events if _is_slots(event) and event.modifiers == modifiers), None)
        if not leader:
            leader = _new_slots(modifiers, events, catalog)
            events = [*events, leader]
        events = _joined(events, {leader.name, *names}, modifiers)
    return events


def _is_slots(event: Event) -> bool:
    return any((each.type, each.config) == (PerfType.RAW, _SLOTS) for each in event.resolved.encodings)


def _new_slots(modifiers: str, events: list[Event], catalog: Catalog) -> Event:
    (slots,) = catalog.resolve(f"slots:{modifiers}" if modifiers else "slots")
    if any(event.name == slots.name for event in events):
        raise UsageError(f"the topdown-* events need {slots.name}, so no other event can have that name")
    if len(events) - len(counted_by_programs(events)) >= MAX_EVENTS:
        raise UsageError(f"more than {MAX_EVENTS} events with the slots that topdown-* need; count fewer")
    return replace(slots, resolved=slots.resolved.with_note(_ADDED))


def _joined(events: list[Event], names: set[str], modifiers: str) -> list[Event]:
    """Makes one group of these events, and of their mates in the user's groups with the same modifiers."""
    groups = {event.group for event in events if event.name in names} - {None}
    group = 1 + max(event.group or 0 for event in events)
    return [
        replace(event, group=group)
        if event.name in names or (event.group in groups and event.modifiers == modifiers)
        else event
        for event in events
    ]
