"""Carries out `--max-overhead`: it pauses the programs as the budget says, and marks the results."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from random import Random

from ebpmu.counting.collector import Collector
from ebpmu.counting.loop import DrainLoop
from ebpmu.features.overhead.budget import LEAST_SHARE, Budget
from ebpmu.features.overhead.estimates import counted_share, scaled_up
from ebpmu.features.overhead.meter import OverheadMeter, Spent
from ebpmu.features.overhead.windows import windows_in
from ebpmu.model.losses import Loss
from ebpmu.results.counts import Counts

_OUT_OF_REACH = (
    f"--max-overhead cannot be kept, since it has to cover the exporter's own CPU time and counting for "
    f"{LEAST_SHARE:.0%} of the time; raise it or -i"
)


class Limiter:
    def __init__(
        self, budget: Budget, collector: Collector, meter: OverheadMeter, tell: Callable[[str], None]
    ) -> None:
        self._collector, self._programs, self._meter, self._tell = collector, collector.programs, meter, tell
        self._budget, self._random = budget, Random()
        self._has_paused = self._has_warned = False
        self._excess_seconds = 0.0

    def ticks(self, loop: DrainLoop, seconds: float) -> Iterator[bool]:
        """Yields the loop's ticks. Between them it pauses and resumes the programs, as the budget says."""
        while self._count_until_tick(loop, seconds) and loop.wait():
            yield True
        yield False

    def _count_until_tick(self, loop: DrainLoop, seconds: float) -> bool:
        if self._budget.share == 1:
            self._programs.resume()
            self._follow_waits()
            return True
        self._follow_waits()
        began = loop.next_tick - seconds
        for start, length in windows_in(seconds, self._budget.share, self._random):
            if not self._pause_until(loop, began + start):
                return False
            # A late window keeps its length, so that no interval is without one. A sleep always lasts too
            # long, and the next window makes up for that.
            self._programs.resume()
            opened = time.monotonic()
            if not loop.sleep_until(opened + max(length - self._excess_seconds, length / 2)):
                return False
            excess = self._excess_seconds + time.monotonic() - opened - length
            self._excess_seconds = min(max(excess, 0.0), seconds * self._budget.share)
        return self._pause_until(loop, loop.next_tick)

    def _pause_until(self, loop: DrainLoop, until: float) -> bool:
        if time.monotonic() < until:
            self._programs.pause()
            self._has_paused = True
        return loop.sleep_until(until)

    def _follow_waits(self) -> None:
        waits = self._collector.wait_meter
        if waits and waits.is_paused and self._budget.has_waits:
            waits.resume(self._collector.collect)
        elif waits and not (waits.is_paused or self._budget.has_waits):
            waits.pause()

    def account(self, counts: Counts) -> Counts:
        """Takes the counts of each tick, and returns them as estimates if they have gaps."""
        share, lost = 1.0, dict(counts.lost)
        if self._has_paused:
            share = counted_share(counts)
            lost[Loss.PAUSED_COUNTING.value] = max(1, int(1000 * counts.seconds * (1 - share)))
        self._has_paused = self._programs.is_paused
        waits = self._collector.wait_meter
        spent = self._meter.take(bool(waits and not waits.is_paused))
        if not share:  # the run has ended before the first window
            return replace(counts, lost=lost)
        self._plan_next(spent, counts.seconds, share)
        return replace(scaled_up(counts, share) if share < 1 else counts, lost=lost)

    def _plan_next(self, spent: Spent, seconds: float, share: float) -> None:
        budget = self._budget
        was_exact, had_waits = budget.share == 1, budget.has_waits
        budget.add(spent, seconds, share)
        if had_waits and not budget.has_waits:
            self._tell("the cost is past --max-overhead, so waits are not measured until the load falls")
        if was_exact and budget.share < 1:
            self._tell("the cost is past --max-overhead, so counts are estimates until the load falls")
        if not was_exact and budget.share == 1:
            self._tell("the load has fallen, so counts are exact again")
        if not had_waits and budget.has_waits:
            self._tell("the load has fallen, so waits are measured again")
        if budget.is_out_of_reach and not self._has_warned:
            self._has_warned = True
            self._tell(_OUT_OF_REACH)
