"""Opens counters that follow one thread, which the regions that are open in it share."""

import os
import threading
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from contextlib import ExitStack

from ebpmu.events.event import Event, why_not_served
from ebpmu.events.perf_metrics import leaders_first
from ebpmu.host.descriptors import owned
from ebpmu.host.machine import Machine
from ebpmu.model.grouping import grouped
from ebpmu.perf import perf_event
from ebpmu.perf.online_pmus import online_encodings
from ebpmu.perf.perf_event import ANY, THIS_THREAD, EventRefusedError, Reading


def _open_on_thread(
    event: Event, leaders: dict[frozenset[int] | None, int], inherit: bool, resources: ExitStack
) -> list[int]:
    """Returns a descriptor for each core type. It joins that type's leader, or else becomes it."""
    if scope := event.resolved.shared_by:
        raise EventRefusedError(f"it counts for a whole {scope}, so no thread can be charged")
    if event.resolved.reason:
        return []
    if not (encodings := online_encodings(event.resolved.encodings)):
        raise EventRefusedError(why_not_served(event.resolved.encodings))
    opened = []
    for encoding in encodings:
        leader = leaders.get(encoding.cpus, ANY)
        descriptor = perf_event.open_counter(
            event, encoding, THIS_THREAD, ANY, leader, fields={"inherit": inherit}
        )
        opened.append(owned(descriptor, resources))
        leaders.setdefault(encoding.cpus, descriptor)
    return opened


class _Group:
    """Holds events that the kernel schedules together, with a descriptor for each core type."""

    def __init__(self, events: list[Event], inherit: bool = False) -> None:
        self.descriptors: list[list[int]] = []
        self.refusals: list[str | None] = []
        leaders: dict[frozenset[int] | None, int] = {}
        with ExitStack() as resources:
            for event in events:
                try:
                    self.descriptors.append(_open_on_thread(event, leaders, inherit, resources))
                    self.refusals.append(None)
                except EventRefusedError as refusal:
                    self.descriptors.append([])
                    self.refusals.append(str(refusal))
            for leader in leaders.values():
                perf_event.enable(leader)
            self.close = resources.pop_all().close


class _OpenGroups(threading.local):
    """Holds a thread's open groups, so that nested regions share them and do not use up the counters."""

    def __init__(self) -> None:
        self.groups: dict[Hashable, _Group] = {}
        self.users: Counter[Hashable] = Counter()


_open = _OpenGroups()


class ThreadCounters:
    def __init__(self, events: list[Event], resources: ExitStack, inherit: bool = False) -> None:
        """With `inherit` they also count the tasks that the thread starts from now on, and are not shared."""
        groups = grouped(leaders_first(events), lambda each: each.name if each.group is None else each.group)
        self._descriptors: dict[str, list[int]] = {}
        self.refusals: dict[str, str | None] = {}
        for members in groups.values():
            if inherit:
                group = _Group(members, inherit=True)
                resources.callback(group.close)
            else:
                group = _borrow(members, resources)
            names = [event.name for event in members]
            self._descriptors.update(zip(names, group.descriptors, strict=True))
            self.refusals.update(zip(names, group.refusals, strict=True))
        self._partial = {event.name for event in events if _lacks_a_core_type(event)}
        self._flat = [descriptor for descriptors in self._descriptors.values() for descriptor in descriptors]

    def snapshot(self) -> list[bytes]:
        """Reads every counter. It does as little as it can, since it is counted too."""
        return [os.read(descriptor, perf_event.READING.size) for descriptor in self._flat]

    def between(self, start: list[bytes], end: list[bytes]) -> dict[str, list[Reading]]:
        """Returns two readings for each event: what its counters saw, and time not to scale by."""
        steps = {
            descriptor: [b - a for a, b in zip(*map(perf_event.READING.unpack, pair), strict=True)]
            for descriptor, *pair in zip(self._flat, start, end, strict=True)
        }
        return {
            name: joined_readings([steps[each] for each in descriptors], name in self._partial)
            for name, descriptors in self._descriptors.items()
            if descriptors and not self.refusals[name]
        }


def joined_readings(counters: Iterable[Sequence[int]], is_partial: bool) -> list[Reading]:
    counts, enabled, running = zip(*counters, strict=True)
    seen_ns, missed_ns = sum(running), max(0, min(enabled) - sum(running))
    # Nothing tells the time on a core type that lacks the event from the time that multiplexing took.
    unscaled_ns = missed_ns if is_partial else 0
    return [Reading(sum(counts), seen_ns + missed_ns - unscaled_ns, seen_ns), Reading(0, unscaled_ns, 0)]


def _lacks_a_core_type(event: Event) -> bool:
    cpus = [encoding.cpus for encoding in event.resolved.encodings if encoding.cpus is not None]
    # A core type that is offline has no CPUs, and gets no counter.
    return bool(cpus) and not (all(cpus) and Machine().online_cpus() <= frozenset[int]().union(*cpus))


def _borrow(events: list[Event], resources: ExitStack) -> _Group:
    # With the id, a forked child does not take its parent's counters for its own.
    key = threading.get_native_id(), *((event.resolved.encodings, event.modifiers) for event in events)
    groups, users = _open.groups, _open.users
    if key not in groups:
        groups[key] = _Group(events)
    users[key] += 1

    def give_back() -> None:
        users[key] -= 1
        if not users[key]:
            del users[key]
            groups.pop(key).close()

    resources.callback(give_back)
    return groups[key]
