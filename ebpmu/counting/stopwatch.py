"""Measures duration_time, user_time and system_time from where perf stat takes them."""

import os
import resource
from collections.abc import Collection, Iterable
from dataclasses import replace

from ebpmu.host.processes import read_or_empty
from ebpmu.model.counts import DURATION_TIME, SYSTEM_TIME, TOOL_EVENTS, USER_TIME, EventColumn, ThreadUsage
from ebpmu.model.target import Target
from ebpmu.results.metric import AnyColumn

_Times = tuple[int, int]
"""These are the nanoseconds in user mode and in the kernel."""

_TICK_NS = 10**9 // os.sysconf("SC_CLK_TCK")
_NO_SOURCE = (
    "the kernel keeps it only for a COMMAND, for -p or -t, for cgroups, or for CPUs; task-clock has the sum"
)
_IN_TICKS = f"in ticks of {_TICK_NS // 10**6} ms; rows have none"


class Stopwatch:
    """Gives a target's times from one `lap` to the next."""

    def __init__(self, target: Target, has_bpf: bool = True) -> None:
        self._target, self._has_bpf, self._has_run = target, has_bpf, False
        kinds = target.spawner, target.pids or target.tids, target.cgroups, target.cpus
        self._has_source = sum(map(bool, kinds)) <= 1 and target.comm is None and target.uid is None
        self._before = self._read()

    def adopted(self, columns: Iterable[AnyColumn]) -> list[AnyColumn]:
        """Makes the tool events available, and says in a note what they cover."""
        return [self._adopted(each) if each.event.canonical in TOOL_EVENTS else each for each in columns]

    def _adopted(self, column: AnyColumn) -> EventColumn:
        target, reason = self._target, None
        if column.event.canonical == DURATION_TIME:
            note = "only the whole run has one"
        elif not self._has_source:
            note, reason = None, _NO_SOURCE
        elif not self._has_bpf:
            note = "of the ended command and the children that it waited for; rows have none without BPF"
        elif target.spawner:
            note = "known once the command has ended, with the children that it waited for"
        elif target.by_id:
            note = f"known while the named tasks live and no descendant is counted, {_IN_TICKS}"
        else:
            note = "from cpu.stat; rows have none" if target.cgroups else f"from /proc/stat, {_IN_TICKS}"
        return EventColumn(replace(column.event, reason=reason, note=note), ())

    def lap(self, seconds: float, threads: Collection[ThreadUsage]) -> dict[str, int]:
        """Returns the times that are known, of a lap in which these threads have run."""
        self._undone, target = (self._before, self._has_run), self._target
        times = self._cpu_times(bool(threads))
        # /proc leaves out the descendants, which the other events have.
        if target.pids and any(
            each.pid not in target.pids and each.tid not in target.tids for each in threads
        ):
            times = {}
        return {DURATION_TIME: round(seconds * 1e9), **times}

    def undo_lap(self) -> None:
        self._before, self._has_run = self._undone

    def _cpu_times(self, has_run: bool) -> dict[str, int]:
        before, now = self._before, self._read()
        self._before, had_run, self._has_run = now, self._has_run, self._has_run or has_run
        # A command's times come all at once, and belong to no lap if it has lived through several.
        if self._target.spawner and (had_run or now == before):
            return {}
        if not now or not before or now.keys() != before.keys():
            return {}
        steps = [[new - old for new, old in zip(now[key], before[key], strict=True)] for key in now]
        user_ns, system_ns = map(sum, zip(*steps, strict=True))
        # An id can be reused, and a cgroup made anew.
        return {USER_TIME: user_ns, SYSTEM_TIME: system_ns} if min(map(min, steps)) >= 0 else {}

    def _read(self) -> dict[object, _Times] | None:
        """Returns the times so far of each part of the target, or None if one is gone."""
        target = self._target
        if not self._has_source:
            return None
        if target.spawner:
            usage = resource.getrusage(resource.RUSAGE_CHILDREN)
            return {None: (round(usage.ru_utime * 1e6) * 1000, round(usage.ru_stime * 1e6) * 1000)}
        if target.is_everyone:
            return _of_cpus(target.cpus)
        own_threads = (tid for tid in target.tids if not _is_in_any(tid, target.pids))
        paths = [*(f"{pid}/stat" for pid in target.pids), *(f"{tid}/task/{tid}/stat" for tid in own_threads)]
        found = {path: _of_task(path) for path in paths} | {each: _of_cgroup(each) for each in target.cgroups}
        known: dict[object, _Times] = {key: times for key, times in found.items() if times}
        return known if len(known) == len(found) else None


def _is_in_any(tid: int, pids: Iterable[int]) -> bool:
    return any(os.path.exists(f"/proc/{pid}/task/{tid}") for pid in pids)


def _of_task(path: str) -> _Times | None:
    fields = read_or_empty(f"/proc/{path}").rpartition(b")")[2].split()
    return (int(fields[11]) * _TICK_NS, int(fields[12]) * _TICK_NS) if fields else None


def _of_cgroup(folder: str) -> _Times | None:
    stat = dict(map(bytes.split, read_or_empty(f"{folder}/cpu.stat").splitlines()))
    return (int(stat[b"user_usec"]) * 1000, int(stat[b"system_usec"]) * 1000) if stat else None


def _of_cpus(cpus: frozenset[int] | None) -> dict[object, _Times]:
    """A CPU's line begins with its user, nice and system time."""
    wanted = {b"cpu"} if cpus is None else {b"cpu%d" % cpu for cpu in cpus}
    lines = (line.split(maxsplit=4) for line in read_or_empty("/proc/stat").splitlines())
    return {
        name: ((int(ticks[0]) + int(ticks[1])) * _TICK_NS, int(ticks[2]) * _TICK_NS)
        for name, *ticks in lines
        if name in wanted
    }
