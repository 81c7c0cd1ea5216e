"""/proc/PID/maps. The kernel writes the numbers, and anyone may choose a path."""

import os
import struct

from ebpmu.model.frames import is_kernel_address
from ebpmu.model.sideband import MmapRecord
from ebpmu.symbols.process.proc_maps import parse_mappings

_FIELDS = struct.Struct("<QIQHHQB")
_END_OF_ENTRY = b"\0\xff\0"
_PATHS = [b"/lib/a.so", b"", b"/a b\n1-2 r-xp 0 0:0 0 /c (deleted)", b"[vdso]", b"/\xff\r\\ "]
SEEDS = [
    _END_OF_ENTRY.join(_FIELDS.pack(0x400000, 4096, 8192, 259, 3, 42, mode) + path for path in _PATHS)
    for mode in range(4)
]


def check(data):
    text, expected = b"", []
    for entry in data.split(_END_OF_ENTRY):
        start, length, offset, major, minor, inode, mode = _FIELDS.unpack_from(entry.ljust(_FIELDS.size))
        # The kernel writes a newline as \012 and leaves a backslash alone, so nobody can tell these apart.
        path = entry[_FIELDS.size :].partition(b"\0")[0].lstrip(b" ").replace(b"\\012", b"\n")
        is_code, is_shared = bool(mode & 1), bool(mode & 2)
        rights = f"r-{'-x'[is_code]}{'ps'[is_shared]}"
        line = f"{start:08x}-{start + length:08x} {rights} {offset:08x} {major:02x}:{minor:02x} {inode} "
        text += line.ljust(73 if path else 0).encode() + path.replace(b"\n", b"\\012") + b"\n"
        if not is_kernel_address(start):
            place = start, length, offset, os.makedev(major, minor), inode, path or b"//anon"
            expected.append((is_code, MmapRecord(5, 7, *place, is_code, is_shared)))
    assert parse_mappings(text, 7, 5, with_data=True) == [mapped for _, mapped in expected]
    assert parse_mappings(text, 7, 5) == [mapped for is_code, mapped in expected if is_code]
