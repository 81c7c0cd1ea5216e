"""Finds the global variables of a mapped file, by address and by name."""

import re
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from ebpmu.model.sideband import MmapRecord
from ebpmu.symbols.demangle import Demangler
from ebpmu.symbols.elf.binary import Binary, DebugRoots
from ebpmu.symbols.elf.debug_files import find_debug_file
from ebpmu.symbols.elf.reader import Elf, ElfError, Segment
from ebpmu.symbols.elf.symbol_table import SymbolTable

# Compilers number the statics of functions.
_NUMBERED = re.compile(r"(\.lto_priv)?\.\d+$")
_NOT_IN_THE_SOURCE = re.compile(r"\[abi:\w+]| ")
_INNERMOST_ARGUMENTS = re.compile("<[^<>]*>")


class Definition(NamedTuple):
    name: str
    kind: int
    offset: int
    """This is the address that nm shows."""
    size: int


def _as_typed(name: str) -> str:
    return _NOT_IN_THE_SOURCE.sub("", name)


def _last_word(name: str) -> str:
    """Returns the part of a name that mangling leaves as it is."""
    name, nested = _as_typed(name), 1
    while nested:
        name, nested = _INNERMOST_ARGUMENTS.subn("", name)
    return name.rpartition("::")[2]


class Variables:
    """Looks up one file's variables. A file that cannot be read has none."""

    def __init__(self, binary: Binary, roots: DebugRoots, demangler: Demangler) -> None:
        self._path, self._roots, self._demangler = binary.module.path, roots, demangler
        self._names: dict[bytes, str] = {}
        self._elf: Elf | None = None
        self._segments: list[Segment] = []
        self._end = 0
        self.is_stripped = True
        with suppress(OSError, ElfError):
            if binary.file and binary.is_unchanged():
                self._elf = Elf(binary.file)
                self._segments = self._elf.segments()
                self._end = max((section.address + section.size for section in self._elf.sections), default=0)

    def bias(self, code: MmapRecord) -> int:
        """Returns what the loader has added to the addresses that nm shows."""
        for segment in self._segments:
            if -segment.size < segment.offset - code.file_offset < code.length:
                return code.start - code.file_offset + segment.offset - segment.address
        return code.start - code.file_offset

    @cached_property
    def _table(self) -> SymbolTable | None:
        with suppress(OSError, ElfError):
            if (elf := self._elf) and not elf.section(b".symtab"):
                elf = find_debug_file(elf, self._path.encode(), *self._roots) or elf
            if elf and (section := elf.section(b".symtab") or elf.section(b".dynsym")):
                self.is_stripped = section.name != b".symtab"
                return SymbolTable(elf, section, of_code=False)
        return None

    def _readable(self, name: bytes) -> str:
        if name not in self._names:
            self._names[name] = self._demangler.readable(name, self._path)
        return self._names[name]

    def at(self, offset: int) -> tuple[str, int] | None:
        """Returns the variable at this address, and the offset within it."""
        symbol = self._table.find(offset) if offset < self._end and self._table else None
        return (self._readable(symbol.name), offset - symbol.start) if symbol else None

    def named(self, name: str) -> list[Definition]:
        """Returns the symbols of this name, or else those that have it in a namespace, class or function."""
        word, typed = _last_word(name).encode(errors="surrogateescape"), _as_typed(name)
        exact, scoped = {}, {}
        for raw, *fields in self._table.containing(word) if self._table else ():
            definition = Definition(self._readable(raw), *fields)
            if typed in (known := _as_typed(definition.name), raw.decode(errors="replace")):
                exact[definition.offset] = definition
            elif f"::{_NUMBERED.sub('', known)}".endswith(f"::{typed}"):
                scoped[definition.offset] = definition
        return list((exact or scoped).values())
