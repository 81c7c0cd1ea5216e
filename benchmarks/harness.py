"""Runs the arms of a comparison in turn, so that drift hits them alike."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

from benchmarks.confidence import median_of, ratio_of

EBPMU = str(Path(sys.executable).with_name("ebpmu"))
USUAL_EVENTS = "task-clock,context-switches,cpu-migrations,page-faults"
# perf finds a tracepoint in tracefs. Where that is not mounted, it is for this command alone.
_MOUNT_TRACEFS = "mountpoint -q /sys/kernel/tracing || mount -t tracefs none /sys/kernel/tracing"
WITH_TRACEFS = ["unshare", "--mount", "sh", "-ec", f'{_MOUNT_TRACEFS}; exec "$@"', "-"]

_Result = TypeVar("_Result")


class Figure(NamedTuple):
    work: str
    ours: list[float]
    peer_name: str
    peer: list[float]
    unit: str
    target: str = ""

    def line(self) -> str:
        ours, peer = median_of(self.ours), median_of(self.peer)
        ratio = ratio_of(ours, peer)
        cells = (
            self.work,
            ours.text(f" {self.unit}"),
            f"{self.peer_name}: {peer.text(f' {self.unit}')}",
            ratio.text() if ratio else "none",
            self.target,
        )
        return f"| {' | '.join(cells)} |"


class Fact(NamedTuple):
    """A row that is measured once, and so has no interval. If it is a time, it has no ratio either."""

    work: str
    ours: str
    peer: str
    target: str
    ratio: float | None = None

    def line(self) -> str:
        ratio = "" if self.ratio is None else f"{self.ratio:.2g}"
        return f"| {' | '.join((self.work, self.ours, self.peer, ratio, self.target))} |"


def interleaved(arms: dict[str, Callable[[], _Result]], rounds: int) -> dict[str, list[_Result]]:
    results: dict[str, list[_Result]] = {name: [] for name in arms}
    names = list(arms)
    for round_ in range(rounds):
        first = round_ % len(names)
        for name in names[first:] + names[:first]:
            results[name].append(arms[name]())
    return results


def added(times: dict[str, list[float]], arm: str) -> list[float]:
    """To the arm "bare" of the same round."""
    return [with_arm - bare for with_arm, bare in zip(times[arm], times["bare"], strict=True)]


def compiled(source: str, folder: str | Path, *flags: str) -> str:
    program = str(Path(folder, source).with_suffix(""))
    subprocess.run(
        ["cc", "-O2", "-pthread", *flags, Path(__file__).with_name(source), "-o", program], check=True
    )
    return program


def cpu_seconds_of(pid: int) -> float:
    return time.clock_gettime(~pid << 3 | 2)  # what clock_getcpuclockid(3) gives


def wall_ms(command: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, capture_output=True, check=True)
    return 1000 * (time.perf_counter() - start)


@contextmanager
def running(command: list[str], ready: bytes) -> Iterator[subprocess.Popen[bytes]]:
    """From the line that holds `ready` until the block ends."""
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        try:
            if not any(ready in line for line in process.stdout or ()):
                raise SystemExit(f"{' '.join(command)} did not start")
            yield process
        finally:
            process.terminate()
            process.communicate()
