"""Lays out the steps of a history for the page, which gives each gap a step of its own."""

from dataclasses import replace
from functools import cache, partial

from ebpmu.exporters.json import Document
from ebpmu.results.profile import Profile, Tick
from ebpmu.results.series import OF_SAMPLES, renumbered

_LEAST_GAP_SECONDS = 1e-3


def with_gap_steps(profile: Profile) -> tuple[Profile, Document | None]:
    """Returns a profile whose timeline and samples have those steps, and each step's times by the clock."""
    if not (history := profile.history):
        return profile, None
    timeline, numbers, gaps = list[Tick](), [], []
    times: list[list[str]] = []
    for tick in profile.timeline:
        ends = history.times_of(tick.start_seconds, tick.end_seconds)
        start, end = (each.astimezone().isoformat(timespec="milliseconds") for each in ends)
        if timeline and (missing := tick.start_seconds - timeline[-1].end_seconds) >= _LEAST_GAP_SECONDS:
            gaps.append(len(timeline))
            timeline.append(Tick(tick.start_seconds, missing, 0, {}))
            times.append([times[-1][1], start])
        numbers.append(len(timeline))
        timeline.append(tick)
        times.append([start, end])
    moved = cache(partial(renumbered, width=OF_SAMPLES, numbers=numbers))
    bins = [each._replace(steps=moved(each.steps)) for each in profile.bins] if gaps else profile.bins
    return replace(profile, timeline=timeline, bins=bins), {"times": times, "gaps": gaps}
