"""How long it takes to begin counting."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from threading import get_native_id

import ebpmu
from benchmarks.harness import EBPMU, WITH_TRACEFS, Figure, interleaved, wall_ms

_ROUNDS, _WILDCARD_ROUNDS = 31, 6


def _block_ms(open_block: Callable[[], AbstractContextManager[object]]) -> float:
    start = time.perf_counter()
    with open_block():
        pass
    return 1000 * (time.perf_counter() - start)


def _wildcard_figures() -> Iterator[Figure]:
    for pattern in "syscalls:sys_enter_*", "sched:*":
        stat = ["stat", "-e", pattern, "--", "true"]
        arms = {tool: partial(wall_ms, [*WITH_TRACEFS, tool, *stat]) for tool in (EBPMU, "perf")}
        ours, perfs = interleaved(dict(arms), _WILDCARD_ROUNDS).values()
        yield Figure(f"`stat -e '{pattern}' -- true`", ours, "`perf stat`", perfs, "ms")


def figures(_workload: str) -> Iterator[Figure]:
    times = interleaved(
        {
            "libbpf": partial(wall_ms, [EBPMU, "stat", "--", "true"]),
            "bcc": partial(wall_ms, [EBPMU, "stat", "--backend", "bcc", "--", "true"]),
            "perf": partial(wall_ms, ["perf", "stat", "--", "true"]),
            "python": partial(wall_ms, [sys.executable, "-c", "pass"]),
            "measure": partial(_block_ms, lambda: ebpmu.measure("page-faults")),
            "session": partial(_block_ms, lambda: ebpmu.Session("page-faults", tid=get_native_id())),
        },
        _ROUNDS,
    )
    yield Figure("`stat -- true`", times["libbpf"], "`perf stat`", times["perf"], "ms")
    yield Figure("`stat -- true`", times["libbpf"], "`python -c pass`", times["python"], "ms", "at most 5")
    yield Figure("`stat --backend bcc -- true`", times["bcc"], "`perf stat`", times["perf"], "ms")
    yield from _wildcard_figures()
    yield Figure("An empty `measure` block", times["measure"], "an empty `Session`", times["session"], "ms")
