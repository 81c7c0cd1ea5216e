"""Keeps one perf ring buffer on each CPU, to which all the sampled events of a session write."""

from collections.abc import Callable
from contextlib import ExitStack

from ebpmu.host.limits import allow_descriptors
from ebpmu.host.machine import Machine
from ebpmu.perf.cpu_rings import CpuRings
from ebpmu.perf.perf_event import DUMMY, Attr, EventRefusedError, is_frozen

_SMALLEST_BYTES, _LARGEST_BYTES = 64 << 10, 4 << 20


class SampleRings:
    """Opens the rings as large as the limit on locked memory allows. `attr` says what else they record."""

    def __init__(
        self, cpus: frozenset[int], attr: Attr, resources: ExitStack, ring_bytes: int | None = None
    ) -> None:
        self._chosen, self._rings = cpus, CpuRings(DUMMY, attr, ring_bytes or _LARGEST_BYTES, resources)
        self.cpus, self.take = self._rings.cpus, self._rings.take
        self.on_hotplug: list[Callable[[int], object]] = []
        """These are called with each CPU that gets a new ring, so that they open their events on it."""
        online = sorted(cpus & Machine().online_cpus())
        allow_descriptors(2 * len(online))
        self._rings.open_largest(online, _SMALLEST_BYTES)

    def follow_hotplug(self) -> int:
        """Resumes on the CPUs that have come online, and returns how many. Read the old rings first."""
        resumed = 0
        for cpu in sorted(self._chosen & Machine().online_cpus()):
            if cpu not in self.cpus or is_frozen(self.cpus[cpu].owner):
                try:
                    self._rings.open(cpu)
                    for resume in self.on_hotplug:
                        resume(cpu)
                    resumed += 1
                except (EventRefusedError, OSError):
                    self._rings.close(cpu)  # not all the way up yet, or gone again
        return resumed
