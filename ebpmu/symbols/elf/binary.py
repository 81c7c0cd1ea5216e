"""Holds a mapped file open, and reads its symbols when a sample first hits it."""

from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from ebpmu.model.code import LineRow
from ebpmu.model.frames import Frame, Module
from ebpmu.symbols.demangle import Demangler
from ebpmu.symbols.descriptors import Descriptor, Version, explain
from ebpmu.symbols.elf.debug_files import embedded_debug_file, find_debug_file
from ebpmu.symbols.elf.image import Image
from ebpmu.symbols.elf.plt import PltStubs
from ebpmu.symbols.elf.reader import Elf, ElfError, Segment
from ebpmu.symbols.elf.sizeless import SizelessSymbols
from ebpmu.symbols.elf.symbol_table import Symbol, SymbolTable
from ebpmu.symbols.elf.unwind_ranges import UnwindRanges

if TYPE_CHECKING:
    from ebpmu.symbols.go.table import Function, GoTable

_Answer = TypeVar("_Answer")
_LONGEST_WITHOUT_SIZE = 1 << 24


class Dwarf(NamedTuple):
    file: Descriptor
    version: Version


class DebugRoots(NamedTuple):
    of_process: Descriptor | None
    own: Descriptor


class GoFrame(NamedTuple):
    size: int
    """The function has lowered the stack pointer by so many bytes, not counting what its call pushed."""
    is_outermost: bool
    switches_stack: bool
    """The function may have set the stack pointer to anything, so that `size` need not lead to its caller."""


def _go_function(go: "GoTable", start: int) -> "Function | None":
    found = go.find(start)
    return found if found and found.start == start else None


def _go_end(go: "GoTable", start: int) -> int | None:
    found = _go_function(go, start)
    return go.end_of(found) if found else None


class Binary:
    def __init__(self, path: bytes, file: Descriptor | None, roots: DebugRoots | None = None) -> None:
        self.module = Module(path.decode(errors="backslashreplace"))
        self.file = file
        self.version = file.version() if file else None
        self.is_loaded = False
        self.is_stripped = False
        self.problem: str | None = None
        self.table_problem: str | None = None
        """This says why the unwind table or Go's function table gives no names. Symbols are not affected."""
        self.bits = self.machine = 0
        self.entry = 0
        """This is e_entry, the address at which a program starts."""
        self.is_loader = self.has_eh_frame = False
        self.debug_frame_file: Descriptor | None = None
        """This is the file itself or its debug file, whichever has .debug_frame."""
        self._dwarf: Dwarf | None = None
        self._path, self._roots = path, roots
        self._segments: list[Segment] = []
        self._tables: list[SymbolTable | PltStubs] = []
        self._sizeless: list[SizelessSymbols] = []
        self._unwind_ranges: UnwindRanges | None = None
        self._go: GoTable | None = None
        self._go_file: Descriptor | None = None
        self._has_lines = False
        self._frames: dict[tuple[int, bool], Frame] = {}
        self._names: dict[bytes, str] = {}

    def is_unchanged(self) -> bool:
        try:
            return self.file is not None and self.file.version() == self.version
        except OSError:
            return False

    def release(self) -> None:
        """Closes the file, and keeps what has been read from it. Only Go's tables hold on to theirs."""
        self.file = self.debug_frame_file = None
        self._roots = None

    def take_dwarf(self) -> Dwarf | None:
        dwarf, self._dwarf = self._dwarf, None
        return dwarf

    def load(self) -> None:
        self.is_loaded = True
        if not self.file:
            return
        elf = None
        try:
            if not self.is_unchanged():
                raise ElfError("it was overwritten during the run")
            self._read(elf := Elf(self.file))
        except (OSError, ElfError) as error:
            self.problem = explain(error)
        self._roots = None
        if elf:
            self._read_unwind_ranges(elf)
            self._read_go(elf)

    def _read(self, elf: Elf) -> None:
        self._segments = elf.segments()
        self.bits, self.machine, self.entry = elf.bits, elf.machine, elf.entry
        self.has_eh_frame = bool(elf.eh_frame_header() or elf.section(b".eh_frame"))
        self.module = self.module._replace(build_id=elf.build_id())
        if section := elf.section(b".dynsym"):
            exported = SymbolTable(elf, section).shared()
            self._tables = [PltStubs(elf, exported), exported]
            self._sizeless = [SizelessSymbols(exported, elf.machine, is_complete=False)]
            # The loaders of glibc and of musl export this for debuggers, whatever their files are called.
            self.is_loader = any(exported.containing(b"_dl_debug_state"))
        full = elf
        if self._roots and not (elf.section(b".symtab") and elf.has_lines()):
            full = find_debug_file(elf, self._path, *self._roots) or elf
        self.debug_frame_file = next((each.file for each in (elf, full) if each.has_debug_frame()), None)
        if full.has_lines() and self._segments:
            self._has_lines = True
            self._dwarf = Dwarf(full.file, full.file.version())
        is_complete = bool(full.section(b".symtab"))
        if not is_complete:
            full = embedded_debug_file(elf) or elf
        if section := full.section(b".symtab"):
            table = SymbolTable(full, section).shared()
            self._tables.insert(0, table)
            self._sizeless.insert(0, SizelessSymbols(table, elf.machine, is_complete=is_complete))
        else:
            self.is_stripped = True

    def _read_unwind_ranges(self, elf: Elf) -> None:
        try:
            self._unwind_ranges = UnwindRanges.of(elf, Image(elf))
        except (OSError, ElfError) as error:
            self.table_problem = explain(error)

    def _read_go(self, elf: Elf) -> None:
        try:
            if elf.may_be_go():
                from ebpmu.symbols.go.layout import find_layout
                from ebpmu.symbols.go.table import GoTable

                image = Image(elf)
                if layout := find_layout(elf, image):
                    self._go, self._go_file = GoTable(image, layout), elf.file
        except (OSError, ElfError) as error:
            self._give_up_go(error)

    def _give_up_go(self, error: Exception) -> None:
        """After one fault nothing in Go's tables can be trusted. That costs names only in a stripped file."""
        self._go = self._go_file = None
        if self.is_stripped:
            self.table_problem = explain(error)

    def address_of(self, file_offset: int) -> int | None:
        """Returns the address that objdump shows for a byte of the file, if that byte is loaded."""
        for segment in self._segments:
            if 0 <= file_offset - segment.offset < segment.size:
                return (file_offset - segment.offset + segment.address) % (1 << 64)
        return None

    def go_frame(self, address: int) -> GoFrame | None:
        """Describes the stack frame at an address that objdump shows, if that is in Go code."""

        def described(go: "GoTable") -> GoFrame | None:
            if not (function := go.find(address)):
                return None
            return GoFrame(go.frame_size(function, address), function.is_outermost, function.switches_stack)

        return self._ask_go(described)

    def _go_source(self, place: int, offset: int) -> Frame | None:
        def described(go: "GoTable") -> Frame | None:
            if not (function := go.find(place)):
                return None
            source = (None, None, ()) if self._has_lines else go.source(function, place)
            return Frame(0, self.module, offset, function.name or None, offset - function.start, *source)

        return self._ask_go(described)

    def _ask_go(self, question: Callable[["GoTable"], _Answer]) -> _Answer | None:
        if self._go and self._go_file:
            try:
                if self._go_file.version() != self.version:
                    raise ElfError("it was overwritten during the run")
                return question(self._go)
            except (OSError, ElfError) as error:
                self._give_up_go(error)
        return None

    def frame(self, address: int, file_offset: int, is_caller: bool, demangler: Demangler) -> Frame:
        key = (file_offset, is_caller)
        if key not in self._frames:
            self._frames[key] = self._frame(file_offset, is_caller, demangler)
        return Frame(address, self.module, *self._frames[key][2:])

    def _frame(self, file_offset: int, is_caller: bool, demangler: Demangler) -> Frame:
        if (place := self.address_of(file_offset - is_caller)) is None:
            return Frame(0, self.module, file_offset)
        offset = (place + is_caller) % (1 << 64)
        symbol = next((found for table in self._tables if (found := table.find(place)) and found.name), None)
        in_go = self._go_source(place, offset) if self._go and not (symbol and self._has_lines) else None
        frame = in_go or Frame(0, self.module, offset)
        if not symbol and not frame.symbol:
            symbol = self._function_without_size(place)
        if not symbol:
            return frame
        if symbol.name and symbol.name not in self._names:
            self._names[symbol.name] = demangler.readable(symbol.name, self.module.path)
        return frame._replace(symbol=self._names.get(symbol.name), symbol_offset=offset - symbol.start)

    def _function_without_size(self, address: int) -> Symbol | None:
        """Returns a symbol that has no size, or else a range of the unwind table, which has no name."""
        if not self._unwind_ranges:
            return None
        try:
            unwound = self._unwind_ranges.at_or_before(address)
            for table in self._sizeless:
                if (symbol := table.find(address, unwound, self._code_before)) and symbol.name:
                    return symbol
        except (OSError, ElfError) as error:
            self._unwind_ranges, self.table_problem = None, explain(error)
            return None
        return Symbol(b"", unwound.start) if address in unwound else None

    def extent(self, frame: Frame) -> range | None:
        """Returns the addresses of the function that a frame of this file is in, if anything tells them."""
        start = frame.offset - frame.symbol_offset
        ends = (table.end_of(start) for table in self._tables)
        end = next(filter(None, ends), None) or self._ask_go(lambda go: _go_end(go, start))
        if not end and frame.symbol:
            # A symbol without a size reaches as far as it names addresses.
            def is_beyond(size: int) -> bool:
                return not (symbol := self._function_without_size(start + size)) or symbol.start != start

            size = bisect_left(range(_LONGEST_WITHOUT_SIZE), True, key=is_beyond)
            end = start + size if 1 < size < _LONGEST_WITHOUT_SIZE else None
        if not end and self._unwind_ranges:
            with suppress(ElfError):
                unwound = self._unwind_ranges.at_or_before(start)
                end = unwound.stop if unwound.start == start else None
        return range(start, end) if end and start < end < 1 << 63 else None

    def label_at(self, address: int, demangler: Demangler) -> str | None:
        """Returns the symbol at an address that objdump shows, and the offset into it unless that is 0."""
        if symbol := next(filter(None, (table.find(address) for table in self._tables)), None):
            name, start = self._names.get(symbol.name), symbol.start
            name = self._names[symbol.name] = name or demangler.readable(symbol.name, self.module.path)
        elif function := self._ask_go(lambda go: go.find(address)):
            name, start = function.name, function.start
        else:
            return None
        return f"{name}+{address - start:#x}" if name and address != start else name or None

    def go_lines(self, start: int) -> tuple[LineRow, ...]:
        """Returns the lines that Go's own tables have for the function that starts there."""
        return self._ask_go(lambda go: go.line_rows(each) if (each := _go_function(go, start)) else ()) or ()

    def _code_before(self, address: int, size: int) -> bytes:
        return Image(Elf(self.file)).read_before(address, size) if self.file and self.is_unchanged() else b""
