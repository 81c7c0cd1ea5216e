"""Finds the files in which a process names its code, as the process itself sees them."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from ebpmu.host.processes import id_in_own_namespace, status_field
from ebpmu.model.sideband import MmapRecord
from ebpmu.symbols.clocks import TICK_NS, monotonic_ns_of, start_ns
from ebpmu.symbols.descriptors import Descriptor, locate, locate_inside, open_regular
from ebpmu.symbols.process.file_search import has_inode_of, locate_mapped, open_files
from ebpmu.symbols.process.proc_maps import DELETED


def open_mapped(mapped: MmapRecord, root: Descriptor | None) -> Descriptor:
    """Opens a mapped file, which unlike a program may have been written to since."""
    path = mapped.path.removesuffix(DELETED)

    def ways() -> Iterator[Callable[[], Descriptor]]:
        if root:
            yield partial(locate_inside, root, path)
        yield partial(locate_mapped, mapped)
        for link in open_files(mapped.pid):
            yield partial(locate, link)

    for way in ways():
        with suppress(OSError):
            status = (file := way()).status()
            if (status.st_dev, status.st_ino) == (mapped.device, mapped.inode):
                return open_regular(file)
            # On overlayfs and btrfs, stat gives other numbers than the mapping does.
            shown = file.path().removesuffix(DELETED)
            if shown.endswith(path) and has_inode_of(status, mapped):
                return open_regular(file)
    raise OSError("it was deleted before it could be opened, or permission is denied")


class PerfMapLocator:
    """Learns from a living process where its perf map is, and can open that after the process has ended."""

    def __init__(self, pid: int, tmp: Descriptor | None, begin_ns: int) -> None:
        self.pid, self.tmp = pid, tmp
        self.inner_pid = id_in_own_namespace(pid)
        """This is the id in the process's own PID namespace."""
        self.file_name = f"perf-{self.inner_pid}.map"
        self.begin_ns = begin_ns or start_ns(pid) or 0
        self.end_ns = math.inf
        self._users = set(status_field(pid, "Uid"))

    def end(self, end_ns: int) -> None:
        """Marks the end of the process. What is written later belongs to the next one with this id."""
        self.end_ns = min(self.end_ns, end_ns)

    def open_map(self) -> Descriptor | None:
        if not self.tmp:
            return None
        try:
            file = open_regular(locate_inside(self.tmp, self.file_name.encode(), follow_last=False))
        except FileNotFoundError:
            return None
        status = file.status()
        if self._users and status.st_uid and str(status.st_uid) not in self._users:
            self._users.update(status_field(self.pid, "Uid"))  # it may have dropped root since
            if str(status.st_uid) not in self._users:
                raise OSError("it belongs to another user")
        written_ns = monotonic_ns_of(status.st_mtime_ns)
        if written_ns < self.begin_ns - TICK_NS:
            raise OSError("it is older than the process")
        return file if written_ns <= self.end_ns else None
