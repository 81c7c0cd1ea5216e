"""Gives a median its 95% confidence interval, as the sign test does, which assumes no distribution."""

import statistics
from collections.abc import Sequence
from itertools import accumulate
from math import comb

_TAIL = 0.025


def median_with_interval(rounds: Sequence[float]) -> tuple[float, float, float]:
    """The interval's ends are two of the rounds. With fewer than six they are the extremes, and less sure."""
    ranked, count = sorted(rounds), len(rounds)
    # Each round is below the true median with a chance of a half.
    tails = accumulate(comb(count, below) / 2**count for below in range(count))
    rank = max(1, sum(tail <= _TAIL for tail in tails))
    return statistics.median(ranked), ranked[rank - 1], ranked[-rank]
