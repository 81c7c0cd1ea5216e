"""Empties the fast slots, in which BPF sums what the busiest threads of each CPU have used."""

from collections.abc import Iterator
from contextlib import ExitStack
from struct import Struct

from ebpmu.bpf.abi import TASK_COMM_LEN, delta_key, fast_slot
from ebpmu.bpf.layout import Field, struct_of
from ebpmu.bpf.objects import Map
from ebpmu.counting.maps import FAST_SLOTS
from ebpmu.model.counts import Usage

DeltaKey = tuple[int, int, int, bytes]
KEY_FIELDS = (
    delta_key.thread,
    delta_key.cgroup,
    delta_key.scope,
    Field(delta_key.name.offset, f"{TASK_COMM_LEN}s"),
)
Slot = tuple[DeltaKey, Usage]


class FastSlots:
    def __init__(self, slots: Map, usage: Struct, resources: ExitStack) -> None:
        self._slots = slots.memory(resources)
        slot_bytes = fast_slot.usage.offset + usage.size
        self._key = struct_of(slot_bytes, *KEY_FIELDS)  # a slot begins with its key
        self._usage = struct_of(slot_bytes, Field(fast_slot.usage.offset, usage.format))

    def take(self, cpu: int, buffer: int) -> Iterator[Slot]:
        size = self._key.size
        start = (2 * cpu + buffer) * FAST_SLOTS * size
        slots = self._slots[start : start + FAST_SLOTS * size]
        self._slots[start : start + len(slots)] = bytes(len(slots))
        for index, key in enumerate(self._key.iter_unpack(slots)):
            if key[0]:
                yield key, self._usage.unpack_from(slots, index * size)
