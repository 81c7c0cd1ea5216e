"""Moves the view in time. Each move pauses it, and says so where it cannot go as far as it was asked to."""

from datetime import datetime, timedelta

from ebpmu.errors import UsageError
from ebpmu.results.columns import BY_ID, BY_NAME
from ebpmu.ui.past import Summary
from ebpmu.ui.state import View

_AT_THE_END = {-1: "Nothing older is kept", 1: "Nothing is newer yet; Space resumes"}


def step(view: View, direction: int) -> None:
    if view.shown:
        found = view.past.neighbour(view.shown, direction)
        _go(view, found, "" if found else _AT_THE_END[direction])


def skip(view: View, seconds: float) -> None:
    if before := view.shown:
        _go_to(view, before.time + timedelta(seconds=seconds - before.seconds / 2))
        if view.shown is before:  # an interval can be longer than the skip
            step(view, 1 if seconds > 0 else -1)


def go_to_typed_time(view: View) -> None:
    if view.shown and view.typed_time.strip():
        from ebpmu.ui.typed_time import typed_time

        try:
            _go_to(view, typed_time(view.typed_time, view.shown.time))
        except UsageError as error:
            view.message = str(error)


def go_to_peak(view: View) -> None:
    column = view.sort
    if column in (BY_ID, BY_NAME):
        view.message = "Only a column of numbers has a peak; sort by one with Left or Right"
    elif (found := view.past.peak(lambda each: each.rate(column))) and found.rate(column):
        _go(view, found, f"The total of {column.title} was highest here")
    else:
        view.message = f"{column.title} has been {'0' if found else 'n/a'} throughout"


def _go_to(view: View, time: datetime) -> None:
    if found := view.past.at(time):
        direction = 1 if time > found.time else -1
        is_inside = found.time - timedelta(seconds=found.seconds) <= time <= found.time
        _go(view, found, "" if is_inside or view.past.neighbour(found, direction) else _AT_THE_END[direction])


def _go(view: View, interval: Summary | None, message: str) -> None:
    view.paused, view.message = True, message
    if interval:
        view.show(interval)
