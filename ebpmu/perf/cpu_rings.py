"""Keeps a perf ring buffer on each CPU."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from typing import NamedTuple

from ebpmu.errors import PrivilegeError
from ebpmu.events.event import Encoding
from ebpmu.host.descriptors import owned
from ebpmu.host.syscalls import refusal
from ebpmu.perf.perf_event import ANY, Attr, open_event
from ebpmu.perf.ring import PerfRing, split_records

_BYTES_IN_ALL_RINGS = 128 << 20


class CpuRing(NamedTuple):
    buffer: PerfRing
    owner: int
    """It is the descriptor of the event that the buffer belongs to."""
    resources: ExitStack
    """What is put here is closed with the ring, as when its CPU has been offline."""


class CpuRings:
    """Opens rings, each owned by an event with this encoding and attr. `ring_bytes` is a power of two."""

    def __init__(
        self,
        encoding: Encoding,
        attr: Attr | Callable[[int], Attr],
        ring_bytes: int,
        resources: ExitStack,
        task: int = ANY,
    ) -> None:
        """`attr` may be a function of the size that a ring gets."""
        self._encoding, self._attr, self._ring_bytes, self._task = encoding, attr, ring_bytes, task
        self.cpus: dict[int, CpuRing] = {}
        resources.callback(self._close_all)

    @property
    def ring_bytes(self) -> int:
        return self._ring_bytes

    def open(self, cpu: int) -> int:
        """Gives the CPU a new ring in place of any that it had, and returns the ring's owner."""
        attr = self._attr(self._ring_bytes) if callable(self._attr) else self._attr
        with ExitStack() as resources:
            try:
                owner = owned(open_event(self._encoding, self._task, cpu, use_clockid=1, **attr), resources)
            except PermissionError:
                raise refusal("perf_event_open") from None
            self.close(cpu)
            self.cpus[cpu] = CpuRing(PerfRing(owner, self._ring_bytes, resources), owner, resources.pop_all())
        return owner

    def open_largest(self, cpus: Collection[int], smallest_bytes: int) -> None:
        """Opens a ring on each of the CPUs, halving their size until the limit on locked memory allows it."""
        while self._ring_bytes > smallest_bytes and self._ring_bytes * len(cpus) > _BYTES_IN_ALL_RINGS:
            self._ring_bytes //= 2
        try:
            for cpu in cpus:
                self.open(cpu)
        except PrivilegeError:
            self._close_all()
            if self._ring_bytes == smallest_bytes:
                raise
            self._ring_bytes //= 2
            self.open_largest(cpus, smallest_bytes)

    def take(self) -> Iterator[tuple[int, int, bytes]]:
        """Yields the type, misc flags and body of each record since the last call."""
        for ring in self.cpus.values():
            yield from split_records(ring.buffer.take())

    def close(self, cpu: int) -> None:
        if ring := self.cpus.pop(cpu, None):
            ring.resources.close()

    def _close_all(self) -> None:
        for cpu in list(self.cpus):
            self.close(cpu)
