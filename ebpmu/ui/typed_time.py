"""Reads the time that a user asks the view to go to, in the forms of `--time`."""

from contextlib import suppress
from datetime import datetime, time

from ebpmu.analysis.filters.time_range import Offset, TimeRange, times_around
from ebpmu.errors import UsageError


def typed_time(text: str, shown: datetime, stored: tuple[datetime, datetime] | None = None) -> datetime:
    """A distance counts from `shown`, and back unless it has a plus.

    A time of day is the nearest one, and if it can be, one between the ends of what is `stored`.
    """
    first, last = stored or (shown, shown)
    with suppress(UsageError):
        match TimeRange.parse(f"{text}..").start:
            case Offset() as offset:
                return shown + offset.length if offset.sign == "+" else shown - offset.length
            case time() as clock:
                times = sorted(times_around(clock, shown))
                return min(times, key=lambda each: (not first <= each <= last, abs(each - shown)))
            case datetime() as whole:
                return whole
    raise UsageError(f"{text.strip()!r} is not a time; write it as 14:02, 14:02:30, -90s or +2m")
