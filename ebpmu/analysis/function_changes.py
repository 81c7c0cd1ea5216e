"""Pairs the functions of two profiles, and tells which have changed by more than chance explains."""

from collections.abc import Sequence
from math import inf, log, sqrt
from operator import truediv
from typing import NamedTuple

from ebpmu.analysis.functions import Function, Functions, python_function, python_labels
from ebpmu.analysis.hotspots import (
    Ranking,
    bins_of,
    samples_in,
    weight_of,
)
from ebpmu.analysis.matching import stable_name, successors
from ebpmu.analysis.sampling_error import DEVIATIONS, longest_period, typical_period
from ebpmu.analysis.variation import BETWEEN_RUNS, BUSY_MACHINE, is_repeatable
from ebpmu.model.frames import Module, is_kernel_address
from ebpmu.results.columns import Column
from ebpmu.results.profile import Bin, Profile

UNNAMED = "[unnamed]"
_FEWEST_FOR_A_FACTOR = 50


class Side(NamedTuple):
    samples: int
    weight: int
    share: float


class FunctionChange(NamedTuple):
    label: str
    module: str
    old: Side
    new: Side
    difference: float
    """It is counted in events, or in events a second if the comparison is per second."""
    is_change: bool
    """The difference is more than sampling explains, and the usual variation between runs."""
    is_share_change: bool
    follows_total: bool
    """The weight differs, but so does that of the other code, as when the whole machine was slower."""

    @property
    def has_moved(self) -> bool:
        return self.is_change or self.follows_total


class FunctionMatcher:
    """Compares functions. Each side's weights are divided by its divisor."""

    def __init__(self, old: Profile, new: Profile, divisors: tuple[float, float]) -> None:
        self._profiles, self._divisors = (old, new), divisors
        self._functions = Functions(old.frames), Functions(new.frames)
        examples = [[each.frame for each in side.all if not each.is_inlined] for side in self._functions]
        self.successors, self._python_labels = successors(*examples), python_labels(*examples)
        # Older captures have single unnamed addresses, which would not match another's whole functions.
        old_ranges, new_ranges = (
            {frame.module for frame in side.frames if frame.symbol_offset and not frame.symbol}
            for side in self._profiles
        )
        self._same_builds = {
            b
            for a, b in self.successors.items()
            if a.build_id and a.build_id == b.build_id and (a in old_ranges) == (b in new_ranges)
        }

    def changes(self, ranking: Ranking, *columns: Column) -> list[FunctionChange]:
        events, repeats = [column.key for column in columns], is_repeatable(columns[1].event)
        groups: dict[tuple[Module, str], tuple[list[Bin], list[Bin]]] = {}
        module_names: dict[Module, str] = {}
        for side, profile in enumerate(self._profiles):
            for hotspot in ranking(profile, events[side], self._functions[side]):
                module = hotspot.function.frame.module
                module = module if side else self.successors.get(module, module)
                module_names[module] = hotspot.module
                key = module, self._label(hotspot.function, module)
                groups.setdefault(key, ([], []))[side].extend(hotspot.bins)
        wholes = list(map(bins_of, self._profiles, events))
        totals = [weight_of(bins) or 1 for bins in wholes]
        periods = list(map(self._period, self._profiles, events, wholes))
        longest = list(map(longest_period, self._profiles, events))
        changes = [
            self._change(label, module_names[module], sides, totals, periods, longest, repeats)
            for (module, label), sides in groups.items()
        ]
        return sorted(
            changes,
            key=lambda each: (not each.is_change, not each.follows_total, -abs(each.difference), each.label),
        )

    @staticmethod
    def _period(profile: Profile, event: str, bins: list[Bin]) -> float:
        """Returns a sample's weight. With no samples it is the whole count, which may be in any function."""
        count = profile.counts.totals[event]
        return typical_period(bins) if bins else inf if count is None else count

    def _label(self, function: Function, module: Module) -> str:
        """Returns the name to match by. A bare address means nothing after a rebuild, or a kernel's boot."""
        frame = function.frame
        if frame.kind == "python":
            return self._python_labels[python_function(frame)]
        is_stable = module in self._same_builds and not is_kernel_address(frame.address)
        return stable_name(frame) or (frame._replace(module=module).label if is_stable else UNNAMED)

    def _change(
        self,
        label: str,
        module: str,
        sides: Sequence[list[Bin]],
        totals: list[int],
        periods: list[float],
        longest: list[float],
        repeats: bool,
    ) -> FunctionChange:
        weights = list(map(weight_of, sides))
        periods = [max(period, typical_period(bins)) for period, bins in zip(periods, sides, strict=True)]
        periods = list(map(min, periods, longest))
        old, new = map(Side, map(samples_in, sides), weights, map(truediv, weights, totals))

        def differ(first: float, second: float, margin: float = 0) -> bool:
            """Tells whether the weights do, each divided by one of these."""
            before, after = weights[0] / first, weights[1] / second
            return _beyond_noise(
                before, periods[0] / first, after, periods[1] / second, margin * max(before, after)
            )

        difference = new.weight / self._divisors[1] - old.weight / self._divisors[0]
        in_weight = differ(*self._divisors, 0 if repeats else BETWEEN_RUNS)
        rests = [total - weight for total, weight in zip(totals, weights, strict=True)]
        follows_total = in_weight and not repeats and self._moved_alike(weights, rests, periods)
        verdicts = in_weight and not follows_total, differ(*totals), follows_total
        return FunctionChange(label, module, old, new, difference, *verdicts)

    def _moved_alike(self, weights: list[int], rests: list[int], periods: list[float]) -> bool:
        """Tells whether the other code has moved by the same factor, and one that a busy machine explains."""
        if not all(periods):  # a side has counted nothing
            return False
        samples = [
            amount / period for pair in (weights, rests) for amount, period in zip(pair, periods, strict=True)
        ]
        if min(samples) < _FEWEST_FOR_A_FACTOR:
            return False
        own, others = (
            log(after * self._divisors[0] / (before * self._divisors[1]))
            for before, after in (weights, rests)
        )
        # Two standard errors, since the doubt must go against calling a change harmless.
        tolerance = BETWEEN_RUNS + 2 * sqrt(sum(1 / each for each in samples))
        return abs(own) <= log(BUSY_MACHINE) and abs(own - others) <= tolerance


def _beyond_noise(old: float, old_period: float, new: float, new_period: float, least: float) -> bool:
    """Tests a difference. With no change, each side's variance would be the true amount times its period."""
    if not 0 < old_period + new_period < inf:
        return False
    pooled = (old * new_period + new * old_period) / (old_period + new_period)
    # The mean guards against a coarse side's few samples, whose errors are far from normal.
    expected = max(pooled, (old + new) / 2)
    return abs(new - old) > least + DEVIATIONS * sqrt(expected * (old_period + new_period))
