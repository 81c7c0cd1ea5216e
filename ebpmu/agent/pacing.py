"""Leaves out the drains that no scrape would see. A drain of five seconds costs little more than of one."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack

from ebpmu.counting.collector import Collector
from ebpmu.counting.loop import DrainLoop
from ebpmu.counting.plan import Plan
from ebpmu.host import cgroups, processes
from ebpmu.host.descriptors import owned

_LONGEST_GAP_SECONDS = 5
_PATIENCE_SECONDS = 2
# A new process has an entry under its parent's name, one under its own, and perhaps one in another cgroup.
_ENTRIES_A_FORK = 3


def can_skip_drains(plan: Plan) -> bool:
    """Tells whether nothing is lost by draining less often.

    A task's name has to be looked up while it lives, and so has a cgroup's where perf does not report it.
    The entries for waits, and for tasks on each core, grow with the time.
    """
    has_few_entries = not plan.waits and plan.scope == "socket"
    return has_few_entries and not plan.names_tasks and not cgroups.has_v1_controller("perf_event")


class Pacer:
    """It is a `Watcher`, so that a scrape can have the loop catch up."""

    def __init__(self, collector: Collector, resources: ExitStack) -> None:
        self._programs, self._room = collector.programs, collector.plan.max_threads // 2
        self.descriptors = [owned(os.eventfd(0, os.EFD_CLOEXEC), resources)]
        self._changed = threading.Condition()
        resources.callback(self._catch_up)  # no scrape writes to the descriptor from then on
        self._is_behind = self._is_wanted = False
        self._loop: DrainLoop | None = None

    def freshen(self) -> None:
        """Returns once the metrics have all up to the latest tick. A scrape's thread calls it."""
        with self._changed:
            if self._is_behind:
                if not self._is_wanted:
                    self._is_wanted = True
                    os.eventfd_write(self.descriptors[0], 1)
                self._changed.wait(_PATIENCE_SECONDS)

    def on_wake(self, is_readable: bool) -> bool:
        if is_readable:
            os.eventfd_read(self.descriptors[0])
            if self._is_wanted and self._loop:
                self._loop.next_tick = time.monotonic()
        return True

    def ticks(self, loop: DrainLoop, seconds: float) -> Iterator[bool]:
        """Yields the loop's ticks, except those at which the drain can wait."""
        self._loop, goes_on = loop, True
        while goes_on:
            last_skip = time.monotonic() + _LONGEST_GAP_SECONDS - seconds
            threads, forks = processes.thread_count(), self._programs.forks_so_far()
            while (goes_on := loop.wait()) and not self._is_wanted and time.monotonic() < last_skip:
                entries = threads + _ENTRIES_A_FORK * (self._programs.forks_so_far() - forks)
                if entries > self._room or self._programs.origins.has_news():
                    break
                self._is_behind = True
            yield goes_on
            self._catch_up()

    def _catch_up(self) -> None:
        with self._changed:
            self._is_behind = self._is_wanted = False
            self._changed.notify_all()
