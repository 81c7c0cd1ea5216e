"""Frame pointers, beside `perf record` and `report`: slowdown, file size, and the wait for the result."""

import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.confidence import FEWEST_ROUNDS
from benchmarks.harness import EBPMU, Figure, compiled, interleaved

_RATE = ["-e", "cpu-clock", "-F", "4000", "--call-graph", "fp"]
_SECONDS, _LONG_SECONDS = 10, 60
_PEER = "`perf record` and `report`"
# Prints what calls.c does. Debian's Python has names, no frame pointers, and thousands of hot instructions.
_SCRIPT = """
import json, statistics, sys, time
bursts, end = [], time.monotonic() + int(sys.argv[1])
while (start := time.monotonic_ns()) < end * 1e9:
    json.loads(json.dumps([{"n": n * 0.5} for n in range(5000)]))
    bursts.append(time.monotonic_ns() - start)
print("workload:", statistics.median_low(bursts), time.monotonic_ns())
"""


class _Outcome(NamedTuple):
    burst_ns: int
    file_kb: float
    wait_ms: float


def _outcome(file: Path, *commands: list[str]) -> _Outcome:
    output = b"".join(subprocess.run(each, capture_output=True, check=True).stdout for each in commands)
    done_ns = time.monotonic_ns()
    burst_ns, end_ns = map(int, re.findall(rb"workload: (\d+) (\d+)", output)[0])
    size = file.stat().st_size if file.exists() else 0
    file.unlink(missing_ok=True)
    return _Outcome(burst_ns, size / 1000, (done_ns - end_ns) / 1e6)


def _runs(workload: list[str], file: Path, *arms: str) -> list[list[_Outcome]]:
    record = ["perf", "record", "--no-bpf-event", "--no-buildid-cache", *_RATE, "-o", str(file), "--"]
    commands = {
        "bare": [workload],
        "ours": [[EBPMU, "trace", *_RATE, "-o", str(file), "--", *workload]],
        "perf": [[*record, *workload], ["perf", "report", "--stdio", "-i", str(file)]],
    }
    return list(
        interleaved({arm: partial(_outcome, file, *commands[arm]) for arm in arms}, FEWEST_ROUNDS).values()
    )


def _result_figures(name: str, tools: list[list[_Outcome]]) -> Iterator[Figure]:
    ours, perf = ([run.file_kb for run in runs] for runs in tools)
    yield Figure(f"The capture of {name}", ours, _PEER, perf, "kB", "at most 0.1")
    ours, perf = ([run.wait_ms for run in runs] for runs in tools)
    yield Figure("From its end to the report", ours, _PEER, perf, "ms", "at most 0.5")


def _figures_of(name: str, workload: list[str], file: Path) -> Iterator[Figure]:
    bare, *tools = _runs(workload, file, "bare", "ours", "perf")
    ours, perf = (
        [100 * (run.burst_ns / plain.burst_ns - 1) for run, plain in zip(runs, bare, strict=True)]
        for runs in tools
    )
    yield Figure(f"Slowdown of {name}", ours, _PEER, perf, "%", "at most 1")
    yield from _result_figures(name, tools)


def figures(_workload: str) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        calls, file = compiled("calls.c", folder, "-fno-omit-frame-pointer"), Path(folder, "result")
        yield from _figures_of("a C call tree", [calls, str(_SECONDS)], file)
        yield from _figures_of("Python", ["/usr/bin/python3", "-c", _SCRIPT, str(_SECONDS)], file)


def long_figures(_workload: str) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        workload = ["/usr/bin/python3", "-c", _SCRIPT, str(_LONG_SECONDS)]
        tools = _runs(workload, Path(folder, "result"), "ours", "perf")
        yield from _result_figures(f"{_LONG_SECONDS} s of Python", tools)
