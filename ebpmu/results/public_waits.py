"""Defines `ebpmu.Waits`, which is also the form of a row's waits in JSON."""

from dataclasses import dataclass, field
from typing import Any

from ebpmu.model.waits import ESTIMATED_NS
from ebpmu.results.waits import RowWaits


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
    throttled_ns: int | None = 0
    """This part of `run_queue_ns` is due to their cgroup's CPU quota. It is None if quotas cannot be read."""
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


def public_waits(waits: RowWaits) -> Waits:
    return Waits(
        waits.run_queue_ns,
        waits.io_ns,
        complete=waits.is_io_complete and not waits.has_losses,
        blocked_ns=waits.blocked_ns,
        throttled_ns=waits.throttled_ns,
        delayed_by=[{**holder.names, "ns": ns} for holder, ns in waits.holders],
        causes={str(cause): ns for cause, ns in waits.causes.items()},
        estimated_ns=waits.sums[ESTIMATED_NS],
        run_queue_count=sum(waits.buckets),
        run_queue_p50_ns=waits.percentile_ns(50),
        run_queue_p99_ns=waits.percentile_ns(99),
    )
