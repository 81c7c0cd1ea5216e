"""Opens the counters that a COMMAND inherits, and reads their totals and each ended thread's share.

With inherit_stat the kernel writes a PERF_RECORD_READ at each exit. Linux 5.13 lost that record (commit
ef54c1a476ae), and 6.19 has it again. An inherited counter may have a ring only if it is bound to a CPU, so
each event has a counter on each CPU, as in `perf record -s`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain
from struct import Struct

from ebpmu.errors import PrivilegeError
from ebpmu.events.event import Encoding, Event, PerfType, encoding_on, why_not_served
from ebpmu.events.perf_metrics import leaders_first
from ebpmu.features.unprivileged.attribution import apportioned
from ebpmu.features.unprivileged.rings import INHERITED, locked_bytes_per_cpu, ring_bytes_within
from ebpmu.host import uapi
from ebpmu.host.descriptors import owned
from ebpmu.host.limits import allow_descriptors
from ebpmu.host.machine import Machine
from ebpmu.model.counts import FIRST_READING, READING_FIELDS, EventColumn, Usage
from ebpmu.model.grouping import grouped
from ebpmu.perf import perf_event
from ebpmu.perf.groups import arrange, try_on_thread
from ebpmu.perf.perf_event import ANY, THIS_THREAD, EventRefusedError, Reading, exclude_flags
from ebpmu.perf.ring import PerfRing, split_records

_TASK_CLOCK = Encoding("software", PerfType.SOFTWARE, uapi.PERF_COUNT_SW_TASK_CLOCK)
_READ_AT_EXIT = INHERITED | {"inherit_stat": 1}
_READ_AT_EXIT |= {"sample_id_all": 1, "sample_type": uapi.PERF_SAMPLE_TIME, "use_clockid": 1}
# This is PERF_RECORD_READ: the ids, a reading and the time.
_READ = Struct("iiQQQQ")
# At a switch between two of the tasks the kernel swaps their cloned contexts, and with inherit_stat swaps the
# values back. A read at that moment counts one task twice. An inherited event with these fields stops all
# swaps, but kernels before 6.12 (commit 7e8b255650fc) refuse it, and so go without inherit_stat.
_NO_SWAPS = uapi.PERF_SAMPLE_READ | uapi.PERF_SAMPLE_TID
_MOST_RING_BYTES = 128 << 10


def core_type_readings(
    counters: Sequence[Sequence[Reading]], clocks: Sequence[Sequence[Reading]], enabled_ns: int
) -> list[Reading]:
    """Joins an event's readings on each core type's CPUs, and gives each type the time that it has missed.

    The clocks are read at another moment, so they only split that time, and never make a count an estimate.
    """
    seen_ns = [sum(each.running_ns for each in own) for own in counters]
    gaps_ns = [
        max(0, sum(each.running_ns for each in own) - ns) for own, ns in zip(clocks, seen_ns, strict=True)
    ]
    weights = next(filter(any, (gaps_ns, seen_ns)), [1] * len(counters))
    missed_ns = apportioned(max(0, enabled_ns - sum(seen_ns)), weights)
    return [
        Reading(sum(each.events for each in own), seen + missed, seen)
        for own, seen, missed in zip(counters, seen_ns, missed_ns, strict=True)
    ]


class InheritedCounters:
    """Open them on the thread that is to start the COMMAND."""

    def __init__(self, events: list[Event], partners: list[tuple[str, str]], resources: ExitStack) -> None:
        self._resources, self._cpus = resources, sorted(Machine().online_cpus())
        to_read = [each for each in events if each.info().available and each.resolved.scheduler_field is None]
        allow_descriptors(2 * (len(to_read) + 1) * len(self._cpus))
        to_read = arrange(to_read, partners, try_on_thread)
        by_encodings = grouped(
            self._cpus, lambda cpu: tuple(encoding_on(cpu, each.resolved.encodings) for each in to_read)
        )
        self._core_types = list(by_encodings.values())
        """It has the CPUs of each core type that the events tell apart."""
        is_hybrid = len(self._core_types) > 1
        self._ring_bytes = ring_bytes_within(
            min(_MOST_RING_BYTES, locked_bytes_per_cpu() // 8 // (len(to_read) + is_hybrid or 1))
        )
        self._descriptors: dict[str, dict[int, int]] = {}
        """It has each event's counters, by CPU."""
        self._rings: dict[int, PerfRing] = {}
        self._leaders: dict[tuple[object, int], int] = {}
        self._multiplexed: set[str] = set()
        open_clock = partial(
            perf_event.open_event, _TASK_CLOCK, THIS_THREAD, ANY, **INHERITED, **exclude_flags("u")
        )
        try:
            clock, self._fields = open_clock(sample_type=_NO_SWAPS), _READ_AT_EXIT
        except OSError:
            clock, self._fields = open_clock(), INHERITED
        self._clock = owned(clock, resources)
        # Only these tell the time on a core type that lacks an event from the time that multiplexing took.
        self._clocks_by_cpu = {cpu: self._open_clock_on(cpu) for cpu in self._cpus if is_hybrid}
        self._map_rings(self._clocks_by_cpu)
        refusals = {event.name: self._add(event) for event in leaders_first(to_read)}
        self.empty: Usage = (0,) * self._position(len(self._descriptors))
        arranged = {event.name: event for event in (*events, *to_read)}
        self.columns = [self._column(event, refusals.get(name)) for name, event in arranged.items()]

    def _add(self, event: Event) -> str | None:
        """Opens the event on each CPU that has it, or returns why it cannot."""
        if scope := event.resolved.shared_by:
            return f"it counts for a whole {scope}, so no command can be charged"
        encodings = {
            cpu: found for cpu in self._cpus if (found := encoding_on(cpu, event.resolved.encodings))
        }
        if not encodings:
            return why_not_served(event.resolved.encodings)
        try:
            opened = {cpu: self._open(event, encoding, cpu) for cpu, encoding in encodings.items()}
        except EventRefusedError as refusal:
            return str(refusal)
        self._descriptors[event.name] = opened
        self._map_rings(opened)
        return None

    def _map_rings(self, counters: Mapping[int, int]) -> None:
        # A task writes to the rings of all CPUs as it exits. Only a counter's own mutex keeps two tasks from
        # doing that at once, so no ring is shared. Without locked memory there still are totals.
        with suppress(PrivilegeError):
            for descriptor in counters.values() if self._fields is _READ_AT_EXIT else ():
                self._rings[descriptor] = PerfRing(descriptor, self._ring_bytes, self._resources)

    def _open_clock_on(self, cpu: int) -> int:
        fields = self._fields | exclude_flags("u")
        return owned(perf_event.open_event(_TASK_CLOCK, THIS_THREAD, cpu, **fields), self._resources)

    def _open(self, event: Event, encoding: Encoding, cpu: int) -> int:
        is_hardware = event.resolved.kind == "hardware"
        group = event.group if is_hardware else event.name, cpu
        leader = self._leaders.get(group, ANY)
        descriptor = perf_event.open_counter(event, encoding, THIS_THREAD, cpu, leader, fields=self._fields)
        self._leaders.setdefault(group, descriptor)
        return owned(descriptor, self._resources)

    def _position(self, index: int) -> int:
        return FIRST_READING + len(self._core_types) * READING_FIELDS * index

    def _column(self, event: Event, refusal: str | None) -> EventColumn:
        if event.name in self._descriptors:
            index = list(self._descriptors).index(event.name)
            positions = range(self._position(index), self._position(index + 1), READING_FIELDS)
            return EventColumn(event.info(), tuple(positions))
        field = event.resolved.scheduler_field
        return EventColumn(event.info(refusal), () if field is None or event.resolved.reason else (field,))

    def cpu_ns(self) -> int:
        return perf_event.read(self._clock).events

    def _by_core_type(
        self, counters: Mapping[int, int], read: Callable[[int], Reading]
    ) -> list[list[Reading]]:
        return [[read(counters[cpu]) for cpu in cpus if cpu in counters] for cpus in self._core_types]

    def totals(self) -> list[int]:
        """Returns the readings of a Usage, for all tasks since the exec."""
        fields: list[int] = []
        clocks = self._by_core_type(self._clocks_by_cpu, perf_event.read)
        for name, descriptors in self._descriptors.items():
            counters = self._by_core_type(descriptors, perf_event.read)
            readings = core_type_readings(counters, clocks, min(each.enabled_ns for each in chain(*counters)))
            if any(each.running_ns < each.enabled_ns for each in readings):
                self._multiplexed.add(name)
            fields += chain(*readings)
        return fields

    def between(self, earlier: Sequence[int], later: Sequence[int]) -> list[int]:
        """Returns the rise of the totals in an interval.

        The totals are read just after an interval ends, so the earlier ones may hold all of a short run. Then
        the count is 0, and must not look like one that had no counter.
        """
        rise, width = (
            [new - old for old, new in zip(earlier, later, strict=True)],
            self._position(1) - FIRST_READING,
        )
        for at in range(0, len(rise), width):
            if not any(rise[at : at + width]):
                rise[at : at + READING_FIELDS] = Reading(0, 1, 1)
        return rise

    def readings_of(self, at_exit: Mapping[int, Reading], cpu_ns: int) -> Sequence[int] | None:
        """Returns the readings of a thread's Usage from those of each descriptor, or None if one is missing.

        The enabled time of a counter on another CPU may be out of date then, so the CPU time stands in.
        """
        if len(at_exit) < sum(map(len, self._descriptors.values()), len(self._clocks_by_cpu)):
            return None
        clocks = self._by_core_type(self._clocks_by_cpu, at_exit.__getitem__)
        fields: list[int] = []
        for name, descriptors in self._descriptors.items():
            counters = self._by_core_type(descriptors, at_exit.__getitem__)
            fields += chain(*core_type_readings(counters, clocks, cpu_ns if name in self._multiplexed else 0))
        return fields

    def take_exits(self) -> Iterator[tuple[int, int, int, int, Reading]]:
        """Yields the time, the process's and the thread's id, a descriptor, and its last reading."""
        for descriptor, ring in self._rings.items():
            for kind, _, body in split_records(ring.take()):
                if kind == uapi.PERF_RECORD_READ:
                    pid, tid, *reading, time_ns = _READ.unpack(body)
                    yield time_ns, pid, tid, descriptor, Reading(*reading)
