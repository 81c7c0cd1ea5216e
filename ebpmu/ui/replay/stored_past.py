"""Gives the view the intervals of a store, narrowed to the tasks that the command line chose."""

from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import lru_cache

from ebpmu.analysis.filters.tasks import KINDS, choice_text
from ebpmu.analysis.filters.wall_clock import ClockStretch
from ebpmu.capture.history.index import Entry
from ebpmu.capture.intervals.tasks import process_of
from ebpmu.errors import UsageError
from ebpmu.model.counts import CPU_NS, CpuTotals, Process, ThreadUsage, sum_usage
from ebpmu.model.grouping import grouped
from ebpmu.model.losses import lacks_waits
from ebpmu.model.waits import NO_WAITS
from ebpmu.results.columns import Column, columns_of
from ebpmu.results.counts import Counts, Schema
from ebpmu.results.recorded import Gap, stretch_text
from ebpmu.results.row import RowData
from ebpmu.results.waits import RowWaits
from ebpmu.ui.past import Summary, summary_of
from ebpmu.ui.replay.store import Run, Store, fitting
from ebpmu.ui.row_tasks import TaskTest

_CACHED_SUMMARIES, _CACHED_SCHEMAS, _CACHED_TASKS = 1024, 4, 8192
_MOST_NOTES = 2


def _with_sleeping_processes(counts: Counts) -> dict[int, Process]:
    """A whole machine's history describes no process that slept throughout, so its leader names it."""
    members = {each.process: each for each in counts.sleepers}
    members |= {each.process: each for each in counts.sleepers if each.tid == each.pid}
    return {serial: process_of(each, None) for serial, each in members.items()} | counts.processes


def only_tasks(counts: Counts, fits: TaskTest) -> Counts:
    """Returns the interval as it would be had only these tasks been the target."""
    processes = _with_sleeping_processes(counts)
    threads, sleepers = (fitting(own, processes, fits) for own in (counts.threads, counts.sleepers))
    keys, empty = {each.key for each in threads}, counts.schema.empty
    cpus = {
        place: CpuTotals(
            counts.schema.layout.seen_at(None, sum_usage(empty, (t.usage for t in own))), empty, empty
        )
        for place, own in grouped(threads, lambda each: each.place).items()
    }
    # Where none of them ran, the places must still tell how finely tasks are kept.
    level = (counts.schema.by.task_key and counts.schema.by.scope) or "socket"
    unused = {place.widened_to(level): CpuTotals(empty, empty, empty) for place in counts.cpus}
    return replace(
        counts,
        processes=processes,
        schema=replace(counts.schema, whole_machine=False),
        threads=threads,
        sleepers=sleepers,
        unfiltered_cpu_ns=counts.unfiltered_cpu_ns or counts.sum_of("targets", "overflow").cpu_ns,
        unfiltered_threads=counts.unfiltered_threads or counts.threads,
        cpus=unused | cpus,
        delays={pair: ns for pair, ns in counts.delays.items() if pair[0].key in keys},
    )


def is_too_short(entry: Entry, run: Run) -> bool:
    """Tells whether an interval's rates say nothing. The first of a run lasts only milliseconds."""
    return not entry.head.number or entry.head.seconds < run.interval_seconds / 10


class StoredPast:
    """It is the `Past` of a replay. `tasks` has the filters by kind, and `stretch` is that of --time."""

    def __init__(
        self, store: Store, tasks: Mapping[str, Sequence[str]], stretch: ClockStretch | None
    ) -> None:
        self.store, self.tasks, self.stretch = store, tasks, stretch
        self.cpu_count: int | None = None
        """It is of the interval whose counts were last asked for."""
        self.fits: TaskTest = lru_cache(_CACHED_TASKS)(self._fits) if tasks else lambda *_: True
        self.columns_of: Callable[[Schema], dict[str, Column]] = lru_cache(_CACHED_SCHEMAS)(
            lambda schema: {column.key: column for column in columns_of(schema)}
        )
        self._summaries: dict[int, Summary] = {}

    def _fits(self, thread: ThreadUsage, process: Process) -> bool:
        return all(
            any(KINDS[kind].fits(thread, process, typed) for typed in choices)
            for kind, choices in self.tasks.items()
        )

    def _tests(self, also_fits: TaskTest | None) -> list[TaskTest]:
        return [*([self.fits] if self.tasks else []), *([also_fits] if also_fits else [])]

    def _remembered(self, entry: Entry) -> Summary | None:
        position = _position(entry)
        if found := self._summaries.pop(position, None) or self.summary(entry):
            self._summaries[position] = found
            if len(self._summaries) > _CACHED_SUMMARIES:
                del self._summaries[next(iter(self._summaries))]
        return found

    def summary(self, entry: Entry, also_fits: TaskTest | None = None) -> Summary | None:
        """Sums the chosen tasks, or those of them that also fit. Of the waits it has only the run queue."""
        if not ((run := self.store.run(entry)) and (own := self.store.usages(entry))):
            return None
        empty, layout = run.schema.empty, run.schema.layout
        pairs = list(zip(own.tasks, own.usages, strict=True))
        for test in self._tests(also_fits):
            pairs = [(task, usage) for task, usage in pairs if test(task[0], process_of(*task))]
        if self.tasks or also_fits:
            usage, idle_ns = layout.seen_at(None, sum_usage(empty, (each[:-1] for _, each in pairs))), 0
        else:
            parts = 3 if run.schema.whole_machine else 2
            usage = sum_usage(empty, (part for each in own.cpus for part in each[:parts]))
            idle_ns = sum(each.others[CPU_NS] for each in own.cpus) if run.schema.whole_machine else 0
        sums = (sum(each[-1] for _, each in pairs), *NO_WAITS[1:])
        waits = RowWaits(sums, has_losses=lacks_waits(entry.head.lost), has_quotas=run.schema.has_quotas)
        exits = {thread.process: each.comm for (thread, each), _ in pairs if each and each.exited}
        total = RowData(layout.with_losses(entry.head.lost, entry.head.seconds), usage, waits=waits)
        own_fields = entry.end, entry.head.seconds, total, idle_ns, array("Q", exits), tuple(exits.values())
        return Summary(_position(entry), *own_fields, self.columns_of(run.schema), run.name, entry)

    def summary_with_waits(self, entry: Entry, also_fits: TaskTest | None) -> Summary | None:
        if not (counts := self.store.counts(entry)):
            return None
        for test in self._tests(also_fits):
            counts = only_tasks(counts, test)
        return summary_of(counts, _position(entry))._replace(columns=self.columns_of(counts.schema))

    def summary_at(self, entry: Entry) -> Summary | None:
        return self._remembered(entry) if self.store.run(entry) else None

    def readable(self, find: Callable[[], Entry | None]) -> Summary | None:
        """Calls `find` until its interval can be read. Each failure leaves out a capture, so that ends."""
        while entry := find():
            if found := self.summary_at(entry):
                return found
        return None

    def opening(self) -> Summary | None:
        """Returns the first interval of the stretch that has rates, or without a start the last."""
        start, end, _ = self.stretch or ClockStretch(None, None)
        if start:
            found = self.readable(lambda: next(self.entries(), None))
        else:
            found = self.at(end - timedelta(microseconds=1)) if end else self.newest()
        if found and not self._has_rates(entry_of(found)):
            return self.neighbour(found, 1 if start else -1) or found
        return found

    def _has_rates(self, entry: Entry) -> bool:
        return bool((run := self.store.run(entry)) and not is_too_short(entry, run))

    def entries(self) -> Iterator[Entry]:
        """Yields those of the stretch. If it is shorter than an interval, it gets the one with its middle."""
        start, end, _ = self.stretch or ClockStretch(None, None)
        entries = self.store.between(start, end)
        if first := next(entries, None):
            yield first
            yield from entries
            return
        whole = stretch_text(self.store.first().start, self.store.last().end)
        middle = start + (end - start) / 2 if start and end else start or end or self.store.last().end
        if not (nearest := self.store.nearest(middle)).start <= middle <= nearest.end:
            near = f"the nearest interval ends at {nearest.end.astimezone():%F %T}"
            raise UsageError(
                f"nothing was recorded in the stretch of --time; the history has {whole}, and {near}"
            )
        yield nearest

    def newest(self) -> Summary | None:
        entry: Entry | None = self.store.last()
        while entry and not self.summary_at(entry):
            entry = self.store.neighbour(entry, -1)
        return self.summary_at(entry) if entry else None

    def neighbour(self, interval: Summary, step: int) -> Summary | None:
        return self.readable(lambda: self.store.neighbour(entry_of(interval), step))

    def skipped(self, interval: Summary, seconds: float) -> tuple[Summary | None, bool]:
        """Walks in the order of recording, whatever the clock did. Also returns whether it got that far."""
        entry, step, left = entry_of(interval), 1 if seconds > 0 else -1, abs(seconds)
        while other := self.store.neighbour(entry, step):
            gap = self.store.gap(*((entry, other) if step > 0 else (other, entry)))
            entry, left = other, left - other.head.seconds - (max(gap.seconds, 0) if gap else 0)
            if left < other.head.seconds / 2:
                break
        return self.summary_at(entry), other is not None

    def has_gap(self, one: Summary, other: Summary) -> bool:
        return bool(self.store.gap(*sorted((entry_of(one), entry_of(other)), key=_position)))

    def at(self, time: datetime) -> Summary | None:
        self.store.last()  # which finds the captures that are new
        return self.readable(lambda: self.store.nearest(time))

    def leading_to(self, interval: Summary) -> Iterator[Summary]:
        """A gap counts as one more interval. It has no rates, and nor has one that is too short for them."""
        yield interval
        later = entry_of(interval)
        while entry := self.store.neighbour(later, -1):
            if gap := self.store.gap(entry, later):
                yield interval._replace(seconds=abs(gap.seconds), exited=(), exited_names=(), columns={})
            if found := self._remembered(entry):
                yield found if self._has_rates(entry) else found._replace(columns={})
            later = entry

    def counts(self, interval: Summary) -> Counts:
        if counts := self.counts_at(entry_of(interval)):
            return counts
        raise UsageError("; ".join(["this interval can no longer be read", *self.store.notes[-1:]]))

    def counts_at(self, entry: Entry) -> Counts | None:
        if counts := self.store.counts(entry):
            self.cpu_count = self.store.cpu_count(counts)
        return only_tasks(counts, self.fits) if counts and self.tasks else counts

    def target(self, interval: Summary) -> str:
        run = self.store.run(entry_of(interval))
        return " in ".join(filter(None, (self.chosen, run and run.target)))

    @property
    def chosen(self) -> str:
        """Gives the filters in words."""
        return " and ".join(choice_text(kind, own) for kind, own in self.tasks.items())

    def gap_beside(self, entry: Entry, step: int) -> tuple[Gap, bool] | None:
        """Returns the gap before or after an interval, and whether a new run begins at its end."""
        if other := self.store.neighbour(entry, step):
            earlier, later = (entry, other) if step > 0 else (other, entry)
            if gap := self.store.gap(earlier, later):
                return gap, not later.head.number
        return None

    def remarks(self, interval: Summary) -> list[str]:
        sides = {
            "before": self.gap_beside(entry_of(interval), -1),
            "after": self.gap_beside(entry_of(interval), 1),
        }
        gaps = [f"{side} this interval {_gap_text(*found)}" for side, found in sides.items() if found]
        return [*gaps, *self.store.notes[-_MOST_NOTES:]]


def entry_of(interval: Summary) -> Entry:
    assert interval.entry
    return interval.entry


def _position(entry: Entry) -> int:
    return entry.file.number << 32 | entry.position


def _gap_text(gap: Gap, is_restart: bool) -> str:
    restart = "the exporter was restarted, and " if is_restart else ""
    if gap.seconds < 0:
        return f"{restart}the clock was set back, so {stretch_text(gap.end, gap.start)} came twice"
    return f"{restart}there is a gap of {gap.seconds:,.1f} s: {stretch_text(gap.start, gap.end)}"
