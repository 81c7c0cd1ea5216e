"""Opens rings for the events that a COMMAND inherits, within an ordinary user's share of locked memory."""

import os
import resource
from contextlib import ExitStack

from ebpmu.host.limits import allow_descriptors
from ebpmu.host.machine import Machine
from ebpmu.perf.cpu_rings import CpuRings
from ebpmu.perf.perf_event import DUMMY, THIS_THREAD, Attr, exclude_flags

INHERITED: Attr = {"disabled": 1, "inherit": 1, "enable_on_exec": 1}
"""Such an event counts nothing in our thread, and begins in each of its children at the exec."""
_SMALLEST_BYTES = 16 << 10
_WAKE_AT_PART = 8


def locked_bytes_per_cpu() -> int:
    """Returns what all rings may take together. The user's other profilers take from the same allowance."""
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    beyond = 1 << 40 if limit == resource.RLIM_INFINITY else limit // (os.cpu_count() or 1)
    return 1024 * (Machine().sysctl("kernel.perf_event_mlock_kb") or 0) + beyond


def ring_bytes_within(most_bytes: int) -> int:
    """Rounds down to a power of two."""
    return 1 << most_bytes.bit_length() >> 1


def open_rings(attr: Attr, most_bytes: int, resources: ExitStack) -> CpuRings:
    """Opens a ring on each CPU for this thread. Unless `attr` says when, it wakes us before it is full."""

    def attr_for(ring_bytes: int) -> Attr:
        return {"watermark": 1, "wakeup_events": ring_bytes // _WAKE_AT_PART} | exclude_flags("u") | attr

    ring_bytes = max(_SMALLEST_BYTES, ring_bytes_within(most_bytes))
    rings, online = CpuRings(DUMMY, attr_for, ring_bytes, resources, THIS_THREAD), Machine().online_cpus()
    allow_descriptors(2 * len(online))
    rings.open_largest(sorted(online), _SMALLEST_BYTES)
    return rings
