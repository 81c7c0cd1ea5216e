"""Tells how long the CPU quotas above a task have held it back, from the cgroups' cpu.stat.

No tracepoint tells of throttling, and a throttled task looks like one that waits for a neighbour.
"""

import os
import posixpath
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ebpmu.host import cgroups
from ebpmu.host.mounts import Mount
from ebpmu.host.processes import read_or_empty

NO_QUOTAS = (
    "CPU quotas cannot be read, since the cgroup tree with the cpu controller is not mounted; "
    "a throttled task may blame others"
)
_DEFAULT_PERIOD_NS = 100_000_000
_SPARE_FOLDERS, _FEW_QUOTAS = 1024, 64


@dataclass(slots=True)
class Quota:
    """Follows one cgroup's quota from drain to drain."""

    throttles: int = 0
    throttled_ns: int = 0
    period_ns: int = 0
    """It is 0 while the cgroup has no quota."""
    is_throttled: bool = False
    """It has been so in this drain, or may have been."""
    unclaimed_ns: int = 0
    """cpu.stat has reported this much more than we have given to threads. It books a stretch at its end."""
    claimed_ns: int = 0
    throttled_at_ns: int = 0
    read_at_ns: int | None = None


class Quotas:
    def __init__(self, sees_every_task: bool = True) -> None:
        """Unless it `sees_every_task`, a cgroup can be throttled in a drain in which nobody asks about it."""
        self._watched: set[str] | None = None if sees_every_task else set()
        self._is_v1 = cgroups.has_v1_controller("cpu")
        self._tree = self._find_tree()
        # A v2 tree without the cpu controller has no quotas.
        self.are_readable = bool(self._tree or (not self._is_v1 and cgroups.find_tree()))
        self._quotas: dict[str, Quota] = {}
        self._chains: dict[str, list[Quota]] = {}
        self._v1_paths: dict[int, str] = {}
        self._earlier_v1_paths: dict[int, str] = {}
        self._drain_ns = self._previous_drain_ns = time.monotonic_ns()
        for _, path in cgroups.walk(self._tree) if self._tree else ():
            self._chain(path)
        self._folders = len(self._chains)
        self._quotas = {
            path: Quota(each.throttles, each.throttled_ns, read_at_ns=self._drain_ns)
            for path, each in self._quotas.items()
        }
        self._most_folders = 2 * len(self._quotas) + _SPARE_FOLDERS
        # A COMMAND may yet join any of them.
        if self._watched is not None and len(self._quotas) <= _FEW_QUOTAS:
            self._watched.update(self._quotas)

    def _find_tree(self) -> Mount | None:
        if self._is_v1:
            return cgroups.find_tree("cgroup", "cpu.stat")
        tree = cgroups.find_tree()
        return tree if tree and b"cpu" in read_or_empty(f"{tree.point}/cgroup.controllers").split() else None

    def begin_drain(self, cut_ns: int) -> None:
        self._previous_drain_ns, self._drain_ns, self._chains = self._drain_ns, cut_ns, {}
        self._earlier_v1_paths, self._v1_paths = self._v1_paths, {}
        if self._tree and len(self._quotas) > self._most_folders:
            point = self._tree.point
            self._quotas = {path: each for path, each in self._quotas.items() if os.path.isdir(point + path)}
            self._most_folders = 2 * len(self._quotas) + _SPARE_FOLDERS
        if self._watched:
            chains = {path: self._chain(path, with_unused=True) for path in self._watched}
            self._watched = {path for path, chain in chains.items() if any(each.read_at_ns for each in chain)}

    def watch(self, processes: Iterable[tuple[str | None, int | None]]) -> None:
        """Reads the quotas above these cgroups and pids at every drain, if that is needed."""
        for cgroup, pid in processes if self._watched is not None else ():
            self.above(cgroup, pid)

    def may_have_throttled(self, tasks: int) -> bool:
        """Tells whether to ask about so many tasks. On v1 it can be cheaper to read every cgroup first."""
        if not (self._tree and self._is_v1 and tasks > self._folders):
            return self._tree is not None
        chains = [self._chain(path) for _, path in cgroups.walk(self._tree)]
        self._folders = len(chains)
        return any(quota.is_throttled for chain in chains for quota in chain)

    def above(self, cgroup: str | None, pid: int | None, with_unused: bool = False) -> list[Quota]:
        """Returns the quotas that a process in this cgroup of the v2 tree is under.

        `with_unused` also finds those whose first period is not over, and has to be asked first in a drain.
        """
        if not self._tree:
            return []
        if self._is_v1 and pid:
            cgroup = self._v1_path(pid) or cgroup
        path = cgroups.path_below(self._tree, cgroup or "/")
        if (chain := self._chain(path, with_unused)) and self._watched is not None:
            self._watched.add(path)
        return chain

    def _v1_path(self, pid: int) -> str | None:
        if pid not in self._v1_paths:
            path = cgroups.v1_path(pid, "cpu") or self._earlier_v1_paths.get(pid)
            self._v1_paths[pid] = path or ""
        return self._v1_paths[pid]

    def _chain(self, path: str, with_unused: bool = False) -> list[Quota]:
        if path not in self._chains:
            parent = self._chain(posixpath.dirname(path).rstrip("/"), with_unused) if path else []
            self._chains[path] = [*self._read(path, with_unused), *parent]
        return self._chains[path]

    def _read(self, path: str, with_unused: bool) -> Iterator[Quota]:
        """Yields the cgroup's own quota, if it has one, with what has happened since the last drain."""
        folder = f"{self._tree and self._tree.point}{path}"
        words = read_or_empty(f"{folder}/cpu.stat").split()
        stat = dict(zip(words[::2], words[1::2], strict=False))
        if not stat:
            # It has been removed. Only on v2 is it sure to have been the task's own.
            quota = self._quotas.get(path)
            if quota or not self._is_v1:
                yield Quota(period_ns=quota.period_ns if quota else _DEFAULT_PERIOD_NS, is_throttled=True)
        elif int(stat.get(b"nr_periods", 0)) or (with_unused and self._is_limited(folder)):
            quota = self._quotas.setdefault(path, Quota())
            throttled_ns = int(stat.get(b"throttled_time", 0)) + 1000 * int(stat.get(b"throttled_usec", 0))
            self._advance(quota, folder, int(stat.get(b"nr_throttled", 0)), throttled_ns)
            yield quota

    def _is_limited(self, folder: str) -> bool:
        """Tells by the quota itself, which is "max" or -1 if there is none."""
        return read_or_empty(f"{folder}/{'cpu.cfs_quota_us' if self._is_v1 else 'cpu.max'}")[:1].isdigit()

    def _advance(self, quota: Quota, folder: str, throttles: int, throttled_ns: int) -> None:
        if throttles < quota.throttles or throttled_ns < quota.throttled_ns:
            quota.throttles = quota.throttled_ns = 0  # the cgroup has been made anew
        has_grown = (throttles, throttled_ns) != (quota.throttles, quota.throttled_ns)
        if has_grown or not quota.period_ns:
            period = read_or_empty(f"{folder}/{'cpu.cfs_period_us' if self._is_v1 else 'cpu.max'}").split()
            quota.period_ns = 1000 * int(period[-1]) if period else _DEFAULT_PERIOD_NS
        read_at_ns, quota.read_at_ns = quota.read_at_ns, self._drain_ns
        if self._watched is not None and read_at_ns and read_at_ns < self._previous_drain_ns:
            # It is not known when that was, so it explains no wait, and excuses all.
            quota.throttles, quota.throttled_ns, quota.is_throttled = throttles, throttled_ns, has_grown
            quota.unclaimed_ns = quota.claimed_ns = 0
            return
        if has_grown:
            quota.throttled_at_ns = self._drain_ns
        carried_ns = quota.unclaimed_ns - quota.claimed_ns if quota.is_throttled else 0
        quota.unclaimed_ns = (
            max(-quota.period_ns, min(carried_ns, quota.period_ns)) + throttled_ns - quota.throttled_ns
        )
        # A stretch that began after our last read, or that is not booked yet, ends within a period.
        quota.is_throttled = quota.throttled_at_ns + quota.period_ns > self._previous_drain_ns
        quota.throttles, quota.throttled_ns, quota.claimed_ns = throttles, throttled_ns, 0


def claim(quotas: list[Quota], ended_ns: int, open_ns: int) -> int:
    """Returns how much of one thread's waiting the quotas can explain. cpu.stat lacks an open wait."""
    claimed_ns = open_ns + min(ended_ns, max(0, sum(each.unclaimed_ns for each in quotas)))
    for each in quotas:
        each.claimed_ns = max(each.claimed_ns, claimed_ns)
    return claimed_ns
