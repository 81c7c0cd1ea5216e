"""Holds the root and /tmp folders of processes, each once, so that they outlive a short process."""

import weakref
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ebpmu.host.processes import thread_ids
from ebpmu.symbols.descriptors import Descriptor, locate, locate_inside

MAX_FOLDERS = 256
_THREADS_TO_ASK = 4


def _mount_of(folder: Descriptor) -> int:
    """Returns the mount's id. Unlike a namespace's number, it cannot be reused while we hold the folder."""
    facts = Path(f"/proc/self/fdinfo/{folder.number}").read_bytes().split()
    return int(facts[facts.index(b"mnt_id:") + 1])


class Roots:
    def __init__(self) -> None:
        self._held: weakref.WeakValueDictionary[tuple[int, int, int], Descriptor]
        self._held = weakref.WeakValueDictionary()
        self.own = self.of("self") or locate("/")

    def of(self, task: int | str) -> Descriptor | None:
        with suppress(OSError):
            root = locate(f"/proc/{task}/root")
            return self._hold(root, _mount_of(root))
        return None

    def of_process(self, pid: int) -> Descriptor | None:
        """Returns the root of the first thread that lives."""
        return self.of(pid) or next(
            filter(None, map(self.of, islice(thread_ids(pid), 1, _THREADS_TO_ASK))), None
        )

    def tmp_in(self, root: Descriptor | None) -> Descriptor | None:
        """Holds /tmp by itself, since a namespace's mounts come apart when its last process ends."""
        with suppress(OSError):
            return self._hold(locate_inside(root, b"/tmp"), 0) if root else None
        return None

    def _hold(self, folder: Descriptor, mount: int) -> Descriptor | None:
        status = folder.status()
        key = (status.st_dev, status.st_ino, mount)
        return self._held.setdefault(key, folder) if len(self._held) < MAX_FOLDERS else self._held.get(key)
