"""Sums each event's samples by function, and finds a function's hottest lines."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

from ebpmu.analysis.functions import Function, Functions
from ebpmu.model.frames import Frame
from ebpmu.model.grouping import grouped
from ebpmu.results.profile import Bin, Profile


@dataclass(frozen=True, slots=True)
class Hotspot:
    """A hotspot has the samples of one event in one function, without those in its callees."""

    label: str
    module: str
    samples: int
    weight: int
    share: float
    """It is a fraction of the event's sample weight."""
    function: Function
    bins: list[Bin]


Ranking = Callable[[Profile, str, Functions], list[Hotspot]]


def sampled_events(profile: Profile) -> list[str]:
    return [sampling.event for sampling in profile.sampling if sampling.reason is None]


def bins_of(profile: Profile, event: str) -> list[Bin]:
    return [bin_ for bin_ in profile.bins if bin_.event == event]


def samples_in(bins: Iterable[Bin]) -> int:
    return sum(bin_.samples for bin_ in bins)


def weight_of(bins: Iterable[Bin]) -> int:
    return sum(bin_.weight for bin_ in bins)


def sampled_frames(frames: Sequence[Frame]) -> Callable[[tuple[int, ...]], tuple[int, int]]:
    """Returns what finds a stack's sampled instruction, and its innermost Python frame or else that again."""
    in_python = {index for index, frame in enumerate(frames) if frame.kind == "python"}
    if not in_python:
        return itemgetter(0, 0)
    return lambda stack: (stack[0], next(filter(in_python.__contains__, stack), stack[0]))


def ranked_functions(profile: Profile, event: str, functions: Functions | None = None) -> list[Hotspot]:
    """Returns the hotspots, heaviest first. A caller that ranks several events can pass `functions`."""
    bins = bins_of(profile, event)
    return _ranked(functions or Functions(profile.frames), bins, weight_of(bins) or 1)


def ranked_python_functions(profile: Profile, event: str, functions: Functions) -> list[Hotspot]:
    """Gives each sample to its innermost Python function, since the instruction itself is native code."""
    return ranked_from(profile, event, functions, lambda frame: frame.kind == "python")


def ranked_from(
    profile: Profile,
    event: str,
    functions: Functions,
    fits: Callable[[Frame], bool],
    keeps_others: bool = False,
) -> list[Hotspot]:
    """Gives each sample to the innermost of its frames that fits. Shares are of all the event's samples."""
    if (
        not (fitting := {index for index, frame in enumerate(profile.frames) if fits(frame)})
        and not keeps_others
    ):
        return []
    bins, shortened = bins_of(profile, event), []
    for bin_ in bins:
        if (innermost := next(filter(fitting.__contains__, bin_.stack), None)) is not None:
            shortened.append(bin_._replace(stack=bin_.stack[bin_.stack.index(innermost) :]))
        elif keeps_others:
            shortened.append(bin_)
    return _ranked(functions, shortened, weight_of(bins) or 1)


def _ranked(functions: Functions, all_bins: list[Bin], total: int) -> list[Hotspot]:
    hotspots = []
    for number, bins in grouped(all_bins, lambda bin_: functions.of_frame[bin_.stack[0]]).items():
        own, weight = functions.all[number], weight_of(bins)
        hotspots.append(Hotspot(own.label, own.module, samples_in(bins), weight, weight / total, own, bins))
    return sorted(hotspots, key=lambda hotspot: (-hotspot.weight, hotspot.label, hotspot.module))


class Place(NamedTuple):
    inlined: str
    """It is the innermost function that is inlined there, or empty."""
    where: str
    """It is a source line, or else an offset into the function."""

    def __str__(self) -> str:
        return " ".join(filter(None, self))


def places_of(frames: list[Frame]) -> Iterator[Place]:
    """Yields where in their function the frames are, with an empty place where nothing tells it."""
    has_offsets = any(each.symbol_offset or (each.symbol and each.kind != "python") for each in frames)
    for frame in frames:
        where = frame.source_line or (f"+{frame.symbol_offset:#x}" if has_offsets else "")
        yield Place(frame.inlined[0].symbol if frame.inlined and where else "", where)


def hottest_places(profile: Profile, hotspot: Hotspot) -> list[tuple[Place, float]]:
    """Returns source lines, or else instructions, each with its fraction of the function's weight."""
    by_frame, weights = Counter[int](), Counter[Place]()
    for bin_ in hotspot.bins:
        by_frame[bin_.stack[0]] += bin_.weight
    places = places_of([profile.frames[index] for index in by_frame])
    for place, weight in zip(places, by_frame.values(), strict=True):
        if place.where:
            weights[place] += weight
    return [(place, weight / (hotspot.weight or 1)) for place, weight in weights.most_common()]
