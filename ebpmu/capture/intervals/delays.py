"""Keeps the larger delays of a thread by name, and the others only by where their holders were."""

from heapq import nlargest
from operator import itemgetter

from ebpmu.model.counts import Container, Delays, Process, Task

LEAST_NAMED_NS, MOST_NAMED = 1_000_000, 8
SAME_PROCESS, SAME_CGROUP, SAME_CONTAINER, OTHER_CONTAINER, HOST, KINDS = range(6)
OTHERS = "[others]"
_OTHER_PROCESSES = Process(None, OTHERS, None, exited=False)


def _kind(waiter: Task, holder: Task) -> int:
    if waiter.cgroup == holder.cgroup:
        return SAME_PROCESS if waiter.process == holder.process else SAME_CGROUP
    if not holder.container:
        return HOST
    return (
        SAME_CONTAINER
        if waiter.container and waiter.container[:3] == holder.container[:3]
        else OTHER_CONTAINER
    )


def split_delays(delays: Delays) -> tuple[list[tuple[Task, Task, int]], dict[Task, list[int]]]:
    """Returns the delays that keep their holder, and each waiter's other time by kind."""
    large: dict[Task, list[tuple[Task, Task, int]]] = {}
    small: dict[Task, list[int]] = {}
    for (waiter, holder), ns in delays.items():
        small.setdefault(waiter, [0] * KINDS)[_kind(waiter, holder)] += ns
        if ns >= LEAST_NAMED_NS:
            large.setdefault(waiter, []).append((waiter, holder, ns))
    named = [delay for own in large.values() for delay in nlargest(MOST_NAMED, own, key=itemgetter(2))]
    for waiter, holder, ns in named:
        small[waiter][_kind(waiter, holder)] -= ns
    return named, small


def stand_in(waiter: Task, kind: int) -> Task:
    """Returns a holder for the time of one kind, which has the same cause as those that it stands for."""
    process, cgroup = (
        waiter.process if kind == SAME_PROCESS else 0,
        waiter.cgroup if kind <= SAME_CGROUP else OTHERS,
    )
    containers = {OTHER_CONTAINER: Container(None, None, OTHERS, None), HOST: None}
    container = containers.get(kind, waiter.container)
    return Task(0, process, None, None, OTHERS, cgroup, waiter.place, container, _OTHER_PROCESSES)
