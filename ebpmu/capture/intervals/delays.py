"""Bounds the delays of an interval: the large ones keep their holder, and the others keep their cause."""

from collections import Counter, defaultdict
from typing import NamedTuple

from ebpmu.model.counts import Container, Delays, Process, Task

LEAST_NAMED_NS, MOST_NAMED = 1_000_000, 20
SAME_PROCESS, SAME_CGROUP, SAME_CONTAINER, OTHER_CONTAINER, HOST, KINDS = range(6)
OTHERS = "[others]"
_OTHER_PROCESSES = Process(None, OTHERS, None, exited=False)

_Delay = tuple[Task, Task, int]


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


def _least_named_ns(delays: list[_Delay]) -> int:
    return max(LEAST_NAMED_NS, sum([ns for _, _, ns in delays]) // MOST_NAMED)


def _many(holder: Task, comm: str) -> Task:
    return Task(0, 0, None, None, comm, holder.cgroup, holder.place, holder.container, _OTHER_PROCESSES)


def split_delays(delays: Delays) -> SplitDelays:
    """A holder is kept if it has a millisecond, and a twentieth of the waiting thread's delays.

    The rest is summed by the holder's name and cgroup, and then by its cgroup alone. Such a sum is kept if it
    has as much of the delays of the waiter's cgroup, since a crowd of small tasks is the usual neighbour.
    """
    by_waiter, by_cgroup = defaultdict[Task, list[_Delay]](list), defaultdict[str | None, list[_Delay]](list)
    for (waiter, holder), ns in delays.items():
        by_waiter[waiter].append((waiter, holder, ns))
    split, cgroup_ns = SplitDelays([], {}), Counter[str | None]()
    for waiter, own in by_waiter.items():
        least_ns, rest = _least_named_ns(own), by_cgroup[waiter.cgroup]
        for delay in own:
            (split.named if delay[2] >= least_ns else rest).append(delay)
        cgroup_ns[waiter.cgroup] += sum([ns for _, _, ns in own])
    for cgroup, rest in by_cgroup.items():
        least_ns = max(LEAST_NAMED_NS, cgroup_ns[cgroup] // MOST_NAMED)
        for keeps_comm in (True, False) if cgroup_ns[cgroup] >= least_ns else ():
            rest = _name_crowds(rest, least_ns, keeps_comm, split.named)
        for waiter, holder, ns in rest:
            split.small.setdefault(waiter.key, [0] * KINDS)[_kind(waiter, holder)] += ns
    return split


def _name_crowds(delays: list[_Delay], least_ns: int, keeps_comm: bool, named: list[_Delay]) -> list[_Delay]:
    """Adds the delays by a large enough crowd to `named`, and returns the others."""
    crowds, rest = defaultdict[tuple[str | None, str], list[_Delay]](list), list[_Delay]()
    for delay in delays:
        waiter, holder, _ = delay
        crowd = holder.cgroup, holder.comm if keeps_comm else OTHERS
        (rest if waiter.process == holder.process else crowds[crowd]).append(delay)
    for (_, comm), own in crowds.items():
        if sum([ns for _, _, ns in own]) < least_ns:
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
    """Returns a holder for the time of one kind. It has their cause, in any rows but those by comm."""
    process = waiter.process if kind == SAME_PROCESS else 0
    cgroup = waiter.cgroup if kind <= SAME_CGROUP else OTHERS
    containers = {OTHER_CONTAINER: Container(None, None, OTHERS, None), HOST: None}
    container = containers.get(kind, waiter.container)
    return Task(0, process, None, None, OTHERS, cgroup, waiter.place, container, _OTHER_PROCESSES)
