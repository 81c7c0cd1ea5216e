"""Compares a process's memory with a file, where the kernel's records cannot say which code it holds."""

import mmap
from contextlib import suppress

from ebpmu.model.sideband import MmapRecord
from ebpmu.symbols.descriptors import Descriptor, locate, open_regular
from ebpmu.symbols.elf.reader import MAGIC, Elf, ElfError


def read_memory(task: int | str, address: int, size: int) -> bytes:
    """Returns nothing if the memory is not there, or may not be read."""
    with suppress(OSError, OverflowError):
        return open_regular(locate(f"/proc/{task}/mem")).read(address, size)
    return b""


def holds_copy(mapped: MmapRecord, file: Descriptor) -> bool:
    """Tells whether the mapping's first and last pages have the file's bytes."""
    for position in {0, mapped.length - mmap.PAGESIZE}:
        try:
            page = file.read(mapped.file_offset + position, mmap.PAGESIZE)
        except (OSError, OverflowError):
            return False
        if not any(page) or read_memory(mapped.pid, mapped.start + position, len(page)) != page:
            return False
    return True


def holds_other_content(mapped: MmapRecord, file: Descriptor) -> bool:
    """Tells whether the process has other bytes than the file. If its memory cannot be read, it has not."""
    with suppress(OSError, OverflowError, ElfError):
        # The headers have the build id, and unlike code they get no breakpoints.
        segments = Elf(file).segments()
        first = min(segments, key=lambda segment: segment.offset, default=None)
        code = next((each for each in segments if mapped.file_offset < each.offset + each.size), None)
        if first and code and not first.offset:
            bias = mapped.start - mapped.file_offset + code.offset - code.address
            headers = read_memory(mapped.pid, bias + first.address, min(first.size, mmap.PAGESIZE))
            if headers.startswith(MAGIC):
                return headers != file.read(0, len(headers))
        page = file.read(mapped.file_offset, mmap.PAGESIZE)
        return read_memory(mapped.pid, mapped.start, len(page)) not in (page, b"")
    return False
