"""Gives the steps of a trace's capture as the intervals of a replay."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from ebpmu.analysis.filters.stretch import in_time
from ebpmu.analysis.filters.time_range import Offset, TimeRange
from ebpmu.analysis.filters.wall_clock import ClockStretch
from ebpmu.capture.history.files import HistoryFile
from ebpmu.capture.history.index import Entry
from ebpmu.capture.intervals.rows import Head
from ebpmu.capture.reading import read_capture
from ebpmu.errors import UsageError
from ebpmu.model.counts import add_usage, latest_by_thread
from ebpmu.model.losses import loss_lines
from ebpmu.model.waits import NO_WAITS
from ebpmu.results.counts import Counts
from ebpmu.results.profile import Profile, Tick
from ebpmu.results.recorded import Gap
from ebpmu.results.series import row_struct, rows_of, summed, totals_of, within
from ebpmu.ui.replay.store import Run, Usages, fitting
from ebpmu.ui.row_tasks import TaskTest


class TraceStore:
    def __init__(self, path: str) -> None:
        self._profile = profile = read_capture(path)
        counts, self._width = profile.counts, len(profile.counts.schema.empty)
        if not (counts.cpu_steps and profile.timeline):
            raise UsageError(
                f"{path!r} has no steps to replay, since its rows were summed over the whole run, as older "
                "releases do; `ebpmu report` shows it"
            )
        # A step does not know when its losses came.
        self.notes = [f"in the whole trace, {line}" for line in loss_lines(counts.lost)]
        schema = replace(counts.schema, has_waits=False)
        self._whole = replace(counts, schema=schema, lost={}, missed_switch_ns=0)
        self._began = counts.time - timedelta(seconds=profile.timeline[-1].end_seconds)
        self._run = Run("", profile.target, schema, counts.seconds / len(profile.timeline))
        self._entries = list(self._steps())
        size, self._last_steps = row_struct(self._width).size, dict[int, int]()
        self._spans = [
            (
                next(rows_of(each.steps, self._width))[0],
                next(rows_of(each.steps[-size:], self._width))[0],
                each,
            )
            for each in counts.threads
            if each.steps
        ]
        self._last_of_process = dict[int, int]()
        for _, last, each in sorted(self._spans, key=lambda span: span[1]):
            self._last_steps[each.thread] = self._last_of_process[each.process] = last

    def _steps(self) -> Iterator[Entry]:
        width, file = self._width, HistoryFile(0, self._began)
        rows = rows_of(summed(self._whole.cpu_steps.values(), 3 * width), 3 * width)
        busy = {row[0]: add_usage(row[1 : 1 + width], row[1 + width : -width]) for row in rows}
        for index, tick in enumerate(self._profile.timeline):
            usage = busy.get(index, self._whole.schema.empty)
            yield Entry(
                file, index, Head(index + 1, self._end_of(tick), tick.seconds, usage, NO_WAITS, {}, 0, 0)
            )

    def _end_of(self, tick: Tick) -> datetime:
        if history := self._profile.history:
            return history.times_of(tick.start_seconds, tick.end_seconds)[1]
        return self._began + timedelta(seconds=tick.end_seconds)

    def first(self) -> Entry:
        return self._entries[0]

    def last(self) -> Entry:
        return self._entries[-1]

    def neighbour(self, entry: Entry, step: int) -> Entry | None:
        return (
            self._entries[entry.position + step] if 0 <= entry.position + step < len(self._entries) else None
        )

    def gap(self, earlier: Entry, later: Entry) -> Gap | None:
        """Only a cut of a history has gaps."""
        gap = Gap(earlier.end, later.start)
        return gap if self._profile.history and abs(gap.seconds) > earlier.head.seconds / 10 else None

    def nearest(self, time: datetime) -> Entry:
        return min(reversed(self._entries), key=lambda each: max(each.start - time, time - each.end))

    def stretch(self, wanted: TimeRange) -> ClockStretch:
        steps, timeline = in_time(replace(self._profile, bins=()), wanted).timeline, self._profile.timeline
        first, last = (self._entries[timeline.index(steps[end])] for end in (0, -1))
        return ClockStretch(first.start, last.end)

    def between(self, start: datetime | None, end: datetime | None) -> Iterator[Entry]:
        return (each for each in self._entries if (start or each.start) <= each.middle <= (end or each.end))

    def run(self, entry: Entry) -> Run:
        return self._run

    def usages(self, entry: Entry) -> Usages:
        counts = self.counts(entry)
        tasks = [(each, counts.processes[each.process]) for each in counts.threads]
        return Usages(tasks, [(*each.usage, 0) for each in counts.threads], counts.cpus.values())

    def counts(self, entry: Entry) -> Counts:
        """A task that ended during the trace has exited only in its last step."""
        step, whole, width = entry.position, self._whole, self._width
        threads = [
            each._replace(
                usage=totals_of(own, width),
                steps=b"",
                exited=each.exited and self._last_steps[each.thread] == step,
            )
            for first, last, each in self._spans
            if first <= step <= last and (own := within(each.steps, width, range(step, step + 1)))
        ]
        processes = {
            serial: process._replace(exited=process.exited and self._last_of_process[serial] == step)
            for serial in {each.process for each in threads}
            if (process := whole.processes[serial])
        }
        totals = self._cut(replace(self._profile, counts=replace(whole, threads=[]), bins=()), [entry]).counts
        return replace(totals, time=entry.end, threads=threads, processes=processes)

    def _cut(self, profile: Profile, entries: Sequence[Entry]) -> Profile:
        first, last = (profile.timeline[entries[end].position] for end in (0, -1))
        return in_time(profile, TimeRange("", Offset(first.start_seconds), Offset(last.end_seconds)))

    def cpu_count(self, counts: Counts) -> int | None:
        """A step keeps no single CPUs."""
        return sum(place.cpu is not None for place in self._whole.cpus) or None

    def profile(self, entries: Sequence[Entry], fits: TaskTest) -> Profile:
        cut = self._cut(self._profile, entries)
        latest = latest_by_thread(cut.counts.threads).values()
        kept = {each.thread for each in fitting(latest, cut.counts.processes, fits)}
        threads = [each for each in cut.counts.threads if each.thread in kept]
        # Sections tell no times apart.
        return replace(cut, counts=replace(cut.counts, threads=threads), sections={})
