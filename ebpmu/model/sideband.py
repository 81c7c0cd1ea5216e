"""Defines the changes to processes and their memory that give sampled addresses their meaning."""

from typing import NamedTuple


class MmapRecord(NamedTuple):
    """Memory has appeared. Times are on the monotonic clock, and ids in our PID namespace."""

    time_ns: int
    pid: int
    start: int
    length: int
    file_offset: int
    device: int
    """It is encoded as by os.makedev."""
    inode: int
    path: bytes
    """It is //anon for anonymous memory."""
    is_code: bool = True
    is_shared: bool = False
    is_writable: bool = False


class ForkRecord(NamedTuple):
    """A process has been created. New threads have no record."""

    time_ns: int
    pid: int
    parent: int


class ExecRecord(NamedTuple):
    time_ns: int
    pid: int


class ExitRecord(NamedTuple):
    """The first thread has ended. Others of the process may go on."""

    time_ns: int
    pid: int


class LostRecord(NamedTuple):
    """A ring was full. Between these two times any process may have mapped code, forked or called exec."""

    time_ns: int
    until_ns: int
    pid: int = 0
    """It is always 0, since the lost records can be of any process."""


SidebandRecord = MmapRecord | ForkRecord | ExecRecord | ExitRecord | LostRecord
