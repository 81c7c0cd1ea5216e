"""Reads the machine code of sampled functions from the very files that were mapped."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter

from ebpmu.host.limits import allow_descriptors
from ebpmu.model.code import AARCH64, I386, X86_64, FunctionCode, in_order
from ebpmu.model.frames import Frame, Module
from ebpmu.model.grouping import grouped
from ebpmu.symbols.branch_targets import possible_targets
from ebpmu.symbols.demangle import Demangler
from ebpmu.symbols.descriptors import Descriptor, explain
from ebpmu.symbols.elf.binary import Binary
from ebpmu.symbols.elf.image import Image
from ebpmu.symbols.elf.reader import EM_386, EM_AARCH64, EM_X86_64, Elf, ElfError
from ebpmu.symbols.lines import Extents, SourceLines

MOST_BYTES = 256 << 10
MOST_DETAILED_BYTES = 96 << 10
"""So much code also gets the lines of unsampled instructions and the names of callees, which take time."""
MOST_FUNCTIONS = 1000
MOST_FILES = 256
MOST_COPIED_BYTES = 1 << 20
"""So much code is copied at its first sample, since its file may be overwritten later in the run."""
_NAMING_SECONDS = 2
_ARCHITECTURES = {EM_X86_64: X86_64, EM_386: I386, EM_AARCH64: AARCH64}

_NO_EXTENT = "neither a symbol nor an unwind table says where the function begins and ends"
_NO_ROOM = f"a capture keeps the hottest {MOST_FUNCTIONS:,} functions that fit in {{}} KiB"
_TOO_MANY_FILES = f"a capture keeps code from the {MOST_FILES} most sampled files"
_TWO_BUILDS = "different builds without a build id ran under this path"


@dataclass(eq=False)
class _File:
    binary: Binary
    descriptor: Descriptor | None
    """It keeps a deleted file readable."""
    copies: dict[int, bytes] = field(default_factory=dict)
    """It has the start of each sampled function, with its code if that was copied."""
    hits: int = 0
    is_other_build: bool = False

    @cached_property
    def _image(self) -> Image:
        assert self.descriptor
        return Image(Elf(self.descriptor))

    def read(self, extent: range) -> bytes:
        if not self.descriptor:
            raise OSError("it was closed to make room for other files")
        code = b""
        with suppress(ElfError):
            code = self._image.read(extent.start, len(extent))
        if self.is_other_build or self.descriptor.version() != self.binary.version:
            raise OSError("it was overwritten during the run")
        if len(code) != len(extent):
            raise ElfError("the function lies outside its segments")
        return code

    def check_build(self) -> None:
        """Notices another build id in the file. `cp -p` can leave its size and time alike."""
        with suppress(OSError, ElfError):
            if self.descriptor:
                self.is_other_build = Elf(self.descriptor).build_id() != self.binary.module.build_id


class SampledCode:
    def __init__(self, lines: SourceLines, demangler: Demangler, most_bytes: int | None = None) -> None:
        self._most_bytes = most_bytes or MOST_BYTES
        allow_descriptors(MOST_FILES)
        self._lines, self._demangler = lines, demangler
        self._files: dict[Binary, _File] = {}
        self._dropped: set[Module] = set()
        """These have no build id, so nothing could tell whether a later file at the path is the same."""
        self._copied_bytes = 0

    def close(self) -> None:
        self._files.clear()

    @property
    def has_new_symbols(self) -> bool:
        """Tells whether the lookup of lines has fetched debug files, which may divide the code anew."""
        return bool(self._lines.fetched)

    def note(self, binary: Binary, frame: Frame) -> None:
        """Takes an address that a process was at for the first time."""
        file, start = self._files.get(binary) or self._hold(binary), frame.offset - frame.symbol_offset
        file.hits += 1
        if start in file.copies:
            return
        file.copies[start], room = b"", min(MOST_COPIED_BYTES - self._copied_bytes, MOST_BYTES)
        if room > 0 and (extent := binary.extent(frame)) and len(extent) <= room:
            with suppress(OSError, ElfError):
                file.copies[start] = file.read(extent)
                self._copied_bytes += len(extent)

    def _hold(self, binary: Binary) -> _File:
        if len(self._files) >= MOST_FILES:
            coldest = self._files.pop(min(self._files.values(), key=attrgetter("hits")).binary)
            self._copied_bytes -= sum(map(len, coldest.copies.values()))
            if not coldest.binary.module.build_id:
                self._dropped.add(coldest.binary.module)
        file = self._files[binary] = _File(binary, binary.file)
        return file

    def _files_of(self, functions: Sequence[Frame]) -> Iterator[tuple[Frame, list[_File]]]:
        """Yields each function with the files in which it was sampled."""
        by_module = grouped(self._files.values(), lambda file: file.binary.module)
        fetched = {module: _File(each, each.file) for module, each in self._lines.fetched.items()}
        for frame in functions:
            start, module = frame.offset - frame.symbol_offset, frame.module
            files = [file for file in by_module.get(module, ()) if start in file.copies]
            files = [fetched[module], *files] if module in fetched else files
            yield frame, [] if module in self._dropped else files

    def wanting_lines(self, functions: Sequence[Frame], room: int | None = None) -> Extents:
        """Takes a frame of each function, the hottest first, and returns those that get all their lines."""
        extents: dict[Module, list[range]] = {}
        room = min(self._most_bytes, MOST_DETAILED_BYTES) if room is None else room
        for frame, files in self._files_of(functions[:MOST_FUNCTIONS]):
            if files and (extent := files[0].binary.extent(frame)) and len(extent) <= room:
                extents.setdefault(frame.module, []).append(extent)
                room -= len(extent)
        return extents

    def read(
        self, functions: Sequence[Frame], room: int | None = None, detailed_room: int = MOST_DETAILED_BYTES
    ) -> Sequence[FunctionCode]:
        """Takes the same, and returns for each function its code or the reason why there is none."""
        room, no_room = self._most_bytes if room is None else room, _NO_ROOM.format(self._most_bytes >> 10)
        for file in self._files.values():
            file.check_build()
        found, kept, deadline = [], 0, time.monotonic() + _NAMING_SECONDS
        for frame, files in self._files_of(functions):
            function, binary = _code_in(files, frame, room if kept < MOST_FUNCTIONS else 0)
            room, kept = room - len(function.code), kept + bool(binary)
            if binary and len(function.code) <= detailed_room:
                detailed_room -= len(function.code)
                function = self._with_details(function, binary, deadline)
            found.append(
                function._replace(why_missing=no_room) if function.why_missing == _NO_ROOM else function
            )
        return in_order(found)

    def _with_details(self, function: FunctionCode, binary: Binary, deadline: float) -> FunctionCode:
        extent, callees = range(function.start, function.start + len(function.code)), []
        for target in sorted(possible_targets(function)):
            # A mangled name can be made to take long.
            if time.monotonic() < deadline and (label := binary.label_at(target, self._demangler)):
                callees.append((target, label))
        lines = self._lines.rows.get((function.module, extent)) or binary.go_lines(function.start)
        return function._replace(lines=lines, callees=tuple(callees))


def _code_in(files: list[_File], frame: Frame, room: int) -> tuple[FunctionCode, Binary | None]:
    """Any file will do if they have a build id. Without one they must all have the same code."""
    found = []
    for file in files:
        function = _code_in_file(file, frame, room)
        if function.code and frame.module.build_id:
            return function, file.binary
        found.append(function)
    nothing = FunctionCode(frame.module, frame.offset - frame.symbol_offset)
    if missing := next((each for each in found if not each.code), None):
        return missing, None
    if len(set(found)) != 1:
        return nothing._replace(why_missing=_TWO_BUILDS if found else _TOO_MANY_FILES), None
    return found[0], files[0].binary


def _code_in_file(file: _File, frame: Frame, room: int) -> FunctionCode:
    binary, function = file.binary, FunctionCode(frame.module, frame.offset - frame.symbol_offset)
    if room <= 0:
        return function._replace(why_missing=_NO_ROOM)
    # Go's tables are read on demand, so an overwritten file can no longer give the extent of a copy.
    copy = file.copies.get(function.start, b"")
    if not (extent := range(function.start, function.start + len(copy)) or binary.extent(frame)):
        problem = binary.problem and f"its file could not be read: {binary.problem}"
        return function._replace(why_missing=problem or _NO_EXTENT)
    if len(extent) > room:
        return function._replace(why_missing=_NO_ROOM)
    try:
        code = copy or file.read(extent)
    except (OSError, ElfError) as error:
        return function._replace(why_missing=f"its file could not be read: {explain(error)}")
    architecture = _ARCHITECTURES.get(binary.machine, f"ELF machine {binary.machine}")
    return function._replace(code=code, architecture=architecture)
