"""Finds the separate debug file of a stripped one, in the places where gdb looks."""

import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from ebpmu.symbols.descriptors import Descriptor, in_memory, locate_inside, open_regular
from ebpmu.symbols.elf.reader import DebugLink, Elf, ElfError

MAX_CHECKSUM_BYTES = 1 << 30
_MAX_EMBEDDED_BYTES = 64 << 20
_CHUNK_BYTES = 1 << 20
_MAX_LINK_BYTES = 8192
_DEBUG_FOLDER = b"/usr/lib/debug"


class AlternateLink(NamedTuple):
    path: bytes
    build_id: str


def find_debug_file(elf: Elf, path: bytes, root: Descriptor | None, own_root: Descriptor) -> Elf | None:
    build_id, link = elf.build_id(), elf.debug_link()
    for candidate in _files_at(list(_places(path, build_id, link)), root, own_root):
        with suppress(OSError, ElfError):
            is_other = not os.path.sameopenfile(candidate.file.number, elf.file.number)
            is_useful = candidate.section(b".symtab") or candidate.has_lines()
            if is_other and is_useful and _belongs(candidate, build_id, link):
                return candidate
    return None


def alternate_link(elf: Elf) -> AlternateLink | None:
    """Names the file into which dwz has moved the DWARF that several debug files have in common."""
    if not (section := elf.section(b".gnu_debugaltlink")):
        return None
    path, _, build_id = elf.read(section.offset, section.size, _MAX_LINK_BYTES).partition(b"\0")
    return AlternateLink(path, build_id.hex())


def find_alternate_file(
    elf: Elf, link: AlternateLink, path: bytes, root: Descriptor | None, own_root: Descriptor
) -> Elf | None:
    """`elf` has the link, and is the file at `path` or its debug file."""
    real_path = elf.file.path()
    linked = (os.path.normpath(os.path.join(os.path.dirname(each), link.path)) for each in (real_path, path))
    for candidate in _files_at([*_places(path, link.build_id, None), *linked], root, own_root):
        with suppress(OSError, ElfError):
            if candidate.build_id() == link.build_id:
                return candidate
    return None


def embedded_debug_file(elf: Elf) -> Elf | None:
    """Unpacks .gnu_debugdata, where Fedora and its kin keep the symbols that they strip."""
    if not (section := elf.section(b".gnu_debugdata")):
        return None
    import lzma

    packed = elf.read(section.offset, section.size, _MAX_EMBEDDED_BYTES)
    try:
        unpacker = lzma.LZMADecompressor(memlimit=2 * _MAX_EMBEDDED_BYTES)
        return Elf(in_memory(unpacker.decompress(packed, _MAX_EMBEDDED_BYTES)))
    except lzma.LZMAError:
        raise ElfError("its packed symbols are corrupt") from None


def _files_at(places: list[bytes], root: Descriptor | None, own_root: Descriptor) -> Iterator[Elf]:
    tries = [(root, place) for place in places] if root else []
    if root is not own_root:  # a container must not steer us anywhere else in our root
        tries += [(own_root, place) for place in places if place.startswith(_DEBUG_FOLDER + b"/")]
    for folder, place in tries:
        with suppress(OSError, ElfError):
            yield Elf(open_regular(locate_inside(folder, place)))


def _places(path: bytes, build_id: str | None, link: DebugLink | None) -> Iterator[bytes]:
    if build_id:
        yield _DEBUG_FOLDER + f"/.build-id/{build_id[:2]}/{build_id[2:]}.debug".encode()
        yield f"/{build_id}/debuginfo".encode()  # for when the root is debuginfod's cache
    if link and b"/" not in link.name:
        folder = os.path.dirname(path)
        for prefix in (folder, folder + b"/.debug", _DEBUG_FOLDER + folder):
            yield prefix + b"/" + link.name


def _belongs(candidate: Elf, build_id: str | None, link: DebugLink | None) -> bool:
    if build_id:
        return candidate.build_id() == build_id
    if not link or candidate.size > MAX_CHECKSUM_BYTES:
        return False
    crc = 0
    for offset in range(0, candidate.size, _CHUNK_BYTES):
        crc = zlib.crc32(candidate.file.read(offset, _CHUNK_BYTES), crc)
    return crc == link.crc
