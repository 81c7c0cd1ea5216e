"""Runs both tools, and keeps their costs apart from the target's by putting each in a cgroup."""

import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.confidence import FEWEST_ROUNDS
from benchmarks.harness import EBPMU, Fact, Figure, interleaved
from benchmarks.node import Node, inside
from benchmarks.stacks.programs import PROGRAMS, Work, build
from benchmarks.stacks.shares import differences, our_stacks, perf_stacks, whole_share

RATE = ["-e", "cpu-clock", "-F", "997"]
PERF_RECORD = ["perf", "record", "--no-bpf-event", "--no-buildid", "--no-buildid-cache", *RATE]
# Like ebpmu's table, this has each function's own share and its callers.
PERF_REPORT = ["perf", "report", "--stdio", "--no-inline", "--no-children"]
_PLAIN_REPORT_SECONDS = 60
_PEER = "`perf record` and `report`"
_POLL_SECONDS = 0.05
_TIMED = 'start=$(date +%s%N); "$@" >/dev/null; echo $(($(date +%s%N) - start)) >"$0"'


class _Cost(NamedTuple):
    target_ns: int
    cpu_ms: float
    file_kb: float
    peak_mb: dict[str, float]
    """It has the largest sums of Rss and of Pss over the tool's processes, if they were watched."""


class _Bench:
    def __init__(self, resources: ExitStack) -> None:
        node = Node(resources)
        self.folder, (self._tool, self._target) = node.folder, node.containers(2, resources)
        self.capture, self.data, self._time = (self.folder / name for name in ("ours", "perf.data", "time"))

    def _timed(self, work: Work) -> list[str]:
        return inside(self._target, "sh", "-ec", _TIMED, self._time, *work.command)

    def _ours(self, work: Work, command: list[str]) -> list[str]:
        return [EBPMU, "trace", "-g", *RATE, "--force", "-o", str(self.capture), *_target(work), *command]

    def _perf(self, work: Work, *options: str) -> list[str]:
        self.data.unlink(missing_ok=True)
        return [*PERF_RECORD, *options, "-o", str(self.data), *_target(work), *self._timed(work)]

    def bare(self, work: Work) -> _Cost:
        return self._cost([self._timed(work)], self._time, watches_memory=False)

    def ours(self, work: Work, watches_memory: bool = False) -> _Cost:
        return self._cost([self._ours(work, self._timed(work))], self.capture, watches_memory)

    def perf(self, work: Work, watches_memory: bool = False) -> _Cost:
        commands = [self._perf(work, "--call-graph", "dwarf"), [*PERF_REPORT, "-i", str(self.data)]]
        return self._cost(commands, self.data, watches_memory)

    def plain_report_ms(self) -> float:
        """Returns the CPU time of `perf report` on the last recording, or what it took until it was ended."""
        before_ms = self._cpu_ms()
        report = ["timeout", _PLAIN_REPORT_SECONDS, "perf", "report", "--stdio", "-i", self.data]
        subprocess.run(inside(self._tool, *report), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        return self._cpu_ms() - before_ms

    def both(self, work: Work) -> None:
        """Samples one run with both tools. perf copies as much of the stack as it can, to be a yardstick."""
        perf = self._perf(work, "--call-graph", "dwarf,65528", "--mmap-pages=64M")
        self._cost([self._ours(work, perf)], self.data, watches_memory=False)

    def _cost(self, commands: list[list[str]], file: Path, watches_memory: bool) -> _Cost:
        before_ms, peak_mb, log = self._cpu_ms(), {"Rss": 0.0, "Pss": 0.0}, self.folder / "errors"
        for command in commands:
            with (
                log.open("wb") as errors,
                subprocess.Popen(
                    inside(self._tool, *command), stdout=subprocess.DEVNULL, stderr=errors
                ) as tool,
            ):
                while watches_memory and tool.poll() is None:
                    peak_mb = {key: max(peak_mb[key], now) for key, now in self._megabytes().items()}
                    time.sleep(_POLL_SECONDS)
            if tool.returncode:
                raise SystemExit(f"{' '.join(command)} failed: {log.read_text()}")
        cpu_ms = self._cpu_ms() - before_ms
        return _Cost(int(self._time.read_text()), cpu_ms, file.stat().st_size / 1000, peak_mb)

    def _cpu_ms(self) -> float:
        return int(re.findall(r"usage_usec (\d+)", (self._tool / "cpu.stat").read_text())[0]) / 1000

    def _megabytes(self) -> dict[str, float]:
        sums = {"Rss": 0.0, "Pss": 0.0}
        for pid in (self._tool / "cgroup.procs").read_text().split():
            with suppress(FileNotFoundError, ProcessLookupError):
                text = Path(f"/proc/{pid}/smaps_rollup").read_text()
                for key, kib in re.findall(r"\n(Rss|Pss): +(\d+)", text):
                    sums[key] += int(kib) * 1024 / 1e6
        return sums


def _target(work: Work) -> list[str]:
    return ["-p", str(work.server), "--"] if work.server else ["--"]


def figures(_workload: str, program: str = "", seconds: str = "10") -> Iterator[Figure | Fact]:
    if program and program not in PROGRAMS:
        raise SystemExit(f"there is no program {program!r}; choose from {', '.join(PROGRAMS)}")
    for name in [program] if program else PROGRAMS:
        with ExitStack() as resources:
            bench = _Bench(resources)
            yield from _figures_of(name, bench, PROGRAMS[name](bench.folder, float(seconds), resources))


def _figures_of(name: str, bench: _Bench, work: Work) -> Iterator[Figure | Fact]:
    arms = {"bare": bench.bare, "ours": bench.ours, "perf": bench.perf}
    bench.bare(work)  # to fill the page cache
    bare, *tools = interleaved({arm: partial(run, work) for arm, run in arms.items()}, FEWEST_ROUNDS).values()

    ours, perf = whole_share(our_stacks(bench.capture)), whole_share(perf_stacks(bench.data))
    yield Fact(f"{name}: whole stacks", f"{ours:.2%}", f"perf: {perf:.2%}", "at least 99%, or perf's")

    plain_ms = bench.plain_report_ms()

    bench.both(work)
    yardstick = perf_stacks(bench.data)
    worst, *others = differences(our_stacks(bench.capture), yardstick)
    yield Fact(
        f"Of {len(others) + 1} shares with callees, the furthest from perf's",
        f"{worst.deviations:.1f} standard errors: `{worst.function}` {worst.ours:.1%}",
        f"perf: {worst.peer:.1%}, with {whole_share(yardstick):.2%} of {len(yardstick):,} stacks whole",
        "below 4",
    )

    our_runs, perf_runs = ([run.file_kb for run in runs] for runs in tools)
    yield Figure("Capture", our_runs, _PEER, perf_runs, "kB", "at most 0.01")
    our_runs, perf_runs = ([run.cpu_ms for run in runs] for runs in tools)
    yield Figure("CPU to record and report", our_runs, _PEER, perf_runs, "ms", "at most 0.5")
    our_ms = median(our_runs)
    peer = f"{plain_ms:,.0f} ms for the report alone, ended after {_PLAIN_REPORT_SECONDS} s at the latest"
    yield Fact("The same, beside a plain `perf report`", f"{our_ms:,.0f} ms", peer, "")
    our_runs, perf_runs = (
        [100 * (run.target_ns / plain.target_ns - 1) for run, plain in zip(runs, bare, strict=True)]
        for runs in tools
    )
    yield Figure("The target's slowdown", our_runs, _PEER, perf_runs, "%", "at most 1")


def build_figures(_workload: str, seconds: str = "60") -> Iterator[Fact]:
    with ExitStack() as resources:
        bench = _Bench(resources)
        work = build(bench.folder, float(seconds))
        ours, perf = bench.ours(work, watches_memory=True), bench.perf(work, watches_memory=True)
    memory = f"Peak memory over a parallel build of {seconds} s"
    for title, our_amount, amount, unit, target in (
        (memory, ours.peak_mb["Rss"], perf.peak_mb["Rss"], "MB", "ours at most 200 MB"),
        ("The same with shared pages divided (PSS)", ours.peak_mb["Pss"], perf.peak_mb["Pss"], "MB", ""),
        ("Its capture", ours.file_kb, perf.file_kb, "kB", "at most 0.01"),
        ("CPU to record and report", ours.cpu_ms, perf.cpu_ms, "ms", "at most 0.5"),
    ):
        ratio = None if unit == "ms" else our_amount / amount
        yield Fact(title, f"{our_amount:,.0f} {unit}", f"{_PEER}: {amount:,.0f} {unit}", target, ratio)
