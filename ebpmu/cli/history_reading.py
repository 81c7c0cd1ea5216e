"""Gives `report`, `annotate` and `diff` the profile of a stretch of a history."""

from dataclasses import replace
from datetime import timedelta

from ebpmu.analysis.filters.code import why_no_samples
from ebpmu.analysis.filters.filter import Filter, filtered
from ebpmu.analysis.filters.leftovers import without_leftovers
from ebpmu.analysis.filters.tasks import TaskChoice
from ebpmu.analysis.filters.time_range import TimeRange
from ebpmu.analysis.filters.wall_clock import ClockStretch, on_the_clock
from ebpmu.capture.history.index import Entry, History
from ebpmu.capture.history.stretch import TargetChangeError, stretch_profile
from ebpmu.capture.reading import with_rows_by
from ebpmu.errors import UsageError
from ebpmu.model.grouping import Grouping
from ebpmu.results.profile import Profile
from ebpmu.results.recorded import stretch_text

_DEFAULT_MINUTES, MOST_HOURS = 10, 24
# The last capture counts as full, and summer time makes one day longer.
_MOST_SECONDS = (MOST_HOURS + 1) * 3600 + 600


def read_history(path: str, chosen: Filter, by: str | None = None, may_lack_code: bool = False) -> Profile:
    history, tasks = History(path), TaskChoice(chosen.tasks)
    profile = _summed(history, chosen.time and _stretch_in(history, chosen.time), tasks, by)
    tasks.require_all(profile)
    return _narrowed(profile, chosen, may_lack_code)


def read_two_stretches(path: str, chosen: Filter, baseline: TimeRange | float) -> tuple[Profile, Profile]:
    """`baseline` is the old stretch, or its seconds if it ends where the new one begins.

    A task or a function may be new or have gone, so only one side has to have it.
    """
    history, tasks = History(path), TaskChoice(chosen.tasks)
    new = _summed(history, chosen.time and _stretch_in(history, chosen.time), tasks)
    if isinstance(baseline, TimeRange):
        stretch = _stretch_in(history, baseline)
    else:
        stretch = ClockStretch(new.start - timedelta(seconds=baseline), new.start)
    try:
        old = _summed(history, stretch, tasks)
    except UsageError as error:
        raise UsageError(f"for the old side, {error}") from None
    tasks.require_all(old, new)
    old = _narrowed(old, chosen, may_lack_code=True)
    return old, _narrowed(new, chosen, may_lack_code=bool(old.bins))


def _stretch_in(history: History, wanted: TimeRange) -> ClockStretch:
    return on_the_clock(wanted, history.first().start, history.last().end)


def _summed(
    history: History, stretch: ClockStretch | None, tasks: TaskChoice, by: str | None = None
) -> Profile:
    """Applies the filters of time and tasks. Without a stretch it takes the last minutes."""
    grouping = Grouping.parse(by or "process")
    profile, note = (
        (_sum(history, stretch, tasks, grouping), stretch.note)
        if stretch
        else _latest(history, tasks, grouping)
    )
    if note and profile.selection and (own := profile.selection.history):
        selection = profile.selection._replace(history=own._replace(notes=(note, *own.notes)))
        profile = replace(profile, selection=selection)
    return tasks.narrowed(with_rows_by(profile, str(grouping)))


def _narrowed(profile: Profile, chosen: Filter, may_lack_code: bool) -> Profile:
    """Applies the filters of code and events."""
    if (chosen.modules or chosen.functions) and (reason := why_no_samples(profile)):
        raise UsageError(reason)
    return without_leftovers(filtered(profile, chosen._replace(time=None, tasks={}), may_lack_code))


def _latest(history: History, tasks: TaskChoice, by: Grouping) -> tuple[Profile, str | None]:
    entries, what = history.latest(60 * _DEFAULT_MINUTES), f"last {_DEFAULT_MINUTES} minutes"
    while True:
        try:
            seconds = sum(each.head.seconds for each in entries)
            profile = stretch_profile(history, entries, seconds, by, tasks.kept if tasks.kinds else None)
            break
        except TargetChangeError as change:
            entries, what = entries[entries.index(change.entry) :], "time since its target changed"
            tasks.forget()
    if not profile:
        raise UsageError("; ".join([f"the history's {what} cannot be read", *history.notes]))
    note = f"this is only the history's {what}; --time chooses from {_extent(history)}"
    return profile, note if history.before(entries[0]) else None


def _extent(history: History) -> str:
    return stretch_text(history.first().start, history.last().end)


def _sum(history: History, stretch: ClockStretch, tasks: TaskChoice, by: Grouping) -> Profile:
    start, end, _ = stretch
    seconds, keep = history.seconds_between(start, end), tasks.kept if tasks.kinds else None
    if seconds > _MOST_SECONDS:
        raise UsageError(
            f"a stretch of a history can have at most {MOST_HOURS} hours, and this one has "
            f"{seconds / 3600:,.0f}; the history has {_extent(history)}"
        )
    if profile := stretch_profile(history, history.between(start, end), seconds, by, keep):
        return profile
    # A stretch that is shorter than an interval gets the interval that has its middle.
    middle = start + (end - start) / 2 if start and end else start or end or history.last().end
    nearest = history.nearest(middle)
    if nearest.start <= middle <= nearest.end and (
        profile := stretch_profile(history, [nearest], 0, by, keep)
    ):
        return profile
    raise UsageError("; ".join([_nothing_in(history, stretch, nearest), *history.notes]))


def _nothing_in(history: History, stretch: ClockStretch, nearest: Entry) -> str:
    start, end, _ = stretch
    if start and end:
        asked = f"in {stretch_text(start, end)}"
    else:
        asked = f"{'after' if start else 'before'} {(start or end or nearest.end).astimezone():%F %T}"
    is_earlier = nearest.middle < (start or end or nearest.end)
    one, other = (nearest, history.after(nearest)) if is_earlier else (history.before(nearest), nearest)
    gap = (
        f", with a gap in {stretch_text(one.end, other.start)}"
        if one and other and one.end < other.start
        else ""
    )
    return f"nothing was recorded {asked}; the history has {_extent(history)}{gap}"
