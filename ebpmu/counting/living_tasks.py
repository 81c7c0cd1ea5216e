"""Asks BPF's table of tasks whether any task of the target still lives."""

import struct

from ebpmu.bpf import abi
from ebpmu.bpf.layout import struct_of
from ebpmu.bpf.objects import Map
from ebpmu.model.counts import OLDER_THAN_SESSION

_POINTER = struct.Struct("8s")
_TASK = struct_of(abi.task.SIZE, abi.task.target_flags, abi.task.exiting)
_SERIALS = struct_of(abi.task.SIZE, abi.task.thread, abi.task.process, abi.task.tid, abi.task.exiting)
_TARGET_FLAGS = abi.TARGET_PROCESS | abi.TARGET_THREAD


class LivingTasks:
    """Finds what /proc cannot: an orphan of the target, and a thread whose exec has changed its id."""

    def __init__(self, tasks: Map) -> None:
        self._tasks = tasks
        self._last_found = bytes(_POINTER.size)

    def any(self) -> bool:
        if value := self._tasks.lookup(self._last_found):
            flags, is_exiting = _TASK.unpack(value)
            if flags & _TARGET_FLAGS and not is_exiting:
                return True
        # During one pass a task can fork and exit, with its child in a bucket that has been read.
        earlier, found = None, self._target_tasks()
        while found != earlier and all(found.values()):
            earlier, found = found, self._target_tasks()
        living = [pointer for pointer, is_exiting in found.items() if not is_exiting]
        self._last_found = living[0] if living else self._last_found
        return bool(living)

    def born_in_session(self) -> dict[int, tuple[int, int]]:
        """Returns the serial numbers of the thread and its process by tid, for each new task that has run."""
        return {
            tid: (thread, process)
            for _, values in self._tasks.take_all(keep=True)
            for thread, process, tid, is_exiting in _SERIALS.iter_unpack(values)
            if tid and not (is_exiting or thread & OLDER_THAN_SESSION)
        }

    def _target_tasks(self) -> dict[bytes, int]:
        """Returns whether each of the target's tasks is exiting, by its pointer."""
        return {
            pointer: is_exiting
            for keys, values in self._tasks.take_all(keep=True)
            for (pointer,), (flags, is_exiting) in zip(
                _POINTER.iter_unpack(keys), _TASK.iter_unpack(values), strict=True
            )
            if flags & _TARGET_FLAGS
        }
