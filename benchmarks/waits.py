"""The time that --waits adds to a context switch with its wake-up."""

import os
import tempfile
from collections.abc import Iterator
from functools import partial

from benchmarks.harness import EBPMU, USUAL_EVENTS, WITH_TRACEFS, Figure, added, interleaved
from benchmarks.switches import ROUNDS, per_switch_ns

# It is the one of BCC's libbpf-tools, which is cheaper than the Python one and needs no kernel headers.
_RUNQLAT = ["stdbuf", "-oL", "/usr/sbin/runqlat"]


def _under_perf_sched(workload: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        record = [
            "perf",
            "sched",
            "record",
            "--no-bpf-event",
            "--no-buildid",
            "-o",
            f"{folder}/perf.data",
            "--",
        ]
        return per_switch_ns(workload, wrap=lambda command: [*WITH_TRACEFS, *record, *command])


def figures(workload: str, other_ebpmu: str | None = None) -> Iterator[Figure]:
    """`other_ebpmu` is the program of another commit, whose switch is compared with ours without --waits."""
    bare, stat = [workload, "pingpong"], ["stat", "-e", USUAL_EVENTS, "-o", os.devnull]
    arms = {
        "bare": partial(per_switch_ns, bare),
        "counting": partial(per_switch_ns, bare, [EBPMU, *stat]),
        "waits": partial(per_switch_ns, bare, [EBPMU, *stat, "--waits"]),
        "perf": partial(_under_perf_sched, bare),
        "runqlat": partial(per_switch_ns, bare, _RUNQLAT, b"Tracing"),
    }
    if other_ebpmu:
        arms["other"] = partial(per_switch_ns, bare, [other_ebpmu, *stat])
    times = interleaved(dict(arms), ROUNDS)
    by_waits, work = (
        added(times | {"bare": times["counting"]}, "waits"),
        "Added by --waits to a switch and wake-up",
    )
    yield Figure(work, by_waits, "`perf sched record`", added(times, "perf"), "ns", "at most 0.3")
    yield Figure(work, by_waits, "`runqlat`", added(times, "runqlat"), "ns", "at most 1")
    yield Figure(
        "The same with the counting", added(times, "waits"), "`runqlat`", added(times, "runqlat"), "ns"
    )
    if other_ebpmu:
        work = "Added to a switch without --waits"
        yield Figure(
            work, added(times, "counting"), "the other commit", added(times, "other"), "ns", "at most 1"
        )
