"""What the live view costs among many threads: CPU time a frame, and memory."""

import fcntl
import os
import pty
import select
import struct
import subprocess
import termios
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.confidence import FEWEST_ROUNDS
from benchmarks.harness import EBPMU, USUAL_EVENTS, Figure, cpu_seconds_of, interleaved, running
from ebpmu.host.processes import read_or_empty

_THREADS, _THREADS_A_PROCESS = 10_000, 2_500
# The usual pid_max leaves no room for ten times as many, so growth is measured from fewer.
_GROWTH = (2_500, 25_000)
_INTERVAL_SECONDS, _WARM_UP_SECONDS, _FRAMES = 1, 3.5, 5


class _Use(NamedTuple):
    cpu_ms_a_frame: float
    resident_mb: float
    map_mb: float


def _read_screen(terminal: int, seconds: float) -> bytes:
    seen, end = b"", time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        if select.select([terminal], [], [], left)[0]:
            seen += os.read(terminal, 1 << 16)
    return seen


def _sum_of(field: str, files: list[Path]) -> int:
    lines = (line for file in files for line in file.read_text().splitlines())
    return sum(int(line.split()[1]) for line in lines if line.startswith(field))


def _watch(command: list[str]) -> _Use:
    """On an 80x24 terminal. Frames are counted by the cursor's returns to the corner."""
    terminal, screen = pty.openpty()
    fcntl.ioctl(screen, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    environment = os.environ | {"TERM": "xterm-256color"}
    with ExitStack() as resources:
        for descriptor in (terminal, screen):
            resources.callback(os.close, descriptor)
        command = [*command, "-d", str(_INTERVAL_SECONDS)]
        view = subprocess.Popen(command, stdin=screen, stdout=screen, env=environment)
        resources.callback(view.wait)
        resources.callback(_read_screen, terminal, 0.3)
        resources.callback(view.kill)
        proc = Path(f"/proc/{view.pid}")
        _read_screen(terminal, _WARM_UP_SECONDS)
        before_ns = int((proc / "schedstat").read_text().split()[0])
        drawn = _read_screen(terminal, _FRAMES * _INTERVAL_SECONDS)
        cpu_ns = int((proc / "schedstat").read_text().split()[0]) - before_ns
        frames = drawn.count(b"\x1b[H") + drawn.count(b"\x1b[1;1H")
        maps = [file for file in (proc / "fdinfo").iterdir() if b"map_type" in read_or_empty(str(file))]
        return _Use(
            cpu_ns / 1e6 / frames,
            _sum_of("VmHWM:", [proc / "status"]) * 1024 / 1e6,
            _sum_of("memlock:", maps) / 1e6,
        )


def figures(workload: str) -> Iterator[Figure]:
    views = ([EBPMU, "top"], [EBPMU, "top", "--waits"], ["top", "-H"])
    with running([workload, "idle", str(_THREADS)], b"ready"):
        rounds = [[_watch(view) for view in views] for _ in range(FEWEST_ROUNDS)]
    ours, waits, top = zip(*rounds, strict=True)
    peer_cpu, peer_memory = [use.cpu_ms_a_frame for use in top], [use.resident_mb for use in top]
    cpu = [use.cpu_ms_a_frame for use in ours]
    yield Figure(f"CPU a frame, {_THREADS:,} idle threads", cpu, "`top -H`", peer_cpu, "ms", "at most 0.05")
    cpu = [use.cpu_ms_a_frame for use in waits]
    yield Figure("The same with `--waits`", cpu, "`top -H`", peer_cpu, "ms")
    for work, megabytes, target in (
        ("Resident memory of `top`", [use.resident_mb for use in ours], "at most 45 MB"),
        ("Resident memory of `top --waits`", [use.resident_mb for use in waits], "at most 35 MB"),
        ("Kernel memory of its maps with `--waits`", [use.map_mb for use in waits], ""),
        ("Kernel memory of its maps", [use.map_mb for use in ours], ""),
    ):
        yield Figure(work, megabytes, "`top -H`, resident", peer_memory, "MB", target)


def _perf_on(pid: int) -> _Use:
    command = ["prlimit", f"--nofile={5 * _THREADS_A_PROCESS}", "perf", "stat", "-e", USUAL_EVENTS]
    command += ["--per-thread", "-p", str(pid), "-I", str(1000 * _INTERVAL_SECONDS)]
    with running(command, b"task-clock") as perf:
        assert perf.stdout
        lines, stamps, start = iter(perf.stdout), {b"#"}, 0.0
        # From the second frame's first line to that of a later one.
        while len(stamps) < 3 + _FRAMES:
            if (stamp := next(lines).split()[0]) not in stamps:
                stamps.add(stamp)
                start = cpu_seconds_of(perf.pid) if len(stamps) == 3 else start
        cpu_ms = 1000 * (cpu_seconds_of(perf.pid) - start) / _FRAMES
        return _Use(cpu_ms, _sum_of("VmHWM:", [Path(f"/proc/{perf.pid}/status")]) * 1024 / 1e6, 0)


def _perf_on_each(pids: list[int]) -> _Use:
    """perf needs a descriptor for each thread and event, more than one process is usually allowed."""
    return _Use(*map(sum, zip(*map(_perf_on, pids), strict=True)))


def _active(workload: str, threads: int, target: str = "") -> Iterator[Figure]:
    top = [EBPMU, "top", "-e", USUAL_EVENTS]
    with ExitStack() as resources:
        pids = [
            resources.enter_context(running([workload, "active", str(_THREADS_A_PROCESS)], b"ready")).pid
            for _ in range(threads // _THREADS_A_PROCESS)
        ]
        arms = {
            "`top`": partial(_watch, top),
            "`top -H`": partial(_watch, [*top, "-H"]),
            "perf": partial(_perf_on_each, pids),
        }
        uses = interleaved(dict(arms), FEWEST_ROUNDS)
    peer_name, (peer_cpu, peer_memory, _) = "`perf stat --per-thread -I`", zip(*uses.pop("perf"), strict=True)
    for view, ours in uses.items():
        cpu, memory, _ = zip(*ours, strict=True)
        work = f"CPU a frame of {view}, {threads:,} active threads"
        yield Figure(work, list(cpu), peer_name, list(peer_cpu), "ms", target)
        yield Figure("Its resident memory", list(memory), peer_name, list(peer_memory), "MB")


def active_figures(workload: str) -> Iterator[Figure]:
    yield from _active(workload, _THREADS, "at most 0.3")


def growth_figures(workload: str) -> Iterator[Figure]:
    for threads in _GROWTH:
        yield from _active(workload, threads)
