"""Opens mapped files before they can be deleted, holds them, and notices when their content changes."""

import functools
import mmap
import os
import time
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from ebpmu.model.frames import VDSO_MODULE
from ebpmu.model.sideband import MmapRecord
from ebpmu.symbols.clocks import monotonic_ns_of
from ebpmu.symbols.descriptors import Descriptor, explain, in_memory, open_regular
from ebpmu.symbols.elf.binary import Binary, DebugRoots
from ebpmu.symbols.elf.reader import Elf, ElfError
from ebpmu.symbols.process.file_search import (
    OVERLAYFS_SUPER_MAGIC,
    REPLACED,
    FileSearch,
    file_system_of,
)
from ebpmu.symbols.process.memory import holds_other_content, read_memory
from ebpmu.symbols.process.proc_maps import DELETED, read_mappings
from ebpmu.symbols.process.roots import Roots

MAX_FILES = 512
_TICK_NS = 10_000_000
"""A file's times can be this much behind its change."""
_SEARCH_AGAIN_NS = 1_000_000_000
_MAX_VDSO_BYTES, _MAX_VDSOS = 1 << 20, 8

_Key = tuple[int, int, bytes]
"""These are a mapping's device, inode and path."""


@dataclass(eq=False)
class _Held:
    binary: Binary
    first_page_hash: int
    is_on_overlay: bool
    mapped_ns: int
    """A mapping of this time had this content. An earlier one may have had other."""


class FileCache:
    def __init__(self) -> None:
        self.roots = Roots()
        self._held: OrderedDict[_Held, None] = OrderedDict()
        self._by_status: WeakValueDictionary[_Key, _Held] = WeakValueDictionary()
        self._last_seen: dict[_Key, _Held] = {}
        self._changed_ns: dict[_Key, int] = {}
        self._not_found_ns: dict[tuple[int, _Key], int] = {}
        self._copied_up: set[tuple[int, int]] = set()
        self._vdsos: dict[bytes, Binary] = {}

    def close(self) -> None:
        for held in self._held:
            held.binary.release()
        self._held.clear()
        self._last_seen.clear()
        self._vdsos.clear()
        vars(self).pop("vdso", None)
        self.roots.own.close()

    def get(self, mapped: MmapRecord, root: Descriptor | None) -> Binary:
        """Returns the mapped file. `root` is the last one known for the process, which may have ended."""
        key = _key_of(mapped)
        if (mapped.time_ns, mapped.start) in self._copied_up:
            return _missing(mapped, REPLACED)
        seen = self._seen(key)
        if seen and mapped.time_ns < seen.mapped_ns:
            seen = None
        # While we hold a file its number cannot be reused. But btrfs's subvolumes share their numbers.
        if seen and seen.binary.version and seen.binary.version[:2] == key[:2]:
            return self._hold(seen)
        try:
            seen = self._last_seen[key] = self._open(mapped, root)
        except OSError as error:
            if not seen:
                return _missing(mapped, explain(error))
        return self._hold(seen)

    def _seen(self, key: _Key) -> _Held | None:
        """Returns the file that such a mapping last had, if it is still open and has the same content."""
        seen = self._last_seen.get(key)
        if not seen or not seen.binary.file:
            return None
        if _has_same_content(seen):
            return seen
        with suppress(OSError):
            self._note_change(key, monotonic_ns_of(seen.binary.file.status().st_ctime_ns))
        del self._last_seen[key]
        return None

    def _note_change(self, key: _Key, time_ns: int) -> None:
        _make_room(self._changed_ns)
        self._changed_ns[key] = min(time_ns, time.monotonic_ns()) + _TICK_NS

    def _open(self, mapped: MmapRecord, root: Descriptor | None) -> _Held:
        search, key, now_ns = FileSearch(mapped, root, self.roots), _key_of(mapped), time.monotonic_ns()
        if mapped.time_ns < self._changed_ns.get(key, 0) - _TICK_NS:
            raise OSError(REPLACED)
        # A JIT may map a file that we cannot find thousands of times.
        is_thorough = self._not_found_ns.get((mapped.pid, key), 0) + _SEARCH_AGAIN_NS < now_ns
        try:
            file = open_regular(search.find(is_thorough))
        except OSError:
            if search.changed_ns:
                self._note_change(key, search.changed_ns)
            elif is_thorough:
                _make_room(self._not_found_ns)
                self._not_found_ns[mapped.pid, key] = now_ns
            raise
        status = file.status()
        numbers = (status.st_dev, status.st_ino, key[2])
        held = self._by_status.get(numbers)
        if held and _has_same_content(held):
            held.mapped_ns = min(held.mapped_ns, mapped.time_ns)
            return held
        root, path = search.place_of(file)
        binary = Binary(path, file, DebugRoots(root, self.roots.own))
        is_on_overlay = not os.major(status.st_dev) and file_system_of(file) == OVERLAYFS_SUPER_MAGIC
        held = _Held(binary, hash(file.read(0, mmap.PAGESIZE)), is_on_overlay, mapped.time_ns)
        self._by_status[numbers] = held
        return held

    def _hold(self, held: _Held) -> Binary:
        self._held[held] = None
        self._held.move_to_end(held)
        if len(self._held) > MAX_FILES:
            self._held.popitem(last=False)[0].binary.release()
        if len(self._last_seen) > 2 * MAX_FILES:
            self._last_seen = {key: seen for key, seen in self._last_seen.items() if seen.binary.file}
        return held.binary

    def for_loading(self, binary: Binary, mapped: MmapRecord, root: Descriptor | None) -> Binary:
        """Returns the mapping's file, which since `get` may have been touched, or closed to make room."""
        if not binary.file:
            return self.get(mapped, root)
        self._seen(_key_of(mapped))
        return binary

    def changed_ns(self, mapped: MmapRecord) -> int:
        """Returns the time from which the file is known to have other content than it once had, or 0."""
        self._seen(_key_of(mapped))
        return self._changed_ns.get(_key_of(mapped), 0)

    def is_copied_up(self, shown: MmapRecord, root: Descriptor | None) -> bool:
        """Tells whether overlayfs has left a mapping content that the file no longer has."""
        binary, seen = self.get(shown, root), self._last_seen.get(_key_of(shown))
        return bool(seen and seen.is_on_overlay and binary.file and holds_other_content(shown, binary.file))

    def refuse_if_copied_up(self, shown: MmapRecord, root: Descriptor | None) -> None:
        if self.is_copied_up(shown, root):
            self._copied_up.add((shown.time_ns, shown.start))

    @functools.cached_property
    def vdso(self) -> Binary:
        """Holds a copy of our own vDSO, which all processes of our word size have too."""
        own = (mapped for mapped in read_mappings(os.getpid()) if mapped.path == VDSO_MODULE.encode())
        return next(map(self.vdso_of, own), None) or Binary(VDSO_MODULE.encode(), None)

    def vdso_of(self, mapped: MmapRecord) -> Binary:
        """Returns a copy of a living process's vDSO."""
        content = read_memory(mapped.pid, mapped.start, min(mapped.length, _MAX_VDSO_BYTES))
        if content and content not in self._vdsos and len(self._vdsos) < _MAX_VDSOS:
            self._vdsos[content] = Binary(mapped.path, in_memory(content), DebugRoots(None, self.roots.own))
        return self._vdsos.get(content) or Binary(mapped.path, None)


def _key_of(mapped: MmapRecord) -> _Key:
    return mapped.device, mapped.inode, mapped.path.removesuffix(DELETED)


def _missing(mapped: MmapRecord, problem: str) -> Binary:
    binary = Binary(mapped.path.removesuffix(DELETED), None)
    binary.problem = problem
    return binary


def _make_room(times: dict[Any, int]) -> None:
    if len(times) >= MAX_FILES:
        del times[next(iter(times))]


def _has_same_content(held: _Held) -> bool:
    """Accepts a new modification time if the size and the build id are as they were."""
    binary = held.binary
    if binary.is_unchanged():
        return True
    with suppress(OSError, ElfError):
        if binary.file and binary.version:
            version, page = binary.file.version(), binary.file.read(0, mmap.PAGESIZE)
            is_alike = version.size == binary.version.size and hash(page) == held.first_page_hash
            if is_alike and (build_id := Elf(binary.file).build_id()) and bytes.fromhex(build_id) in page:
                binary.version = version
                return True
    return False
