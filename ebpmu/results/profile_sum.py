"""Adds the consecutive parts of a trace up to one profile."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

from ebpmu.model.frames import Frame
from ebpmu.model.grouping import TopologyScope
from ebpmu.results.counts_sum import CountsSum
from ebpmu.results.histogram import Histogram
from ebpmu.results.profile import Bin, Profile, Tick
from ebpmu.results.series import OF_SAMPLES, Series, added, bytes_after_first_row, renumbered
from ebpmu.results.spans import add_spans
from ebpmu.results.timeline import extend_timeline, recounted

MOST_ENDED_THREADS = 2000
MOST_TICKS = 1000
MOST_SERIES_BYTES = 128 << 20
_SHORTEST_JOINED_SECONDS = 0.2
_CACHED_SERIES = 4096


class ProfileSum:
    def __init__(self, first: Profile, is_bounded: bool = True) -> None:
        """If it is bounded, it merges the ended threads and the steps that are past the limits."""
        self._counts, self._histogram = CountsSum(MOST_ENDED_THREADS if is_bounded else None), Histogram()
        self._is_bounded = is_bounded
        self._taken: tuple[list[Frame], list[Bin]] | None = None
        """The last `whole` has the samples. They go back into the histogram only if another part comes."""
        self._timeline: list[Tick] = []
        self._cpu_steps: dict[TopologyScope, Series] = {}
        self._width = len(first.counts.schema.empty)
        self._seconds = self._step_seconds = 0.0
        self._series_bytes = 0
        self._sections = {name: section.new_sum() for name, section in first.sections.items()}
        self.add(first)

    def add(self, part: Profile) -> None:
        """Adds the part's amounts. All else, such as the notes, replaces what earlier parts said."""
        counts, self._latest = part.counts, part
        numbers = extend_timeline(self._timeline, part.timeline, self._step_seconds)
        moved_usage = _mover(self._width, numbers)
        threads = [each._replace(steps=moved_usage(each.steps)) for each in counts.threads]
        self._counts.add(
            threads, counts.processes, counts.cpus, Counter(counts.lost), counts.missed_switch_ns
        )
        for place, series in counts.cpu_steps.items():
            earlier, width = self._cpu_steps.get(place, b""), 3 * self._width
            self._cpu_steps[place] = added(earlier, renumbered(series, width, numbers), width)
        if self._taken:
            self._histogram.merge(*self._taken)
            self._taken = None
        self._histogram.merge(part.frames, part.bins, _mover(OF_SAMPLES, numbers))
        if part.earlier:
            add_spans(self._histogram, self._timeline, part.earlier)
        for name, section in part.sections.items():
            self._sections[name].merge(section)
        self._seconds += counts.seconds
        if self._is_bounded:
            self._bound_steps(part)
        sections, before = self._sections.values(), self._counts.processes
        if moved := self._counts.merge_ended(
            lambda: {thread for each in sections for thread in each.threads()}
        ):
            self._histogram.merge_threads(moved)
            left = {each.pid for each in self._counts.processes.values()}
            pids = {each.pid for each in before.values() if each.pid and each.pid not in left}
            for total in sections:
                total.merge_processes(pids)

    def _bound_steps(self, latest: Profile) -> None:
        """Doubles the length of the steps while they are too many or take too much memory."""
        while len(self._timeline) > MOST_TICKS:
            self._double_steps()
        counts = latest.counts
        self._series_bytes += sum(len(bin_.steps) for bin_ in latest.bins)
        self._series_bytes += sum(len(each.steps) for each in counts.threads)
        self._series_bytes += sum(map(len, counts.cpu_steps.values()))
        # That sum is too high, but measuring takes a pass over everything, so it has to be rare.
        if self._series_bytes > MOST_SERIES_BYTES:
            while (size := self._measured_bytes()) > MOST_SERIES_BYTES // 2:
                self._double_steps()
            self._series_bytes = size

    def _measured_bytes(self) -> int:
        return (
            sum(bytes_after_first_row(steps, OF_SAMPLES) for steps in self._histogram.all_steps())
            + sum(bytes_after_first_row(each.steps, self._width) for each in self._counts.threads)
            + sum(bytes_after_first_row(steps, 3 * self._width) for steps in self._cpu_steps.values())
        )

    def _double_steps(self) -> None:
        self._step_seconds = max(2 * self._step_seconds, _SHORTEST_JOINED_SECONDS)
        ticks, self._timeline = self._timeline, []
        numbers = extend_timeline(self._timeline, ticks, self._step_seconds)
        self._histogram.change_steps(_mover(OF_SAMPLES, numbers))
        self._counts.change_steps(_mover(self._width, numbers))
        for place, series in self._cpu_steps.items():
            self._cpu_steps[place] = renumbered(series, 3 * self._width, numbers)

    @property
    def stacks(self) -> int:
        """Tells how many different stacks it holds."""
        return len(self._taken[1] if self._taken else self._histogram)

    def whole(self) -> Profile:
        self._taken = self._taken or self._histogram.take()
        total, (frames, bins) = self._counts, self._taken
        counts = replace(
            self._latest.counts,
            seconds=self._seconds,
            lost=dict(total.lost),
            threads=total.threads,
            processes=dict(total.processes),
            cpus=dict(total.cpus),
            cpu_steps=dict(self._cpu_steps),
            missed_switch_ns=total.missed_switch_ns,
        )
        return replace(
            self._latest,
            counts=counts,
            timeline=recounted(self._timeline, counts)
            if self._step_seconds and counts.cpu_steps
            else list(self._timeline),
            frames=frames,
            bins=bins,
            earlier=(),
            sections={name: total.contents() for name, total in self._sections.items()},
        )


def _mover(width: int, numbers: list[int]) -> Callable[[Series], Series]:
    return lru_cache(_CACHED_SERIES)(lambda series: renumbered(series, width, numbers))
