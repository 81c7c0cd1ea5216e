"""Estimates the share of the machine that the exporter takes, and gives it as Prometheus metrics."""

import os
import time
from collections.abc import Iterator
from typing import NamedTuple

from ebpmu.counting.programs import CountingPrograms
from ebpmu.exporters.prometheus.exposition import Family, family_of
from ebpmu.features.overhead.switch_cost import SwitchCost
from ebpmu.results.counts import Counts


class Spent(NamedTuple):
    """Holds the CPU seconds of one interval, or of all so far."""

    capacity: float = 0.0
    """All online CPUs had this much time."""
    counting: float = 0.0
    waits: float = 0.0
    """If the waits were paused, this is what they would have cost."""
    exporter: float = 0.0


class OverheadMeter:
    def __init__(self, cost: SwitchCost, programs: CountingPrograms, limit: float | None) -> None:
        self._cost, self._programs, self._limit = cost, programs, limit
        self._before = self._readings()
        self._total = Spent()

    def _readings(self) -> tuple[float, ...]:
        return time.monotonic(), time.process_time(), *self._programs.switches_so_far()

    def take(self, has_waits: bool) -> Spent:
        """Returns what has been spent since the last call."""
        before, self._before = self._before, self._readings()
        seconds, own, switches, reads = (now - then for now, then in zip(self._before, before, strict=True))
        with_read, without_read, waits, _ = self._cost
        spent = Spent(
            seconds * (os.cpu_count() or 1),
            (reads * with_read.ns + max(0, switches - reads) * without_read.ns) / 1e9,
            switches * waits.ns / 1e9 if waits else 0.0,
            own,
        )
        really = spent if has_waits else spent._replace(waits=0.0)
        self._total = Spent(*map(sum, zip(self._total, really, strict=True)))
        return spent

    def account(self, counts: Counts) -> Counts:
        """Does for an exporter without a budget what `Limiter.account` does."""
        self.take(has_waits=True)
        return counts

    def families(self) -> Iterator[Family]:
        """Any thread may call it."""
        total, (with_read, without_read, waits, _) = self._total, self._cost
        parts = {"counting": total.counting, "waits": total.waits, "exporter": total.exporter}
        costs = {"with_read": with_read, "without_read": without_read, "waits": waits}
        help_ = (
            "CPU time that ebpmu has taken: an estimate for its programs at switches, and the exporter's own."
        )
        spent = (([part], seconds) for part, seconds in parts.items() if waits or part != "waits")
        yield family_of("overhead_seconds", "counter", help_, ["part"], spent)
        help_ = "The time of all online CPUs, of which the overhead is a share."
        yield family_of("cpu_capacity_seconds", "counter", help_, (), [((), total.capacity)])
        help_ = "What the programs add to one context switch, as measured at the start."
        measured = (([kind], cost.ns / 1e9) for kind, cost in costs.items() if cost)
        yield family_of("switch_cost_seconds", "gauge", help_, ["kind"], measured)
        if self._limit:
            help_ = "The share of the machine that --max-overhead allows."
            yield family_of("overhead_limit_ratio", "gauge", help_, (), [((), self._limit)])
