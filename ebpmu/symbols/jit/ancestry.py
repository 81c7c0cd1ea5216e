"""Finds the parent whose code a process has inherited, when we did not see the fork."""

import os
from contextlib import suppress
from weakref import WeakValueDictionary

from ebpmu.host.processes import read_or_empty, task_stat
from ebpmu.symbols.clocks import start_ns
from ebpmu.symbols.descriptors import Descriptor
from ebpmu.symbols.jit.files import FORK_DOUBT_NS, Fork, JitFiles, dump_pid
from ebpmu.symbols.process.proc_maps import read_mappings

_PF_FORKNOEXEC = 0x40
_MAX_ANCESTORS = 8


def _has_not_called_exec(pid: int) -> bool:
    fields = read_or_empty(f"/proc/{pid}/task/{pid}/stat").rpartition(b")")[2].split()
    return bool(fields and int(fields[6]) & _PF_FORKNOEXEC)


def _forked_from(pid: int) -> int | None:
    """Returns the parent, if the process is still a copy of it, and not an orphan that it has adopted."""
    if not _has_not_called_exec(pid) or not (stat := task_stat(pid)):
        return None
    # The auxiliary vector has addresses that each exec chooses at random.
    vector = read_or_empty(f"/proc/{pid}/auxv")
    return stat.parent if vector and vector == read_or_empty(f"/proc/{stat.parent}/auxv") else None


class Ancestry:
    """Reads a parent's files once for all its workers."""

    def __init__(self) -> None:
        self._parents = WeakValueDictionary[tuple[int, int], JitFiles]()

    def link(self, files: JitFiles, root: Descriptor | None, depth: int = 0) -> None:
        """Gives the files of a living process those of its ancestors."""
        pid = files.locator.pid
        if depth == _MAX_ANCESTORS or not (parent_pid := _forked_from(pid)):
            return
        if (fork_ns := start_ns(pid)) is None or not (stat := task_stat(parent_pid)):
            return
        if not (parent := self._parents.get((parent_pid, stat.start_ticks))):
            parent = self._parents[parent_pid, stat.start_ticks] = JitFiles(parent_pid, files.locator.tmp, 0)
            with suppress(OSError):
                for mapped in read_mappings(parent_pid):
                    if dump_pid(mapped.path) == parent.locator.inner_pid:
                        parent.add_dump(mapped, root)
            self.link(parent, root, depth + 1)
        last_ns = fork_ns + 10**9 // os.sysconf("SC_CLK_TCK")
        files.inherit(Fork(parent, fork_ns, last_ns, last_ns + FORK_DOUBT_NS))
