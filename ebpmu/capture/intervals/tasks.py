"""Numbers the threads of a recorded capture, so that each is named once, and not in every interval."""

import zlib
from collections.abc import Hashable, Iterable, Mapping
from itertools import accumulate
from typing import Any

from ebpmu.capture.packing import compact_json, differences, inflated
from ebpmu.model.counts import Container, Process, ThreadUsage
from ebpmu.model.grouping import TopologyScope

_Entry = tuple[int, int, bool, tuple[Any, ...], Container | None, Process | None]
_NAMES = slice(ThreadUsage._fields.index("tid"), ThreadUsage._fields.index("usage"))
_IS_LEADER, _HAS_EXITED, _IS_ONLY_THREAD, _HAS_PROCESS, _PROCESS_HAS_EXITED = (1 << bit for bit in range(5))


def process_of(thread: ThreadUsage, known: Process | None) -> Process:
    """A process that was not described goes by its thread."""
    return known or Process(thread.pid, thread.comm, thread.cgroup, thread.exited)


class TaskNumbers:
    """A thread gets a new number whenever anything about it or its process changes."""

    def __init__(self) -> None:
        self._numbers: dict[_Entry, int] = {}
        self._values: dict[Hashable, int] = {}
        self._new_entries: list[_Entry] = []
        self._new_values: list[Hashable] = []

    def __len__(self) -> int:
        return len(self._numbers)

    def of(self, threads: Iterable[ThreadUsage], processes: Mapping[int, Process]) -> list[int]:
        process_of, numbers = processes.get, self._numbers
        entries: list[Any] = [
            (
                each.thread,
                each.process,
                each.leader_since_ns > 0,
                each[_NAMES],
                each.container,
                process_of(each.process),
            )
            for each in threads
        ]
        found = list(map(numbers.get, entries))
        if None in found:
            new = [entry for entry, number in zip(entries, found, strict=True) if number is None]
            # In this order their serial numbers and ids differ little.
            for entry in sorted(dict.fromkeys(new), key=lambda entry: entry[0]):
                numbers[entry] = len(numbers)
                self._new_entries.append(entry)
            found = [
                numbers[entry] if number is None else number
                for entry, number in zip(entries, found, strict=True)
            ]
        return found  # type: ignore[return-value]

    def number_of_value(self, value: Hashable) -> int:
        """Numbers a name, a cgroup, a place or a container."""
        if value not in self._values:
            self._values[value] = len(self._values)
            self._new_values.append(value)
        return self._values[value]

    def take_new(self) -> bytes:
        """Packs what has been numbered since the last call."""
        rows = list(map(self._row, self._new_entries))
        threads, processes, tids, *rest = zip(*rows, strict=True) if rows else ((), (), ())
        names = {
            "values": self._new_values,
            "tasks": [differences(threads), processes, differences(tids), *rest],
        }
        self._new_entries, self._new_values = [], []
        return zlib.compress(compact_json(names).encode())

    def _row(self, entry: _Entry) -> tuple[int, ...]:
        (
            thread,
            serial,
            is_leader,
            (tid, pid, comm, cgroup, place, exited, only_thread),
            container,
            process,
        ) = entry
        flags = is_leader * _IS_LEADER | exited * _HAS_EXITED | only_thread * _IS_ONLY_THREAD
        flags |= _HAS_PROCESS | process.exited * _PROCESS_HAS_EXITED if process else 0
        own = process or Process(pid, comm, cgroup, exited)
        values = list(map(self.number_of_value, (comm, cgroup, place, container, own.comm, own.cgroup)))
        ids = tid or 0, (pid or 0) - (tid or 0), (own.pid or 0) - (pid or 0)
        return thread, serial - thread, *ids, flags, *values[:4], values[4] - values[0], values[5] - values[1]


class TaskNames:
    """Turns the numbers back into threads. It builds only those that are asked for."""

    def __init__(self, packed: Iterable[bytes]) -> None:
        self._values: list[Any] = []
        self._rows: list[tuple[int, ...]] = []
        self._built: dict[int, tuple[ThreadUsage, Process | None]] = {}
        for names in map(inflated, packed):
            self._values += names["values"]
            threads, processes, tids, *rest = names["tasks"]
            self._rows += zip(accumulate(threads), processes, accumulate(tids), *rest, strict=True)

    def place(self, number: int) -> TopologyScope:
        return TopologyScope(*self._values[number])

    def __getitem__(self, number: int) -> tuple[ThreadUsage, Process | None]:
        """Returns a thread without a usage, and its process if that was known."""
        if number not in self._built:
            self._built[number] = self._build(*self._rows[number])
        return self._built[number]

    def _build(
        self, thread: int, serial: int, tid: int, pid: int, own_pid: int, flags: int, *numbers: int
    ) -> tuple[ThreadUsage, Process | None]:
        values, (comm, cgroup, place, container, own_comm, own_cgroup) = self._values, numbers
        ids = thread, thread + serial, 0, flags & _IS_LEADER, tid or None, tid + pid or None
        state = bool(flags & _HAS_EXITED), bool(flags & _IS_ONLY_THREAD)
        where = values[cgroup], self.place(place)
        usage = ThreadUsage._make(
            (
                *ids,
                values[comm],
                *where,
                *state,
                (),
                values[container] and Container(*values[container]),
                b"",
                (),
            )
        )
        own = tid + pid + own_pid or None, values[comm + own_comm], values[cgroup + own_cgroup]
        return usage, Process(*own, bool(flags & _PROCESS_HAS_EXITED)) if flags & _HAS_PROCESS else None
