"""Provides the loop behind every measurement that lasts. It keeps the time, drains, and knows when to end."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from ebpmu.host.polling import wait_readable

_DRAIN_SECONDS = 0.5
_END_CHECK_SECONDS = 0.05
_LONGEST_WAIT_SECONDS = 3600


class Watcher(Protocol):
    """Something that the loop serves between its ticks, such as a keyboard."""

    @property
    def descriptors(self) -> Sequence[int]:
        """The descriptors that wake the loop when they are readable."""

    def on_wake(self, is_readable: bool) -> bool:
        """Is called whenever the loop wakes, and returns False to end it."""


class DrainLoop:
    """Ticks every `period` seconds from now on, until `duration` is over.

    Between ticks it calls `drain` every `drain_seconds`, so that the kernel's maps keep room. It ends early
    when a watcher says so, or when `has_ended`, which it asks every `end_check_seconds`, is true.
    """

    def __init__(
        self,
        period: float | None,
        duration: float | None = None,
        drain: Callable[[], object] | None = None,
        has_ended: Callable[[], object] | None = None,
        watchers: Sequence[Watcher] = (),
        drain_seconds: float = _DRAIN_SECONDS,
    ) -> None:
        self._period, self._watchers, self._has_ended = period, watchers, has_ended
        self._drain, self._drain_seconds = drain, drain_seconds
        self._start = time.monotonic()
        self.next_tick = self._start + (period or math.inf)
        """A watcher may bring it forward."""
        self.end_check_seconds = _END_CHECK_SECONDS
        self._next_check = self._start if has_ended else math.inf
        self._end = self._start + (duration or math.inf)

    def __iter__(self) -> Iterator[bool]:
        """Yields True at each tick, and then False once, as the loop ends."""
        while self.wait():
            yield True
        yield False

    def wait(self) -> bool:
        """Returns True at the next tick, or False if the loop ends first. It may be interrupted."""
        due = min(self.next_tick, self._end)
        next_drain = self._drain_time(due)
        while self._sleep(min(due, next_drain, self._next_check)):
            now = time.monotonic()
            if now >= self._end:
                break
            if self._period and now >= self.next_tick:
                # Ticks keep to the grid, and one that is missed joins the next.
                self.next_tick = self._start + ((now - self._start) // self._period + 1) * self._period
                return True
            if self._drain and now >= next_drain:
                self._drain()
                next_drain = self._drain_time(due)
        return False

    def sleep_until(self, until: float) -> bool:
        """Serves the watchers until then, with no tick or drain. Returns False if the loop ends first."""
        while time.monotonic() < until:
            if not self._sleep(min(until, self._next_check)):
                return False
        return True

    def _drain_time(self, due: float) -> float:
        """Returns when to drain next. A tick drains too, so one that is near saves the work."""
        next_drain = time.monotonic() + self._drain_seconds
        return next_drain if self._drain and next_drain + self._drain_seconds <= due else math.inf

    def _sleep(self, until: float) -> bool:
        """Sleeps until that time or until a watcher has work, and returns whether the loop goes on."""
        descriptors = [descriptor for watcher in self._watchers for descriptor in watcher.descriptors]
        ready = wait_readable(descriptors, min(until - time.monotonic(), _LONGEST_WAIT_SECONDS))
        if not all(watcher.on_wake(not ready.isdisjoint(watcher.descriptors)) for watcher in self._watchers):
            return False
        if self._has_ended and time.monotonic() >= self._next_check:
            if self._has_ended():
                return False
            self._next_check = time.monotonic() + self.end_check_seconds
        return True
