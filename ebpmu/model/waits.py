"""Defines the sums of the time that tasks spend off the CPU, and the causes of a wait for it."""

from enum import StrEnum
from operator import add

# These sums are flat like a Usage, and empty where nothing was measured. The seven times below come first,
# and then the number of run-queue waits that ended in each bucket.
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
