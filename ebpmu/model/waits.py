"""Defines the sums of the time that tasks spend off the CPU, and of who held the CPU meanwhile."""

from dataclasses import dataclass, field
from enum import StrEnum
from operator import add
from typing import Any

# These sums are flat like a Usage, and empty where nothing was measured. Then comes the number of run-queue
# waits that ended in each bucket.
WaitSums = tuple[int, ...]
RUN_QUEUE_NS, BLOCKED_NS, OWN_NS, IDLE_NS, THROTTLED_NS, ESTIMATED_NS, ENDED_NS, FIRST_BUCKET = range(8)

BUCKET_ENDS_NS = (1000, *(1000 * start << power for power in range(22) for start in (2, 3)))
"""A bucket has the waits that are shorter than its end. One more bucket has all longer ones."""
NO_WAITS: WaitSums = (0,) * (FIRST_BUCKET + len(BUCKET_ENDS_NS) + 1)

WAIT_EVENTS = OFF_CPU_EVENT, RUN_QUEUE_EVENT = "off-cpu", "run-queue"


class Cause(StrEnum):
    """Says why a runnable task had no CPU. Its value is a key in JSON and a label, so it must stay."""

    SELF = "self"
    """The CPU ran a task of the same row, or of the same process."""
    CONTAINER = "container"
    """It ran another row's task, in a container."""
    HOST = "host"
    """It ran another row's task, in no container."""
    THROTTLED = "throttled"
    """The task's cgroup had used up its CPU quota."""
    IDLE = "idle"
    """The CPU ran nothing, as while it wakes up."""
    UNKNOWN = "unknown"


def add_waits(left: WaitSums, right: WaitSums) -> WaitSums:
    return tuple(map(add, left, right)) if left and right else left or right


def blocked_for(blocked_ns: int, beside: WaitSums = ()) -> WaitSums:
    """Returns the sums of only this time asleep, or of it and those `beside` it."""
    sums = beside or NO_WAITS
    return (*sums[:BLOCKED_NS], sums[BLOCKED_NS] + blocked_ns, *sums[BLOCKED_NS + 1 :])


@dataclass(frozen=True, slots=True)
class Waits:
    """Holds the time that a row's threads spent off the CPU, added over the threads."""

    run_queue_ns: int
    """They were runnable, and had no CPU."""
    io_ns: int | None
    """They waited for a disk, which is a part of `blocked_ns`. It is None if the kernel does not tell."""
    complete: bool
    """It is false if some of the times are lower bounds, as `io_ns` is once a thread has exited."""
    blocked_ns: int = 0
    """They slept, or waited for anything but a CPU."""
    throttled_ns: int = 0
    """Their cgroup had used up its CPU quota, which is a part of `run_queue_ns`."""
    delayed_by: list[dict[str, Any]] = field(default_factory=list, hash=False)
    """Each has the fields of another row that held the CPU meanwhile, and `ns`. The largest comes first."""
    causes: dict[str, int] = field(default_factory=dict, hash=False)
    """It divides `run_queue_ns` into self, container, host, throttled, idle and unknown."""
    estimated_ns: int = 0
    """For this much of `run_queue_ns`, so many tasks took turns that the blame rests on a sample of them."""
    run_queue_count: int = 0
    """So many waits for a CPU have ended."""
    run_queue_p50_ns: int | None = None
    """It is the median of those waits, estimated from a histogram."""
    run_queue_p99_ns: int | None = None
