"""Holds what one process has mapped, and enters new mappings."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Generic

from ebpmu.model.frames import VDSO_MODULE
from ebpmu.model.sideband import MmapRecord
from ebpmu.symbols.descriptors import Descriptor
from ebpmu.symbols.jit.files import JitFiles
from ebpmu.symbols.jit.runtimes import Runtime
from ebpmu.symbols.process.copied_code import as_copy_of, is_anonymous
from ebpmu.symbols.process.file_cache import FileCache
from ebpmu.symbols.process.mapping_history import MappingHistory, T
from ebpmu.symbols.process.proc_maps import read_mappings

LAST = 1 << 63
"""It lies after every time, and above every address of user code."""
_MAX_INODES = 1 << 16
_TOO_LONG = b"//toolong"
"""A record has this path, and no inode, for a path of about PATH_MAX bytes or more."""
_NO_FILE = MmapRecord(0, 0, 0, 0, 0, 0, 0, b"//anon")


@dataclass(slots=True, eq=False)
class AddressSpace(Generic[T]):
    """Holds what a process has mapped, from one fork or exec to the next."""

    pid: int
    root: Descriptor | None
    begin_ns: int = 0
    end_ns: float = math.inf
    mappings: MappingHistory[T | None] = field(default_factory=MappingHistory)
    """None stands for a mapping that was replaced before we could see it."""
    sources: MappingHistory[MmapRecord | None] = field(default_factory=MappingHistory)
    """These are the records that `mappings` were made of."""
    read_ns: int = 0
    """/proc gave the mappings at this time. It is 0 if they all come from records."""
    obstacle: str | None = None
    """This says why we cannot look into the process, and gives the remedy."""
    runtime: Runtime | None = None
    jit: JitFiles | None = None
    """It is set once the process has generated code."""
    reread_ns: int = 0
    compared_ns: int = 0
    """The mappings were known to be right at this time."""
    compare_after_ns: float = math.inf
    lost_ns: int | None = None
    """Records that may concern it were lost from this time on."""
    deferred: list[MmapRecord] = field(default_factory=list)
    """These mappings are entered only if the process is sampled."""

    def end(self, time_ns: int) -> None:
        self.end_ns = min(self.end_ns, time_ns)
        if self.jit:
            self.jit.end(time_ns)


class Mapper(Generic[T]):
    """Enters mappings into address spaces. `describe` says what to keep of each."""

    def __init__(
        self, describe: Callable[[MmapRecord, AddressSpace[T], FileCache], T], with_data: bool
    ) -> None:
        self.files = FileCache()
        self.forgotten_ns = 0
        self._describe, self._with_data = describe, with_data
        self._inodes: set[int] = set()

    def add(self, space: AddressSpace[T], mapped: MmapRecord, since_ns: int) -> None:
        mapped = self.original_of(space, mapped)
        mapping = self._describe(mapped, space, self.files)
        start, end = mapped.start, mapped.start + mapped.length
        space.mappings.put(start, end, since_ns, mapping, self.forgotten_ns)
        if not self._with_data:
            space.sources.put(start, end, since_ns, source_of(mapped), self.forgotten_ns)
            self.note_file(mapped)

    def add_shown(self, space: AddressSpace[T], shown: MmapRecord, since_ns: int) -> None:
        """Adds a mapping that comes from /proc, and so may be much older than it looks."""
        if shown.is_code and shown.inode and not shown.is_shared:
            self.files.refuse_if_copied_up(shown, space.root)
        self.add(space, shown, since_ns)

    def drop(self, space: AddressSpace[T], start: int, end: int, since_ns: int) -> None:
        """Marks a range whose content we do not know from this time on."""
        space.mappings.put(start, end, since_ns, None, self.forgotten_ns)
        space.sources.put(start, end, since_ns, None, self.forgotten_ns)

    def original_of(self, space: AddressSpace[T], mapped: MmapRecord) -> MmapRecord:
        """Returns the mapping, or for code that was copied to anonymous memory, that of its file."""
        if self._with_data or not is_anonymous(mapped):
            return mapped
        addresses = (mapped.start, max(mapped.start - 1, 0), mapped.start + mapped.length)
        near = {each for address in addresses for each in space.sources.during(address, 0, LAST) if each}
        return as_copy_of(mapped, near, self.files, space.root) or mapped

    def note_file(self, mapped: MmapRecord) -> bool:
        """Returns whether the file is new to us."""
        if mapped.inode in self._inodes:
            return False
        if len(self._inodes) >= _MAX_INODES:
            self._inodes.clear()
        self._inodes.add(mapped.inode)
        return bool(mapped.inode)


def source_of(mapped: MmapRecord) -> MmapRecord:
    """Makes all anonymous memory alike, so that a JIT's many mappings merge."""
    return mapped if mapped.inode or mapped.path == VDSO_MODULE.encode() else _NO_FILE


def with_whole_path(mapped: MmapRecord) -> MmapRecord:
    """Asks /proc for the file, if its path did not fit into the record."""
    with suppress(OSError):
        for shown in read_mappings(mapped.pid) if mapped.path == _TOO_LONG else ():
            if (shown.start, shown.file_offset) == (mapped.start, mapped.file_offset):
                return shown._replace(time_ns=mapped.time_ns)
    return mapped
