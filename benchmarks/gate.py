"""How often the gate fails equal programs, and how often a regression of 10%, at a limit of 0."""

import json
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from itertools import permutations, product
from pathlib import Path
from statistics import median

from benchmarks.harness import EBPMU, Fact

# Eleven results make 110 ordered pairs.
_EQUAL, _SLOWER = [f"equal-{each}" for each in range(11)], [f"slower-{each}" for each in range(5)]
_STRINGS, _REPEATS, _TURNS = 1_000_000, 10, 30
_STAT = [EBPMU, "stat", "-e", "page-faults,task-clock", "--json"]
_FAILED_STATUS = 3


def _program(side: str) -> list[str]:
    """Strings take most of its faults and time, so 10.5% more of them add about 10% to both."""
    strings = round(_STRINGS * (1.105 if side in _SLOWER else 1))
    return ["--", "/usr/bin/python3", "-c", f"[str(number) for number in range({strings})]"]


def _append(file: Path, command: list[str]) -> None:
    with file.open("ab") as output:
        subprocess.run(command, stdout=output, stderr=subprocess.DEVNULL, check=True)


def _record(folder: Path) -> None:
    for side in _EQUAL + _SLOWER:
        _append(folder / f"{side}.repeats", [*_STAT, "-r", str(_REPEATS), *_program(side)])
        trace = [EBPMU, "trace", "-e", "page-faults", "-o", str(folder / f"{side}.ebpmu"), *_program(side)]
        subprocess.run(trace, capture_output=True, check=True)
    for _, side in product(range(_TURNS), _EQUAL + _SLOWER):
        _append(folder / f"{side}.turns", [*_STAT, *_program(side)])


def _judged(folder: Path, suffix: str, event: str, pairs: Iterable[tuple[str, str]]) -> str:
    failures, rises, noises = [], [], []
    for pair in pairs:
        files = [f"{folder / side}.{suffix}" for side in pair]
        run = subprocess.run(
            [EBPMU, "diff", *files, "--json", f"--fail-above={event}=0"], capture_output=True
        )
        (check,) = json.loads(run.stdout)["gate"]["checks"]
        failures.append(run.returncode == _FAILED_STATUS)
        rises.append(check["new"] / check["old"] - 1)
        noises.append(check["noise"] / check["old"])
    return f"{sum(failures)} of {len(failures)} fail; rise {median(rises):.1%}, noise {median(noises):.2%}"


def figures(_workload: str) -> Iterator[Fact]:
    with tempfile.TemporaryDirectory() as name:
        _record(folder := Path(name))
        for work, suffix, event in (
            (f"page faults, `-r {_REPEATS}`", "repeats", "page-faults"),
            ("page faults, captures", "ebpmu", "page-faults"),
            (f"CPU time, {_TURNS} turns", "turns", "task-clock"),
            (f"CPU time, `-r {_REPEATS}`", "repeats", "task-clock"),
            ("CPU time, captures", "ebpmu", "cpu"),
        ):
            equal = _judged(folder, suffix, event, permutations(_EQUAL, 2))
            slower = _judged(folder, suffix, event, product(_EQUAL, _SLOWER))
            yield Fact(f"The gate on {work}", f"equal programs: {equal}", f"a regression: {slower}", "")
