"""Follows which program each process runs, and what it has mapped, through forks, execs and reused ids."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import Generic

from ebpmu.host.processes import process_ids, process_lives, status_field
from ebpmu.host.ptrace_access import ptrace_obstacle
from ebpmu.model.sideband import ExecRecord, ExitRecord, ForkRecord, LostRecord, MmapRecord, SidebandRecord
from ebpmu.symbols.descriptors import Descriptor, explain
from ebpmu.symbols.options import NamingOptions
from ebpmu.symbols.process.address_space import AddressSpace, Mapper, with_whole_path
from ebpmu.symbols.process.comparison import ProcComparison
from ebpmu.symbols.process.copied_code import is_anonymous
from ebpmu.symbols.process.file_cache import FileCache
from ebpmu.symbols.process.mapping_history import MappingHistory, T
from ebpmu.symbols.process.proc_maps import read_mappings

_REREAD_NS = 1_000_000_000
_FIRST_SWEEP = 1024
_MOST_DEFERRED = 64


class AddressSpaces(Generic[T]):
    """Keeps the address spaces that samples may still refer to. `describe` says what to keep of a mapping."""

    def __init__(
        self,
        describe: Callable[[MmapRecord, AddressSpace[T], FileCache], T],
        with_data: bool,
        options: NamingOptions = NamingOptions(),
    ) -> None:
        self._mapper = Mapper(describe, with_data)
        self.files = self._mapper.files
        # Data moves without a record all the time, so it is only looked up when it is missed.
        self._comparison = None if with_data else ProcComparison(self._mapper, options.is_continuous)
        self._is_lazy = options.is_lazy
        self._with_data, self._everyone = with_data, False
        self._by_pid: dict[int, list[AddressSpace[T]]] = {}
        self._ending: set[AddressSpace[T]] = set()
        self._applied_ns = 0
        self._sweep_size = _FIRST_SWEEP

    def close(self) -> None:
        self._by_pid.clear()
        self._ending.clear()
        self.files.close()

    def watch(self, pids: Iterable[int], everyone: bool) -> None:
        """Follows these processes and their children, or all. Sideband records must already be flowing."""
        self._everyone = everyone
        for pid in set(pids):
            self.adopt(pid)

    def during(self, pid: int, first_ns: int, last_ns: int) -> list[AddressSpace[T]]:
        spaces = self._by_pid.get(pid) or [self.adopt(pid)]
        spaces = [space for space in spaces if space.begin_ns <= last_ns and first_ns < space.end_ns]
        for space in spaces:
            if space.deferred:
                self._enter_deferred(space)
            if space.compared_ns < last_ns and self._comparison:
                self._comparison.compare_if_due(space, last_ns, max(last_ns, self._applied_ns))
        return spaces

    def adopt(self, pid: int, begin_ns: int = 0) -> AddressSpace[T]:
        """Starts to follow a process whose past we have not seen."""
        space = self._begin(AddressSpace(pid, None, begin_ns))
        try:
            mappings = read_mappings(pid, self._with_data)
        except PermissionError:
            mappings = []
        except OSError as error:
            mappings, space.obstacle = [], f"their mappings in /proc could not be read: {explain(error)}"
        if mappings:
            space.root, space.read_ns = self.files.roots.of(mappings[0].pid), mappings[0].time_ns
        else:
            space.obstacle = space.obstacle or ptrace_obstacle(pid)
            if not process_lives(pid):
                self._ending.add(space)
        space.compared_ns, space.lost_ns = time.monotonic_ns(), None
        # Copied code is known by the files beside it.
        for mapped in sorted(mappings, key=is_anonymous):
            self._mapper.add_shown(space, mapped, since_ns=0)
        return space

    def look_again(self, space: AddressSpace[T], address: int, since_ns: int) -> None:
        """Asks /proc about an address in no known mapping, since mremap makes no record and some are lost."""
        if space.end_ns != math.inf or time.monotonic_ns() < space.reread_ns + _REREAD_NS:
            return
        space.reread_ns = time.monotonic_ns()
        with suppress(OSError):
            mappings = read_mappings(space.pid, self._with_data)
            if any(0 <= address - mapped.start < mapped.length for mapped in mappings):
                for mapped in mappings:
                    if space.mappings.has_gaps(mapped.start, mapped.start + mapped.length):
                        self._mapper.add_shown(space, mapped, since_ns)

    def apply(self, records: Sequence[SidebandRecord]) -> None:
        """Takes records sorted by time. The sooner it is called, the more files can still be opened."""
        self._applied_ns = time.monotonic_ns()
        replaced_ns = {
            record.pid: record.time_ns for record in records if isinstance(record, ExecRecord | ForkRecord)
        }
        # All the records are older than the first look at /proc, and asking about an ended process is slow.
        root_of, obstacle_of = cache(self.files.roots.of_process), cache(ptrace_obstacle)
        for record in records:
            spaces = self._by_pid.get(record.pid)
            if isinstance(record, LostRecord):
                if self._comparison:
                    self._comparison.note_loss(record, chain.from_iterable(self._by_pid.values()))
            elif isinstance(record, ForkRecord):
                self._fork(record, replaced_ns.get(record.parent, 0) < record.time_ns)
            elif not spaces and not self._everyone:
                continue
            elif isinstance(record, ExecRecord):
                self._begin(AddressSpace(record.pid, spaces[-1].root if spaces else None, record.time_ns))
            elif isinstance(record, ExitRecord):
                self._ending.update(spaces[-1:] if spaces else ())
            elif not self._is_lazy:
                self._add_mapping(
                    spaces[-1] if spaces else self.adopt(record.pid), record, root_of, obstacle_of
                )
            elif spaces:
                spaces[-1].deferred.append(record)
                if len(spaces[-1].deferred) > _MOST_DEFERRED:
                    self._enter_deferred(spaces[-1])

    def _enter_deferred(self, space: AddressSpace[T]) -> None:
        root_of, obstacle_of = cache(self.files.roots.of_process), cache(ptrace_obstacle)
        records, space.deferred = space.deferred, []
        for record in records:
            self._add_mapping(space, record, root_of, obstacle_of)

    def _fork(self, fork: ForkRecord, is_parent_unchanged: bool) -> None:
        if self._everyone and fork.parent > 0 and fork.parent not in self._by_pid and is_parent_unchanged:
            self.adopt(fork.parent)
        parent = self._by_pid[fork.parent][-1] if fork.parent in self._by_pid else None
        if parent and parent.deferred:
            self._enter_deferred(parent)
        is_known = parent and (is_parent_unchanged or parent.read_ns < fork.time_ns)
        if parent and is_known and not parent.mappings.is_empty():
            if self._comparison and parent.lost_ns is not None and is_parent_unchanged:
                self._comparison.compare_if_due(parent, fork.time_ns, fork.time_ns)
            child = AddressSpace(fork.pid, parent.root, fork.time_ns, mappings=parent.mappings.copy())
            child.sources, child.lost_ns = parent.sources.copy(), parent.lost_ns
            child.runtime, child.obstacle = parent.runtime, parent.obstacle
            child.jit = parent.jit.forked(fork.pid, fork.time_ns) if parent.jit else None
            self._begin(child)
        elif parent or fork.pid in self._by_pid:
            self.adopt(fork.pid, fork.time_ns)

    def _begin(self, space: AddressSpace[T]) -> AddressSpace[T]:
        spaces = self._by_pid.setdefault(space.pid, [])
        if spaces:
            old = spaces[-1]
            old.end(space.begin_ns)
            self._ending.add(old)
            if old.read_ns > space.begin_ns:  # /proc was already showing the successor
                old.mappings, old.sources = MappingHistory(), MappingHistory()
        if self._comparison:
            self._comparison.begin(space)
        spaces.append(space)
        return space

    def _add_mapping(
        self,
        space: AddressSpace[T],
        mapped: MmapRecord,
        root_of: Callable[[int], Descriptor | None],
        obstacle_of: Callable[[int], str | None],
    ) -> None:
        if not mapped.inode:
            mapped = with_whole_path(mapped)
        if mapped.inode:
            if root := root_of(mapped.pid):
                space.root = root
            elif not space.obstacle:
                space.obstacle = obstacle_of(mapped.pid)
            if mapped.time_ns < space.read_ns:  # /proc showed this file, not what was there before
                space.mappings.put(mapped.start, mapped.start + mapped.length, 0, None)
        self._mapper.add(space, mapped, mapped.time_ns)

    def forget(self, before_ns: int) -> list[AddressSpace[T]]:
        """Drops and returns the address spaces that had ended by this time."""
        self._mapper.forgotten_ns = before_ns
        dropped = [space for space in self._ending if space.end_ns <= before_ns]
        for space in dropped:
            self._ending.remove(space)
            self._by_pid[space.pid].remove(space)
            if not self._by_pid[space.pid]:
                del self._by_pid[space.pid]
        for space in self._ending:
            if space.end_ns == math.inf and _has_ended(space.pid):
                space.end(time.monotonic_ns())
        if len(self._by_pid) > self._sweep_size:  # for those whose exit record was lost
            living = set(process_ids())
            self._ending.update(spaces[-1] for pid, spaces in self._by_pid.items() if pid not in living)
            self._sweep_size = _FIRST_SWEEP + 2 * len(living & self._by_pid.keys())
        return dropped


def _has_ended(pid: int) -> bool:
    # A look at each thread can miss them all, if each starts another before it ends.
    return not process_lives(pid) and status_field(pid, "Threads") in ([], ["0"], ["1"])
