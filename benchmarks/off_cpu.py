"""Redis under `trace --off-cpu -g`, beside `perf record` with a copy of the stack at every switch."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import EBPMU, WITH_TRACEFS, Figure, cpu_seconds_of, interleaved, running

_PEER = "`perf record -e sched:sched_switch --call-graph dwarf`"
_PERF = ["perf", "record", "--no-bpf-event", "--no-buildid", "--no-buildid-cache", "-e", "sched:sched_switch"]
# One client makes the server wait for each request. Fifty are redis-benchmark's default.
_REQUESTS_A_SECOND = {1: 40_000, 50: 150_000}


class _Outcome(NamedTuple):
    request_us: float
    server_cpu_seconds: float


def _outcome(command: list[str], server: int, file: Path) -> _Outcome:
    before = cpu_seconds_of(server)
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    file.unlink(missing_ok=True)
    a_second = next(line.split('"')[3] for line in output.splitlines() if line.startswith('"GET"'))
    return _Outcome(1e6 / float(a_second), cpu_seconds_of(server) - before)


def figures(_workload: str, seconds: str = "5", rounds: str = "7") -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        # Debian's redis-server is only this link and a service that starts at once.
        program, socket, file = Path(folder, "redis-server"), f"{folder}/socket", Path(folder, "result")
        program.symlink_to(shutil.which("redis-server") or "/usr/bin/redis-check-rdb")
        serve = [str(program), "--port", "0", "--unixsocket", socket, "--save", "", "--dir", folder]
        with running(serve, b"eady to accept connections") as server:
            for clients, rate in _REQUESTS_A_SECOND.items():
                requests = str(round(rate * float(seconds)))
                ask = [
                    "redis-benchmark",
                    "-s",
                    socket,
                    "--csv",
                    "-t",
                    "get",
                    "-c",
                    str(clients),
                    "-n",
                    requests,
                ]
                traced = ["-o", str(file), "-p", str(server.pid), "--", *ask]
                commands = {
                    "bare": ask,
                    "ours": [EBPMU, "trace", "--off-cpu", "-g", *traced],
                    "perf": [*WITH_TRACEFS, *_PERF, "--call-graph", "dwarf", *traced],
                }
                arms = {arm: partial(_outcome, each, server.pid, file) for arm, each in commands.items()}
                yield from _figures_of(clients, *interleaved(dict(arms), int(rounds)).values())


def _figures_of(clients: int, bare: list[_Outcome], *tools: list[_Outcome]) -> Iterator[Figure]:
    work = f"Slowdown of Redis with {clients} client{'s' * (clients > 1)}, under `trace --off-cpu -g`"
    for field, (title, target) in enumerate([(work, "at most 0.3"), ("The server's added CPU time", "")]):
        ours, perf = (
            [100 * (run[field] / plain[field] - 1) for run, plain in zip(runs, bare, strict=True)]
            for runs in tools
        )
        yield Figure(title, ours, _PEER if target else "the same", perf, "%", target)
