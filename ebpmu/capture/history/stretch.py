"""Sums a stretch of a history into one profile, a capture at a time."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import groupby
from operator import attrgetter

from ebpmu.capture.damage import decoding
from ebpmu.capture.history.columns import StretchColumns, identity
from ebpmu.capture.history.coverage import Coverage
from ebpmu.capture.history.index import Entry, History, gap_between
from ebpmu.capture.history.part import Reading, TaskFilter, bins_of, counts_of
from ebpmu.capture.history.samples_sum import SamplesSum
from ebpmu.capture.intervals.recording import Recording
from ebpmu.errors import UsageError
from ebpmu.model.counts import CPU_NS, CpuTotals, Sampling
from ebpmu.model.grouping import Grouping, TopologyScope
from ebpmu.model.losses import Loss
from ebpmu.results.counts import Counts
from ebpmu.results.counts_sum import CountsSum
from ebpmu.results.profile import Profile, Selection, Tick
from ebpmu.results.profile_sum import MOST_ENDED_THREADS
from ebpmu.results.recorded import Gap, Recorded, time_option
from ebpmu.results.series import Series, totals_of
from ebpmu.results.timeline import recounted

STEPS = 240
"""A stretch has about so many steps at most, and one more for each capture."""
MOST_STACKS, MOST_SERIES_BYTES, MOST_RUNS = 1_000_000, 512 << 20, 1 << 14
_BYTES_A_ROW = 1000
# BPF counts forks in the bits below these, and has the CPU above them.
_FIRST_RUN_BIT = 34
NO_SAMPLES = (
    "the history has no samples here, and so no functions; `ebpmu export --record` takes them with --profile"
)


class TargetChangeError(UsageError):
    def __init__(self, message: str, entry: Entry) -> None:
        super().__init__(message)
        self.entry = entry
        """It is the first interval of the later target."""


def stretch_profile(
    history: History, entries: Iterable[Entry], seconds: float, by: Grouping, tasks: TaskFilter | None = None
) -> Profile | None:
    """Returns the sum of these intervals, which last about `seconds`, unless none can be read.

    With `tasks` it has only their threads and samples, but the totals and the timeline are still of all.
    """
    total: _StretchSum | None = None
    for file, group in groupby(entries, attrgetter("file")):
        own, samples = list(group), None
        if recording := history.recording(own[0]):
            with history.leaving_out(file), decoding(recording.path):
                samples = recording.samples()
        if recording and samples:
            if total and total.last:
                total.require_same_target(samples, own[0])
            else:
                total = _StretchSum(recording, seconds / STEPS, by, tasks)
            with history.leaving_out(file), decoding(recording.path):
                total.add(recording, own)
            total.require_room()
    return total.whole(history.notes) if total and total.last else None


class _StretchSum:
    def __init__(self, first: Recording, step_seconds: float, by: Grouping, tasks: TaskFilter | None) -> None:
        self._step_seconds, self._by, self._tasks = step_seconds, by, tasks
        # Waits are not kept by CPU.
        self._columns = StretchColumns(first.schema.layout, has_run_queue=bool(by.task_key))
        # Whether a process runs on this machine now says nothing about the past.
        self._counts = CountsSum(MOST_ENDED_THREADS, is_gone=lambda _: False)
        self._samples, self._counted, self._sampled = SamplesSum(), Coverage(), Coverage()
        self._latest, self._schema = first.samples(), first.schema
        self._has_stacks, self._rates = True, dict[str, dict[Sampling, None]]()
        self._runs: dict[str, int] = {}
        self._timeline: list[Tick] = []
        self._cpu_steps: dict[TopologyScope, list[Series]] = {}
        self._gaps, self._offsets, self._start = list[Gap](), [0.0], first.start
        self._all_cpu_ns = self._all_samples = 0
        self.last: Entry | None = None

    def require_same_target(self, capture: Profile, entry: Entry) -> None:
        if self.last and capture.target != self._latest.target:
            raise TargetChangeError(
                f"at {entry.start.astimezone():%F %T} the history's target changes from "
                f"{self._latest.target} to {capture.target}, and the two cannot be summed; "
                f"choose a stretch on one side, such as {time_option(self._start, self.last.end)}",
                entry,
            )

    def require_room(self) -> None:
        size = sum(len(each.steps) + _BYTES_A_ROW for each in self._counts.threads)
        for amount, most, what in (
            (len(self._samples), MOST_STACKS, f"{MOST_STACKS:,} different stacks"),
            (size, MOST_SERIES_BYTES, f"{MOST_SERIES_BYTES >> 20} MiB of counts"),
            (len(self._runs) + 1, MOST_RUNS, f"{MOST_RUNS - 1:,} runs of the exporter"),
        ):
            if self.last and amount > most:
                raise UsageError(
                    f"{time_option(self._start, self.last.end)} already has more than {what}; "
                    "choose a shorter stretch, or add a filter such as --pod or --comm"
                )

    def add(self, recording: Recording, entries: Sequence[Entry]) -> None:
        """Changes nothing if the capture turns out to be damaged."""
        capture, layout = recording.samples(), recording.schema.layout
        steps = dict(enumerate(self._steps_of(entries, recording), len(self._timeline)))
        run = self._runs.get(recording.facts.run, len(self._runs))
        level = self._by.scope or (self._by.task_key and recording.schema.by.scope) or "socket"
        reading = Reading(recording, steps, self._columns.converter(layout), level, run << _FIRST_RUN_BIT)
        part, names = counts_of(reading, self._tasks, bool(self._by.task_key)), self._columns.names(layout)
        bins, all_samples = bins_of(reading, names, {each.thread for each in part.threads})

        self._runs[recording.facts.run] = run
        self._all_samples += all_samples
        self._extend_timeline(entries, steps.values())
        self._counts.add(part.threads, part.processes, {}, Counter())
        for head in (entry.head for entry in entries):
            self._counts.lost.update(head.lost)
            self._counts.missed_switch_ns += head.missed_switch_ns
            self._all_cpu_ns += head.usage[CPU_NS]
        for scope, series in part.cpu_steps.items():
            self._cpu_steps.setdefault(scope, []).append(series)
        self._samples.add(capture, bins, recording.start)
        self._samples.merge_threads(self._counts.merge_ended())
        self._note_events(capture, names, entries[0].start, entries[-1].end)
        if not recording.schema.by.has_scopes_of(self._schema.by):
            self._schema = replace(self._schema, by=recording.schema.by)
        if recording.schema.why_no_cgroups:
            self._schema = replace(self._schema, why_no_cgroups=recording.schema.why_no_cgroups)
        self._latest = replace(capture, frames=(), bins=(), code=())

    def _steps_of(self, entries: Sequence[Entry], recording: Recording) -> Iterator[range]:
        """The first interval of a run lasts only milliseconds, and so joins the next."""
        least = max(
            self._step_seconds - recording.facts.interval_seconds / 2, recording.facts.interval_seconds / 2
        )
        first, seconds = entries[0].position, 0.0
        for entry in entries:
            seconds += entry.head.seconds
            if seconds >= least or entry is entries[-1]:
                yield range(first, entry.position + 1)
                first, seconds = entry.position + 1, 0.0

    def _extend_timeline(self, entries: Sequence[Entry], steps: Iterable[range]) -> None:
        end = self._timeline[-1].end_seconds if self._timeline else 0.0
        if not self.last:
            self._start = entries[0].start
        elif gap := gap_between(self.last, entries[0]):
            end += max(gap.seconds, 0)
            self._gaps.append(gap)
            self._offsets.append(end)
        for indexes in steps:
            seconds = sum(entries[index - entries[0].position].head.seconds for index in indexes)
            end += seconds
            self._timeline.append(Tick(end, seconds, 0, {}))
        self.last = entries[-1]

    def _note_events(self, capture: Profile, names: dict[str, str], start: datetime, end: datetime) -> None:
        keys = {each.event.name: identity(each) for each in capture.counts.schema.layout.counted}
        taken = [each for each in capture.sampling if not each.reason and each.event in keys]
        self._counted.add({key: name for name, key in keys.items()}, start, end)
        self._sampled.add({keys[each.event]: each.event for each in taken}, start, end)
        self._has_stacks &= capture.has_stacks
        for each in taken:
            if each.event in names:
                self._rates.setdefault(names[each.event], {})[each] = None

    def _sampling(self, events: Iterable[tuple[str, Hashable]]) -> list[Sampling]:
        complete = self._sampled.complete
        sampled = {name for name, key in events if key in complete}
        return [
            Sampling(
                name, None, " or ".join(dict.fromkeys(each.rate for each in own)), list(own)[-1].precision
            )
            for name, own in self._rates.items()
            if name in sampled
        ]

    def whole(self, left_out: Sequence[str]) -> Profile:
        assert self.last
        total, width = self._counts, self._columns.width
        layout = self._columns.layout(self._counted.complete)
        schema = replace(self._schema, layout=layout, empty=(0,) * width, has_waits=False)
        cpu_steps = {scope: b"".join(parts) for scope, parts in self._cpu_steps.items()}
        sums = {scope: totals_of(series, 3 * width) for scope, series in cpu_steps.items()}
        cpus = {scope: CpuTotals.of_joined(own) for scope, own in sums.items()}
        seconds = sum(tick.seconds for tick in self._timeline)
        # A profile does not say who delayed whom, and so lacks nothing by that loss.
        lost = {cause: times for cause, times in total.lost.items() if cause != Loss.DELAYS_MAP_FULL}
        counts = Counts(self.last.end, seconds, lost, schema, total.threads, total.processes, cpus, cpu_steps)

        sampling = self._sampling((each.event.name, identity(each)) for each in layout.counted)
        sampled, (frames, bins, code, notes) = {each.event for each in sampling}, self._samples.take()
        partial = self._sampled.notes("samples")
        refused = [each for each in self._latest.sampling if each.reason and each.event not in sampled]
        remarks = [*left_out, *self._counted.notes("counts"), *partial, *counts.merge_notes]
        remarks += [f"cannot sample {each.event}: {each.reason}" for each in refused]
        remarks += [] if sampling or partial or refused else [NO_SAMPLES]
        recorded = Recorded(
            self._start, self.last.end, tuple(self._gaps), tuple(self._offsets), tuple(remarks)
        )
        return replace(
            self._latest,
            counts=replace(counts, missed_switch_ns=self._counts.missed_switch_ns),
            timeline=recounted(self._timeline, counts),
            sampling=sampling,
            has_stacks=self._has_stacks and bool(sampling),
            frames=frames,
            bins=[each for each in bins if each.event in sampled],
            code=code,
            notes=notes,
            is_complete=True,
            sections={},
            selection=Selection(run_cpu_ns=self._all_cpu_ns, run_samples=self._all_samples, history=recorded),
        )
