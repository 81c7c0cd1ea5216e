"""Says which part of a history a profile holds, by the wall clock."""

from bisect import bisect_right
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple

# A step's start is computed from its end, so it may be off by a rounding error.
_TOLERANCE_SECONDS = 1e-6


class Gap(NamedTuple):
    """Holds a time of which a history has nothing. Where the clock was set back, its end is the earlier."""

    start: datetime
    end: datetime

    @property
    def seconds(self) -> float:
        return (self.end - self.start).total_seconds()


class Recorded(NamedTuple):
    start: datetime
    end: datetime
    gaps: tuple[Gap, ...] = ()
    offsets: tuple[float, ...] = (0.0,)
    """They are the seconds of the timeline at the start, and at the end of each gap."""
    notes: tuple[str, ...] = ()
    """They say what is left out of the stretch, and why."""

    def _gaps_before(self, seconds: float) -> int:
        return max(bisect_right(self.offsets, seconds) - 1, 0)

    def times_of(self, start_seconds: float, end_seconds: float) -> tuple[datetime, datetime]:
        """Returns what the clock showed at the start of one step of the timeline, and at the end of one."""

        def time_at(seconds: float, gaps: int) -> datetime:
            resumed = self.gaps[gaps - 1].end if gaps else self.start
            return resumed + timedelta(seconds=seconds - self.offsets[gaps])

        return (
            time_at(start_seconds, self._gaps_before(start_seconds + _TOLERANCE_SECONDS)),
            time_at(end_seconds, self._gaps_before(end_seconds - _TOLERANCE_SECONDS)),
        )

    def within(self, start_seconds: float, end_seconds: float) -> "Recorded":
        first = self._gaps_before(start_seconds + _TOLERANCE_SECONDS)
        last = self._gaps_before(end_seconds - _TOLERANCE_SECONDS)
        offsets = start_seconds, *self.offsets[first + 1 : last + 1]
        return Recorded(
            *self.times_of(start_seconds, end_seconds), self.gaps[first:last], offsets, self.notes
        )

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> "Recorded":
        def ends(own: Mapping[str, Any]) -> tuple[datetime, datetime]:
            return datetime.fromisoformat(own["start"]), datetime.fromisoformat(own["end"])

        gaps = tuple(Gap(*ends(gap)) for gap in fields["gaps"])
        offsets = fields["start_seconds"], *(gap["end_seconds"] for gap in fields["gaps"])
        return cls(*ends(fields), gaps, offsets, tuple(fields["notes"]))

    @property
    def fields(self) -> dict[str, object]:
        """Gives it as JSON and captures have it."""

        def ends(own: Gap | Recorded) -> dict[str, object]:
            return {"start": own.start.isoformat(), "end": own.end.isoformat()}

        pairs = zip(self.gaps, self.offsets[1:], strict=True)
        gaps = [ends(gap) | {"seconds": gap.seconds, "end_seconds": offset} for gap, offset in pairs]
        return ends(self) | {"start_seconds": self.offsets[0], "gaps": gaps, "notes": self.notes}


def stretch_text(start: datetime, end: datetime) -> str:
    """Writes a stretch in local time and whole seconds, as `--time` takes it in quotes."""
    one, other = start.astimezone(), end.astimezone()
    return f"{one:%F %T}..{other:%T}" if one.date() == other.date() else f"{one:%F %T}..{other:%F %T}"


def time_option(start: datetime, end: datetime) -> str:
    """Returns a `--time` for a stretch. It is rounded inwards, so as to take in nothing of a next run."""
    return f"--time '{stretch_text(start + timedelta(microseconds=999_999), end)}'"
