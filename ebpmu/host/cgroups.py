"""Reads the cgroup v2 tree, to find paths for the kernel's ids and folders for the paths that users type."""

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import product

from ebpmu.errors import UnavailableError, UsageError
from ebpmu.host.mounts import Mount, find_mounts
from ebpmu.host.processes import decode_name, read_or_empty

NO_CGROUP_V2 = (
    "cgroup v2 is not mounted, and BPF sees no other hierarchy; "
    "boot with systemd.unified_cgroup_hierarchy=1, or mount /sys/fs/cgroup into this container"
)
_ROOT_ID = 1
_SPARE_PATHS = 256


def find_tree(file_system: str = "cgroup2", file: str = "cgroup.procs") -> Mount | None:
    """Returns the mount that shows most of the tree. On v1, a controller's file tells which tree."""
    # A later mount hides an earlier one at the same place.
    mounts = reversed(find_mounts(file_system))
    visible = (mount for mount in mounts if os.path.exists(f"{mount.point}/{file}"))
    return min(visible, key=_depth, default=None)


def _depth(tree: Mount) -> int:
    """Returns how far a mount's root is below that of our cgroup namespace. A pod sees the host's above."""
    return sum(-1 if name == ".." else 1 for name in tree.root.split("/") if name)


def _root_path(tree: Mount) -> str:
    # The host's tree, seen from a cgroup namespace, has a root such as /../..
    return posixpath.normpath(tree.root).rstrip("/")


def folder_of(path: str) -> str:
    """Accepts a path as our rows show it, with or without the first slash, or the folder itself."""
    tree = find_tree()
    if not tree:
        raise UnavailableError(NO_CGROUP_V2)
    if not path.strip():
        raise UsageError("no cgroup is given; write its path, or / for all of them")
    for text, prefix in product((path, path.strip()), (tree.point, _root_path(tree), "/sys/fs/cgroup")):
        full = posixpath.normpath("/" + text.strip("/"))
        if f"{full}/".startswith(f"{prefix}/"):
            folder = tree.point + full.removeprefix(prefix)
            if os.path.exists(f"{folder}/cgroup.procs"):
                return folder
    raise UsageError(
        f"there is no cgroup {path!r} under {tree.point}; `ebpmu top --by cgroup` shows the busy ones"
    )


def path_below(tree: Mount, path: str) -> str:
    """Returns what follows the mount point in a cgroup's folder, from its path in a row or in /proc."""
    roots = (root for root in (tree.root, _root_path(tree)) if f"{path}/".startswith(f"{root}/"))
    return ("/" + path.removeprefix(next(roots, "")).strip("/")).rstrip("/")


def v1_path(task: int | str, controller: str) -> str | None:
    """Returns a task's cgroup in the v1 hierarchy that has this controller, if there is one."""
    lines = (line.split(b":", 2) for line in read_or_empty(f"/proc/{task}/cgroup").split(b"\n"))
    paths = (line[2] for line in lines if len(line) == 3 and controller.encode() in line[1].split(b","))
    return next(map(os.fsdecode, paths), None)


def has_v1_controller(name: str) -> bool:
    return v1_path("self", name) is not None


def walk(tree: Mount) -> Iterator[tuple[int, str]]:
    """Yields each cgroup's id, which is its folder's inode number, and its path below the mount point."""
    folders = [tree.point]
    while folders:
        folder = folders.pop()
        try:
            status = os.stat(folder)
            yield status.st_ino, folder.removeprefix(tree.point)
            if status.st_nlink > 2:
                with os.scandir(folder) as entries:
                    folders += [entry.path for entry in entries if entry.is_dir()]
        except OSError:
            continue  # removed meanwhile, or closed to us


class CgroupNames:
    """Learns paths early and keeps them a while, since counts can outlive a cgroup's folder."""

    def __init__(self) -> None:
        self._tree = find_tree()
        self._root = _root_path(self._tree) if self._tree else ""
        self._paths = self._walk()
        self._former: dict[int, str] = {}
        self._most_paths = 2 * len(self._paths) + _SPARE_PATHS
        self._above_tree = "" if _ROOT_ID in self._paths else None
        """This is the part of the kernel's paths that our mount does not show, once it is known."""

    def resolve(self, ids: set[int], born: dict[int, bytes]) -> dict[int, str | None]:
        """Returns each id's path. `born` has the kernel's paths of the cgroups made since the last call."""
        if not self._tree:
            return dict.fromkeys(ids)
        self._add(self._tree, {id_: os.fsdecode(path) for id_, path in born.items()})
        former = self._former
        if unknown := [id_ for id_ in ids if id_ not in self._paths]:
            if not all(id_ in former for id_ in unknown):
                self._paths |= self._walk()
            for id_ in unknown:
                self._paths.setdefault(id_, former.get(id_) or f"[cgroup {id_}]")
        paths: dict[int, str | None] = {id_: self._paths[id_] for id_ in ids}
        if len(self._paths) > self._most_paths:
            # The next drain may hold the last counts of what has just been removed.
            self._former = self._paths
            self._paths = {id_: self._former[id_] for id_ in ids} | self._walk()
            self._most_paths = 2 * len(self._paths) + _SPARE_PATHS
        return paths

    def exists(self, path: str) -> bool:
        return self._tree is not None and os.path.isdir(self._tree.point + path.removeprefix(self._root))

    def _add(self, tree: Mount, born: dict[int, str]) -> None:
        if self._above_tree is None:
            self._above_tree = next(_prefixes_above(tree, born), None)
        for id_, path in born.items():
            if self._above_tree is None:
                self._paths[id_] = _shown(path)
            elif path.startswith(f"{self._above_tree}/"):
                self._paths[id_] = _shown(self._root + path.removeprefix(self._above_tree))
            else:
                self._paths[id_] = f"[cgroup {id_}]"

    def _walk(self) -> dict[int, str]:
        found = walk(self._tree) if self._tree else ()
        return {0: "[unknown cgroup]"} | {id_: _shown(self._root + path) for id_, path in found}


def _shown(path: str) -> str:
    return decode_name(os.fsencode(path)) or "/"


def _prefixes_above(tree: Mount, born: dict[int, str]) -> Iterator[str]:
    for id_, path in born.items():
        for slash in re.finditer("/", path):
            with suppress(OSError):
                if os.stat(tree.point + path[slash.start() :]).st_ino == id_:
                    yield path[: slash.start()]
