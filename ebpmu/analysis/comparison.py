"""Finds what changed between two profiles."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ebpmu.analysis.function_changes import FunctionChange, FunctionMatcher
from ebpmu.analysis.hotspots import (
    Ranking,
    ranked_functions,
    ranked_python_functions,
    sampled_events,
)
from ebpmu.analysis.switches import has_switches, ranked_user_functions
from ebpmu.analysis.variation import are_equally_long, is_repeatable, relative_change
from ebpmu.model.waits import WAIT_EVENTS
from ebpmu.results.columns import Column, Quantity, columns_of
from ebpmu.results.profile import Profile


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
        per_second = not (are_equally_long(*seconds) or (_is_whole_run(old) and _is_whole_run(new)))
    per_second = per_second and min(seconds) > 0
    pairs = list(_column_pairs(old, new))
    matcher = FunctionMatcher(old, new, seconds if per_second else (1.0, 1.0))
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
        if column.kind == Quantity.TIME and not (column.event and column.event.canonical in WAIT_EVENTS):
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
