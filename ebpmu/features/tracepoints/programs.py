"""Sets up the programs of tracepoints.bpf.c, and empties their maps."""

import struct
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from ebpmu.bpf import abi, loaders
from ebpmu.bpf.layout import Field, struct_of
from ebpmu.bpf.load_request import LoadRequest
from ebpmu.bpf.objects import Map, array_map
from ebpmu.counting.plan import Plan
from ebpmu.counting.programs import CountingPrograms
from ebpmu.events.event import SYS_ENTER, SYS_EXIT, Hook
from ebpmu.host import uapi
from ebpmu.host.limits import allow_descriptors
from ebpmu.host.machine import Machine
from ebpmu.model.grouping import TopologyScope

_SOURCE = loaders.SOURCES / "tracepoints.bpf.c"
_CPU, _SLOTS = abi.tracepoint_cpu, abi.system_call_slots
_CALL_TABLES = {SYS_ENTER: _SLOTS.on_enter, SYS_EXIT: _SLOTS.on_exit}
_NAME = Field(abi.hit_key.name.offset, f"{abi.TASK_COMM_LEN}s")
_KEY = struct_of(
    abi.hit_key.SIZE, abi.hit_key.thread, abi.hit_key.cgroup, abi.hit_key.scope, abi.hit_key.slot, _NAME
)
_HITS = struct_of(abi.hits.SIZE, abi.hits.count, abi.hits.process, abi.hits.tid, abi.hits.pid)
_EVENTS_A_THREAD = 4
_WAIT_TRIES, _WAIT_PAUSE_SECONDS = 500, 0.0002


class Hits(NamedTuple):
    """Holds how often one thread hit one tracepoint. tracepoint_records.h has the fields."""

    thread: int
    cgroup: int
    scope: int
    slot: int
    name: bytes
    amount: int
    process: int
    tid: int
    pid: int


def _program_of(hook: Hook) -> str:
    if hook.system_call is not None:
        return f"on_{hook.tracepoint}"
    return "on_duration" if hook.counts_ns else "on_hit"


class TracepointPrograms:
    def __init__(
        self,
        plan: Plan,
        hooks: Sequence[Hook],
        counting: CountingPrograms,
        place_of: Callable[[int], TopologyScope],
        resources: ExitStack,
    ) -> None:
        self._plan, self._place_of, self._machine = plan, place_of, Machine()
        entries = plan.max_threads * min(len(hooks), _EVENTS_A_THREAD)
        shape = uapi.BPF_MAP_TYPE_HASH, _KEY.size, _HITS.size, entries
        self._hits = [Map(resources, f"hits_{buffer}", shape, "lower --max-threads") for buffer in (0, 1)]
        cpus = array_map(resources, "tracepoint_cpus", _CPU.SIZE, self._machine.cpu_slots())
        call_slots = array_map(resources, "call_slots", _SLOTS.SIZE, 1)
        self._cpus, table = cpus.memory(resources), call_slots.memory(resources)
        self._totals = struct.Struct(f"{len(hooks) * abi.hit_totals.SIZE // 8}Q")

        copies, attachments = dict[str, list[int]](), {}
        for slot, hook in enumerate(hooks):
            name = _program_of(hook)
            if hook.system_call is None:
                copies.setdefault(name, []).append(slot)
                attachments[f"{name}_{slot}"] = hook.tracepoint
            else:
                at = _CALL_TABLES[hook.tracepoint].offset + 2 * hook.system_call
                struct.pack_into("H", table, at, slot + 1)
                attachments[name] = hook.tracepoint
        allow_descriptors(2 * len(attachments))
        maps = counting.target_maps | {"tracepoint_cpus": cpus, "call_slots": call_slots}
        maps |= {f"hits_{buffer}": map_ for buffer, map_ in enumerate(self._hits)}
        settings = counting.target_settings | {
            "is_arm": self._machine.is_arm,
            "names_tasks": plan.names_tasks,
        }
        names = list(dict.fromkeys(map(_program_of, hooks)))
        request = LoadRequest(_SOURCE, abi.tracepoint_settings, settings, maps, names, copies=copies)
        _, self._programs = loaders.load(request, counting.backend, resources)
        for name, tracepoint in attachments.items():
            self._programs[name].attach(tracepoint, resources)

        self.places: list[TopologyScope] = []
        """The scope of `Hits` is an index here."""
        self._counted: set[int] = set()
        self._buffer = self._skipped = 0

    def count_on(self, cpus: frozenset[int]) -> None:
        for cpu in cpus - self._counted:
            place = self._place_of(cpu).widened_to(self._plan.scope)
            if place not in self.places:
                self.places.append(place)
            _CPU.scope.write(self._cpus, self.places.index(place), base=cpu * _CPU.SIZE)
            _CPU.buffer.write(self._cpus, self._buffer, base=cpu * _CPU.SIZE)
            _CPU.is_counted.write(self._cpus, 1, base=cpu * _CPU.SIZE)
            self._counted.add(cpu)

    def swap(self) -> None:
        """Moves each CPU to the other buffer. It must be interrupted before `settle`, as a drain does."""
        self._buffer = 1 - self._buffer
        for cpu in self._counted:
            _CPU.buffer.write(self._cpus, self._buffer, base=cpu * _CPU.SIZE)

    def settle(self) -> int:
        """Waits for the programs that may still write the old buffer, and returns on how many CPUs in vain.

        They take less than a microsecond, unless one is preempted.
        """
        busy = self._counted
        for _ in range(_WAIT_TRIES):
            if not (busy := {cpu for cpu in busy if self._has_writers(cpu)}):
                break
            time.sleep(_WAIT_PAUSE_SECONDS)
        return len(busy)

    def _has_writers(self, cpu: int) -> bool:
        return bool(struct.unpack_from("Q", self._cpus, cpu * _CPU.SIZE + _CPU.writers.offset)[0])

    def take_hits(self) -> Iterator[Hits]:
        for keys, values in self._hits[1 - self._buffer].take_all():
            for key, value in zip(_KEY.iter_unpack(keys), _HITS.iter_unpack(values), strict=True):
                yield Hits._make(key + value)

    def take_totals(self) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Yields each CPU with the fields of struct hit_totals, slot after slot."""
        offset = _CPU.totals.offset + (1 - self._buffer) * abi.MAX_TRACEPOINTS * abi.hit_totals.SIZE
        for cpu in self._counted:
            start = cpu * _CPU.SIZE + offset
            yield cpu, self._totals.unpack_from(self._cpus, start)
            self._cpus[start : start + self._totals.size] = bytes(self._totals.size)

    def take_skipped(self) -> int:
        before, self._skipped = self._skipped, sum(each.skipped_runs() for each in self._programs.values())
        return self._skipped - before
