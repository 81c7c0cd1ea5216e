"""The time that counting adds to a short process, and what `stat` and `trace` need for many of them."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.confidence import FEWEST_ROUNDS
from benchmarks.harness import EBPMU, USUAL_EVENTS, Fact, Figure, added, interleaved

_FORKS, _ROUNDS = 5_000, 21
_TRACED_PROCESSES = 100_000


def _run(command: list[str]) -> tuple[float, float, float]:
    """Returns the microseconds of a fork, the tool's milliseconds besides, and its peak megabytes."""
    start = time.perf_counter()
    # Our own wait4 would report our memory, which a child has until its exec.
    result = subprocess.run(["time", "-f", "%M", *command], capture_output=True, check=True)
    fork_ns, peak_kib = float(result.stdout.split()[0]), int(result.stderr.split()[-1])
    besides = time.perf_counter() - start - fork_ns * int(command[-1]) / 1e9
    return fork_ns / 1000, 1000 * besides, peak_kib * 1024 / 1e6


def figures(workload: str) -> Iterator[Figure]:
    options = ["stat", "-e", USUAL_EVENTS, "-o", os.devnull, "--"]
    tools = {"bare": [], "ours": [EBPMU, *options], "perf": ["perf", *options]}
    for forks, rounds, target in ((_FORKS, _ROUNDS, "at most 1"), (10 * _FORKS, FEWEST_ROUNDS, "")):
        runs = interleaved(
            {arm: partial(_run, [*tool, workload, "forks", str(forks)]) for arm, tool in tools.items()},
            rounds,
        )
        each, besides, peak = ({arm: [run[field] for run in runs[arm]] for arm in runs} for field in range(3))
        work = f"Added to each of {forks:,} forks"
        yield Figure(work, added(each, "ours"), "`perf stat`", added(each, "perf"), "µs", target)
        yield Figure("Time before and after them", besides["ours"], "`perf stat`", besides["perf"], "ms")
        yield Figure("Peak memory", peak["ours"], "`perf stat`", peak["perf"], "MB")


def trace_figures(workload: str) -> Iterator[Fact]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "result")
        options = ["-e", "cpu-clock", "-F", "997", "--call-graph", "fp", "-o", str(file), "--", workload]
        tools = {"ours": [EBPMU, "trace"], "perf": ["perf", "record", "--no-bpf-event", "--no-buildid-cache"]}

        def megabytes(arm: str, kind: str) -> tuple[float, float]:
            """Returns the peak memory, of the report too, and the size of the file."""
            peak = _run([*tools[arm], *options, kind, str(_TRACED_PROCESSES)])[2]
            if arm == "perf":
                report = ["time", "-f", "%M", "perf", "report", "--stdio", "-i", str(file)]
                peak_kib = int(subprocess.run(report, capture_output=True, check=True).stderr.split()[-1])
                peak = max(peak, peak_kib * 1024 / 1e6)
            size = file.stat().st_size / 1e6
            file.unlink()
            return peak, size

        for kind in ("forks", "execs"):
            titles = f"Peak memory over {_TRACED_PROCESSES:,} {kind}", "Its capture"
            rows = zip(
                titles,
                megabytes("ours", kind),
                megabytes("perf", kind),
                ("ours below 100 MB", ""),
                strict=True,
            )
            for title, ours, perf, target in rows:
                yield Fact(
                    title,
                    f"{ours:,.1f} MB",
                    f"`perf record` and `report`: {perf:,.1f} MB",
                    target,
                    ours / perf,
                )
