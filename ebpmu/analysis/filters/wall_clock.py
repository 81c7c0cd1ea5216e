"""Finds the times that `--time` means in a history, which may span many days."""

from datetime import UTC, datetime, time, timedelta
from typing import NamedTuple

from ebpmu.analysis.filters.time_range import End, Offset, TimeRange, times_around
from ebpmu.errors import UsageError

_HALF_A_DAY = timedelta(hours=12)
# These keep all arithmetic within the years that a datetime has.
_EARLIEST, _LATEST = datetime(2, 1, 1, tzinfo=UTC), datetime(9898, 1, 1, tzinfo=UTC)


class ClockStretch(NamedTuple):
    start: datetime | None
    end: datetime | None
    """An end that was left out is None."""
    note: str | None = None
    """It says which day was taken, if there was a choice."""


def on_the_clock(wanted: TimeRange, first: datetime, last: datetime) -> ClockStretch:
    """The history lasts from `first` to `last`. A time of day is the latest that it has."""

    def place(end: End, after: datetime | None) -> datetime:
        if isinstance(end, Offset):
            return last - end.length if end.sign == "-" else ((end.sign and after) or first) + end.length
        if isinstance(end, datetime):
            return max(_EARLIEST, min(end, _LATEST)).astimezone(UTC)
        if after:
            return _following(end, after, last)
        latest = max(each for each in times_around(end, last) if each < last)
        # ..14:05 is still to come if the history is of 14:00 to 14:03.
        return _following(end, last, last) if latest <= first and end is wanted.end else latest

    start = None if wanted.start is None else place(wanted.start, None)
    end = None if wanted.end is None else place(wanted.end, start)
    if start and wanted.single_seconds:
        end = start + timedelta(seconds=wanted.single_seconds)
    if start and end and end <= start:
        raise UsageError(f"--time {wanted.typed} ends before it begins")
    clock, taken = (wanted.start, start) if start else (wanted.end, end)
    if (
        taken
        and isinstance(clock, time)
        and any(first <= each < taken for each in times_around(clock, taken))
    ):
        note = f"--time {wanted.typed} is taken as the latest such time; for another, give its date too"
        return ClockStretch(start, end, note)
    return ClockStretch(start, end)


def _following(clock: time, after: datetime, last: datetime) -> datetime:
    """Takes 23:00..01:00 as a night, and 14:05..14:02 as a typo unless the history has that next day."""
    times = times_around(clock, after)
    later = min(each for each in times if each > after)
    return later if later <= max(last, after + _HALF_A_DAY) else max(each for each in times if each <= after)
