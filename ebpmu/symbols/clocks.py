"""Converts the times of files and the starts of processes to the monotonic clock, which samples have."""

import os
import time

from ebpmu.host.processes import task_stat

TICK_NS = 20_000_000
"""File times and a process's start are only as fine as the timer tick."""


def monotonic_ns_of(wall_ns: int) -> int:
    # Being preempted between the two clocks would make the result too late.
    return wall_ns - max(time.time_ns() - time.monotonic_ns() for _ in range(2))


def start_ns(pid: int) -> int | None:
    """Returns when the process was forked, on the monotonic clock and rounded down to a tick."""
    if not (stat := task_stat(pid)):
        return None
    suspended_ns = time.clock_gettime_ns(time.CLOCK_BOOTTIME) - time.monotonic_ns()
    return stat.start_ticks * 10**9 // os.sysconf("SC_CLK_TCK") - suspended_ns
