"""Says which part of a history a profile holds, by the wall clock."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple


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
    notes: tuple[str, ...] = ()
    """They say what is left out of the stretch, and why."""

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> "Recorded":
        def ends(own: Mapping[str, Any]) -> tuple[datetime, datetime]:
            return datetime.fromisoformat(own["start"]), datetime.fromisoformat(own["end"])

        return cls(*ends(fields), tuple(Gap(*ends(gap)) for gap in fields["gaps"]), tuple(fields["notes"]))

    @property
    def fields(self) -> dict[str, object]:
        """Gives it as JSON and captures have it."""

        def ends(own: Gap | Recorded) -> dict[str, object]:
            return {"start": own.start.isoformat(), "end": own.end.isoformat()}

        gaps = [ends(gap) | {"seconds": gap.seconds} for gap in self.gaps]
        return ends(self) | {"gaps": gaps, "notes": self.notes}
