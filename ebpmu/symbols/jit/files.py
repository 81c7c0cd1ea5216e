"""Holds the files in which a process names its generated code, and leads to those of its parent."""

import re
import time
from collections.abc import Iterator
from typing import NamedTuple

from ebpmu.model.sideband import MmapRecord
from ebpmu.symbols.descriptors import Descriptor, explain
from ebpmu.symbols.jit.code_table import UNKNOWN, Code
from ebpmu.symbols.jit.dump_clock import DumpClock
from ebpmu.symbols.jit.jitdump import Jitdump
from ebpmu.symbols.jit.jvm_map import JvmMap
from ebpmu.symbols.jit.locate import PerfMapLocator, open_mapped
from ebpmu.symbols.jit.perf_map import PerfMap
from ebpmu.symbols.process.proc_maps import DELETED

FORK_DOUBT_NS = 50_000_000
"""A line of a perf map that may have been written this long after a fork still counts as written before."""
_MAX_ANCESTORS = 32
_MAX_DUMPS = 8
_DUMP = re.compile(rb"/jit-(\d{1,10})\.dump$")


def dump_pid(path: bytes) -> int | None:
    """Returns the id in the name of a jitdump, and None for any other file."""
    match = _DUMP.search(path.removesuffix(DELETED))
    return int(match[1]) if match else None


class Fork(NamedTuple):
    parent: "JitFiles"
    first_ns: int
    last_ns: int
    """The fork was between these two times."""
    listed_ns: int
    """Code that may have come later than this may be the parent's alone."""


class JitFiles:
    def __init__(self, pid: int, tmp: Descriptor | None, begin_ns: int) -> None:
        self.locator = PerfMapLocator(pid, tmp, begin_ns)
        self.perf_map: PerfMap | JvmMap = PerfMap(self.locator)
        self.dumps: dict[tuple[int, int], Jitdump] = {}
        self.fork: Fork | None = None
        self.has_unseen_past = False
        """The process was running before we followed it, so it may be a fork that we know nothing of."""
        self._checked_ns = 0
        self.perf_map.look()

    @property
    def is_buffered(self) -> bool:
        """Tells whether the process may hold back names of code that it has already run."""
        return bool(self.dumps) or (isinstance(self.perf_map, PerfMap) and self.perf_map.is_buffered)

    def forked(self, pid: int, fork_ns: int) -> "JitFiles":
        """Returns the files of a child, and notes how much the parent has listed so far."""
        if isinstance(self.perf_map, PerfMap):
            self.perf_map.look()
        listed_ns = min(time.monotonic_ns(), fork_ns + FORK_DOUBT_NS)
        child = JitFiles(pid, self.locator.tmp, fork_ns)
        child.inherit(Fork(self, fork_ns, fork_ns, listed_ns))
        return child

    def inherit(self, fork: Fork) -> None:
        if len(list(fork.parent.lineage())) <= _MAX_ANCESTORS:
            self.fork = fork

    def lineage(self) -> Iterator["JitFiles"]:
        """Yields these files, then the parent's, and so on."""
        files: JitFiles | None = self
        while files:
            yield files
            files = files.fork.parent if files.fork else None

    def end(self, end_ns: int) -> None:
        self.locator.end(end_ns)

    def add_dump(self, mapped: MmapRecord, root: Descriptor | None) -> None:
        """Opens the jitdump that the process has mapped, as runtimes do to tell perf of it."""
        key = mapped.device, mapped.inode
        if len(self.dumps) == _MAX_DUMPS or any(key in files.dumps for files in self.lineage()):
            return
        path = mapped.path.removesuffix(DELETED).decode(errors="backslashreplace")
        clock = DumpClock(mapped.pid, self.locator.begin_ns)
        try:
            self.dumps[key] = Jitdump(path, open_mapped(mapped, root), clock)
        except OSError as error:
            self.dumps[key] = Jitdump(path, None, clock)
            self.dumps[key].problem = explain(error)

    def sources(self) -> list[PerfMap | JvmMap | Jitdump]:
        """Returns all the files that may name the process's code."""
        return [self.perf_map, *self.dumps.values(), *(self.fork.parent.sources() if self.fork else ())]

    def refresh(self, sampled_ns: float, is_last: bool = False) -> None:
        if sampled_ns > self._checked_ns:
            self._checked_ns = time.monotonic_ns()
            self.perf_map.refresh(is_last)
            for dump in self.dumps.values():
                dump.refresh(is_last)
        if self.fork:
            self.fork.parent.refresh(sampled_ns, is_last)

    def during(self, address: int, first_ns: float, last_ns: float) -> list[Code]:
        """Returns the code that may have been at the address at some time between these two."""
        found: list[Code] = []
        is_certain = False
        for files in self.lineage():
            for dump in files.dumps.values():
                pid = dump.pid if files is self else self.locator.inner_pid
                if files is self or pid != dump.pid:
                    in_dump, is_settled = dump.during(pid, address, first_ns, last_ns)
                    found, is_certain = found + in_dump, is_certain or is_settled
        if not found and not is_certain:
            found, is_certain = self.perf_map.during(address, first_ns, last_ns)
        if self.fork and not is_certain and not any(dump.problem for dump in self.dumps.values()):
            parent, *times, listed_ns = self.fork
            inherited = parent.during(address, *times)
            found += [code if code.arrival.latest_ns <= listed_ns else UNKNOWN for code in inherited]
        return found
