"""Loads and attaches processes.bpf.c, and reads its records."""

import os
import struct
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from ebpmu.bpf import abi, loaders
from ebpmu.bpf.layout import struct_of
from ebpmu.bpf.load_request import LoadRequest
from ebpmu.bpf.objects import INDEX_BYTES, Map, Program, array_map
from ebpmu.counting.programs import CountingPrograms
from ebpmu.host import uapi
from ebpmu.host.machine import Machine
from ebpmu.perf.bpf_ring_buffer import RingBuffer

_SOURCE = loaders.SOURCES / "processes.bpf.c"
# A process whose fork we have seen must not exec or exit unseen.
_TRACEPOINTS = {"on_exit": "sched_process_exit", "on_exec": "sched_process_exec", "on_fork": "task_newtask"}
_RING_BYTES_A_CPU, _LARGEST_RING_BYTES = 512 << 10, 8 << 20
_EXECS_AT_ONCE, _WORD_BYTES = 1024, 8
_RECORD = abi.process_record
_HEAD = struct_of(
    _RECORD.SIZE,
    *(_RECORD.process, _RECORD.task, _RECORD.id, _RECORD.lost),
    *(_RECORD.kind, _RECORD.is_leader, _RECORD.is_truncated),
)


class Record(NamedTuple):
    """process_records.h explains the fields."""

    process: int
    task: int
    id: int
    lost: int
    kind: int
    is_leader: int
    is_truncated: int
    text: bytes


def _loaded(requests: list[LoadRequest], backend: str, resources: ExitStack) -> dict[str, Program]:
    load = partial(loaders.load, backend=backend, resources=resources)
    if backend == "bcc":
        from concurrent.futures import ThreadPoolExecutor

        # BCC runs in a child, and a child of this thread would be counted as the COMMAND.
        with ThreadPoolExecutor() as threads:
            results = list(threads.map(load, requests))
    else:
        results = list(map(load, requests))
    return {name: program for _, programs in results for name, program in programs.items()}


class ProcessPrograms:
    def __init__(self, counting: CountingPrograms, reads_arguments: bool, resources: ExitStack) -> None:
        cpus = len(Machine().online_cpus())
        ring_bytes = min(_RING_BYTES_A_CPU << (cpus - 1).bit_length(), _LARGEST_RING_BYTES)
        self._ring = RingBuffer(resources, "process_records", ring_bytes)
        of_entries = uapi.BPF_MAP_TYPE_HASH, _WORD_BYTES, _WORD_BYTES, _EXECS_AT_ONCE
        of_drafts = uapi.BPF_MAP_TYPE_PERCPU_ARRAY, INDEX_BYTES, abi.arguments_record.SIZE, 1
        maps = counting.target_maps | {
            "records": self._ring.map,
            "lost_records": array_map(resources, "lost_records", _WORD_BYTES, 1),
            "entry_points": Map(resources, "entry_points", of_entries),
            "drafts": Map(resources, "drafts", of_drafts),
        }
        self._lost = maps["lost_records"].memory(resources)
        settings = counting.target_settings | {"is_arm": os.uname().machine == "aarch64"}
        request = LoadRequest(_SOURCE, abi.sampling_settings, settings, maps, list(_TRACEPOINTS))
        of_faults = request._replace(programs=["on_fault"], type=uapi.BPF_PROG_TYPE_PERF_EVENT)
        programs = _loaded(
            [request, of_faults] if reads_arguments else [request], counting.backend, resources
        )
        self.on_fault = programs.get("on_fault")
        for name, tracepoint in _TRACEPOINTS.items():
            programs[name].attach(tracepoint, resources)

    @property
    def lost(self) -> int:
        """Tells how many records have found the ring full so far."""
        return int(struct.unpack_from("I", self._lost)[0])

    def take(self) -> Iterator[Record]:
        return (Record._make((*_HEAD.unpack_from(data), data[_HEAD.size :])) for data in self._ring.take())
