"""Reads perf's sideband records, which tell of new mappings, forks, execs, exits and lost samples."""

import mmap
import os
import select
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from struct import Struct

from ebpmu.errors import PrivilegeError
from ebpmu.host import uapi
from ebpmu.host.limits import allow_descriptors
from ebpmu.host.machine import Machine
from ebpmu.model.losses import Loss
from ebpmu.model.sideband import ExecRecord, ExitRecord, ForkRecord, LostRecord, MmapRecord, SidebandRecord
from ebpmu.perf.cpu_rings import CpuRings
from ebpmu.perf.perf_event import DUMMY, EventRefusedError
from ebpmu.perf.ring import PerfRing, count_loss, split_records, take_in_order
from ebpmu.sampling.rings import SampleRings

CODE_SIDEBAND = dict.fromkeys(("mmap", "mmap2", "comm", "comm_exec", "task", "sample_id_all"), 1)
# With the watermark bit wakeup_events counts bytes, so any record wakes the reader.
CODE_SIDEBAND |= {"sample_type": uapi.PERF_SAMPLE_TIME, "watermark": 1, "wakeup_events": 1}
CODE_AND_DATA_SIDEBAND = CODE_SIDEBAND | {"mmap_data": 1}

_SIDEBAND_TYPES = (
    uapi.PERF_RECORD_MMAP2,
    uapi.PERF_RECORD_COMM,
    uapi.PERF_RECORD_FORK,
    uapi.PERF_RECORD_EXIT,
)
# These pick fields of PERF_RECORD_MMAP2, and of PERF_RECORD_FORK or PERF_RECORD_EXIT.
_MMAP2 = Struct("i4xQQQIIQ8xII")
_TASK = Struct("iii")
_SMALLEST_BYTES, _LARGEST_BYTES = 64 << 10, 512 << 10
LONGEST_RECORD_BYTES = 4096 + 128
_HEADER_BYTES = 8


def time_of(body: bytes) -> int:
    return int.from_bytes(body[-8:], "little")


def decode_sideband(kind: int, flags: int, body: bytes) -> SidebandRecord | None:
    """Returns None for a record that changes no process's code, and for tasks outside our PID namespace."""
    time_ns, (pid, parent, tid) = time_of(body), _TASK.unpack_from(body)
    if pid <= 0:
        return None
    if kind == uapi.PERF_RECORD_MMAP2:
        _, start, length, file_offset, major, minor, inode, protection, sharing = _MMAP2.unpack_from(body)
        path = body[_MMAP2.size :].partition(b"\0")[0]
        mapping = start, length, file_offset, os.makedev(major, minor), inode, path
        is_code, is_shared = not flags & uapi.PERF_RECORD_MISC_MMAP_DATA, bool(sharing & mmap.MAP_SHARED)
        return MmapRecord(time_ns, pid, *mapping, is_code, is_shared, bool(protection & mmap.PROT_WRITE))
    if kind == uapi.PERF_RECORD_COMM:
        return ExecRecord(time_ns, pid) if flags & uapi.PERF_RECORD_MISC_COMM_EXEC else None
    if pid != tid:
        return None
    return ForkRecord(time_ns, pid, parent) if kind == uapi.PERF_RECORD_FORK else ExitRecord(time_ns, pid)


def _rings_on(cpus: frozenset[int], resources: ExitStack) -> CpuRings:
    """Opens rings for sideband records alone. If that is refused, /proc still tells of living processes."""
    rings = CpuRings(DUMMY, CODE_SIDEBAND, _LARGEST_BYTES, resources)
    allow_descriptors(2 * len(cpus))
    with suppress(PrivilegeError, EventRefusedError, OSError):
        rings.open_largest(cpus, _SMALLEST_BYTES)
    return rings


class Sideband:
    """Reads the rings of a trace."""

    def __init__(self, rings: SampleRings, resources: ExitStack) -> None:
        self._rings = rings
        self._poller = resources.enter_context(select.epoll())
        self._held: list[SidebandRecord] = []
        self.lost: Counter[str] = Counter()
        self.latest_ns = 0
        self.on_sample: Callable[[bytes], None] | None = None
        """A source whose samples come through the rings, and not through BPF's tables, takes them here."""
        # A record goes to the CPU that made the mapping, which need not be one that is traced.
        self._other_rings = _rings_on(Machine().online_cpus().difference(rings.cpus), resources)
        for ring in self._other_rings.cpus.values():
            self._poller.register(ring.owner, select.EPOLLIN)
        for cpu in rings.cpus:
            self._listen(cpu)
        rings.on_hotplug.append(self._listen)

    def _listen(self, cpu: int) -> None:
        self._poller.register(self._rings.cpus[cpu].owner, select.EPOLLIN)

    @property
    def descriptor(self) -> int:
        """This descriptor becomes readable when there is something to take."""
        return self._poller.fileno()

    def take(self) -> list[SidebandRecord]:
        if records := take_in_order(self._read_rings, self._held):
            self.latest_ns = max(self.latest_ns, records[-1].time_ns)
        return records

    def _read_rings(self) -> None:
        for ring in self._rings.cpus.values():
            self._read(ring.buffer, self.on_sample)
        for ring in self._other_rings.cpus.values():
            self._read(ring.buffer, None)

    def _read(self, ring: PerfRing, on_sample: Callable[[bytes], None] | None) -> None:
        ring_full = Loss.DROPPED_SAMPLES if on_sample else Loss.MAPPING_RECORDS
        if not (data := ring.take()):
            return
        taken_ns, fitted_ns, room = time.monotonic_ns(), 0, ring.size
        for kind, flags, body in split_records(data):
            room -= _HEADER_BYTES + len(body)
            if kind in _SIDEBAND_TYPES:
                if room >= LONGEST_RECORD_BYTES:  # later, a short record may follow a long one that was lost
                    fitted_ns = time_of(body)
                if record := decode_sideband(kind, flags, body):
                    self._held.append(record)
            elif kind != uapi.PERF_RECORD_SAMPLE:
                count_loss(kind, body, self.lost, ring_full)
            elif on_sample:
                on_sample(body)
            else:
                self.lost[Loss.BYPASSED_SAMPLES] += 1
        # PERF_RECORD_LOST comes only with the next record, when the samples may have been named already.
        # Where samples share the ring, it is nearly always they that are lost.
        if room < LONGEST_RECORD_BYTES and not on_sample:
            self._held.append(LostRecord(fitted_ns, taken_ns))
