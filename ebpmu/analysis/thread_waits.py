"""Sets each thread's time on and off the CPU side by side, with the places where it was blocked."""

import re
from collections import Counter
from collections.abc import Hashable
from functools import cache, partial
from itertools import takewhile
from typing import NamedTuple

from ebpmu.analysis.callers import THREAD_START
from ebpmu.analysis.functions import Functions
from ebpmu.analysis.hotspots import bins_of, weight_of
from ebpmu.analysis.switches import is_of_program
from ebpmu.model.counts import CPU_NS, ThreadUsage, latest_by_thread
from ebpmu.model.grouping import grouped
from ebpmu.model.waits import OFF_CPU_EVENT, RUN_QUEUE_EVENT
from ebpmu.results.profile import Bin, Profile
from ebpmu.results.scaling import count_at

_IDLE_SHARE = 0.01
"""A thread that could run for less than this part of its time is idle."""
_LEAST_PART = 0.1
"""A place needs this much of a thread's blocked time to set it apart from its namesakes."""
_NUMBER = re.compile(r"[0-9]+")
_LONGEST_PLACE = 5

Place = tuple[int, ...]
"""It has indexes into `Functions.all`: what a thread had called, and then its callers in the program."""


class ThreadWaits(NamedTuple):
    threads: list[ThreadUsage]
    """They are several if they are idle namesakes that wait in the same places, as in a pool."""
    cpu_ns: int
    run_queue_ns: int
    blocked_ns: int
    places: Counter[Place]
    """It has the sampled time that they were blocked in each."""


def thread_waits(profile: Profile, functions: Functions) -> list[ThreadWaits]:
    """Returns the busiest first. Blocked time would put the idle threads first."""
    positions = {event.canonical: at for event, at, _ in profile.counts.schema.layout.columns}
    bins = grouped(bins_of(profile, OFF_CPU_EVENT), lambda bin_: bin_.thread)
    latest, place_of = latest_by_thread(profile.counts.threads), cache(partial(_place, profile, functions))

    def places_of(own: list[Bin]) -> Counter[Place]:
        return Counter(
            {
                place: weight_of(each)
                for place, each in grouped(own, lambda bin_: place_of(bin_.stack)).items()
            }
        )

    singles = [
        ThreadWaits(
            [latest[thread]],
            sum(each.usage[CPU_NS] for each in usages),
            sum(count_at(each.usage, positions[RUN_QUEUE_EVENT]) or 0 for each in usages),
            sum(count_at(each.usage, positions[OFF_CPU_EVENT]) or 0 for each in usages),
            places_of(bins.get(thread, [])),
        )
        for thread, usages in grouped(profile.counts.threads, lambda each: each.thread).items()
    ]

    def kind_of(single: ThreadWaits) -> Hashable:
        (thread,), runnable_ns = single.threads, single.cpu_ns + single.run_queue_ns
        if runnable_ns >= _IDLE_SHARE * (runnable_ns + single.blocked_ns):
            return thread.thread
        least = _LEAST_PART * single.places.total()
        main_places = frozenset(place for place, weight in single.places.items() if weight >= least)
        return _NUMBER.sub("", thread.comm), main_places

    groups = [
        ThreadWaits(
            [each.threads[0] for each in alike],
            sum(each.cpu_ns for each in alike),
            sum(each.run_queue_ns for each in alike),
            sum(each.blocked_ns for each in alike),
            sum((each.places for each in alike), Counter()),
        )
        for alike in grouped(singles, kind_of).values()
    ]
    return sorted(groups, key=lambda each: -(each.cpu_ns + each.run_queue_ns) / len(each.threads))


def _place(profile: Profile, functions: Functions, stack: tuple[int, ...]) -> Place:
    """Returns the libc or kernel function that blocked, and then its Python callers, or else native ones."""
    frames = [(index, profile.frames[index]) for index in stack]
    own = [index for index, frame in frames if frame.kind == "python"] or [
        index for index, frame in frames if is_of_program(frame) and not THREAD_START.fullmatch(frame.label)
    ]
    if not own:
        return tuple(functions.of_frame[index] for index in stack[:_LONGEST_PLACE])
    # An interpreter's own helpers lie between the C library and a Python function.
    in_libc = [index for index, _ in takewhile(lambda each: not is_of_program(each[1]), frames)][-1:]
    called = stack[:1] if in_libc and profile.frames[in_libc[0]].kind == "kernel" else in_libc
    in_own = list(functions.calls(own))[: _LONGEST_PLACE - len(called)]
    return *(functions.of_frame[index] for index in called), *in_own
