"""Tells BPF which processes have an interpreter, and where."""

import errno
import struct
import time
from contextlib import suppress
from itertools import count

from ebpmu.bpf import abi
from ebpmu.bpf.objects import Map, array_map
from ebpmu.host import uapi
from ebpmu.host.processes import pid_namespace_of, process_lives
from ebpmu.host.syscalls import address_of, bpf
from ebpmu.host.targets import processes_of
from ebpmu.model.sideband import ForkRecord, MmapRecord, SidebandRecord
from ebpmu.sampling.python.builds import Build, build_in
from ebpmu.sampling.source import TraceContext
from ebpmu.symbols.elf.reader import Elf, ElfError
from ebpmu.symbols.process.code_mappings import CodeMapping

MAX_PROCESSES = 4096
_MAX_BUILDS = 1024
_MAX_REMEMBERED = 1 << 16
_PID = struct.Struct("I")
_RECORD = abi.python_interpreter


class PythonProcesses:
    def __init__(self, context: TraceContext) -> None:
        shape = uapi.BPF_MAP_TYPE_HASH, _PID.size, _RECORD.SIZE, MAX_PROCESSES
        self._map = Map(context.resources, "python_processes", shape)
        self._parents_map = array_map(context.resources, "python_parents", _RECORD.SIZE, abi.PYTHON_PARENTS)
        self.maps = {"python_processes": self._map, "python_parents": self._parents_map}
        self.builds: dict[int, Build] = {}
        """They are by the numbers that BPF reports."""
        self.are_too_many = False
        self._context, self._everyone = context, not context.plan.target.by_id
        self._is_lazy = context.naming.is_lazy
        self._followed = set() if self._is_lazy else processes_of(context.plan.target)
        self._examined: set[int] = set()
        """Where processes are looked into only when they are sampled, these have not changed since."""
        self._build_numbers = count(1)
        self._numbers: dict[object, int] = {}
        """It gives the build in each file that we have looked at, or 0."""
        self._records: dict[int, bytes] = {}
        """It is our copy of the map."""
        self._last_builds: dict[int, Build | None] = {}
        """Unlike the map, it outlasts a process, whose samples are joined later."""
        self._parents: list[bytes] = []
        self._parents_added = 0
        for pid in self._followed:
            self.build_of(pid)
        context.on_sideband.append(self._apply)
        context.on_renewal.append(self._renew)
        if self._is_lazy:
            context.on_stack_copy.append(self._examine)

    def _renew(self) -> None:
        # An exit record may have been lost.
        for pid in [pid for pid in self._records if not process_lives(pid)]:
            self._remove(pid)
        self._last_builds = {pid: self._last_builds.get(pid) for pid in self._records}
        records = (*self._records.values(), *self._parents)
        used = {struct.unpack_from("I", each, _RECORD.build.offset)[0] for each in records}
        self.builds = {number: build for number, build in self.builds.items() if number in used}
        self._numbers, self._examined, self.are_too_many = {}, set(), False

    def _examine(self, pid: int) -> None:
        if pid > 0 and pid not in self._examined and pid not in self._records and process_lives(pid):
            self._examined.add(pid)
            self._look_into(pid)

    def _look_into(self, pid: int) -> None:
        now_ns = time.monotonic_ns()
        for space in self._context.symbolizer.spaces.during(pid, now_ns, now_ns):
            # The program comes first: if it has an interpreter, that of a library is never started.
            for mapping in reversed(list(space.mappings.downwards(1 << 64))):
                self._consider(pid, mapping)

    def build_of(self, pid: int) -> Build | None:
        """Returns the interpreter that the process has, or last had. It looks into one that is new to us."""
        if pid not in self._last_builds:
            self._remember(pid, None)
            if pid and process_lives(pid):
                self._look_into(pid)
        return self._last_builds.get(pid)

    def runtime_of(self, pid: int) -> int | None:
        """Returns the address of _PyRuntime in a process whose interpreter BPF has been told of."""
        record = self._records.get(pid)
        return struct.unpack_from("Q", record, _RECORD.runtime.offset)[0] if record else None

    def _remember(self, pid: int, build: Build | None) -> None:
        if len(self._last_builds) >= _MAX_REMEMBERED:
            self._last_builds = {each: self._last_builds.get(each) for each in self._records}
        self._last_builds[pid] = build

    def _apply(self, records: list[SidebandRecord]) -> None:
        for record in records:
            pid = record.pid
            self._examined.discard(pid)
            if isinstance(record, ForkRecord):
                self._fork(pid, record.parent)
            elif not isinstance(record, MmapRecord):
                self._remove(pid)
            elif self._is_lazy:
                continue
            elif record.is_code and record.inode and (self._everyone or pid in self._followed):
                for space in self._context.symbolizer.spaces.during(pid, record.time_ns, record.time_ns):
                    for mapping in space.mappings.during(record.start, record.time_ns, record.time_ns):
                        self._consider(pid, mapping)

    def _fork(self, pid: int, parent: int) -> None:
        self._remove(pid)
        self._last_builds.pop(pid, None)
        if parent not in self._followed:
            self._followed.discard(pid)
        elif len(self._followed) < _MAX_REMEMBERED:
            self._followed.add(pid)
        else:
            self._followed = {pid, *filter(process_lives, self._followed)}
        if parent in self._last_builds:
            self._remember(pid, self._last_builds[parent])
        if record := self._records.get(parent):
            self._add(pid, record)

    def _consider(self, pid: int, mapping: CodeMapping | None) -> None:
        if pid in self._records or not mapping or not mapping.source or not (number := self._number(mapping)):
            return
        build = self.builds[number]
        self._remember(pid, build)
        if build.layout and 0 <= build.eval_file_offset - mapping.source.file_offset < mapping.source.length:
            bias = mapping.base + build.eval_file_offset - build.eval_parts[0].start
            runtime, record = build.runtime, bytearray(_RECORD.SIZE)
            place = {
                "runtime": (bias + runtime.start) % (1 << 64),
                "runtime_bytes": runtime.stop - runtime.start,
            }
            for name, value in (build.layout | place | {"build": number}).items():
                getattr(_RECORD, name).write(record, value)
            self._add(pid, bytes(record))

    def _number(self, mapping: CodeMapping) -> int:
        if not (binary := mapping.binary) or not binary.file:
            return 0
        key = binary.version, binary.module.path
        if key not in self._numbers:
            if len(self._numbers) >= _MAX_REMEMBERED:
                self._numbers = {each: number for each, number in self._numbers.items() if number}
            self._numbers[key] = 0
            with suppress(OSError, ElfError):
                if build := build_in(Elf(binary.file), binary.module.path):
                    self._numbers[key] = self._number_of(build)
        return self._numbers[key]

    def _number_of(self, build: Build) -> int:
        """Each container of an image has its own file, but they all have the same build."""
        if number := next((number for number, known in self.builds.items() if known == build), 0):
            return number
        if len(self.builds) >= _MAX_BUILDS:
            self.are_too_many = True
            return 0
        self.builds[number := next(self._build_numbers)] = build
        return number

    def _add(self, pid: int, inherited: bytes) -> None:
        record = bytearray(inherited)
        with suppress(OSError):
            namespace = pid_namespace_of(pid)
            _RECORD.namespace_device.write(record, namespace.device)
            _RECORD.namespace_inode.write(record, namespace.inode)
        try:
            self._map.update(_PID.pack(pid), bytes(record))
        except OSError as error:
            if error.errno != errno.E2BIG:
                raise
            self.are_too_many = True
            return
        self._records[pid] = bytes(record)
        if record not in self._parents:
            index = self._parents_added % abi.PYTHON_PARENTS
            self._parents[index : index + 1] = [bytes(record)]
            self._parents_map.update(_PID.pack(index), bytes(record))
            self._parents_added += 1

    def _remove(self, pid: int) -> None:
        if self._records.pop(pid, None):
            key = bytearray(_PID.pack(pid))
            bpf(uapi.BPF_MAP_DELETE_ELEM, uapi.bpf_attr_map_elem(self._map.fd, key=address_of(key)))
