"""Notices the events that only part of a stretch has, since they must not pass for the whole."""

from collections.abc import Hashable, Mapping
from datetime import datetime
from typing import NamedTuple

from ebpmu.model.grouping import grouped
from ebpmu.results.recorded import time_option


class _Span(NamedTuple):
    name: str
    first: int
    last: int
    """These two count captures."""
    start: datetime
    end: datetime


class Coverage:
    def __init__(self) -> None:
        self._captures = 0
        self._latest: dict[Hashable, _Span] = {}

    def add(self, names: Mapping[Hashable, str], start: datetime, end: datetime) -> None:
        """Takes the events of the next capture, by their identity."""
        self._captures += 1
        for key, name in names.items():
            if (span := self._latest.get(key)) and span.last == self._captures - 1:
                self._latest[key] = span._replace(last=self._captures, end=end)
            else:
                self._latest[key] = _Span(name, self._captures, self._captures, start, end)

    @property
    def complete(self) -> set[Hashable]:
        return {key for key, span in self._latest.items() if (span.first, span.last) == (1, self._captures)}

    def notes(self, what: str) -> list[str]:
        complete = self.complete
        partial = [span for key, span in self._latest.items() if key not in complete]
        return [
            f"the {what} of {', '.join(span.name for span in spans)} are left out, since only part of the "
            f"stretch has them; {time_option(*ends)} shows them"
            for ends, spans in grouped(partial, lambda span: (span.start, span.end)).items()
        ]
