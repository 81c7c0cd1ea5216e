"""Draws each sampled event's exact counts over time in one line, from which to choose a `--time`."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import pairwise
from operator import attrgetter

from ebpmu.analysis.hotspots import sampled_events
from ebpmu.exporters.text.formatting import sparkline
from ebpmu.exporters.text.layout import fit
from ebpmu.model.waits import RUN_QUEUE_EVENT
from ebpmu.results.profile import Profile, Tick
from ebpmu.results.recorded import stretch_text

_FEWEST_STEPS, _FEWEST_OF_A_HISTORY, _MOST_BARS = 20, 4, 60
_NAME_ROOM, _TIMES_ROOM = 20, 22
_Amount = Callable[[Tick], int | None]


def timeline_lines(profile: Profile, width: int) -> list[str]:
    ticks, history = profile.timeline, profile.history
    amounts = {name: amount for name, amount in _amounts(profile).items() if any(map(amount, ticks))}
    fewest = _FEWEST_OF_A_HISTORY if history else _FEWEST_STEPS
    if len(ticks) < fewest or not (amounts and profile.counts.cpu_steps):
        return []
    names = [fit(name, _NAME_ROOM) for name in amounts]
    room, start, end = max(map(len, names)), ticks[0].start_seconds, ticks[-1].end_seconds
    steps, first, last = len(ticks), f"{start:.1f}s", f"{end:.1f}s"
    if history:
        steps = round(steps * (end - start) / (profile.counts.seconds or 1))
        first, last = (text[-len("14:02:00") :] for text in stretch_text(*history[:2]).split(".."))
    bars = max(1, min(_MOST_BARS, steps, width - room - _TIMES_ROOM))
    middles = [start + (end - start) * (bar + 0.5) / bars for bar in range(bars)]
    return [
        f"{name:{room}}  {first} {sparkline(_rates(ticks, amount, middles))} {last}"
        for name, amount in zip(names, amounts.values(), strict=True)
    ]


def _amounts(profile: Profile) -> dict[str, _Amount]:
    """A history also shows its CPU time and its waits, since it may have no samples."""

    def count_of(event: str) -> _Amount:
        return lambda tick: tick.counts.get(event)

    amounts = {event: count_of(event) for event in sampled_events(profile)}
    if not profile.history:
        return amounts
    has_clock = any(each.unit == "ns" and each.name in amounts for each in profile.counts.events)
    cpu: dict[str, _Amount] = {} if has_clock else {"CPU": attrgetter("cpu_ns")}
    return cpu | amounts | {RUN_QUEUE_EVENT: count_of(RUN_QUEUE_EVENT)}


def _rates(ticks: Sequence[Tick], amount: _Amount, middles: list[float]) -> list[float | None]:
    """Gives each bar the steps that are nearest to it, or else the longer step in which it lies, if any."""
    edges = [(one + other) / 2 for one, other in pairwise(middles)]
    by_bar: list[list[Tick]] = [[] for _ in middles]
    for tick in ticks:
        by_bar[bisect_right(edges, tick.middle_seconds)].append(tick)
    ends, rates = [tick.end_seconds for tick in ticks], list[float | None]()
    for middle, own in zip(middles, by_bar, strict=True):
        if not own and (around := ticks[bisect_right(ends, middle)]).start_seconds <= middle + 1e-6:
            own = [around]
        own = [tick for tick in own if amount(tick) is not None]
        seconds = sum(tick.seconds for tick in own)
        rates.append(sum(amount(tick) or 0 for tick in own) / seconds if seconds else None)
    return rates
