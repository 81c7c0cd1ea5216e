"""The time that counting adds to a context switch."""

import os
import statistics
import subprocess
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial

from benchmarks.harness import EBPMU, USUAL_EVENTS, WITH_TRACEFS, Figure, added, interleaved, running
from ebpmu import measure

_READ_EVENTS = [
    f"{name}{mode}"
    for mode in ("", ":u")
    for name in ("page-faults", "minor-faults", "major-faults", "alignment-faults", "emulation-faults")
]
_HARDWARE_EVENTS = [
    f"{name}:{mode}" for mode in "uk" for name in ("cycles", "instructions", "branches", "branch-misses")
]
_QUIET_TRACEPOINTS = [
    *(f"sched:sched_process_{name}" for name in ("fork", "exec", "exit", "wait")),
    *("signal:signal_generate", "signal:signal_deliver", "task:task_newtask", "task:task_rename"),
]
_BUSY_TRACEPOINTS = "sched:sched_switch,sched:sched_waking,raw_syscalls:sys_enter,raw_syscalls:sys_exit"
READ_CASES = [
    *(("kinds of fault", _READ_EVENTS[:count]) for count in (1, 2, 4, 8)),
    *(("tracepoints that it does not hit", _QUIET_TRACEPOINTS[:count]) for count in (4, 8)),
    ("tracepoints that it hits", _BUSY_TRACEPOINTS.split(",")),
]
ROUNDS, _STORM_BURSTS = 41, 500
BURSTS, SWITCHES_A_BURST, _BEST_BURSTS = 20, 2000, 5


def per_switch_ns(
    workload: list[str],
    beside: list[str] | None = None,
    ready: bytes = b"measuring",
    wrap: Callable[[list[str]], list[str]] = list,
    count: int = BURSTS,
) -> float:
    """The best few of the last short bursts, since neighbours on the host only ever add time."""
    with running(beside, ready) if beside else nullcontext():
        command = wrap([*workload, str(count), str(SWITCHES_A_BURST)])
        bursts = subprocess.run(command, capture_output=True, check=True).stdout.split()
    return statistics.fmean(sorted(map(float, bursts[-BURSTS:]))[:_BEST_BURSTS])


def _compared(
    bare: list[str],
    events: str,
    cases: dict[str, tuple[list[str], str]],
    bursts: int = BURSTS,
    rounds: int = ROUNDS,
) -> Iterator[Figure]:
    """Each case has its flags for `stat` and its target."""
    stat = [EBPMU, "stat", "-e", events, "-o", os.devnull]
    arms = {
        "bare": partial(per_switch_ns, bare),
        "perf": partial(per_switch_ns, [*WITH_TRACEFS, "perf", "stat", "-e", events, "--", *bare]),
    }
    arms |= {work: partial(per_switch_ns, bare, [*stat, *flags]) for work, (flags, _) in cases.items()}
    times = interleaved({arm: partial(run, count=bursts) for arm, run in arms.items()}, rounds)
    for work, (_, target) in cases.items():
        yield Figure(work, added(times, work), "`perf stat`", added(times, "perf"), "ns", target)


def figures(workload: str) -> Iterator[Figure]:
    between_processes = {
        "Added to a switch, whole machine": ([], "at most 0.8"),
        "Added to a switch between bystanders": (["-p", str(os.getpid()), "--no-inherit"], "at most 0.3"),
    }
    yield from _compared([workload, "pingpong"], USUAL_EVENTS, between_processes)
    yield from _compared(
        [workload, "pingpong-threads"], USUAL_EVENTS, {"Added to a switch within a process": ([], "")}
    )


def read_figures(workload: str) -> Iterator[Figure]:
    cases = READ_CASES.copy()
    with measure() as probe:
        pass
    if probe.counts.get("instructions") is not None:
        cases += [("hardware events", _HARDWARE_EVENTS[:count]) for count in (1, 4, 8)]
    for kind, events in cases:
        work, target = f"Added to a switch with {len(events)} {kind}", "at most 1" * (len(events) >= 4)
        yield from _compared([workload, "pingpong"], ",".join(events), {work: ([], target)})


def fault_figures(workload: str) -> Iterator[Figure]:
    """Programs that run at each fault step aside after some drains, so the long runs show a storm's cost."""
    for count in 1, 4:
        for when, bursts in ("at first", BURSTS), ("in a storm", _STORM_BURSTS):
            work = f"Added to a page fault {when}, with {count} of the kinds"
            events = ",".join(_READ_EVENTS[:count])
            yield from _compared(
                [workload, "touches"], events, {work: ([], "")}, bursts, ROUNDS if bursts == BURSTS else 11
            )
