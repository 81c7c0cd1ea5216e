"""Holds what a gate needs of one side: the totals of each run, and the reasons not to trust them."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ebpmu.model.counts import EventInfo

CPU = EventInfo("cpu", "cpu", "cpu", None, None, "ns")
ELAPSED = EventInfo("elapsed", "elapsed", "elapsed", None, None, "ns")
ALWAYS_MEASURED = (ELAPSED, CPU)
INCOMPLETE = "the trace was killed or ran out of disk"
_SAME_AS = {"task-clock": "cpu", "cpu-clock": "cpu", "duration_time": "elapsed"}


def identity(canonical: str) -> str:
    """Returns one name for all events that count the same."""
    return _SAME_AS.get(canonical, canonical)


class Reading(NamedTuple):
    value: float | None
    coverage: float = 1.0


class Run(NamedTuple):
    end: float
    """It is in seconds since 1970."""
    readings: Mapping[str, Reading]
    """They go by the names of the side's events."""


class Side(NamedTuple):
    source: str
    """It is the file's path."""
    events: list[EventInfo]
    runs: list[Run]
    is_whole: bool | None
    """Each run is a command's from start to end, not a window on a target. It is None if that is unknown."""
    lost: Mapping[str, int]
    warnings: list[str]
    failure: str | None
    """It says how the command failed or the run was cut short."""

    @property
    def seconds(self) -> float:
        return sum(run.readings[ELAPSED.name].value or 0 for run in self.runs) / len(self.runs) / 1e9


def with_times(events: list[EventInfo]) -> list[EventInfo]:
    """Adds the elapsed time and the CPU time, unless an event has taken their name."""
    names = {event.name for event in events}
    return [*(each for each in ALWAYS_MEASURED if each.name not in names), *events]


class Ending(NamedTuple):
    """Says how a process has ended, as far as that is known."""

    pid: int | None
    parent_pid: int | None
    exited: bool
    exit_code: int | None
    signal: int | None = None

    @property
    def failure(self) -> str | None:
        if self.signal:
            return f"signal {self.signal} ended the command"
        return f"the command failed with status {self.exit_code}" if self.exit_code else None


def first_process(endings: Iterable[Ending]) -> Ending | None:
    """Returns the process from which all the others descend, if there is such a one."""
    by_pid = {each.pid: each for each in endings if each.pid}
    with_parents = [each for each in by_pid.values() if each.parent_pid is not None or len(by_pid) == 1]
    roots = [each for each in with_parents if each.parent_pid not in by_pid]
    return roots[0] if len(roots) == 1 else None
