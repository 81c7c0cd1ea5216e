"""What a history costs on a busy node: beside atop, and with profiles for a long time."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

from benchmarks.harness import EBPMU, Fact, Figure, compiled, cpu_seconds_of
from benchmarks.node import Node, running_exporter
from ebpmu.host.processes import descendants, read_or_empty

_CONTAINERS, _PROCESSES_EACH, _FORKS_A_SECOND = 250, 4, 20
_INTERVAL_SECONDS, _SCRAPE_SECONDS, _ROUND_SECONDS = 5, 15, 30
_DAY_SECONDS = 86400


def busy_node(resources: ExitStack) -> Node:
    node = Node(resources)
    folders = b"".join(bytes(folder) + b"\n" for folder in node.containers(_CONTAINERS, resources))
    command = [compiled("tenants.c", node.folder), "busy", str(_PROCESSES_EACH), str(_FORKS_A_SECOND)]
    tenants = resources.enter_context(
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    )
    assert tenants.stdin and tenants.stdout
    tenants.stdin.write(folders + b"\n")
    tenants.stdin.flush()
    if not tenants.stdout.readline():
        raise SystemExit("the containers did not start")
    return node


def _started(command: list[str], environment: dict[str, str], resources: ExitStack) -> int:
    process = subprocess.Popen(command, env=os.environ | environment, stderr=subprocess.DEVNULL)
    resources.callback(process.wait)
    resources.callback(process.terminate)
    return process.pid


def _unpacked_atop(folder: Path) -> str:
    """To install it would start its services, and with them process accounting."""
    subprocess.run(["apt-get", "-qq", "download", "atop"], cwd=folder, check=True, capture_output=True)
    subprocess.run(["dpkg", "-x", next(folder.glob("atop_*.deb")), folder / "atop"], check=True)
    return str(folder / "atop/usr/bin/atop")


def _bytes_in(path: Path) -> int:
    return sum(each.stat().st_size for each in path.glob("*.ebpmu")) if path.is_dir() else path.stat().st_size


def figures(_workload: str, rounds: str = "6") -> Iterator[Figure]:
    with ExitStack() as resources:
        node = busy_node(resources)
        outputs = node.folder / "history", node.folder / "atop.raw"
        ours = [EBPMU, "export", "--listen", "none", "--record", str(outputs[0])]
        # An empty ATOPACCT keeps process accounting off. atop then misses short processes, and is cheaper.
        atop = [_unpacked_atop(node.folder), "-w", str(outputs[1]), str(_INTERVAL_SECONDS)]
        environment = {"EBPMU_CONTAINER_LOGS": str(node.logs), "ATOPACCT": ""}
        pids = [_started(command, environment, resources) for command in (ours, atop)]
        time.sleep(2.5 * _INTERVAL_SECONDS)
        marks: list[list[float]] = []
        for _ in range(int(rounds) + 1):
            time.sleep(_ROUND_SECONDS if marks else 0)
            marks.append(
                [*(1000 * cpu_seconds_of(pid) for pid in pids), *(_bytes_in(each) / 1000 for each in outputs)]
            )
    intervals = _ROUND_SECONDS / _INTERVAL_SECONDS
    cpu, peer_cpu, size, peer_size = (
        [(later - earlier) / intervals for earlier, later in pairwise(own)]
        for own in zip(*marks, strict=True)
    )
    yield Figure("CPU for an interval of a history", cpu, "atop", peer_cpu, "ms", "at most 0.3")
    yield Figure("Its bytes", size, "atop", peer_size, "kB", "at most 0.3")


def _use_of(pid: int) -> tuple[float, float]:
    """Returns the CPU seconds and the resident megabytes of a process with its children, living or reaped."""
    cpu_seconds = pages = 0.0
    for each in (pid, *descendants([pid])):
        if fields := read_or_empty(f"/proc/{each}/stat").rpartition(b")")[2].split():
            cpu_seconds += sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
            pages += int(fields[21])
    return cpu_seconds, pages * os.sysconf("SC_PAGESIZE") / 1e6


def soak_figures(_workload: str, minutes: str = "30") -> Iterator[Fact]:
    with ExitStack() as resources:
        node, seconds = busy_node(resources), 60 * float(minutes)
        folder = node.folder / "history"
        arguments = "--record", str(folder), "--profile", "--cgroup", str(node.root)
        with running_exporter(node, *arguments) as agent:
            began, (cpu_before, _), megabytes = time.monotonic(), _use_of(agent.pid), []
            while time.monotonic() < began + seconds:
                time.sleep(1)
                megabytes.append((use := _use_of(agent.pid))[1])
                if time.monotonic() > agent.scraped + _SCRAPE_SECONDS:
                    agent.scrape()
        share, size = (use[0] - cpu_before) / seconds, _bytes_in(folder)
    third = len(megabytes) // 3
    peaks = ", ".join(f"{max(megabytes[at : at + third]):.0f}" for at in range(0, 3 * third, third))
    yield Fact("CPU of `export --record --profile`", f"{100 * share:.2f}% of a core", "", "at most 2%")
    yield Fact("Its peak memory in each third of the time", f"{peaks} MB", "", "at most 120 MB, and flat")
    yield Fact("Its disk in a day", f"{size / seconds * _DAY_SECONDS / 1e6:.0f} MB", "", "at most 200 MB")
