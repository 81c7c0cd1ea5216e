"""Recognises a file's code in anonymous memory, where programs copy it to get huge pages."""

from collections.abc import Iterable

from ebpmu.model.sideband import MmapRecord
from ebpmu.symbols.descriptors import Descriptor
from ebpmu.symbols.process.file_cache import FileCache
from ebpmu.symbols.process.memory import holds_copy

_ANONYMOUS = (b"//anon", b"[anon:", b"/anon_hugepage")


def is_anonymous(mapped: MmapRecord) -> bool:
    return mapped.path.startswith(_ANONYMOUS)


def as_copy_of(
    anonymous: MmapRecord, near: Iterable[MmapRecord], files: FileCache, root: Descriptor | None
) -> MmapRecord | None:
    """Returns the mapping of a file that has the same bytes. `near` were at its address, or adjoin it."""
    for original in near:
        offset = original.file_offset + anonymous.start - original.start
        if original.inode and not is_anonymous(original) and offset >= 0:
            original = original._replace(pid=anonymous.pid)
            copy = original._replace(start=anonymous.start, length=anonymous.length, file_offset=offset)
            if (file := files.get(original, root).file) and holds_copy(copy, file):
                return copy
    return None
