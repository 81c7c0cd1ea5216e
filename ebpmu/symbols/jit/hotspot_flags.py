"""Reads a HotSpot JVM's flags from its memory, through the tables that it exports for debuggers.

They can come from the command line, the environment, several kinds of file or a program that embeds the JVM.
"""

from collections.abc import Iterator

from ebpmu.model.sideband import MmapRecord
from ebpmu.symbols.descriptors import Descriptor
from ebpmu.symbols.elf.reader import Elf, ElfError
from ebpmu.symbols.elf.symbol_table import SymbolTable

_MAX_ENTRIES = 8192
_MAX_NAME_BYTES = 64


def _exported(library: Descriptor, code: MmapRecord) -> dict[bytes, int]:
    """Returns the addresses of libjvm's symbols in the process."""
    elf = Elf(library)
    if elf.bits != 64 or not (table := elf.section(b".dynsym")) or not (segments := elf.segments()):
        raise ElfError("it is no 64-bit library")
    bias = code.start - code.file_offset + segments[0].offset - segments[0].address
    return {name: bias + start for name, _, start, _ in SymbolTable(elf, table).containing(b"gHotSpotVM")}


class _Tables:
    def __init__(self, memory: Descriptor, symbols: dict[bytes, int]) -> None:
        self._memory, self._symbols = memory, symbols

    def word(self, address: int) -> int:
        return int.from_bytes(self._memory.read(address, 8), "little")

    def text_at(self, pointer: int) -> bytes:
        address = self.word(pointer)
        return self._memory.read(address, _MAX_NAME_BYTES).partition(b"\0")[0] if address else b""

    def constant(self, name: bytes) -> int:
        return self.word(self._symbols[b"gHotSpotVM" + name])

    def about_flags(self, table: bytes) -> Iterator[int]:
        """Yields the entries on the class JVMFlag in gHotSpotVMStructs or gHotSpotVMTypes."""
        first, stride = self.constant(table + b"s"), self.constant(table + b"EntryArrayStride")
        name_offset = self.constant(table + b"EntryTypeNameOffset")
        for index in range(_MAX_ENTRIES):
            if not (name := self.text_at(first + index * stride + name_offset)):
                return
            if name == b"JVMFlag":
                yield first + index * stride


def read_flags(memory: Descriptor, library: Descriptor, code: MmapRecord, names: set[str]) -> dict[str, bool]:
    """Returns those of these boolean flags that the JVM has. It is empty for any other than HotSpot."""
    try:
        tables = _Tables(memory, _exported(library, code))
        name_at, offset_at, address_at = (
            tables.constant(b"StructEntry%bOffset" % column)
            for column in (b"FieldName", b"Offset", b"Address")
        )
        fields = {tables.text_at(entry + name_at): entry for entry in tables.about_flags(b"Struct")}
        size = tables.word(next(tables.about_flags(b"Type")) + tables.constant(b"TypeEntrySizeOffset"))
        first, count = (
            tables.word(tables.word(fields[name] + address_at)) for name in (b"flags", b"numFlags")
        )
        name_offset, value_offset = (tables.word(fields[name] + offset_at) for name in (b"_name", b"_addr"))
        flags = {}
        for flag in (first + index * size for index in range(min(count, _MAX_ENTRIES))):
            if (name := tables.text_at(flag + name_offset).decode(errors="replace")) in names:
                flags[name] = memory.read(tables.word(flag + value_offset), 1) != b"\0"
    except (ElfError, KeyError, StopIteration, OverflowError):
        return {}
    return flags
