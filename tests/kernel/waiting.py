"""What the tests of waits share: the scheduler's own figures, and ways to compare with them."""

import os
from pathlib import Path

import pytest

from tests.support import CPUS, wait_until

CPU = CPUS[-1]


def schedstat(pid):
    """A task's time on a CPU and on a run queue, and its number of turns, once it is asleep or dead."""
    wait_until(lambda: Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "R")
    return tuple(map(int, Path(f"/proc/{pid}/schedstat").read_text().split()))


def hidden_ns(*intervals):
    """The most time that a VM's hidden agent can have moved between the states."""
    return sum(each._counts.missed_switch_ns for each in intervals)


def about(ns, *intervals, rel=0.03, spare_ms=1):
    return pytest.approx(ns, abs=rel * ns + spare_ms * 1e6 + 2 * hidden_ns(*intervals))


def life_ns(row):
    return row.cpu_ns + row.waits.run_queue_ns + row.waits.blocked_ns


def row_of(interval, pid):
    (row,) = (each for each in interval.rows("process") if each.pid == pid)
    return row


def blame(row, key="pid"):
    return {each[key]: each["ns"] for each in row.waits.delayed_by}


def spinners_at(new_puppet, *nice_levels):
    """Returns their ids. They share a session, since the scheduler may treat each session alike."""
    pids = new_puppet().do(f"cpu {CPU} times {len(nice_levels)} spawn forever end end")
    for pid, level in zip(pids, nice_levels, strict=True):
        os.setpriority(os.PRIO_PROCESS, pid, level)
    return pids


def spinner(new_puppet, steps=""):
    puppet = new_puppet()
    puppet.do(f"cpu {CPU} {steps}")
    puppet.start("forever")
    return puppet
