"""Opens files whose paths a target controls, without leaving its root or touching a FIFO or device."""

import os
import stat
import struct
import weakref
from contextlib import suppress
from typing import NamedTuple

from ebpmu.host.syscalls import syscall

_RETRIES = 64
_RESOLVE_IN_ROOT = 0x10
_PATH_ONLY = os.O_PATH | os.O_CLOEXEC


class Version(NamedTuple):
    """Identifies a file's content. It changes with a write, but not with a rename or a deletion."""

    device: int
    inode: int
    size: int
    modified_ns: int


class Descriptor:
    """Owns a file descriptor, and closes it when its last user has gone."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.close = weakref.finalize(self, os.close, number)

    def status(self) -> os.stat_result:
        return os.fstat(self.number)

    def version(self) -> Version:
        status = self.status()
        return Version(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)

    def path(self) -> bytes:
        """Returns the file's present path, as seen from our root."""
        return os.readlink(b"/proc/self/fd/%d" % self.number)

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self.number, size, offset)


def in_memory(content: bytes) -> Descriptor:
    file = Descriptor(os.memfd_create("ebpmu"))
    os.write(file.number, content)
    return file


def locate(path: str | bytes) -> Descriptor:
    """Returns an O_PATH descriptor. It follows links, so it is not for a path in a target's root."""
    return Descriptor(os.open(path, _PATH_ONLY))


def locate_inside(root: Descriptor, path: bytes, *, follow_last: bool = True) -> Descriptor:
    """Returns an O_PATH descriptor, resolving links and `..` as a process with this root would."""
    how = struct.pack("3Q", _PATH_ONLY | (0 if follow_last else os.O_NOFOLLOW), 0, _RESOLVE_IN_ROOT)
    # The kernel answers EAGAIN if anyone renames or mounts anything while it follows a `..`.
    for _ in range(_RETRIES):
        with suppress(BlockingIOError):
            return Descriptor(syscall("openat2", root.number, path, how, len(how)))
    raise OSError("its folders keep being moved")


def open_regular(located: Descriptor) -> Descriptor:
    """Opens a located file for reading. Merely opening a device can act on it, so those are refused."""
    if not stat.S_ISREG(located.status().st_mode):
        raise OSError("it is not a regular file")
    # Without O_NONBLOCK the owner of a lease could hold us up.
    return Descriptor(os.open(f"/proc/self/fd/{located.number}", os.O_RDONLY | os.O_NONBLOCK | os.O_CLOEXEC))


def explain(error: Exception) -> str:
    return error.strerror.lower() if isinstance(error, OSError) and error.strerror else str(error)
