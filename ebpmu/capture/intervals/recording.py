"""Gives the intervals of one recorded capture, one by one. `capture/history/` sums them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cache, cached_property
from typing import NamedTuple

from ebpmu.capture.damage import decoding
from ebpmu.capture.intervals.rows import Brief, Head, counts_of, crc_of, unpack_amounts, unpack_brief
from ebpmu.capture.intervals.tasks import TaskNames
from ebpmu.capture.schema import Record
from ebpmu.results.counts import Counts, Schema
from ebpmu.results.profile import Profile


class RecordingFacts(NamedTuple):
    run: str
    """It is the same in the captures of one run of the exporter, which alone share their serial numbers."""
    interval_seconds: float
    first_interval: int = 0


class Recording:
    def __init__(
        self,
        path: str,
        facts: RecordingFacts,
        target: str,
        schema: Schema,
        samples: Callable[[], Profile],
        rows: Sequence[Record],
    ) -> None:
        """`samples` gives the sum of the capture's parts, which have no counts."""
        if not rows:
            raise ValueError("its intervals are missing")
        if any(row[-1] != crc_of(row[:-1]) for row in rows):
            raise ValueError("the checksum of an interval is wrong")
        self.path, self.facts, self.samples, self._rows = path, facts, cache(samples), rows
        self.heads = [Head.of(*row[:4]) for row in rows]
        if self.heads[0].number != facts.first_interval:
            raise ValueError("its first interval is missing")
        if [head.number - self.heads[0].number for head in self.heads] != list(range(len(rows))):
            raise ValueError("an interval in its middle is missing")
        self.target, self.schema = target, replace(schema, has_waits=True)

    @property
    def start(self) -> datetime:
        return self.heads[0].time - timedelta(seconds=self.heads[0].seconds)

    @cached_property
    def names(self) -> TaskNames:
        return TaskNames(row[4] for row in self._rows)

    def brief(self, index: int) -> Brief:
        return unpack_brief(self._rows[index][5], len(self.schema.empty))

    def counts(self, index: int) -> Counts:
        """Returns one interval, with its waits."""
        with decoding(self.path):
            amounts = unpack_amounts(self._rows[index][5], len(self.schema.empty))
            return counts_of(self.heads[index], amounts, self.names, self.schema)
