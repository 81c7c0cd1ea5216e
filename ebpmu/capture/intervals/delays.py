"""Bounds the delays of an interval: the large ones keep their holder, and the others keep their cause."""

from collections import Counter, defaultdict
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from ebpmu.model.counts import UNKNOWN_CONTAINER, Container, Delays, Process, Task

LEAST_NAMED_NS_A_SECOND, MOST_NAMED = 1_000_000, 20
SAME_PROCESS, SAME_CGROUP, SAME_CONTAINER, OTHER_CONTAINER, HOST, KINDS = range(6)
OTHERS = "[others]"
_OTHER_PROCESSES = Process(None, OTHERS, None, exited=False)

_Delay = tuple[Task, Task, int]
_ns_of = itemgetter(2)


class SplitDelays(NamedTuple):
    named: list[_Delay]
    """A holder without a serial number stands for the tasks of one name in a cgroup, or for all of them."""
    small: dict[object, list[int]]
    """It has the rest of each waiter's time by the kind of holder, under the waiter's key."""


def _kind(waiter: Task, holder: Task) -> int:
    if waiter.cgroup == holder.cgroup:
        return SAME_PROCESS if waiter.process == holder.process else SAME_CGROUP
    if not holder.container:
        return HOST
    is_own = waiter.container and waiter.container[:3] == holder.container[:3]
    return SAME_CONTAINER if is_own else OTHER_CONTAINER


def _many(holder: Task, comm: str) -> Task:
    return Task(0, 0, None, None, comm, holder.cgroup, holder.place, holder.container, _OTHER_PROCESSES)


def split_delays(delays: Delays, seconds: float) -> SplitDelays:
    """A holder is kept if it has a thousandth of the interval, and a twentieth of the waiter's delays.

    The rest is summed by the holder's name and cgroup, and then by its cgroup alone. Such a sum is kept if it
    has as much of the delays of the waiter's cgroup, since a crowd of small tasks is the usual neighbour.
    """
    by_waiter, by_cgroup = defaultdict[Task, list[_Delay]](list), defaultdict[str | None, list[_Delay]](list)
    for (waiter, holder), ns in delays.items():
        by_waiter[waiter].append((waiter, holder, ns))
    split, cgroup_ns = SplitDelays([], {}), Counter[str | None]()
    floor_ns = round(seconds * LEAST_NAMED_NS_A_SECOND)
    for waiter, own in by_waiter.items():
        total_ns = sum(map(_ns_of, own))
        least_ns = max(floor_ns, total_ns // MOST_NAMED)
        split.named.extend([delay for delay in own if delay[2] >= least_ns])
        by_cgroup[waiter.cgroup] += [delay for delay in own if delay[2] < least_ns]
        cgroup_ns[waiter.cgroup] += total_ns
    for cgroup, rest in by_cgroup.items():
        least_ns = max(floor_ns, cgroup_ns[cgroup] // MOST_NAMED)
        by_holding_cgroup = dict.fromkeys([holder.cgroup for _, holder, _ in rest], 0)
        for _, holder, ns in rest:
            by_holding_cgroup[holder.cgroup] += ns
        for keeps_comm in (True, False) if max(by_holding_cgroup.values(), default=0) >= least_ns else ():
            rest = _name_crowds(rest, least_ns, keeps_comm, split.named)
        for waiter, same in groupby(rest, itemgetter(0)):
            by_kind, unknown_ns = split.small.setdefault(waiter.key, [0] * KINDS), 0
            for _, holder, ns in same:
                if holder.container == UNKNOWN_CONTAINER and holder.cgroup != waiter.cgroup:
                    unknown_ns += ns
                else:
                    by_kind[_kind(waiter, holder)] += ns
            if unknown_ns:  # no kind has the cause `unknown`
                nowhere = waiter._replace(cgroup=None, container=UNKNOWN_CONTAINER)
                split.named.append((waiter, _many(nowhere, OTHERS), unknown_ns))
    return split


def _name_crowds(delays: list[_Delay], least_ns: int, keeps_comm: bool, named: list[_Delay]) -> list[_Delay]:
    """Adds the delays by a large enough crowd to `named`, and returns the others."""
    crowds, rest = defaultdict[tuple[str | None, str], list[_Delay]](list), list[_Delay]()
    for delay in delays:
        waiter, holder, _ = delay
        crowd = holder.cgroup, holder.comm if keeps_comm else OTHERS
        (rest if waiter.process == holder.process else crowds[crowd]).append(delay)
    for (_, comm), own in crowds.items():
        if sum(map(_ns_of, own)) < least_ns:
            rest += own
            continue
        sums = Counter[Task]()
        for waiter, _, ns in own:
            sums[waiter] += ns
        named += [
            (waiter, _many(own[0][1], comm)._replace(place=waiter.place), ns) for waiter, ns in sums.items()
        ]
    return rest


def stand_in(waiter: Task, kind: int) -> Task:
    """Returns an `[others]` holder for small delays, which keeps their cause except in rows by comm."""
    process = waiter.process if kind == SAME_PROCESS else 0
    cgroup = waiter.cgroup if kind <= SAME_CGROUP else OTHERS
    containers = {OTHER_CONTAINER: Container(None, None, OTHERS, None), HOST: None}
    container = containers.get(kind, waiter.container)
    return Task(0, process, None, None, OTHERS, cgroup, waiter.place, container, _OTHER_PROCESSES)
