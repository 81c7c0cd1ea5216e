"""Reads the headers of an ELF file that may be corrupt. Each read is held to a limit and to the file."""

import functools
import struct
from collections.abc import Iterator
from operator import itemgetter
from typing import Any, NamedTuple

from ebpmu.symbols.descriptors import Descriptor

MAGIC = b"\x7fELF"
MAX_HEADERS = 4096
EM_386, EM_X86_64, EM_AARCH64 = 3, 62, 183
_MAX_SMALL_SECTION_BYTES = 1 << 20
_MAX_NOTE_BYTES = 4096
_MAX_BUILD_ID_BYTES = 64
_NT_GNU_BUILD_ID = 3
_GO_BUILD_ID = b"\4\0\0\0Go\0\0"
_SECTIONS_OF_GO = (b".gopclntab", b".data.rel.ro.gopclntab", b".go.buildinfo")
_PT_LOAD, _PT_DYNAMIC, _PT_NOTE, _PT_GNU_EH_FRAME, _PF_X, _PF_W = 1, 2, 4, 0x6474E550, 1, 2
_SHT_NOTE, _SHT_NOBITS, _SHF_EXECINSTR = 7, 8, 4
# By word size. These give e_machine, e_entry, e_phoff, e_shoff, e_phnum, e_shnum and e_shstrndx.
_EHDR = {32: "<18xH4xIII8xH2xHH", 64: "<18xH4xQQQ8xH2xHH"}
# These give p_type, p_flags, p_offset, p_filesz and p_vaddr.
_PHDR = {32: ("<III4xI4xI4x", itemgetter(0, 4, 1, 3, 2)), 64: ("<IIQQ8xQ16x", itemgetter(0, 1, 2, 4, 3))}
_SHDR = {32: "<7I8xI", 64: "<II4QI12xQ"}


class ElfError(Exception):
    """Says why a file cannot be read, in words that can follow a colon."""


class SectionHeader(NamedTuple):
    name: bytes
    kind: int
    is_code: bool
    address: int
    offset: int
    size: int
    link: int
    entry_size: int


class Segment(NamedTuple):
    offset: int
    size: int
    address: int


class DebugLink(NamedTuple):
    name: bytes
    crc: int


def find_build_id(notes: bytes) -> str | None:
    position = 0
    while position + 12 <= len(notes):
        name_size, size, kind = struct.unpack_from("<III", notes, position)
        name = position + 12
        content = name + (name_size + 3 & ~3)
        if kind == _NT_GNU_BUILD_ID and notes[name:content] == b"GNU\0" and size <= _MAX_BUILD_ID_BYTES:
            return notes[content : content + size].hex() or None
        position = content + (size + 3 & ~3)
    return None


class Elf:
    def __init__(self, file: Descriptor) -> None:
        self.file = file
        self.size = file.status().st_size
        identity = self.read(0, min(self.size, 6))
        if not identity.startswith(MAGIC):
            raise ElfError("it is not an ELF file")
        if identity[4:] not in (b"\1\1", b"\2\1"):
            raise ElfError("it is not a little-endian ELF file of 32 or 64 bits")
        self.bits = 32 * identity[4]
        (header,), (layout, fields) = self._parse(_EHDR[self.bits], 0, 1), _PHDR[self.bits]
        self.machine, self.entry, e_phoff, self._e_shoff, e_phnum, self._e_shnum, self._e_shstrndx = header
        self._segments = list(map(fields, self._parse(layout, e_phoff, e_phnum)))

    def read(self, offset: int, size: int, limit: int = _MAX_SMALL_SECTION_BYTES) -> bytes:
        if offset + size <= self.size:
            if size > limit:
                raise ElfError(f"a table of {size:,} bytes is over the limit of {limit:,}")
            if len(content := self.file.read(offset, size)) == size:
                return content
        raise ElfError("it is truncated or corrupt")

    def _parse(self, layout: str, offset: int, count: int) -> list[tuple[Any, ...]]:
        if count > MAX_HEADERS:
            raise ElfError(f"its {count:,} headers are over the limit of {MAX_HEADERS:,}")
        return list(struct.iter_unpack(layout, self.read(offset, count * struct.calcsize(layout))))

    def segments(self) -> list[Segment]:
        """Returns the segments that are loaded, those with code first."""
        ordered = sorted(self._segments, key=lambda header: not header[1] & _PF_X)
        return [Segment(*place) for kind, _, *place in ordered if kind == _PT_LOAD]

    def writable_segments(self) -> list[Segment]:
        return [
            Segment(*place) for kind, flags, *place in self._segments if kind == _PT_LOAD and flags & _PF_W
        ]

    def eh_frame_header(self) -> Segment | None:
        return next((Segment(*place) for kind, _, *place in self._segments if kind == _PT_GNU_EH_FRAME), None)

    def dynamic_entries(self) -> dict[int, int]:
        """Returns the values of the dynamic segment by their tags."""
        layout = struct.Struct("<QQ" if self.bits == 64 else "<II")
        for kind, _, offset, size, _ in self._segments:
            if kind == _PT_DYNAMIC:
                return dict(layout.iter_unpack(self.read(offset, size - size % layout.size)))
        return {}

    @functools.cached_property
    def sections(self) -> list[SectionHeader]:
        headers = self._parse(_SHDR[self.bits], self._e_shoff, self._e_shnum)
        names = self.read(*headers[self._e_shstrndx][4:6]) if self._e_shstrndx < len(headers) else b""
        return [
            SectionHeader(
                names[name : name + 32].partition(b"\0")[0], kind, bool(flags & _SHF_EXECINSTR), *rest
            )
            for name, kind, flags, *rest in headers
        ]

    def section(self, name: bytes) -> SectionHeader | None:
        return next((s for s in self.sections if s.name == name and s.kind != _SHT_NOBITS), None)

    def linked(self, section: SectionHeader) -> SectionHeader:
        if section.link >= len(self.sections):
            raise ElfError("its headers are corrupt")
        return self.sections[section.link]

    def _notes(self) -> Iterator[bytes]:
        # A debug file keeps the segments' old offsets, and a packed program has no sections.
        sections = [(each.offset, each.size) for each in self.sections if each.kind == _SHT_NOTE]
        segments = [(offset, size) for kind, _, offset, size, _ in self._segments if kind == _PT_NOTE]
        return (self.read(offset, min(size, _MAX_NOTE_BYTES)) for offset, size in sections or segments)

    def build_id(self) -> str | None:
        return next(filter(None, map(find_build_id, self._notes())), None)

    def may_be_go(self) -> bool:
        if not self.sections or any(map(self.section, _SECTIONS_OF_GO)):
            return True
        # llvm-strip garbles the names of the sections that Go's own linker writes.
        return any(notes[8:16] == _GO_BUILD_ID for notes in self._notes())

    def debug_link(self) -> DebugLink | None:
        if not (section := self.section(b".gnu_debuglink")):
            return None
        content = self.read(section.offset, section.size)
        return DebugLink(content.partition(b"\0")[0], int.from_bytes(content[-4:], "little"))

    def has_debug_frame(self) -> bool:
        return bool(self.section(b".debug_frame") or self.section(b".zdebug_frame"))

    def has_lines(self) -> bool:
        return bool(self.section(b".debug_line") or self.section(b".zdebug_line"))
