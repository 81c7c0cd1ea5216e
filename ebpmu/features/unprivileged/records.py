"""Reads the records of a COMMAND's switches, forks, names, exits and new code, in the order of time."""

import select
import time
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from operator import attrgetter, itemgetter
from struct import Struct

from ebpmu.features.unprivileged.rings import INHERITED, locked_bytes_per_cpu, open_rings
from ebpmu.features.unprivileged.threads import Change, Record
from ebpmu.host import uapi
from ebpmu.host.processes import decode_name
from ebpmu.model.losses import Loss
from ebpmu.model.sideband import LostRecord, SidebandRecord
from ebpmu.perf.ring import PerfRing, lost_count, split_records
from ebpmu.sampling.sideband import CODE_SIDEBAND, LONGEST_RECORD_BYTES, decode_sideband, time_of

_TASKS = CODE_SIDEBAND | {"mmap": 0, "mmap2": 0}
_SWITCHES = {"context_switch": 1, "sample_id_all": 1}
_SWITCHES |= {"sample_type": uapi.PERF_SAMPLE_TID | uapi.PERF_SAMPLE_TIME}
# These are PERF_RECORD_SWITCH with its header, and the starts of PERF_RECORD_FORK and PERF_RECORD_COMM.
_SWITCH, _FORK, _COMM = Struct("4xH2xiiQ"), Struct("iiii"), Struct("ii")
_SWITCH_BODY = Struct("iiQ")
# A dropped record is followed by PERF_RECORD_LOST, which needs room too.
_ROOM_FOR_A_SWITCH = 64
_MOST_TASK_BYTES, _MOST_SWITCH_BYTES = 512 << 10, 2 << 20
_TIME = itemgetter(0)

CodeListener = Callable[[list[SidebandRecord]], None]


class Records:
    """Open it on the thread that is to start the COMMAND. With `on_code` it leaves room for samples."""

    def __init__(self, on_code: CodeListener | None, resources: ExitStack) -> None:
        self._on_code, room = on_code, locked_bytes_per_cpu()
        of_tasks = INHERITED | (CODE_SIDEBAND if on_code else _TASKS)
        self._tasks = open_rings(of_tasks, min(room // 8, _MOST_TASK_BYTES), resources)
        switch_bytes = min(room // (8 if on_code else 2), _MOST_SWITCH_BYTES)
        self._switches = open_rings(INHERITED | _SWITCHES, switch_bytes, resources)
        self.cpus = frozenset(self._switches.cpus)
        self.poller = resources.enter_context(select.epoll())
        for ring in (*self._tasks.cpus.values(), *self._switches.cpus.values()):
            self.poller.register(ring.owner, select.EPOLLIN)
        self._held: list[Record] = []
        self._code: list[SidebandRecord] = []
        self.lost = Counter[str]()
        self.gap_until_ns = 0
        """Some record from before this time may be missing."""

    def take(self, until_ns: int, others: Iterable[Record]) -> list[Record]:
        """Returns the records up to a time that has passed. All that led to them is in the rings by now."""
        for cpu, ring in self._tasks.cpus.items():
            self._read_tasks(cpu, ring.buffer)
        for cpu, ring in self._switches.cpus.items():
            self._read_switches(cpu, ring.buffer)
        if self._on_code and self._code:
            code = sorted(self._code, key=attrgetter("time_ns"))
            self._code = [each for each in code if each.time_ns > until_ns]
            self._on_code(code[: len(code) - len(self._code)])
        held = sorted([*self._held, *others], key=_TIME)
        ready = bisect_right(held, until_ns, key=_TIME)
        self._held = held[ready:]
        return held[:ready]

    def next_threads(self, until_ns: int) -> set[int]:
        """Returns the ids in the records that the last `take` has left, up to this later time."""
        return {tid for time_ns, _, _, _, tid, _ in self._held if time_ns <= until_ns}

    def _read_tasks(self, cpu: int, ring: PerfRing) -> None:
        data, time_ns = ring.take(), 0
        for kind, flags, body in split_records(data):
            if kind == uapi.PERF_RECORD_LOST:
                self.lost[Loss.TASK_RECORDS] += lost_count(body)
                continue
            time_ns = time_of(body)
            if kind == uapi.PERF_RECORD_COMM:
                pid, tid = _COMM.unpack_from(body)
                self._held.append((time_ns, Change.COMM, cpu, pid, tid, decode_name(body[_COMM.size :])))
            elif kind in (uapi.PERF_RECORD_FORK, uapi.PERF_RECORD_EXIT):
                pid, parent_pid, tid, parent_tid = _FORK.unpack_from(body)
                change = Change.FORK if kind == uapi.PERF_RECORD_FORK else Change.EXIT
                self._held.append((time_ns, change, cpu, pid, tid, (parent_pid, parent_tid)))
            if self._on_code and (record := decode_sideband(kind, flags, body)):
                self._code.append(record)
        if ring.size - len(data) < LONGEST_RECORD_BYTES:
            self._note_gap(cpu, time_ns, Loss.TASK_RECORDS)
            self._code += [LostRecord(time_ns, self.gap_until_ns)] if self._on_code else []

    def _read_switches(self, cpu: int, ring: PerfRing) -> None:
        if not (data := ring.take()):
            return
        if data[:: _SWITCH.size].strip(bytes([uapi.PERF_RECORD_SWITCH])):
            switches = []
            for kind, flags, body in split_records(data):
                if kind == uapi.PERF_RECORD_LOST:
                    self.lost[Loss.SWITCH_RECORDS] += lost_count(body)
                else:
                    switches.append((flags, *_SWITCH_BODY.unpack(body)))
        else:
            switches = list(_SWITCH.iter_unpack(data))
        out, leaves, enters = uapi.PERF_RECORD_MISC_SWITCH_OUT, Change.SWITCH_OUT, Change.SWITCH_IN
        self._held += [
            (time_ns, leaves if flags & out else enters, cpu, pid, tid, None)
            for flags, pid, tid, time_ns in switches
        ]
        if ring.size - len(data) < _ROOM_FOR_A_SWITCH:
            self._note_gap(cpu, switches[-1][-1], Loss.SWITCH_RECORDS)

    def _note_gap(self, cpu: int, since_ns: int, loss: Loss) -> None:
        """The kernel tells of a loss only with the CPU's next record, which may never come."""
        self.lost[loss] = self.lost[loss] or 1
        self.gap_until_ns = time.monotonic_ns()
        self._held.append((since_ns, Change.GAP, cpu, 0, 0, None))
