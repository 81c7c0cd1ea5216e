"""Sets up the programs of tracepoints.bpf.c, and empties their maps."""

import struct
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

from ebpmu.bpf import abi, loaders
from ebpmu.bpf.layout import Field, struct_of
from ebpmu.bpf.load_request import LoadRequest
from ebpmu.bpf.objects import Map, array_map
from ebpmu.counting.plan import Plan
from ebpmu.counting.programs import CountingPrograms, patient_tries
from ebpmu.events.event import SYS_ENTER, SYS_EXIT, Hook
from ebpmu.host import uapi
from ebpmu.host.limits import allow_descriptors
from ebpmu.host.machine import Machine

_SOURCE = loaders.SOURCES / "tracepoints.bpf.c"
_CPU, _SLOTS = abi.tracepoint_cpu, abi.system_call_slots
_CALL_TABLES = {SYS_ENTER: _SLOTS.on_enter, SYS_EXIT: _SLOTS.on_exit}
_NAME = Field(abi.hit_key.name.offset, f"{abi.TASK_COMM_LEN}s")
_KEY = struct_of(
    abi.hit_key.SIZE, abi.hit_key.thread, abi.hit_key.cgroup, abi.hit_key.scope, abi.hit_key.slot, _NAME
)
_HITS = struct_of(abi.hits.SIZE, abi.hits.count, abi.hits.process, abi.hits.tid, abi.hits.pid)
_CACHED = struct.Struct(f"{_KEY.format}{_HITS.format[1:]}{abi.cached_hits.SIZE - _KEY.size - _HITS.size}x")
_NO_CACHE = bytes(_CACHED.size << abi.CACHED_HITS_BITS)
_EVENTS_A_THREAD = 4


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
        resources: ExitStack,
    ) -> None:
        self._counting, self._machine = counting, Machine()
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
        maps = (
            counting.target_maps
            | counting.cache_maps
            | {
                "cpus": counting.cpu_states.map,
                "tracepoint_cpus": cpus,
                "call_slots": call_slots,
            }
        )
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

        self._skipped = 0

    def settle(self) -> int:
        """Waits for the programs that may still write the old buffer, and returns on how many CPUs in vain.

        They take less than a microsecond, unless one is preempted.
        """
        busy = self._counting.started_cpus
        for _ in patient_tries():
            if not (busy := {cpu for cpu in busy if self._has_writers(cpu)}):
                break
        return len(busy)

    def _has_writers(self, cpu: int) -> bool:
        return any(_CPU.writers.read(self._cpus, base=cpu * _CPU.SIZE))

    def take_hits(self) -> tuple[list[Hits], dict[int, list[int]]]:
        """Returns the threads' sums, and for each CPU the fields of struct hit_totals, slot after slot.

        A thread can have several sums of one event.
        """
        buffer, totals = self._counting.drained_buffer, {}
        hits = [
            Hits._make(key + value)
            for keys, values in self._hits[buffer].take_all()
            for key, value in zip(_KEY.iter_unpack(keys), _HITS.iter_unpack(values), strict=True)
        ]
        totals_at = _CPU.totals.offset + buffer * abi.MAX_TRACEPOINTS * abi.hit_totals.SIZE
        for cpu in self._counting.started_cpus:
            totals[cpu] = list(self._totals.unpack(self._take(cpu, totals_at, self._totals.size)))
            cache = self._take(cpu, _CPU.cached.offset + buffer * len(_NO_CACHE), len(_NO_CACHE))
            for cached in map(Hits._make, _CACHED.iter_unpack(cache)) if cache != _NO_CACHE else ():
                if cached.amount:
                    hits.append(cached)
                    totals[cpu][(cached.slot * abi.hit_totals.SIZE + abi.hit_totals.targets.offset) // 8] += (
                        cached.amount
                    )
        return hits, totals

    def _take(self, cpu: int, offset: int, size: int) -> bytes:
        """Returns a part of the CPU's struct, and clears it."""
        start = cpu * _CPU.SIZE + offset
        taken, self._cpus[start : start + size] = self._cpus[start : start + size], bytes(size)
        return taken

    def take_skipped(self) -> int:
        before, self._skipped = self._skipped, sum(each.skipped_runs() for each in self._programs.values())
        return self._skipped - before
