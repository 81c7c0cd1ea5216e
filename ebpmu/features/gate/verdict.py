"""Pairs the events of two sides, and judges each against its limit and its noise."""

import math
import statistics
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import pairwise
from typing import Literal, NamedTuple

from ebpmu.analysis.sampling_error import DEVIATIONS
from ebpmu.analysis.variation import BUSY_MACHINE, are_equally_long, is_repeatable, relative_change
from ebpmu.errors import UsageError
from ebpmu.events.syntax import without_modifiers
from ebpmu.exporters.text.formatting import full_number
from ebpmu.features.gate.limits import Limit, named_by
from ebpmu.features.gate.noise import measured_noise, paired_noise
from ebpmu.features.gate.runs import ALWAYS_MEASURED, ELAPSED, Side, identity
from ebpmu.features.gate.trust import side_errors, side_warnings, why_uncounted
from ebpmu.model.counts import SYSTEM_TIME, USER_TIME, EventInfo
from ebpmu.results.columns import Quantity

Verdict = Literal["pass", "fail", "error"]
_LEAST_DRIFT = 0.05
# The kernel splits CPU time into user and system time by ticks. A file does not say how long those were.
_LONGEST_TICK_NS = 10_000_000
_Pair = tuple[EventInfo | None, EventInfo | None]


class Check(NamedTuple):
    """Compares one total. `old` and `new` are means over the runs, and `noise` is in the same unit."""

    event: EventInfo
    old: float | None
    new: float | None
    is_exact: bool
    noise: float | None
    is_noise_assumed: bool
    limit: Fraction | None
    error: str | None
    """It says why the two cannot be compared."""

    @property
    def change(self) -> float | None:
        if self.error or self.old is None or self.new is None:
            return None
        return relative_change(self.old, self.new)

    @property
    def relative_noise(self) -> float | None:
        return self.noise / self.old if self.old and self.noise is not None else None

    @property
    def noise_text(self) -> str:
        """Gives the noise as an amount, for a rise from 0."""
        noise = self.noise or 0
        return full_number(noise, Quantity.TIME) if self.event.unit == "ns" else f"{noise:,.1f}"

    @property
    def is_above_limit(self) -> bool:
        if self.limit is None or self.old is None or self.new is None:
            return False
        return Fraction(self.new) > Fraction(self.old) * (1 + self.limit)

    @property
    def sees_limit(self) -> bool:
        """Is false if a rise just past the limit would be taken for noise."""
        if self.limit is None or self.old is None or self.noise is None:
            return False
        return self.noise <= self.old * self.limit or self.noise < 1

    @property
    def verdict(self) -> Verdict | None:
        if self.limit is None:
            return None
        if self.old is None or self.new is None or self.noise is None:
            return "error"
        return "fail" if self.is_above_limit and self.new - self.old > self.noise else "pass"


class Judgement(NamedTuple):
    old: Side
    new: Side
    is_per_second: bool
    checks: list[Check]
    errors: list[str]
    """They keep a gate from passing."""
    warnings: list[str]

    @property
    def gated(self) -> list[Check]:
        return [check for check in self.checks if check.limit is not None]

    @property
    def verdict(self) -> Verdict | None:
        """An error comes first, so that a job which tolerates a rise still learns that its gate is broken."""
        if not self.gated:
            return None
        if self.errors:
            return "error"
        return "fail" if any(check.verdict == "fail" for check in self.checks) else "pass"


def judge(old: Side, new: Side, limits: Sequence[Limit], per_second: bool | None = None) -> Judgement:
    pairs = list(_pairs(old, new))
    limit_of = _limits_by_pair(pairs, limits)
    gated = [event for pair in limit_of for event in pair if event]
    errors = [*side_errors("old", old, gated), *side_errors("new", new, gated)]
    warnings = [*side_warnings("old", old, gated), *side_warnings("new", new, gated)]
    if per_second is None:
        are_equal = are_equally_long(old.seconds, new.seconds)
        kinds = {old.is_whole, new.is_whole}
        per_second = kinds == {False} and not are_equal
        if kinds == {True, False}:
            errors.append(
                f"only the {'old' if old.is_whole else 'new'} side ran to its command's end; "
                "if that is meant, give --per run or --per second"
            )
        elif True not in kinds and not (are_equal or per_second):
            warnings.append("the runs differ in length and are compared as they are; see --per second")
    if per_second and not all(run.readings[ELAPSED.name].value for run in (*old.runs, *new.runs)):
        raise UsageError("a run has lasted no time, so it has no rates; give --per run")
    checks = [_check(old, new, pair, limit_of.get(pair), per_second) for pair in pairs]
    for check in checks:
        if check.error:
            (warnings if check.limit is None else errors).append(check.error)
        elif check.verdict == "fail":
            if not (is_repeatable(check.event) or _took_turns(old, new)):
                warnings.append(
                    f"a busier machine can also raise {check.event.name}; "
                    "to rule that out, let several runs of the two sides take turns"
                )
        elif check.limit is not None and not check.sees_limit:
            warnings.append(_noise_warning(check))
    return Judgement(old, new, per_second, checks, list(dict.fromkeys(errors)), warnings)


def _pairs(old: Side, new: Side) -> Iterator[_Pair]:
    """Pairs events by what they count, or else by name, since a watched address moves with a rebuild."""
    before, after = (_distinct(side.events) for side in (old, new))
    by_identity = {identity(event.canonical): event for event in after}
    partners = {event: by_identity.pop(identity(event.canonical), None) for event in before}
    left = {event.name: event for event in by_identity.values()}
    yield from ((event, partner or left.pop(event.name, None)) for event, partner in partners.items())
    yield from ((None, event) for event in left.values())


def _distinct(events: list[EventInfo]) -> list[EventInfo]:
    """Keeps the last of those that count the same, so that task-clock takes the place of the CPU time."""
    return list({identity(event.canonical): event for event in events}.values())


def _limits_by_pair(pairs: list[_Pair], limits: Sequence[Limit]) -> dict[_Pair, Fraction]:
    """Returns the limit of each pair that has one. A named limit overrides the one for every event."""
    pair_of = {event: pair for pair in pairs for event in pair if event}
    general: dict[_Pair, Fraction] = {}
    named: dict[_Pair, Fraction] = {}
    for name, rise in limits:
        events = named_by(name, list(pair_of)) if name else pair_of.keys() - ALWAYS_MEASURED
        if not events:
            choices = ", ".join(dict.fromkeys(event.name for event in pair_of))
            raise UsageError(f"neither side has counted {name or 'an event'}; a limit can be on {choices}")
        for event in events:
            if (named if name else general).setdefault(pair_of[event], rise) != rise:
                raise UsageError(f"--fail-above has two limits for {name or 'every event'}; give one")
    return general | named


def _why_unlike(old: Side, new: Side, pair: _Pair) -> str | None:
    before, after = pair
    if before and after:
        is_same = identity(before.counted_as) == identity(after.counted_as)
        was_moved = before.canonical.startswith("mem:") and _access(before) == _access(after)
        if is_same or was_moved or not (before.available and after.available):
            return None
        return f"{after.name} was counted as {before.counted_as} and is now counted as {after.counted_as}"
    only, name, other = (before, "new", new) if before else (after, "old", old)
    assert only
    base = without_modifiers(only.canonical)
    if near := next((each for each in other.events if without_modifiers(each.canonical) == base), None):
        return (
            f"{name}: {only.canonical} was not counted, but {near.canonical}, as for a user with other "
            "privileges; give both sides the same modifiers"
        )
    return f"{name}: {only.name} was not counted"


def _access(breakpoint_: EventInfo) -> list[str]:
    return breakpoint_.canonical.split(":")[2:]


def _check(old: Side, new: Side, pair: _Pair, limit: Fraction | None, per_second: bool) -> Check:
    event = pair[1] or pair[0]
    assert event
    error, is_exact = _why_unlike(old, new, pair), True
    per_second = per_second and identity(event.canonical) != ELAPSED.canonical
    values: list[list[float]] = []
    for name, side, own in (("old", old, pair[0]), ("new", new, pair[1])):
        reason = why_uncounted(side, own) if own else None
        error = error or (reason and f"{name}: {reason}")
        runs = side.runs if own and not reason else []
        readings = [(run.readings[own.name], run.readings[ELAPSED.name]) for run in runs if own]
        is_exact = is_exact and all(each.coverage >= 1 for each, _ in readings)
        values.append(
            [(each.value or 0) / ((ns.value or 0) / 1e9 if per_second else 1) for each, ns in readings]
        )
    before, after = (statistics.fmean(each) if each else None for each in values)
    if error or before is None:
        return Check(event, before, after, is_exact, None, False, limit, error)
    noise = _noise(old, new, event, values, per_second)
    return Check(event, before, after, is_exact, noise, len(old.runs) == len(new.runs) == 1, limit, None)


def _noise(old: Side, new: Side, event: EventInfo, values: list[list[float]], per_second: bool) -> float:
    """Returns how far the mean can rise by chance. `values` has the old side's runs, and the new side's."""
    before, is_in_ticks = statistics.fmean(values[0]), event.canonical in (USER_TIME, SYSTEM_TIME)
    step = (_LONGEST_TICK_NS if is_in_ticks else 1) / (min(old.seconds, new.seconds) if per_second else 1)
    is_steady = is_repeatable(event) and not per_second
    if len(old.runs) == len(new.runs) == 1:
        noise = _assumed_noise(event, before / step, is_steady) * step
    elif not is_steady and len(old.runs) == len(new.runs) and _took_turns(old, new):
        noise = paired_noise(values[0], values[1], step)
    else:
        noise = measured_noise(values[0], values[1], step)
        if not (is_steady or _took_turns(old, new)):
            # A machine's speed drifts, so the runs of a batch err together, and count as a single one.
            noise = max(noise * math.sqrt(statistics.harmonic_mean(map(len, values))), _LEAST_DRIFT * before)
    return max(noise, step) if is_in_ticks else noise


def _assumed_noise(event: EventInfo, old: float, is_steady: bool) -> float:
    if is_steady:
        # Random addresses move a few pages, and the instructions that depend on them.
        return 0 if event.canonical.startswith("mem:") else math.sqrt(old)
    return (BUSY_MACHINE - 1) * old + DEVIATIONS * math.sqrt(old + 1)


def _took_turns(old: Side, new: Side) -> bool:
    """Tells whether the runs of the two sides are mixed in time, so that both met the same machine."""
    ordered = sorted((run.end, side is new) for side in (old, new) for run in side.runs)
    return 2 * sum(one[1] != other[1] for one, other in pairwise(ordered)) >= max(len(ordered) - 1, 4)


def _noise_warning(check: Check) -> str:
    size = f"{check.relative_noise:.1%}" if check.relative_noise else check.noise_text
    if check.is_noise_assumed:
        cause, remedy = f"with one run a side, its noise is taken to be {size}", "measure it with `stat -r`"
    else:
        remedy = "add runs" if is_repeatable(check.event) else "add runs, and let the two sides take turns"
        cause = f"its noise is {size}"
    return f"the gate cannot see a rise of {check.event.name} at its limit: {cause}; {remedy}"
