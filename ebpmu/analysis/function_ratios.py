"""Estimates IPC and the other ratios for each function, from the samples of both their events.

A function's ratio is the run's counted one, times its share of one event's weight over its share of the
other's. Unlike a ratio of weights, that also holds where the sampled events took turns on the counters.
"""

from collections import defaultdict
from math import sqrt
from typing import NamedTuple

from ebpmu.analysis.functions import Functions
from ebpmu.analysis.hotspots import bins_of, ranked_functions, sampled_events, weight_of
from ebpmu.analysis.sampling_error import typical_period
from ebpmu.results.metric import DerivedColumn
from ebpmu.results.profile import Profile
from ebpmu.results.ratios import Ratios

ROUGH_ERROR, WITHHELD_ERROR = 0.1, 1 / 3


class Estimate(NamedTuple):
    value: float | None
    """It is None where the samples are too few to say anything."""
    error: float | None
    """It is the standard error, as a fraction of the value."""
    is_rough: bool


_WITHHELD = Estimate(None, None, True)


class _Part(NamedTuple):
    share: float
    relative_variance: float


class FunctionRatios:
    def __init__(self, profile: Profile, functions: Functions) -> None:
        sampled, metrics = set(sampled_events(profile)), profile.counts.schema.layout.metrics.values()
        kept = dict.fromkeys(sampled, 1.0)
        if profile.selection and profile.selection.code:
            kept = dict(profile.selection.kept_shares)
            sampled &= kept.keys()
        self._kept_shares = kept
        self._sides = {
            column.key: pair
            for metric in metrics
            if isinstance(metric, Ratios)
            for column, pair in zip(metric.columns, metric.sides, strict=True)
            if sampled.issuperset(pair)
        }
        self.columns = [each for each in profile.counts.schema.layout.derived if each.key in self._sides]
        self.events = [
            each for each in sampled_events(profile) if any(each in s for s in self._sides.values())
        ]
        self._usage = profile.counts.sum_of("targets").usage
        self._parts = defaultdict[tuple[str, str], dict[str, _Part]](dict)
        for event in self.events:
            period = typical_period(bins_of(profile, event))
            for hotspot in ranked_functions(profile, event, functions):
                # A period of 1 has no error, but sampling by frequency has such periods only at its start.
                variance = (max(period, typical_period(hotspot.bins)) - 1) / (weight_of(hotspot.bins) or 1)
                self._parts[hotspot.label, hotspot.module][event] = _Part(hotspot.share, max(variance, 0))

    def functions(self) -> list[tuple[str, str]]:
        """Returns labels and modules, by the largest share that each has of any event."""
        return sorted(self._parts, key=lambda key: -max(part.share for part in self._parts[key].values()))

    def share(self, function: tuple[str, str], event: str) -> float:
        part = self._parts.get(function, {}).get(event)
        return part.share if part else 0.0

    def estimate(self, function: tuple[str, str], column: DerivedColumn) -> Estimate:
        above, below = map(self._parts.get(function, {}).get, self._sides[column.key])
        if not (above and below and below.share) or (whole := column.value(self._usage)) is None:
            return _WITHHELD
        if (error := sqrt(above.relative_variance + below.relative_variance)) > WITHHELD_ERROR:
            return _WITHHELD
        kept_above, kept_below = map(self._kept_shares.__getitem__, self._sides[column.key])
        value = whole * above.share * kept_above / (below.share * kept_below)
        # Skid, or chance, can give a function more misses than accesses.
        is_impossible = column.is_share and value > 1
        is_rough = error > ROUGH_ERROR or is_impossible or not column.is_exact(self._usage)
        return Estimate(1.0 if is_impossible else value, error, is_rough)
