"""Tells how far the means of two sets of runs can differ when nothing has changed."""

import math
import statistics
from collections.abc import Sequence
from functools import cache

FALSE_ALARM_RATE = 0.001
"""Chance alone makes a rise exceed the noise so often, if the runs are independent and about normal."""
_MOST_DEGREES = 200
# Whole numbers that happen to be equal in a few runs still have the variance of rounding.
_ROUNDING_VARIANCE = 1 / 12


def _central_probability(angle: float, degrees: int) -> float:
    """Returns P(|T| < t) for Student's T, where t is sqrt(degrees) * tan(angle)."""
    is_odd = degrees % 2
    term, total = math.cos(angle) if is_odd else 1.0, 0.0
    for power in range(is_odd, degrees - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    return (angle + math.sin(angle) * total) * 2 / math.pi if is_odd else math.sin(angle) * total


@cache
def critical_t(degrees: int) -> float:
    """Returns the value that Student's T exceeds at the false alarm rate."""
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        middle = (low + high) / 2
        is_low = _central_probability(middle, degrees) < 1 - 2 * FALSE_ALARM_RATE
        low, high = (middle, high) if is_low else (low, middle)
    return math.sqrt(degrees) * math.tan(high)


def measured_noise(old: Sequence[float], new: Sequence[float], step: float) -> float:
    """Returns the margin of a one-sided t-test. `step` is what one event adds to a value.

    One side may have a single run, which is then taken to vary as the other's do.
    """
    sides = [side for side in (old, new) if len(side) > 1]
    variances = [max(statistics.variance(side), _ROUNDING_VARIANCE * step**2) for side in sides]
    freedoms = [len(side) - 1 for side in sides]
    pooled = statistics.fmean(variances, freedoms) * (1 / len(old) + 1 / len(new))
    margin = _margin(pooled, sum(freedoms))
    if len(sides) == 1:
        return margin
    # Welch's test allows for a side that varies more, but alone it is too eager where a side has few runs.
    parts = [variance / len(side) for variance, side in zip(variances, sides, strict=True)]
    degrees = 1 / sum((part / sum(parts)) ** 2 / each for part, each in zip(parts, freedoms, strict=True))
    return max(margin, _margin(sum(parts), degrees))


def paired_noise(old: Sequence[float], new: Sequence[float], step: float) -> float:
    """Returns the margin of a paired t-test, in which a drift that both runs of a pair met cancels out."""
    differences = [after - before for before, after in zip(old, new, strict=True)]
    variance = max(statistics.variance(differences), 2 * _ROUNDING_VARIANCE * step**2)
    return _margin(variance / len(differences), len(differences) - 1)


def _margin(variance: float, degrees: float) -> float:
    return critical_t(min(int(degrees + 1e-9), _MOST_DEGREES)) * math.sqrt(variance)
