"""Keeps the samples and counts of a stretch of time."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from functools import cache

from ebpmu.analysis.filters.time_range import TimeRange, time_of_day
from ebpmu.errors import UsageError
from ebpmu.model.counts import CpuTotals
from ebpmu.results.counts import Counts
from ebpmu.results.profile import Bin, Profile, Selection, Stretch, Tick
from ebpmu.results.series import OF_SAMPLES, Series, totals_of, within

_OF_AN_OLDER_RELEASE = (
    "--time cannot cut this capture, since the release that recorded it summed its samples and rows "
    "over the whole run; trace again"
)


def in_time(profile: Profile, wanted: TimeRange) -> Profile:
    """Keeps whole steps, so each end moves to the nearest boundary between two."""
    counts, timeline = profile.counts, profile.timeline
    if not counts.cpu_steps:
        raise UsageError(_OF_AN_OLDER_RELEASE)
    if (by := counts.schema.by).lacks_scope_in(counts.cpu_steps):
        raise UsageError(f"--time with rows by {by} needs a capture from `ebpmu trace --by {by}`")
    first, last = timeline[0].start_seconds, timeline[-1].end_seconds
    began = counts.time - timedelta(seconds=last)
    start, end = wanted.seconds(began, first, last)
    if start >= last or end <= first or start >= end:
        problem = "ends before it begins" if first < end <= start < last else "is outside the capture"
        clock = f"{time_of_day(began, first)}..{time_of_day(began, last)}"
        raise UsageError(
            f"--time {wanted.typed} {problem}; the capture covers {first:.2f}s..{last:.2f}s, "
            f"which is {clock} on {counts.time.astimezone():%F}"
        )
    steps = _nearest_steps(timeline, start, end)
    ticks, bins = timeline[steps.start : steps.stop], _bins_in(profile.bins, steps)
    cut = replace(
        _counts_in(counts, steps, {bin_.thread for bin_ in bins}),
        time=counts.time - timedelta(seconds=last - ticks[-1].end_seconds),
        seconds=sum(tick.seconds for tick in ticks),
    )
    stretch, earlier = (
        Stretch(ticks[0].start_seconds, ticks[-1].end_seconds),
        profile.selection or Selection(),
    )
    history = earlier.history and earlier.history.within(*stretch)
    selection = earlier._replace(time=stretch, kept_shares={}, history=history)
    cut = replace(cut, time=history.end) if history else cut
    return replace(profile, counts=cut, timeline=ticks, bins=bins, selection=selection)


def _nearest_steps(timeline: Sequence[Tick], start: float, end: float) -> range:
    found = [at for at, tick in enumerate(timeline) if start <= tick.middle_seconds < end]
    # A stretch that is shorter than a step gets the step that has its middle.
    found = found or [sum(tick.end_seconds < (start + end) / 2 for tick in timeline[:-1])]
    return range(found[0], found[-1] + 1)


def _bins_in(bins: Sequence[Bin], steps: range) -> list[Bin]:
    @cache
    def cut(series: Series) -> tuple[int, int, Series] | None:
        if not (kept := within(series, OF_SAMPLES, steps)):
            return None
        samples, weight = totals_of(kept, OF_SAMPLES)
        return samples, weight, kept

    return [Bin(*bin_[:4], *amounts) for bin_ in bins if (amounts := cut(bin_.steps))]


def _counts_in(counts: Counts, steps: range, sampled: set[int]) -> Counts:
    width = len(counts.schema.empty)
    cut = [(each, within(each.steps, width, steps)) for each in counts.threads]
    # A sample can come one step before or after its thread's counts, and needs that thread's name.
    only_sampled = sampled.difference(each.thread for each, series in cut if series)
    threads = [
        each._replace(usage=totals_of(series, width), steps=series)
        for each, series in cut
        if series or each.thread in only_sampled
    ]
    cpu_steps = {place: within(series, 3 * width, steps) for place, series in counts.cpu_steps.items()}
    sums = {place: totals_of(series, 3 * width) for place, series in cpu_steps.items()}
    cpus = {place: CpuTotals.of_joined(own) for place, own in sums.items()}
    processes = {each.process: counts.processes[each.process] for each in threads}
    return replace(counts, threads=threads, processes=processes, cpus=cpus, cpu_steps=cpu_steps)
