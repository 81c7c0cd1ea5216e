"""Gives each figure, and the ratio of two, a 95% confidence interval."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from ebpmu.features.overhead.median import median_with_interval

FEWEST_ROUNDS = 6
"""With fewer, even their whole range holds the true median less than 95% of the time."""


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def text(self, unit: str = "") -> str:
        value, low, high = (f"{each:,.{_decimals(each)}f}" for each in self)
        return (
            f"{value}{unit} ({low} to {high})"
            if math.isfinite(self.low)
            else f"{value}{unit} (too few rounds)"
        )


def median_of(rounds: Sequence[float]) -> Estimate:
    if len(rounds) < FEWEST_ROUNDS:
        return Estimate(statistics.median(rounds), -math.inf, math.inf)
    return Estimate(*median_with_interval(rounds))


def ratio_of(ours: Estimate, peer: Estimate) -> Estimate | None:
    """Returns None if either interval reaches zero. The interval is the widest that the two allow."""
    if min(ours.low, peer.low) <= 0:
        return None
    return Estimate(ours.value / peer.value, ours.low / peer.high, ours.high / peer.low)


def _decimals(value: float) -> int:
    return 0 if abs(value) >= 20 else 1 if abs(value) >= 2 else 2 if abs(value) >= 0.1 else 3
