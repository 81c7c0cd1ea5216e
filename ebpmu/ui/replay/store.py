"""Defines what replay needs of stored intervals, and gives it from a history."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple, Protocol

from ebpmu.analysis.filters.time_range import TimeRange
from ebpmu.analysis.filters.wall_clock import ClockStretch, on_the_clock
from ebpmu.capture.damage import decoding
from ebpmu.capture.history.index import Entry, History, gap_between
from ebpmu.capture.history.stretch import stretch_profile
from ebpmu.capture.intervals.tasks import process_of
from ebpmu.errors import UsageError
from ebpmu.model.counts import CpuTotals, Process, ThreadUsage, Usage
from ebpmu.model.grouping import Grouping
from ebpmu.results.counts import Counts, Schema
from ebpmu.results.profile import Profile
from ebpmu.results.recorded import Gap
from ebpmu.ui.row_tasks import TaskTest


class Run(NamedTuple):
    """Holds what stays the same through one run of the exporter, or one trace."""

    name: str
    target: str
    schema: Schema
    interval_seconds: float


class Usages(NamedTuple):
    """Holds as much of an interval as its totals need."""

    tasks: Sequence[tuple[ThreadUsage, Process | None]]
    usages: Sequence[Usage]
    """Each has the thread's time on a run queue as one more field."""
    cpus: Iterable[CpuTotals]


class Store(Protocol):
    """Gives stored intervals. A method returns None for one that cannot be read, and `notes` says why."""

    @property
    def notes(self) -> list[str]: ...

    def first(self) -> Entry: ...

    def last(self) -> Entry: ...

    def neighbour(self, entry: Entry, step: int) -> Entry | None: ...

    def gap(self, earlier: Entry, later: Entry) -> Gap | None: ...

    def nearest(self, time: datetime) -> Entry: ...

    def stretch(self, wanted: TimeRange) -> ClockStretch: ...

    def between(self, start: datetime | None, end: datetime | None) -> Iterator[Entry]: ...

    def run(self, entry: Entry) -> Run | None: ...

    def usages(self, entry: Entry) -> Usages | None: ...

    def counts(self, entry: Entry) -> Counts | None: ...

    def cpu_count(self, counts: Counts) -> int | None: ...

    def profile(self, entries: Sequence[Entry], fits: TaskTest) -> Profile:
        """Sums intervals of one run. Only the threads that fit remain, but the totals are of all."""


def fitting(
    threads: Iterable[ThreadUsage], known: Mapping[int, Process], fits: TaskTest
) -> list[ThreadUsage]:
    return [each for each in threads if fits(each, process_of(each, known.get(each.process)))]


class HistoryStore:
    def __init__(self, path: str) -> None:
        self._history = history = History(path)
        self.first, self.last, self.nearest = history.first, history.last, history.nearest
        self.between, self.counts, self.gap = history.between, history.counts, gap_between

    @property
    def notes(self) -> list[str]:
        return self._history.notes

    def neighbour(self, entry: Entry, step: int) -> Entry | None:
        return self._history.after(entry) if step > 0 else self._history.before(entry)

    def stretch(self, wanted: TimeRange) -> ClockStretch:
        return on_the_clock(wanted, self.first().start, self.last().end)

    def run(self, entry: Entry) -> Run | None:
        own = self._history.recording(entry)
        return Run(own.facts.run, own.target, own.schema, own.facts.interval_seconds) if own else None

    def usages(self, entry: Entry) -> Usages | None:
        if recording := self._history.recording(entry):
            with self._history.leaving_out(entry.file), decoding(recording.path):
                brief = recording.brief(entry.position)
                tasks = list(map(recording.names.__getitem__, brief.tasks))
                return Usages(tasks, brief.usages, brief.cpus.values())
        return None

    def cpu_count(self, counts: Counts) -> int | None:
        return len(counts.cpus)

    def profile(self, entries: Sequence[Entry], fits: TaskTest) -> Profile:
        def kept(tasks: Sequence[tuple[ThreadUsage, Process]], _: object) -> set[int]:
            return {thread.thread for thread, process in tasks if fits(thread, process)}

        seconds = sum(each.head.seconds for each in entries)
        if profile := stretch_profile(self._history, entries, seconds, Grouping("process"), kept):
            return profile
        raise UsageError("; ".join(["this interval can no longer be read", *self.notes[-1:]]))
