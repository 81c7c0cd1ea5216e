"""Recognizes a capture by its first bytes, without loading what reads one."""

import os
import stat
import struct
from contextlib import suppress

from ebpmu.capture.schema import APPLICATION_ID, RECORDING_VERSION
from ebpmu.errors import UsageError

SQLITE_MAGIC = b"SQLite format 3\0"
# Of SQLite's header: the page size, the page count, the user version and the application id.
HEADER = struct.Struct(">16xH10xI28xI4xI")


def read_header(path: str) -> bytes:
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise UsageError(f"{path!r} is not a regular file, so it is no capture")
    with open(path, "rb") as file:
        return file.read(HEADER.size)


def is_ours(head: bytes) -> bool:
    is_sqlite = len(head) == HEADER.size and head.startswith(SQLITE_MAGIC)
    return is_sqlite and HEADER.unpack(head)[3] == APPLICATION_ID


def is_capture(path: str) -> bool:
    with suppress(OSError, UsageError):
        return is_ours(read_header(path))
    return False


def is_recording(path: str) -> bool:
    """Tells whether it is a capture that `export --record` has made, also of a later release."""
    with suppress(OSError, UsageError):
        return is_ours(head := read_header(path)) and HEADER.unpack(head)[2] >= RECORDING_VERSION
    return False
