"""Moves the view in time. Each move pauses it, and says so where it cannot go as far as it was asked to."""

from datetime import datetime, timedelta

from ebpmu.errors import UsageError
from ebpmu.results.columns import BY_ID, BY_NAME
from ebpmu.ui.past import Summary
from ebpmu.ui.state import View

_AT_THE_END = {-1: "Nothing older is kept", 1: "Nothing is newer yet; Space resumes"}
_AT_THE_STORED_END = {-1: "Nothing older is stored", 1: "Nothing newer is stored"}
_SEARCH_SECONDS = 0.2


def _at_the_end(view: View, direction: int) -> str:
    return (_AT_THE_STORED_END if view.replay else _AT_THE_END)[direction]


def step(view: View, direction: int) -> None:
    if view.shown:
        found = view.past.neighbour(view.shown, direction)
        _go(view, found, "" if found else _at_the_end(view, direction))


def skip(view: View, seconds: float) -> None:
    if (before := view.shown) and view.replay:
        found, is_whole = view.replay.skipped(before, seconds)
        _go(view, found, "" if is_whole else _at_the_end(view, 1 if seconds > 0 else -1))
    elif before:
        _go_to(view, before.time + timedelta(seconds=seconds - before.seconds / 2))
        if view.shown is before:  # an interval can be longer than the skip
            step(view, 1 if seconds > 0 else -1)


def go_to_typed_time(view: View) -> None:
    if view.shown and view.typed_time.strip():
        from ebpmu.ui.typed_time import typed_time

        try:
            stored = (view.replay.store.first().start, view.replay.store.last().end) if view.replay else None
            # The end of an interval is also the start of the next.
            origin = view.shown.time - timedelta(seconds=view.shown.seconds / 2 if view.replay else 0)
            _go_to(view, typed_time(view.typed_time, origin, stored))
        except UsageError as error:
            view.message = str(error)


def go_to_peak(view: View) -> None:
    column = view.sort
    if column in (BY_ID, BY_NAME):
        view.message = "Only a column of numbers has a peak; sort by one with Left or Right"
    elif view.replay and view.shown:
        from ebpmu.ui.replay.peak import PeakSearch

        view.search, view.paused = PeakSearch(view.replay, view.shown, column, view.shown_tasks()), True
        search_on(view)
    elif (found := view.recent.peak(lambda each: each.rate(column))) and found.rate(column):
        _go(view, found, f"The total of {column.title} was highest here")
    else:
        view.message = f"{column.title} has been {'0' if found else 'n/a'} throughout"


def search_on(view: View) -> None:
    assert view.search
    view.search.advance(_SEARCH_SECONDS)
    view.message = view.search.progress
    if view.search.is_done:
        end_search(view)


def end_search(view: View) -> None:
    """Goes to the highest interval that has been found so far."""
    assert view.search and view.replay
    search, view.search = view.search, None
    _go(
        view, view.replay.summary_at(search.best) if search.best and search.has_peak else None, search.outcome
    )


def _go_to(view: View, time: datetime) -> None:
    if found := view.past.at(time):
        direction, message = 1 if time > found.time else -1, ""
        if not found.time - timedelta(seconds=found.seconds) <= time <= found.time:
            if not (other := view.past.neighbour(found, direction)):
                message = _at_the_end(view, direction)
            elif view.replay and view.replay.has_gap(found, other):
                message = f"Nothing was recorded at {time.astimezone():%F %T}; this is the nearest"
        _go(view, found, message)


def _go(view: View, interval: Summary | None, message: str) -> None:
    view.paused, view.message = True, message
    try:
        if interval:
            view.show(interval)
    except UsageError as error:  # a capture can be deleted at any moment
        view.message = str(error)
