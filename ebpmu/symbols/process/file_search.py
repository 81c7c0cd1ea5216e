"""Finds the file behind a mapping, wherever the process sees it, and takes no other for it."""

import os
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice

from ebpmu.host.processes import thread_ids
from ebpmu.host.syscalls import syscall
from ebpmu.model.sideband import MmapRecord
from ebpmu.symbols.clocks import monotonic_ns_of
from ebpmu.symbols.descriptors import Descriptor, locate, locate_inside
from ebpmu.symbols.process.proc_maps import DELETED, is_same_file, read_mappings
from ebpmu.symbols.process.roots import Roots

OVERLAYFS_SUPER_MAGIC, _BTRFS_SUPER_MAGIC, _BCACHEFS_SUPER_MAGIC = 0x794C7630, 0x9123683E, 0xCA451A4E
_RENUMBERING = (OVERLAYFS_SUPER_MAGIC, _BTRFS_SUPER_MAGIC, _BCACHEFS_SUPER_MAGIC)
"""On these, stat gives another device than a mapping does."""
_STATFS_BYTES = 120
_MAX_THREADS, _MAX_DESCRIPTORS = 256, 1024
REPLACED = "it was deleted or replaced before it could be opened"


def file_system_of(file: Descriptor) -> int:
    """Returns statfs's f_type."""
    answer = bytearray(_STATFS_BYTES)
    syscall("fstatfs", file.number, answer)
    return int(struct.unpack_from("I", answer)[0])


class FileSearch:
    """Looks for one mapping's file. `root` is the last one known for the process, which may have ended."""

    def __init__(self, mapped: MmapRecord, root: Descriptor | None, roots: Roots) -> None:
        self._mapped, self._root, self._roots = mapped, root, roots
        self.changed_ns = 0
        """If the file was refused for being newer than the mapping, this is when it changed."""

    def find(self, is_thorough: bool) -> Descriptor:
        """Returns an O_PATH descriptor, or raises OSError. A thorough search can take milliseconds."""
        failure = OSError(REPLACED)
        for way in self._ways(is_thorough):
            try:
                if found := way():
                    return found
            except PermissionError as error:
                failure = error
            except OSError:
                continue
        raise failure

    def place_of(self, file: Descriptor) -> tuple[Descriptor | None, bytes]:
        """Returns the root and path that lead to the file, since its debug files lie beside it."""
        for place in self._places(self._mapped, with_threads=True):
            with suppress(OSError):
                if os.path.samestat(locate_inside(*place).status(), file.status()):
                    return place
        return self._root, self._mapped.path.removesuffix(DELETED)

    def _ways(self, is_thorough: bool) -> Iterator[Callable[[], Descriptor | None]]:
        mapped = self._mapped
        yield partial(self._by_map_files, mapped)
        for place in self._places(mapped, with_threads=False):
            yield partial(self._by_path, place, is_mapped=False)
        yield partial(self._by_link, f"/proc/{mapped.pid}/exe")
        # The mapping may have been split, the file renamed, or the first thread have ended.
        if is_thorough and (shown := self._as_shown_now()):
            yield partial(self._by_map_files, shown)
            for place in self._places(shown, with_threads=True):
                yield partial(self._by_path, place, is_mapped=True)
            yield partial(self._by_link, f"/proc/{shown.pid}/exe")
            yield from (partial(self._by_link, link) for link in _open_as(shown))

    def _as_shown_now(self) -> MmapRecord | None:
        with suppress(OSError):
            shown = read_mappings(self._mapped.pid, with_data=True)
            return next((each for each in shown if is_same_file(each, self._mapped)), None)
        return None

    def _places(self, mapped: MmapRecord, with_threads: bool) -> Iterator[tuple[Descriptor, bytes]]:
        # A file's own name can look like the kernel's mark for a deleted one, or like its escaped newline.
        paths = dict.fromkeys(
            [mapped.path.removesuffix(DELETED), mapped.path, mapped.path.replace(b"\n", b"\\012")]
        )
        tried = set()
        for root in self._known_roots(with_threads):
            if root and root not in tried:
                tried.add(root)
                yield from ((root, path) for path in paths)

    def _known_roots(self, with_threads: bool) -> Iterator[Descriptor | None]:
        yield from (self._root, self._roots.own)
        if with_threads:
            yield from map(self._roots.of, islice(thread_ids(self._mapped.pid), _MAX_THREADS))

    def _by_map_files(self, shown: MmapRecord) -> Descriptor | None:
        file = locate_mapped(shown)
        status = file.status()
        # The process may since have mapped another file there.
        if status.st_dev == self._mapped.device:
            is_same = status.st_ino == self._mapped.inode
        else:
            path = file.path().removesuffix(DELETED)
            is_same = path.endswith(shown.path.removesuffix(DELETED))
        return file if is_same and not self._is_newer(status, is_mapped=True) else None

    def _by_path(self, place: tuple[Descriptor, bytes], is_mapped: bool) -> Descriptor | None:
        file = locate_inside(*place)
        status = file.status()
        if status.st_dev == self._mapped.device:
            is_same = status.st_ino == self._mapped.inode
        else:
            # Snapshots share their inode numbers, so only the process's own root tells which one it is.
            is_its_root = place[0] is self._root or place[0] is not self._roots.own
            has_same_inode = has_inode_of(status, self._mapped)
            is_same = is_its_root and has_same_inode and file_system_of(file) in _RENUMBERING
        return file if is_same and not self._is_newer(status, is_mapped) else None

    def _by_link(self, link: str) -> Descriptor | None:
        file = locate(link)
        status = file.status()
        is_same = (status.st_dev, status.st_ino) == (self._mapped.device, self._mapped.inode)
        return file if is_same and not self._is_newer(status, is_mapped=True) else None

    def _is_newer(self, status: os.stat_result, is_mapped: bool) -> bool:
        """Tells a rebuilt file from the mapped one, whose inode number it often has."""
        # Archives set any modification time, so only ctime is sure to move. But unlink and chmod move it too,
        # and a file that is still mapped cannot have given up its number.
        changed_ns = min(status.st_mtime_ns, status.st_ctime_ns) if is_mapped else status.st_ctime_ns
        # A file server's clock may be ahead of ours.
        if is_newer := self._mapped.time_ns < monotonic_ns_of(changed_ns) <= time.monotonic_ns():
            self.changed_ns = monotonic_ns_of(status.st_ctime_ns)
        return is_newer


def locate_mapped(mapped: MmapRecord) -> Descriptor:
    """Finds the file through /proc/PID/map_files, which needs CAP_SYS_ADMIN."""
    return locate(f"/proc/{mapped.pid}/map_files/{mapped.start:x}-{mapped.start + mapped.length:x}")


def has_inode_of(status: os.stat_result, mapped: MmapRecord) -> bool:
    """Compares only the low 32 bits, since overlayfs may put a layer's number above them."""
    return not (status.st_ino ^ mapped.inode) & 0xFFFFFFFF


def open_files(pid: int, most: int = 4096) -> Iterator[str]:
    """Yields the links in /proc to the files that a process has open, the lowest numbers first."""
    with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as entries:
        yield from (entry.path for entry in islice(entries, most))


def _open_as(shown: MmapRecord) -> Iterator[str]:
    """Yields the links of the process's descriptors that have this path, as that of a memfd does."""
    for link in open_files(shown.pid, _MAX_DESCRIPTORS):
        with suppress(OSError):
            if os.readlink(os.fsencode(link)).endswith(shown.path):
                yield link
