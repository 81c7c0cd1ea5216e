"""Keeps a ring on each CPU, into which stacks.h has perf copy registers and the top of the user stack."""

import select
import struct
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import dropwhile

from ebpmu.bpf.objects import Map
from ebpmu.counting.plan import Plan
from ebpmu.errors import PrivilegeError
from ebpmu.host import uapi
from ebpmu.host.limits import allow_descriptors
from ebpmu.host.machine import Machine
from ebpmu.model.frames import is_kernel_address
from ebpmu.perf.cpu_rings import CpuRings
from ebpmu.perf.perf_event import BPF_OUTPUT, DUMMY, Attr
from ebpmu.perf.ring import PerfRing
from ebpmu.sampling.precise_stacks import without_context_marks
from ebpmu.sampling.sample_tables import SampleEntry, entry_without_further
from ebpmu.sampling.unwind.architectures import HERE
from ebpmu.sampling.unwind.unwinder import Sampled
from ebpmu.sampling.unwind.walk import StackCopy

RING_BYTES = 16 << 20
_SMALLEST_BYTES, _RESERVED_BYTES = 128 << 10, 256 << 10
_FIELDS = (
    uapi.PERF_SAMPLE_TID | uapi.PERF_SAMPLE_RAW | uapi.PERF_SAMPLE_REGS_USER | uapi.PERF_SAMPLE_STACK_USER
)
# After the header a record has the ids, and the size of the entry that BPF has sent.
_START = struct.Struct("8xi4xI")
_REGISTERS = struct.Struct(f"Q{HERE.sample_regs_user.bit_count()}QQ")
_USUAL_BYTES_BESIDE_THE_STACK = 512
_WAKE_AT_PART = 8


@contextmanager
def room_for_rings(plan: Plan) -> Iterator[None]:
    """Holds locked memory, or under a limit the sideband's rings would leave none for these."""
    with ExitStack() as resources:
        online = sorted(plan.cpus & Machine().online_cpus())
        allow_descriptors(len(online))
        with suppress(PrivilegeError):
            CpuRings(DUMMY, {}, _RESERVED_BYTES, resources).open_largest(online, _SMALLEST_BYTES)
        yield


def user_callchain(entry: SampleEntry, interrupts_late: bool) -> list[int]:
    """Returns the entry's addresses in user code. Those of a precise sample begin at its interrupt."""
    addresses = without_context_marks(entry.addresses[1:]) if interrupts_late else entry.addresses
    # Junk that was taken for a frame can look like a kernel address too.
    return list(dropwhile(is_kernel_address, addresses))


class StackRings:
    def __init__(
        self,
        cpus: list[int],
        stack_bytes: int,
        ring_map: Map,
        ring_bytes: int,
        wakes_for_each: bool,
        resources: ExitStack,
    ) -> None:
        self._wakes_for_each = wakes_for_each
        self._stack_bytes, self._map = stack_bytes, ring_map
        self._rings = CpuRings(BPF_OUTPUT, self._attr, ring_bytes, resources)
        self._poller = resources.enter_context(select.epoll())
        self.descriptor, self.cpus = self._poller.fileno(), self._rings.cpus
        allow_descriptors(len(cpus))
        self._rings.open_largest(cpus, _SMALLEST_BYTES)
        self.capacity = self._rings.ring_bytes // (stack_bytes + _USUAL_BYTES_BESIDE_THE_STACK)
        """Each ring holds about this many copies, since a record is as long however little was copied."""
        for cpu in cpus:
            self._connect(cpu)

    def _attr(self, ring_bytes: int) -> Attr:
        copied = {"sample_regs_user": HERE.sample_regs_user, "sample_stack_user": self._stack_bytes}
        wake = {"watermark": 1, "wakeup_events": 1 if self._wakes_for_each else ring_bytes // _WAKE_AT_PART}
        return {"sample_period": 1, "sample_type": _FIELDS, **copied, **wake}

    def _connect(self, cpu: int) -> None:
        self._map.set_descriptor(cpu, self.cpus[cpu].owner)
        self._poller.register(self.cpus[cpu].owner, select.EPOLLIN)

    def resume(self, cpu: int) -> None:
        self._rings.open(cpu)
        self._connect(cpu)

    def copies(self, cpu: int, unread: range) -> Iterator[tuple[SampleEntry, int, StackCopy | None]]:
        """Yields each entry with its process's id and its copy, which still lacks the callchain."""
        ring, position = self.cpus[cpu].buffer, unread.start
        while position < unread.stop:
            kind, _, size = ring.header(position, unread.stop)
            copy = self._decode(ring, position, size) if kind == uapi.PERF_RECORD_SAMPLE else None
            position += size
            ring.release(position)
            if copy:
                yield copy

    def _decode(self, ring: PerfRing, position: int, size: int) -> tuple[SampleEntry, int, StackCopy | None]:
        """Reads only the bytes that perf has filled."""
        pid, entry_bytes = _START.unpack(ring.read(position, _START.size))
        rest = size - _START.size - entry_bytes
        head = ring.read(position + _START.size, entry_bytes + min(rest, _REGISTERS.size))
        entry = entry_without_further(head)
        if rest < _REGISTERS.size:  # the task has no user registers
            return entry, pid, None
        abi, *recorded, room = _REGISTERS.unpack_from(head, entry_bytes)
        if abi != uapi.PERF_SAMPLE_REGS_ABI_64:
            return entry, pid, None
        filled = min(room, int.from_bytes(ring.read(position + size - 8, 8), "little"))
        memory = ring.read(position + _START.size + len(head), filled)
        return entry, pid, stack_copy(recorded, memory, room)


def stack_copy(recorded: Sequence[int], memory: bytes, room: int) -> StackCopy:
    """Takes a sample's registers in perf's order, its stack, and the room that the record had for that."""
    return StackCopy([recorded[place] for place in HERE.places], memory, 0 < len(memory) == room, ())


def sampled(entry: SampleEntry, pid: int, copy: StackCopy | None, interrupts_late: bool) -> Sampled | None:
    """Returns what the unwinder needs, or None if the stack has no user code."""
    if not (callchain := user_callchain(entry, interrupts_late)):
        return None
    return Sampled(max(pid, 0), entry.first_ns, callchain, copy and StackCopy(*copy[:3], callchain))
