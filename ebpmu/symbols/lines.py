"""Finds source lines and inlined calls in DWARF. Each file is read by a child, which has limits."""

import marshal
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from functools import cache
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

from ebpmu.host.libdw import has_libdw
from ebpmu.host.packages import LIBDW, install_hint
from ebpmu.model.code import LineRow
from ebpmu.model.frames import Frame, InlinedCall, Module
from ebpmu.model.grouping import grouped
from ebpmu.symbols.children.group import ChildGroup
from ebpmu.symbols.demangle import Demangler
from ebpmu.symbols.descriptors import Descriptor, Version, explain, locate, locate_inside
from ebpmu.symbols.diagnostics import Diagnostics
from ebpmu.symbols.elf.binary import Binary
from ebpmu.symbols.elf.debug_files import AlternateLink, alternate_link, find_alternate_file
from ebpmu.symbols.elf.reader import Elf, ElfError
from ebpmu.symbols.elf.symbol_table import MAX_NAME_BYTES
from ebpmu.symbols.options import NamingOptions

if TYPE_CHECKING:
    from ebpmu.symbols.children.inlined_calls import Chain, Name

MAX_FILES = 64
MAX_SECONDS = 10
_MAX_CHILDREN = 4
_MEMORY_BYTES = 2 << 30
# An agent and its children share the memory limit of their container.
_CONTINUOUS_MEMORY_BYTES = 128 << 20

Extents = Mapping[Module, Sequence[range]]
NO_EXTENTS: Extents = {}
_Readable = Callable[["Chain"], tuple[InlinedCall, ...]]


class _DwarfFiles(NamedTuple):
    """Holds the file that has a module's DWARF, and the ways to the files that it refers to."""

    file: Descriptor
    version: Version
    root: Descriptor | None
    link: AlternateLink | None = None
    alternate: Descriptor | None = None
    alternate_version: Version | None = None

    def is_unchanged(self) -> bool:
        pairs = (self.file, self.version), (self.alternate, self.alternate_version)
        return all(file.version() == version for file, version in pairs if file)


class _Answer(NamedTuple):
    lines: dict[int, tuple[bytes, int]]
    chains: dict[int, "Chain"]
    problem: str | None = None
    missing_dwo: bytes | None = None
    has_unnamed_calls: bool = False
    rows: Mapping[int, list[tuple[int, bytes | None, int | None, "Chain"]]] = {}


class SourceLines:
    def __init__(self, diagnostics: Diagnostics, demangler: Demangler, options: NamingOptions) -> None:
        self._diagnostics, self._demangler = diagnostics, demangler
        self._files: dict[Module, _DwarfFiles | None] = {}
        self.rows: dict[tuple[Module, range], tuple[LineRow, ...]] = {}
        """It has the lines of the functions that `added_to` was given."""
        self.fetched: dict[Module, Binary] = {}
        """These files were read anew, with debug files from a server."""
        self._most_children = 1 if options.is_continuous else _MAX_CHILDREN
        self._memory_bytes = _CONTINUOUS_MEMORY_BYTES if options.is_continuous else _MEMORY_BYTES
        self._debuginfod = None
        if options.debuginfod:
            from ebpmu.symbols.debuginfod import Debuginfod

            self._debuginfod = Debuginfod(diagnostics)

    def close(self) -> None:
        self._files.clear()
        self.fetched.clear()
        if self._debuginfod:
            self._debuginfod.close()

    def keep(self, binary: Binary, root: Descriptor | None = None) -> None:
        """Holds on to the DWARF of a file that has been hit. `root` is that of a process that maps it."""
        module, dwarf = binary.module, binary.take_dwarf()
        known = self._files.get(module)
        if self._debuginfod and (binary.is_stripped or not dwarf):
            self._debuginfod.hold(binary)
        if module in self._files and not module.build_id:
            if not (dwarf and known and dwarf.version == known.version):
                self._files[module] = None  # its frames may be from either build
        elif dwarf and (known or len(self._files) < MAX_FILES):
            self._files[module] = _dwarf_files(module, dwarf.file, root or _own_root_if_it_has(binary))

    def added_to(
        self, frames: Sequence[Frame], are_callers: Sequence[bool], functions: Extents = NO_EXTENTS
    ) -> list[Frame]:
        """Returns the frames with their lines and inlined calls. A frame that has a line keeps it.

        All lines of `functions` go to `rows`. They are asked for here so that each file is read only once.
        """
        result = self._with_fetched_names(frames, are_callers)
        with_dwarf = (index for index, frame in enumerate(frames) if self._files.get(frame.module))
        wanted = grouped(with_dwarf, lambda index: frames[index].module)
        if not wanted:
            return result
        if not has_libdw():
            self._diagnostics.add(f"source lines and inlined calls are missing; {install_hint(LIBDW)}")
            return result
        from concurrent.futures import ThreadPoolExecutor

        deadline = time.monotonic() + MAX_SECONDS

        def look_up(module: Module) -> _Answer:
            # Each process that loaded the file at another address has frames of its own.
            addresses = {frames[index].offset - are_callers[index] for index in wanted[module]}
            ends = {extent.start: extent.stop for extent in functions.get(module, ())}
            return self._look_up(module, sorted(addresses.union(ends)), ends, deadline, children)

        # An interrupt kills the children first, so that the pool has nothing to wait for.
        workers = min(self._most_children, len(os.sched_getaffinity(0)))
        with ThreadPoolExecutor(workers) as pool, closing(ChildGroup()) as children:
            for module, answer in zip(wanted, pool.map(look_up, wanted), strict=True):
                self._note_gaps(module, answer)
                lines = {address: (_text(file), line) for address, (file, line) in answer.lines.items()}
                readable = self._readable(module, deadline + MAX_SECONDS)
                chains = {address: readable(chain) for address, chain in answer.chains.items()}
                for extent in functions.get(module, ()):
                    self.rows[module, extent] = _line_rows(answer.rows.get(extent.start, ()), readable)
                for index in wanted[module]:
                    frame = result[index]
                    address = frame.offset - are_callers[index]
                    file, line = frame[5:7] if frame.line else lines.get(address, (None, None))
                    inlined = frame.inlined or chains.get(address, ())
                    if line or inlined:
                        result[index] = frame._replace(file=file, line=line, inlined=inlined)
        return result

    def _with_fetched_names(self, frames: Sequence[Frame], are_callers: Sequence[bool]) -> list[Frame]:
        if not (client := self._debuginfod):
            return list(frames)
        modules = list(dict.fromkeys(frame.module for frame in frames))
        lacking = {
            module: (files, files.link)
            for module in modules
            if (files := self._files.get(module)) and files.link and not files.alternate
        }
        completed = client.complete(
            modules, {link.build_id: _text(link.path) for _, link in lacking.values()}
        )
        for module, (files, _) in lacking.items():
            again = _dwarf_files(module, files.file, client.cache())
            self._files[module] = again._replace(version=files.version, root=files.root)
        for binary in completed:
            self.fetched[binary.module] = binary
            if (dwarf := binary.take_dwarf()) and len(self._files) < MAX_FILES:
                self._files[binary.module] = _dwarf_files(binary.module, dwarf.file, client.cache())
        return [client.named(*use, self._demangler) for use in zip(frames, are_callers, strict=True)]

    def _look_up(
        self,
        module: Module,
        addresses: list[int],
        ends: dict[int, int],
        deadline: float,
        children: ChildGroup,
    ) -> _Answer:
        files = self._files[module]
        assert files
        try:
            if not files.is_unchanged():
                raise OSError("it was overwritten during the run")
            limits = deadline - time.monotonic(), self._memory_bytes
            return _ask_child(children, module, files, addresses, ends, *limits)
        except (TimeoutError, subprocess.TimeoutExpired):
            return _Answer({}, {}, f"reading them takes more than {MAX_SECONDS} s")
        except OSError as error:
            return _Answer({}, {}, explain(error))

    def _readable(self, module: Module, deadline: float) -> _Readable:
        @cache
        def symbol(name: "Name") -> str:
            if time.monotonic() > deadline and name[0].startswith((b"_Z", b"_R")):
                self._demangler.failed.add(module.path)  # each of its names may be slow
            parts = self._demangler.readable(name[0], module.path), *map(_text, name[1:])
            return "::".join(parts)[:MAX_NAME_BYTES]

        @cache
        def calls(chain: "Chain") -> tuple[InlinedCall, ...]:
            if not chain:
                return ()
            name, file, line = chain[0]
            return InlinedCall(symbol(name), _text(file) if file else None, line), *calls(chain[1:])

        return calls

    def _note_gaps(self, module: Module, answer: _Answer) -> None:
        files, start = self._files[module], f"inlined calls in {module.path} are missing, because"
        if answer.problem:
            self._diagnostics.no_lines(module, answer.problem)
        if answer.missing_dwo:
            cause = f"{_text(answer.missing_dwo)} was not found or is from another build"
            remedy = "put it beside the file, or build without -gsplit-dwarf"
            self._diagnostics.add(f"{start} {cause}; {remedy}", "files without inlined calls")
        if answer.has_unnamed_calls and files and files.link and not files.alternate:
            cause = f"{_text(files.link.path)} was not found or is from another build"
            remedy = f"install the debug symbols that have it (build id {files.link.build_id})"
            self._diagnostics.add(f"{start} {cause}; {remedy}", "files without inlined calls")


def _text(name: bytes) -> str:
    return sys.intern(name.decode(errors="backslashreplace"))


def _line_rows(
    rows: Iterable[tuple[int, bytes | None, int | None, "Chain"]], readable: _Readable
) -> tuple[LineRow, ...]:
    changes = (next(same) for _, same in groupby(rows, lambda row: row[1:]))
    found = tuple(
        LineRow(address, _text(file) if file else None, line, readable(chain))
        for address, file, line, chain in changes
    )
    return found if any(row.line for row in found) else ()


def _own_root_if_it_has(binary: Binary) -> Descriptor | None:
    """A container's file must not steer us to the files of our root."""
    with suppress(OSError):
        root = locate("/")
        if locate_inside(root, binary.module.path.encode()).version() == binary.version:
            return root
    return None


def _dwarf_files(module: Module, file: Descriptor, root: Descriptor | None) -> _DwarfFiles:
    """Opens the alternate file at once, since a container's mounts come apart when it ends."""
    files = _DwarfFiles(file, file.version(), root)
    with suppress(OSError, ElfError):
        if link := alternate_link(elf := Elf(file)):
            files = files._replace(link=link)
            if found := find_alternate_file(elf, link, module.path.encode(), root, locate("/")):
                return files._replace(alternate=found.file, alternate_version=found.file.version())
    return files


def _ask_child(
    children: ChildGroup,
    module: Module,
    files: _DwarfFiles,
    addresses: list[int],
    ends: dict[int, int],
    seconds: float,
    memory_bytes: int,
) -> _Answer:
    if seconds <= 0:
        raise TimeoutError
    numbers = [each.number if each else None for each in (files.file, files.alternate, files.root)]
    question = marshal.dumps((*numbers, os.path.dirname(module.path).encode(), addresses, ends))
    passed = [number for number in numbers if number is not None]
    with children.start_here("source_lines.py", memory_bytes, os.getpid(), pass_fds=passed) as child:
        try:
            answer, _ = child.communicate(question, seconds)
        finally:
            child.kill()
    if child.returncode < 0:
        raise OSError(f"their reader was killed by signal {-child.returncode}")
    if child.returncode:
        limit = f"{memory_bytes >> 30} GiB" if memory_bytes >> 30 else f"{memory_bytes >> 20} MiB"
        raise OSError(f"its DWARF is corrupt or needs more than {limit}")
    return _Answer(*marshal.loads(answer))
