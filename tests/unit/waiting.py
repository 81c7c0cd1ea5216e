"""Intervals with given waits."""

from dataclasses import replace

from ebpmu.model import waits
from ebpmu.model.counts import Process, Task
from tests.unit.intervals import CPU, interval_of

MS = 10**6
STRANGER = Task(9, 9, 9, 9, "stranger", "/", CPU, None, Process(9, "stranger", "/", False))


def sums_of(ended_ns=(), **milliseconds):
    """Takes the names of the positions in model/waits.py, in lower case and without `_ns`."""
    sums = list(waits.NO_WAITS)
    for name, value in milliseconds.items():
        sums[getattr(waits, f"{name.upper()}_NS")] = value * MS
    for ns in ended_ns:
        sums[waits.ENDED_NS] += ns
        sums[waits.FIRST_BUCKET + sum(ns >= end for end in waits.BUCKET_ENDS_NS)] += 1
    return tuple(sums)


def with_waits(counts, delays_ms=None, **sums):
    """`delays_ms` goes by the names of the waiter and the holder, of which `stranger` is no target."""
    threads = [each._replace(waits=sums.get(each.comm, waits.NO_WAITS)) for each in counts.threads]
    tasks = {each.comm: Task(*each[:2], *each[4:9]) for each in threads} | {"stranger": STRANGER}
    delays = {(tasks[one], tasks[other]): ms * MS for (one, other), ms in (delays_ms or {}).items()}
    return replace(counts, schema=replace(counts.schema, has_waits=True), threads=threads, delays=delays)


def noisy_interval(event="LLC_MISSES"):
    return with_waits(
        interval_of([event], victim=[(2000, 1)], hog=[(7_000_000, 1)], capped=[(30, 1)]),
        {("victim", "hog"): 300, ("victim", "stranger"): 60, ("hog", "victim"): 50},
        victim=sums_of([2 * MS] * 99 + [200 * MS] * 2, run_queue=400, own=40, blocked=2500),
        hog=sums_of([50 * MS], run_queue=50, estimated=10),
        capped=sums_of(run_queue=700, throttled=700),
    )
