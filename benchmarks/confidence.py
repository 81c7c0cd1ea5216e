"""Gives a median its confidence interval, with no assumption about how the rounds are distributed."""

import statistics
from collections.abc import Sequence
from itertools import accumulate
from math import comb
from typing import NamedTuple

_CONFIDENCE = 0.95


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def text(self, unit: str = "") -> str:
        value, low, high = (f"{each:,.{_decimals(each)}f}" for each in self)
        return f"{value}{unit} ({low} to {high})"


def median_of(rounds: Sequence[float]) -> Estimate:
    """The interval's ends are two of the rounds. With fewer than six they are the extremes, and less sure."""
    ordered, count = sorted(rounds), len(rounds)
    # Each round is below the true median with a chance of a half.
    chances = accumulate(comb(count, below) / 2**count for below in range(count))
    rank = max(1, sum(2 * chance <= 1 - _CONFIDENCE for chance in chances))
    return Estimate(statistics.median(ordered), ordered[rank - 1], ordered[-rank])


def ratio_of(ours: Estimate, peer: Estimate) -> Estimate | None:
    """Returns None if either interval reaches zero. The interval is the widest that the two allow."""
    if min(ours.low, peer.low) <= 0:
        return None
    return Estimate(ours.value / peer.value, ours.low / peer.high, ours.high / peer.low)


def _decimals(value: float) -> int:
    return 0 if abs(value) >= 20 else 1 if abs(value) >= 2 else 2 if abs(value) >= 0.1 else 3
