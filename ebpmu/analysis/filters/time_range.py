"""Parses `--time FROM..TO`, and finds where in a run its ends lie."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta
from typing import NamedTuple

from ebpmu.errors import UsageError

FORMS = (
    "write FROM..TO, where an end is left out, or is an offset from the start (2.5s, 1m30s) or from the end "
    "(-5m), a length (2s..+500ms), a time of day (14:02, 14:02:30) or an ISO 8601 time (2026-03-01T14:02:30Z)"
    "; or 14:02 alone for that minute"
)
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "min": 60, "m": 60, "h": 3600, "d": 86400}
_NUMBER = r"(?:[0-9]{1,15}(?:\.[0-9]+)?|\.[0-9]+)"
_AMOUNT = re.compile(rf"({_NUMBER})\s*(ms|sec|min|s|m|h|d)\s*")
# Prometheus and Alertmanager write a time as 2026-03-01 14:02:30 +0000 UTC.
_UTC = re.compile(r"(?<=[0-9])(?: \+0000)? *utc$", re.IGNORECASE)
_DASHED = re.compile(r"(.*[ Tt])?([0-9]{1,2}:[0-9:]+) *- *([0-9]{1,2}:[0-9:]+)")
_ZONE_WEST = re.compile(r"(0[0-9]|1[0-2]):[03]0")
_LONGEST_TEXT = 200
_FARTHEST_SECONDS = 100 * 365 * 86400


class Offset(NamedTuple):
    seconds: float
    sign: str = ""
    """With `-` it counts back from the end, and with `+` on from the stretch's start."""

    @property
    def length(self) -> timedelta:
        """It is at most a century, so that a sum stays within the years that a datetime has."""
        return timedelta(seconds=min(self.seconds, _FARTHEST_SECONDS))


End = Offset | time | datetime


class TimeRange(NamedTuple):
    typed: str
    start: End | None
    end: End | None
    single_seconds: float | None = None
    """A single time stands for this long: `14:02` for a minute, and `14:02:30` for a second."""

    @classmethod
    def parse(cls, text: str) -> "TimeRange":
        start, dots, end = (part.strip() for part in text.partition(".."))
        if not dots and len(text) <= _LONGEST_TEXT and re.match(r"-|[0-9]{1,2}:|[0-9]{4}-", start):
            _refuse_dash(start)
            single = _parsed(start, bool(_UTC.search(start)))
            return cls(start, single, None, None if isinstance(single, Offset) else _seconds_named_by(start))
        if not dots and (pair := re.fullmatch(r"([0-9.]+) *, *([0-9.]+)", start[:_LONGEST_TEXT])):
            raise UsageError(f"for perf's START,END write {pair[1]}s..{pair[2]}s; otherwise {FORMS}")
        # In 1...5 the third dot could belong to either number.
        if not dots or ".." in end or "..." in text or len(text) > _LONGEST_TEXT:
            raise UsageError(f"{text[:_LONGEST_TEXT]!r} is no stretch of time; {FORMS}")
        is_utc = bool(_UTC.search(start) or _UTC.search(end))
        return cls(f"{start}..{end}", _parsed(start, is_utc), _parsed(end, is_utc))

    def seconds(self, began: datetime, first: float, last: float) -> tuple[float, float]:
        """Counts from the run's beginning. The capture covers the seconds from `first` to `last`."""

        def place(end: End, after: float | None = None) -> float:
            if isinstance(end, Offset):
                origin = max(after, first) if end.sign == "+" and after is not None else 0
                return last - end.seconds if end.sign == "-" else origin + end.seconds
            if isinstance(end, datetime):
                return end.timestamp() - began.timestamp()
            return _on_the_right_day(end, began, first, last, after)

        start = -math.inf if self.start is None else place(self.start)
        if self.single_seconds:
            return start, start + self.single_seconds
        return start, math.inf if self.end is None else place(self.end, start)


def _seconds_named_by(text: str) -> float:
    """Goes by the smallest field of a time that was written out."""
    clock = re.search(r"(?:^(?=[0-9]{1,2}:)|[Tt ])([0-9:]+)", text)
    return 86400 if not clock else {1: 3600, 2: 60}.get((len(clock[1].replace(":", "")) + 1) // 2, 1)


def _refuse_dash(text: str) -> None:
    """To ISO 8601, 14:02-14:05 is one time in a zone that is 14:05 behind UTC."""
    if parts := _DASHED.fullmatch(_UTC.sub("", text)):
        day, first, second = parts.groups("")
        if not _ZONE_WEST.fullmatch(second) or (not day and _padded(first) < second):
            raise UsageError(f"the ends of a stretch have two dots between them: {day}{first}..{second}")


def _padded(clock: str) -> str:
    return f"0{clock}" if clock[1] == ":" else clock


def _parsed(text: str, is_utc: bool) -> End | None:
    """With `is_utc`, a time that names no zone is not local."""
    if not text:
        return None
    sign, amounts = (text[0], text[1:].strip().lower()) if text[0] in "+-" else ("", text.lower())
    if re.fullmatch(_NUMBER, amounts):
        return Offset(float(amounts), sign)
    if amounts and not _AMOUNT.sub("", amounts):
        parts = [(_UNIT_SECONDS[unit], float(number)) for number, unit in _AMOUNT.findall(amounts)]
        if [unit for unit, _ in parts] == sorted({unit for unit, _ in parts}, reverse=True):
            return Offset(sum(unit * number for unit, number in parts), sign)
    with suppress(ValueError, OverflowError, OSError):
        iso, zone = _UTC.sub("", text).upper(), UTC if is_utc else None
        if re.match(r"[0-9]{1,2}:", iso):
            clock = time.fromisoformat(_padded(iso))
            return clock.replace(tzinfo=clock.tzinfo or zone)
        whole = datetime.fromisoformat(iso)
        return whole.replace(tzinfo=whole.tzinfo or zone).astimezone()
    raise UsageError(f"{text!r} is no time; {FORMS}")


def times_around(clock: time, near: datetime) -> set[datetime]:
    """Returns when the clock showed this on the days around. Where summer time ends, an hour comes twice."""
    day = near.astimezone(clock.tzinfo).date()
    return {
        datetime.combine(day + timedelta(days), clock.replace(fold=fold)).astimezone(UTC)
        for days in range(-2, 3)
        for fold in (0, 1)
    }


def _on_the_right_day(clock: time, began: datetime, first: float, last: float, after: float | None) -> float:
    """Returns the one time in the capture at which the clock showed this, or else the nearest."""
    near = began + timedelta(seconds=first)
    found = {each.timestamp() - began.timestamp() for each in times_around(clock, near)}
    inside = sorted(each for each in found if first <= each <= last)
    if len(inside) > 1:
        raise UsageError(f"the capture has {clock} more than once; give an ISO 8601 time, with its date")
    later = [each for each in found if after is not None and after < each < after + 43200]
    return min(inside or later or found, key=lambda each: abs(each - (first + last) / 2))


def time_of_day(began: datetime, seconds: float) -> str:
    """Returns the local time so long after the run's beginning, to a hundredth of a second."""
    return f"{(began + timedelta(seconds=seconds)).astimezone():%H:%M:%S.%f}"[:-4]
