"""What the exporter costs on a busy node, and whether it returns to that after heavy churn."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

from benchmarks.harness import Figure, compiled, cpu_seconds_of
from benchmarks.node import Exporter, Node, running_exporter

_CONTAINERS, _THREADS, _ACTIVE_THREADS = 250, 10_000, 500
_BRIEF_CGROUPS, _BRIEF_PROCESSES, _CGROUPS_AT_ONCE = 5_000, 100_000, 50
_SCRAPE_SECONDS, _ROUNDS = 15, 6
# Shorter than the default, yet longer than the churn takes, so that the table fills all the same.
_EXPIRY_SECONDS = 60
_TARGETS = {
    _CONTAINERS: ("at most 0.4%", "at most 45 MB", "at most 75 ms"),
    10 * _CONTAINERS: ("", "at most 70 MB", ""),
}


class _Round(NamedTuple):
    core_percent: float
    resident_mb: float
    scrape_ms: float
    series: float


class _Tenants:
    def __init__(self, node: Node) -> None:
        self._node, self._program = node, compiled("tenants.c", node.folder)

    def _containers(self, count: int, resources: ExitStack) -> bytes:
        return b"".join(bytes(folder) + b"\n" for folder in self._node.containers(count, resources)) + b"\n"

    def populate(self, containers: int, resources: ExitStack) -> None:
        folders = self._containers(containers, resources)
        shape = (
            _THREADS // containers,
            max(1, _ACTIVE_THREADS // containers),
            max(1, containers // _ACTIVE_THREADS),
        )
        command = [self._program, "live", *map(str, shape)]
        tenants = resources.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        assert tenants.stdin and tenants.stdout
        tenants.stdin.write(folders)
        tenants.stdin.flush()
        if not tenants.stdout.readline():
            raise SystemExit("the containers did not start")

    def come_and_go(self) -> None:
        command = [self._program, "brief", str(_BRIEF_PROCESSES // _BRIEF_CGROUPS)]
        with ExitStack() as resources:
            subprocess.run(command, input=self._containers(_CGROUPS_AT_ONCE, resources), check=True)


def _round(exporter: Exporter) -> _Round:
    start, cpu_seconds = time.monotonic(), cpu_seconds_of(exporter.pid)
    time.sleep(_SCRAPE_SECONDS)
    scrape_ms, series = exporter.scrape()
    share = (cpu_seconds_of(exporter.pid) - cpu_seconds) / (time.monotonic() - start)
    return _Round(100 * share, exporter.megabytes("VmRSS"), scrape_ms, series)


def _rounds(exporter: Exporter, unmeasured: int) -> list[list[float]]:
    """Each field of a round, over the measured ones."""
    measured = [_round(exporter) for _ in range(unmeasured + _ROUNDS)][unmeasured:]
    return [list(values) for values in zip(*measured, strict=True)]


def _figures_with(containers: int, has_churn: bool) -> Iterator[Figure]:
    targets = _TARGETS.get(containers, ("", "", ""))
    with ExitStack() as resources:
        node = Node(resources)
        tenants = _Tenants(node)
        exporter = resources.enter_context(running_exporter(node, "--expire", str(_EXPIRY_SECONDS)))
        alone = _rounds(exporter, unmeasured=0)
        tenants.populate(containers, resources)
        cpu, memory, scrape, series = _rounds(exporter, unmeasured=2)
        on = f"`export`, {containers:,} containers"
        for work, ours, peer, unit, target in zip(
            ("CPU of", "Resident memory of", "A gzipped scrape of"),
            (cpu, memory, scrape),
            alone,
            ("% of a core", "MB", "ms"),
            targets,
            strict=False,
        ):
            yield Figure(f"{work} {on}", ours, "no containers", peer, unit, target)
        if not has_churn:
            return

        for _ in range(_BRIEF_CGROUPS // _CGROUPS_AT_ONCE):
            tenants.come_and_go()
            if time.monotonic() > exporter.scraped + _SCRAPE_SECONDS:
                exporter.scrape()
        _, later_memory, _, later_series = _rounds(
            exporter, unmeasured=_EXPIRY_SECONDS // _SCRAPE_SECONDS + 1
        )
        churn = f"{_BRIEF_PROCESSES:,} processes and {_BRIEF_CGROUPS:,} cgroups"
        yield Figure(f"Its memory after {churn}", later_memory, "before", memory, "MB", "at most 1.1")
        yield Figure("Its peak memory meanwhile", [exporter.megabytes("VmHWM")] * 2, "before", memory, "MB")
        yield Figure("Its series after that", later_series, "before", series, "series", "at most 1.1")


def waits_figures(_workload: str) -> Iterator[Figure]:
    with ExitStack() as resources:
        node = Node(resources)
        _Tenants(node).populate(_CONTAINERS, resources)
        arms = []
        for arguments in (["--waits"], []):
            with running_exporter(node, *arguments) as exporter:
                arms.append(_rounds(exporter, unmeasured=2))
    works = "CPU of", "Resident memory of", "A gzipped scrape of", "Series of"
    for work, ours, peer, unit in zip(works, *arms, ("% of a core", "MB", "ms", "series"), strict=True):
        yield Figure(f"{work} `export --waits`, {_CONTAINERS} containers", ours, "without", peer, unit)


def figures(_workload: str, containers: str = "", churn: str = "churn") -> Iterator[Figure]:
    """`export:250` measures that size alone, and `export:250:steady` leaves out the churn."""
    for count in [int(containers)] if containers else _TARGETS:
        yield from _figures_with(count, has_churn=churn != "steady")
