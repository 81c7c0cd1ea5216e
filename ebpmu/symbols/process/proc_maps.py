"""Reads from /proc the mappings of a process that was running before we watched it."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path

from ebpmu.host.processes import thread_ids
from ebpmu.model.frames import is_kernel_address
from ebpmu.model.sideband import MmapRecord

DELETED = b" (deleted)"
_EXECUTABLE, _ANY = (
    re.compile(rb"^(\w+)-(\w+) .(.)(%s)(.) (\w+) (\w+):(\w+) (\d+) *(.*)$" % execute, re.MULTILINE)
    for execute in (b"x", b".")
)


def parse_mappings(text: bytes, task: int, time_ns: int, with_data: bool = False) -> list[MmapRecord]:
    found, pattern = [], _ANY if with_data else _EXECUTABLE
    for low, high, write, execute, share, *numbers, inode, path in pattern.findall(text):
        start, end, offset, major, minor = (int(number, 16) for number in (low, high, *numbers))
        if not is_kernel_address(start):
            device, path = os.makedev(major, minor), path.replace(b"\\012", b"\n") or b"//anon"
            place = start, end - start, offset, device, int(inode), path
            found.append(MmapRecord(time_ns, task, *place, execute == b"x", share == b"s", write == b"w"))
    return found


def is_same_file(one: MmapRecord, other: MmapRecord) -> bool:
    """Tells whether two mappings put the same file at the same place."""
    if one.start - one.file_offset != other.start - other.file_offset:
        return False
    # On overlayfs some kernels' records have the numbers and the path within the layer, unlike /proc.
    if one.device == other.device:
        return one.inode == other.inode
    short, long = sorted((one.path.removesuffix(DELETED), other.path.removesuffix(DELETED)), key=len)
    return bool(one.inode and other.inode) and long.endswith(short)


def read_mappings(pid: int, with_data: bool = False) -> list[MmapRecord]:
    """Returns the mappings, with the id of a living thread as `pid`, since the first may have ended."""
    for tid in thread_ids(pid):
        with suppress(FileNotFoundError, ProcessLookupError):
            if text := Path(f"/proc/{tid}/maps").read_bytes():
                # /proc shows paths from our root, and the kernel's records from the process's.
                root = os.readlink(b"/proc/%d/root" % tid).rstrip(b"/")
                return [
                    mapped._replace(path=mapped.path[len(root) :])
                    if mapped.path.startswith(root + b"/")
                    else mapped
                    for mapped in parse_mappings(text, tid, time.monotonic_ns(), with_data)
                ]
    return []
