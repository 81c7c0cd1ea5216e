"""Sums data accesses by thread, address and instruction, in bounded memory."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Set
from enum import StrEnum
from functools import cache
from itertools import chain
from operator import add
from typing import NamedTuple, TypeVar

from ebpmu.model.counts import Sampling
from ebpmu.model.frames import Frame, Location

MOST_ACCESSES, MOST_STACKS = 50_000, 100_000
ACCESSES = "accesses"
"""With stacks the samples are in the profile's bins too, as this event."""


class Action(StrEnum):
    READ = "read"
    WRITE = "write"
    ACCESS = "access"
    """It may have been a read or a write."""


class Origin(NamedTuple):
    """Says where the data of a precise sample came from."""

    level: str | None = None
    is_hitm: bool = False
    """Another core held the line modified."""
    is_remote: bool = False
    """It came from another NUMA node."""


class MemoryAccess(NamedTuple):
    thread: int
    """It is a serial number, as in `ThreadUsage`."""
    location: Location
    frame: Frame
    action: Action
    least_bytes: int
    most_bytes: int
    """From the location on, the access surely covered the former and stayed within the latter."""
    origin: Origin = Origin()


class CalledAccess(NamedTuple):
    access: MemoryAccess
    stack: tuple[Frame, ...]
    """It begins with the access's frame. A caller in a file is at the last byte of its call."""
    cut: str | None


class SampleKey(NamedTuple):
    """Joins an access to its stack, which BPF sums apart."""

    event: int
    thread: int
    instruction: int
    tag: int
    """It is the data address, or for a breakpoint the others that the access had set off before it."""


class AccessCount(NamedTuple):
    samples: int
    weight: int
    """It is the estimated number of events behind the samples."""
    timed: int = 0
    """This many of the samples have a latency."""
    cycles: int = 0


class AccessSampling(NamedTuple):
    kind: str
    """It is `precise`, `watch` or `faults`."""
    line_bytes: int
    """For faults it is the size of a page."""
    sampling: tuple[Sampling, ...]
    misses_reads: bool = False
    """Some breakpoints, or all the precise events, saw only writes."""
    blind_spot: str | None = None
    """It says why the samples could have shown no sharing, however many they are, and what to do instead."""

    @property
    def unit(self) -> str:
        return "page" if self.kind == "faults" else "cache line"

    def line_of(self, access: MemoryAccess) -> tuple[str, int]:
        return access.location.memory, access.location.position // self.line_bytes


class MemoryAccesses(NamedTuple):
    source: AccessSampling
    counts: Mapping[MemoryAccess, AccessCount]
    """A part can take back what the one before it has counted too early, so counts may be negative."""
    dropped: int = 0
    """This many samples of the coldest lines were given up to bound memory."""
    stacks: Mapping[CalledAccess, AccessCount] = {}
    """With -g they divide the accesses' samples among their callers. Some may be missing."""

    @property
    def samples(self) -> int:
        return sum(count.samples for count in self.counts.values())

    def frames(self) -> list[Frame]:
        stacks = dict.fromkeys(each.stack for each in self.stacks)
        return list(dict.fromkeys(chain((access.frame for access in self.counts), *stacks)))

    def new_sum(self) -> "AccessSum":
        return AccessSum(self.source)

    def narrowed(self, fits: Callable[[int, Frame], bool]) -> None:
        """Without the accesses of the others, a shared line would look private."""


_Key = TypeVar("_Key")


def _add_to(counts: dict[_Key, AccessCount], key: _Key, count: AccessCount) -> None:
    """A count can be negative, and then cancel an earlier one."""
    if earlier := counts.get(key):
        count = AccessCount(*map(add, earlier, count))
    counts[key] = count
    if not count.samples:
        del counts[key]


class AccessSum:
    def __init__(self, source: AccessSampling) -> None:
        self._source = source
        self._counts: dict[MemoryAccess, AccessCount] = {}
        self._stacks: dict[CalledAccess, AccessCount] = {}
        self._dropped = 0

    def add(self, access: MemoryAccess, count: AccessCount) -> None:
        _add_to(self._counts, access, count)
        if len(self._counts) > MOST_ACCESSES:
            self._halve()

    def add_stack(self, called: CalledAccess, count: AccessCount) -> None:
        _add_to(self._stacks, called, count)
        if len(self._stacks) > MOST_STACKS:
            ranked = sorted(self._stacks.items(), key=lambda each: (each[0].access in self._counts, each[1]))
            self._stacks = dict(ranked[-MOST_STACKS // 2 :])

    def merge(self, part: MemoryAccesses, names: Mapping[Frame, Frame] = {}) -> None:
        self._dropped += part.dropped
        for access, count in part.counts.items():
            self.add(access._replace(frame=names.get(access.frame, access.frame)) if names else access, count)
        renamed = cache(lambda stack: tuple(names.get(frame, frame) for frame in stack))
        for (access, stack, cut), count in part.stacks.items():
            stack = renamed(stack)
            self.add_stack(CalledAccess(access._replace(frame=stack[0]), stack, cut), count)

    def threads(self) -> Set[int]:
        return {access.thread for access in self._counts}

    def merge_processes(self, pids: Set[int]) -> None:
        """Does nothing, since a process with accesses is never merged."""

    def contents(self) -> MemoryAccesses:
        return MemoryAccesses(self._source, dict(self._counts), self._dropped, dict(self._stacks))

    def _halve(self) -> None:
        """Keeps the lines that several threads have touched, and then the hottest."""
        entries = [(self._source.line_of(access), access, count) for access, count in self._counts.items()]
        heat = Counter[Hashable]()
        first_threads: dict[Hashable, int] = {}
        shared = set()
        for line, access, count in entries:
            heat[line] += count.samples
            if first_threads.setdefault(line, access.thread) != access.thread:
                shared.add(line)
        entries.sort(key=lambda each: (each[0] in shared, heat[each[0]], each[0], each[2].samples))
        for _, access, count in entries[: -MOST_ACCESSES // 2]:
            del self._counts[access]
            self._dropped += count.samples
        # An access that comes again begins at zero, and so must its stacks.
        self._stacks = {each: count for each, count in self._stacks.items() if each.access in self._counts}
