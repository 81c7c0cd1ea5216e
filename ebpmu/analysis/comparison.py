"""Finds what changed between two profiles."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import inf, log, sqrt
from operator import truediv
from typing import NamedTuple

from ebpmu.analysis.functions import Function, Functions, python_function, python_labels
from ebpmu.analysis.hotspots import (
    Ranking,
    bins_of,
    ranked_functions,
    ranked_python_functions,
    sampled_events,
    samples_in,
    weight_of,
)
from ebpmu.analysis.matching import stable_name, successors
from ebpmu.analysis.sampling_error import DEVIATIONS, longest_period, typical_period
from ebpmu.analysis.switches import has_switches, ranked_user_functions
from ebpmu.model.counts import EventInfo
from ebpmu.model.frames import Module, is_kernel_address
from ebpmu.model.waits import OFF_CPU_EVENT, RUN_QUEUE_EVENT
from ebpmu.results.columns import Column, Quantity, columns_of
from ebpmu.results.profile import Bin, Profile

UNNAMED = "[unnamed]"
SAME_LENGTH = 0.01
_REPEATABLE = re.compile(r"(instructions|branches|(page|minor|major)-faults|mem)(:|/|$)")
BETWEEN_RUNS = 0.1
"""A function's time or misses differ by so much from one run of a program to the next."""
BUSY_MACHINE, _FEWEST_FOR_A_FACTOR = 1.5, 50


class Total(NamedTuple):
    value: float | None
    is_exact: bool


class TotalChange(NamedTuple):
    column: Column
    old: Total
    new: Total
    change: float | None
    """It is relative, and None if a side is unknown or only the old one is zero."""
    change_per_second: float | None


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


class EventChange(NamedTuple):
    column: Column
    functions: list[FunctionChange]
    """Real changes come first, and then the largest differences."""
    python_functions: list[FunctionChange]
    """Each has the samples of which it is the innermost Python function."""
    is_repeatable: bool
    """The same work causes the same count, however fast the machine is."""


@dataclass(frozen=True)
class Comparison:
    old: Profile
    new: Profile
    is_per_second: bool
    totals: list[TotalChange]
    events: list[EventChange]
    renamed: list[tuple[str, str]]
    """These modules were matched under another name."""
    notes: list[str]


def compare(old: Profile, new: Profile, per_second: bool | None = None) -> Comparison:
    """Compares whole runs of a command as they are, and by default windows of unequal length per second."""
    seconds = old.counts.seconds, new.counts.seconds
    if per_second is None:
        are_equal = abs(seconds[0] - seconds[1]) <= SAME_LENGTH * max(seconds)
        per_second = not (are_equal or (_is_whole_run(old) and _is_whole_run(new)))
    per_second = per_second and min(seconds) > 0
    pairs = list(_column_pairs(old, new))
    matcher = _Matcher(old, new, seconds if per_second else (1.0, 1.0))
    sampled = [
        (before, after)
        for before, after in pairs
        if before and after and before.key in sampled_events(old) and after.key in sampled_events(new)
    ]
    return Comparison(
        old,
        new,
        per_second,
        [_total_change(old, new, *pair) for pair in pairs],
        [
            EventChange(
                after,
                matcher.changes(_ranking(old, new, before, after), before, after),
                matcher.changes(ranked_python_functions, before, after),
                is_repeatable(after.event),
            )
            for before, after in sampled
        ],
        sorted({(a.name, b.name) for a, b in matcher.successors.items() if a.name != b.name}),
        [note for pair in pairs for note in _notes(old, new, *pair)],
    )


def _ranking(old: Profile, new: Profile, before: Column, after: Column) -> Ranking:
    are_switches = has_switches(old, before.key) and has_switches(new, after.key)
    return partial(ranked_user_functions, keeps_others=True) if are_switches else ranked_functions


def is_repeatable(event: EventInfo | None) -> bool:
    """Tells whether the same work causes the same count, however fast the machine is."""
    return bool(event and _REPEATABLE.match(event.canonical))


def _is_whole_run(profile: Profile) -> bool:
    """Tells whether the target began within the run, and its busiest thread ended there."""
    threads = profile.counts.threads
    if profile.selection and (profile.selection.time or profile.history):
        return False
    if not threads or not all(each.born_in_session for each in threads):
        return False
    return profile.counts.rows("thread")[0].exited


def _column_pairs(old: Profile, new: Profile) -> Iterator[tuple[Column | None, Column | None]]:
    """Pairs the columns of the same event, however it was spelt."""

    def identity(column: Column) -> str:
        if column.kind == Quantity.TIME and not (
            column.event and column.event.canonical in (OFF_CPU_EVENT, RUN_QUEUE_EVENT)
        ):
            return "cpu"
        return column.event.canonical if column.event else column.key

    unmatched = columns_of(new.counts.schema)
    for before in columns_of(old.counts.schema):
        alike = [column for column in unmatched if identity(column) == identity(before)]
        # A watched address moves with a rebuild, but its `name=` stays.
        named = [column for column in alike or unmatched if column.key == before.key]
        after = next(iter(named or alike), None)
        unmatched = [column for column in unmatched if column is not after]
        yield before, after
    yield from ((None, after) for after in unmatched)


def _total_change(old: Profile, new: Profile, before: Column | None, after: Column | None) -> TotalChange:
    column = after or before
    assert column
    # With idle, the CPU time of a machine's history would never change.
    totals = [
        each.counts.sum_of("targets", "overflow") if old.history or new.history else each.counts.total
        for each in (old, new)
    ]
    was, now = (
        Total(each.value(total), each.is_exact(total)) if each else Total(None, False)
        for each, total in zip((before, after), totals, strict=True)
    )
    if was.value is None or now.value is None:
        return TotalChange(column, was, now, None, None)
    per_second = relative_change(was.value * new.counts.seconds, now.value * old.counts.seconds)
    is_sum = column.kind in (Quantity.COUNT, Quantity.TIME)
    change = relative_change(was.value, now.value)
    return TotalChange(column, was, now, change, per_second if is_sum else None)


def relative_change(old: float, new: float) -> float | None:
    return new / old - 1 if old else None if new else 0.0


def _notes(old: Profile, new: Profile, before: Column | None, after: Column | None) -> Iterator[str]:
    was, now = (column.event if column else None for column in (before, after))
    if was and now:
        if was.available and now.available and was.counted_as != now.counted_as:
            yield f"{now.name} was counted as {was.counted_as} and is now counted as {now.counted_as}"
        in_old, in_new = was.name in sampled_events(old), now.name in sampled_events(new)
        if in_old != in_new:
            yield f"{now.name} was sampled only in the {'old' if in_old else 'new'} capture"
    elif only := was or now:
        # Every capture has a clock's total.
        verb = "was sampled" if before and after else "is"
        yield f"{only.name} {verb} only in the {'old' if was else 'new'} capture"


class _Matcher:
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
        is_repeatable: bool,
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
        in_weight = differ(*self._divisors, 0 if is_repeatable else BETWEEN_RUNS)
        rests = [total - weight for total, weight in zip(totals, weights, strict=True)]
        follows_total = in_weight and not is_repeatable and self._moved_alike(weights, rests, periods)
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
