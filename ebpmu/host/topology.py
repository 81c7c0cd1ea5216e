"""Finds the core, the socket and the core type of each CPU."""

from collections.abc import Sequence

from ebpmu.host.machine import Machine
from ebpmu.model.grouping import TopologyScope

_PARTS_OF_A_CORE_ID = ("physical_package_id", "die_id", "cluster_id", "core_id")


class Topology:
    def __init__(self, machine: Machine, cpus_by_type: Sequence[frozenset[int] | None]) -> None:
        self._folder = machine.sys / "devices/system/cpu"
        self._cpus_by_type = cpus_by_type
        self.core_types = len(cpus_by_type) + 1 if len(cpus_by_type) > 1 else 1
        """It is their number. A hybrid CPU gets one more, for the offline CPUs, which no PMU lists."""
        self._cores: dict[tuple[int, ...], int] = {}
        self.places: dict[int, TopologyScope] = {}
        """It has every CPU that has been seen online."""
        for cpu in sorted(machine.online_cpus()):
            self.place_of(cpu)

    def place_of(self, cpu: int) -> TopologyScope:
        """Locates a CPU. The kernel's core ids repeat, so cores are numbered machine-wide, as by lscpu."""
        if cpu not in self.places:
            socket, *_ = core_id = tuple(self._number(cpu, name) for name in _PARTS_OF_A_CORE_ID)
            types = (index for index, cpus in enumerate(self._cpus_by_type) if cpus and cpu in cpus)
            core = self._cores.setdefault(core_id, len(self._cores))
            self.places[cpu] = TopologyScope(cpu, core, socket, next(types, self.core_types - 1))
        return self.places[cpu]

    def _number(self, cpu: int, name: str) -> int:
        try:
            with open(f"{self._folder}/cpu{cpu}/topology/{name}", "rb") as file:
                return max(0, int(file.read()))
        except FileNotFoundError:
            # Not every architecture has dies and clusters.
            return cpu if name == "core_id" else 0
