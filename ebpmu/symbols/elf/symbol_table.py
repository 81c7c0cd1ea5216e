"""Finds the functions, or the variables, of an ELF symbol table by address."""

import struct
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, compress, count, filterfalse, groupby, takewhile
from operator import itemgetter
from typing import NamedTuple
from weakref import WeakValueDictionary

from ebpmu.symbols.elf.reader import Elf, SectionHeader

MAX_SYMBOLS = 2_000_000
MAX_STRING_BYTES = 256 << 20
MAX_NAME_BYTES = 4096
_LOOK_BACK = 64
"""This many symbols before an address are tried, to find aliases and a function that encloses others."""
_MAX_LABELS = 512
_NEVER_A_FUNCTION = (b"$", b".")
"""Arm's mapping symbols begin so, as do the labels that an assembler usually drops."""
_STT_NOTYPE, STT_OBJECT, STT_FUNC, STT_TLS, _STT_GNU_IFUNC = 0, 1, 2, 6, 10
_KINDS_OF_CODE = (_STT_NOTYPE, STT_FUNC, _STT_GNU_IFUNC)
_STB_LOCAL, _STB_GLOBAL, _STB_WEAK = 0, 1, 2
# Each gives name, type and binding, section, address and size.
_LAYOUTS = {
    32: (struct.Struct("<IIIBxH"), itemgetter(0, 3, 4, 1, 2)),
    64: (struct.Struct("<IBxHQQ"), itemgetter(0, 1, 2, 3, 4)),
}


class Symbol(NamedTuple):
    name: bytes
    start: int


class SymbolTable:
    """Keeps the table as bytes and decodes only what is hit."""

    def __init__(self, elf: Elf, section: SectionHeader, *, of_code: bool = True) -> None:
        self._layout, self._fields = _LAYOUTS[elf.bits]
        size = self._layout.size
        self._rows = elf.read(section.offset, section.size // size * size, MAX_SYMBOLS * size)
        strings = elf.linked(section)
        self._strings = elf.read(strings.offset, strings.size, MAX_STRING_BYTES)
        self._homes = {
            index: range(each.address, each.address + each.size)
            for index, each in enumerate(elf.sections)
            if index and each.is_code == of_code
        }
        self._of_code = of_code
        words = memoryview(self._rows).cast("Q") if elf.bits == 64 else memoryview(self._rows).cast("I")
        step = size // words.itemsize
        self._starts, self._sizes = words[1::step], words[2::step]
        self._infos = self._rows[4 if elf.bits == 64 else 12 :: size]

    def shared(self) -> "SymbolTable":
        """Returns an equal table that is in use, or this one. Each container of an image has its own file."""
        content = self._rows, self._strings, tuple(self._homes.items()), self._layout.size, self._of_code
        return _IN_USE.setdefault(content, self)

    # Samples wait while a table is sorted, so it is sorted on demand, and without a loop in Python.
    @cached_property
    def _sized(self) -> "array[int]":
        if self._of_code:
            return self._by_address(filter(self._sizes.__getitem__, self._rows_of(*_KINDS_OF_CODE)))
        return self._by_address(
            chain(self._rows_of(STT_OBJECT), filter(self._sizes.__getitem__, self._rows_of(_STT_NOTYPE)))
        )

    @cached_property
    def _sizeless(self) -> "array[int]":
        return self._by_address(filterfalse(self._sizes.__getitem__, self._rows_of(*_KINDS_OF_CODE)))

    def _rows_of(self, *kinds: int) -> Iterator[int]:
        return compress(count(), self._infos.translate(bytes(info & 15 in kinds for info in range(256))))

    def _by_address(self, rows: Iterable[int]) -> "array[int]":
        return array("I", sorted(rows, key=self._starts.__getitem__))

    def _row(self, row: int) -> tuple[int, ...]:
        fields: tuple[int, ...] = self._fields(self._layout.unpack_from(self._rows, row * self._layout.size))
        return fields

    def _string(self, offset: int) -> bytes:
        end = self._strings.find(b"\0", offset, offset + MAX_NAME_BYTES)
        return self._strings[offset : end if end >= 0 else offset + MAX_NAME_BYTES]

    def name_in_row(self, row: int) -> bytes:
        return self._string(self._row(row)[0]) if row * self._layout.size < len(self._rows) else b""

    def containing(self, word: bytes) -> Iterator[tuple[bytes, int, int, int]]:
        """Yields the name, type, address and size of each defined symbol that has this word in its name."""
        if word in self._strings:
            for string, info, home, start, size in map(self._fields, self._layout.iter_unpack(self._rows)):
                if home and word in (name := self._string(string).partition(b"@")[0]):
                    yield name, info & 15, start, size

    def find(self, address: int) -> Symbol | None:
        """Returns the innermost symbol whose size covers the address. A variable covers at least a byte."""
        aliases = []
        found, starts, sizes = -1, self._starts, self._sizes
        for row in self._before(self._sized, address, _LOOK_BACK):
            if (start := starts[row]) < found:
                break
            if address < start + (sizes[row] or 1):
                string, info, home, _, size = self._row(row)
                if home in self._homes and (name := self._string(string)):
                    found = start
                    aliases.append((_preference(name, info, size), row, name))
        return _symbol(min(aliases)[2], found) if aliases else None

    def end_of(self, start: int) -> int | None:
        """Returns the end of the longest symbol that has this start and a size."""
        rows = takewhile(lambda row: self._starts[row] == start, self._before(self._sized, start, _LOOK_BACK))
        return max((start + self._sizes[row] for row in rows), default=None)

    def sizeless_before(self, address: int, earliest: int) -> Iterator[tuple[Symbol, bool]]:
        """Yields the symbols without a size, back to the section's start or the end of one with a size.

        The nearest comes first. Each comes with whether it is local and has no type, as a label is.
        """
        nearest = next(self._before(self._sizeless, address, 1), None)
        if nearest is None or self._starts[nearest] < earliest:
            return
        for _, _, home, start, size in map(self._row, self._before(self._sized, address, _LOOK_BACK)):
            if home in self._homes:
                earliest = max(earliest, start + size)
        for start, rows in groupby(
            self._before(self._sizeless, address, _MAX_LABELS), self._starts.__getitem__
        ):
            if start < earliest:
                return
            aliases = []
            for row in rows:
                string, info, home, _, _ = self._row(row)
                if address in self._homes.get(home, ()) and (name := self._string(string)):
                    is_label = info == _STB_LOCAL << 4 | _STT_NOTYPE
                    if not (is_label and name.startswith(_NEVER_A_FUNCTION)):
                        aliases.append((is_label, _preference(name, info, 0), row, name))
            if aliases:
                is_label, _, _, name = min(aliases)
                yield _symbol(name, start), is_label

    def _before(self, rows: "array[int]", address: int, most: int) -> Iterator[int]:
        after = bisect_right(rows, address, key=self._starts.__getitem__)
        return reversed(rows[max(0, after - most) : after])


_IN_USE = WeakValueDictionary[object, SymbolTable]()


def _symbol(name: bytes, start: int) -> Symbol:
    # The symbol's version says nothing about the code, and would keep a diff from matching it.
    return Symbol(name.partition(b"@")[0], start)


def _preference(name: bytes, info: int, size: int) -> tuple[int, ...]:
    """Ranks aliases. The lowest is the one that perf's choose_best_symbol takes."""
    underscores = len(name) - len(name.lstrip(b"_"))
    is_weak, is_local = info >> 4 == _STB_WEAK, info >> 4 != _STB_GLOBAL
    return not size, info & 15 == _STT_NOTYPE, is_weak, is_local, underscores, -len(name)
