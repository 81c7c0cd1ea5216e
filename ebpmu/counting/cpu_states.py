"""Reads and writes each CPU's struct cpu_state, in the memory that we share with the BPF programs."""

from contextlib import ExitStack
from struct import Struct

from ebpmu.bpf.abi import cpu_state, cpu_totals
from ebpmu.bpf.layout import Field
from ebpmu.bpf.objects import Map
from ebpmu.model.counts import CpuTotals

_TOTALS = cpu_totals.targets, cpu_totals.unattributed, cpu_totals.others


class CpuStates:
    def __init__(self, map_: Map, usage: Struct, resources: ExitStack) -> None:
        self.map, self._usage = map_, usage
        self._memory = map_.memory(resources)

    def read(self, cpu: int, field: Field) -> int:
        return field.read(self._memory, cpu * cpu_state.SIZE)[0]

    def write(self, cpu: int, field: Field, value: int) -> None:
        field.write(self._memory, value, base=cpu * cpu_state.SIZE)

    def sum_of(self, field: Field) -> int:
        return sum(self.read(cpu, field) for cpu in range(self.map.entries))

    def take_totals(self, cpu: int, buffer: int) -> CpuTotals:
        """Returns and clears the totals of a buffer that the CPU has left. They lack its fast slots."""
        start = cpu * cpu_state.SIZE + cpu_state.totals.offset + buffer * cpu_totals.SIZE
        totals = CpuTotals(*(self._usage.unpack_from(self._memory, start + at) for at, _ in _TOTALS))
        self._memory[start : start + cpu_totals.SIZE] = bytes(cpu_totals.SIZE)
        return totals
