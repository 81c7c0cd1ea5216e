"""Filtered reports and the page of a long capture with stacks, beside perf's of the same run."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.confidence import FEWEST_ROUNDS
from benchmarks.harness import EBPMU, Fact, Figure, interleaved, wall_ms
from benchmarks.node import Node, inside
from benchmarks.page_clicks import page_times
from benchmarks.stacks.programs import PROGRAMS, build
from benchmarks.stacks.table import PERF_RECORD, PERF_REPORT, RATE
from ebpmu.host.cgroups import folder_of

_CALL_GRAPHS = ("dwarf", "fp")
_AGAIN = 'end=$(($(date +%s) + $0)); while [ "$(date +%s)" -lt $end ]; do "$@" >/dev/null; done'


class _Run(NamedTuple):
    began: float
    seconds: int
    capture: Path
    perf_data: dict[str, Path]


def _recorded(node: Node, cgroup: Path, seconds: int) -> _Run:
    """All the tools watch every CPU at once. They take only our cgroup's stacks, which fills the machine."""
    folder, name = node.folder, str(cgroup.relative_to(folder_of("/")))
    run = _Run(
        time.monotonic(),
        seconds,
        folder / f"{seconds}.ebpmu",
        {each: folder / f"{each}.data" for each in _CALL_GRAPHS},
    )
    command = ["sleep", str(seconds)]
    for call_graph, data in run.perf_data.items():
        options = "--call-graph", call_graph, "--mmap-pages=16M", "-o", str(data)
        command = [*PERF_RECORD, "--clockid=mono", "-a", "-G", name, *options, "--", *command]
    with ExitStack() as resources:
        loads = [build(folder, seconds).command]
        loads += (
            ["sh", "-c", _AGAIN, seconds, *PROGRAMS[each](folder, 1, resources).command]
            for each in ("xz", "python3")
        )
        for load in loads:
            resources.enter_context(subprocess.Popen(inside(cgroup, *load)))
        trace = [EBPMU, "trace", "-g", *RATE, "--cgroup", f"/{name}", "-o", str(run.capture), "--as-root"]
        subprocess.run([*trace, "--", *command], capture_output=True, check=True)
    return run


def _filters(run: _Run) -> dict[str, tuple[list[str], list[str]]]:
    """Gives each filter in our words and in perf's."""
    start, end = 0.3 * run.seconds, 0.4 * run.seconds
    tenth = ["--time", f"{start:f}..{end:f}"], ["--time", f"{run.began + start:f},{run.began + end:f}"]
    return {
        "a tenth of the time": tenth,
        "xz, with a quarter of the samples": (["--comm", "xz"], ["--comms", "xz"]),
        "cc1plus, with most of the stacks": (["--comm", "cc1plus"], ["--comms", "cc1plus"]),
    }


def _report_figures(short: _Run, long: _Run) -> Iterator[Figure]:
    for title, (ours, perfs) in _filters(long).items():
        commands = {
            "ours": [EBPMU, "report", str(long.capture), *ours],
            "short": [EBPMU, "report", str(short.capture), *_filters(short)[title][0]],
            "fp": [*PERF_REPORT, "-i", str(long.perf_data["fp"]), *perfs],
        }
        times = interleaved(
            {arm: partial(wall_ms, command) for arm, command in commands.items()}, FEWEST_ROUNDS
        )
        # It takes too long to be repeated.
        dwarf = [wall_ms([*PERF_REPORT, "-i", str(long.perf_data["dwarf"]), *perfs])]
        yield Figure(f"A report of {title}", times["ours"], "perf with frame pointers", times["fp"], "ms")
        yield Figure("The same", times["ours"], "perf with dwarf", dwarf, "ms", "at most 0.5")
        yield Figure("The same", times["ours"], "a tenth of the length", times["short"], "ms", "at most 10")


def _size_facts(short: _Run, long: _Run) -> Iterator[Fact]:
    peers = {f"perf with {name}": data for name, data in long.perf_data.items()}
    targets = {"perf with dwarf": "at most 0.02", "a tenth of the length": "at most 10"}
    for name, file in (peers | {"a tenth of the length": short.capture}).items():
        ours, peer = (each.stat().st_size / 1e6 for each in (long.capture, file))
        title = f"A capture of {long.seconds} s"
        yield Fact(title, f"{ours:,.1f} MB", f"{name}: {peer:,.1f} MB", targets.get(name, ""), ours / peer)


def _page_figures(short: _Run, long: _Run) -> Iterator[Figure | Fact]:
    pages = [run.capture.with_suffix(".html") for run in (long, short)]
    written = [wall_ms([EBPMU, "report", str(page.with_suffix(".ebpmu")), "-o", str(page)]) for page in pages]
    sizes = [page.stat().st_size / 1e6 for page in pages]
    for title, (ours, tenth), unit in (("Writing its page", written, "ms"), ("That page", sizes, "MB")):
        peer = f"a tenth of the length: {tenth:,.1f} {unit}"
        yield Fact(title, f"{ours:,.1f} {unit}", peer, "at most 10", ours / tenth if unit == "MB" else None)
    of_long, of_short = (page_times(page)._asdict() for page in pages)
    for action, times in of_long.items():
        target = "at most 10" if action == "load" else "ours at most 100 ms"
        yield Figure(f"The page: {action}", times, "a tenth of the length", of_short[action], "ms", target)


def figures(_workload: str, seconds: str = "600") -> Iterator[Figure | Fact]:
    with ExitStack() as resources:
        node = Node(resources)
        cgroup, _ = node.containers(2, resources)
        short = _recorded(node, cgroup, int(seconds) // 10)
        long = _recorded(node, cgroup, int(seconds))
        yield from _size_facts(short, long)
        yield from _report_figures(short, long)
        yield from _page_figures(short, long)
