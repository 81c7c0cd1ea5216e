"""Reads a jit-PID.dump as it grows. Linux describes the format in tools/perf/util/jitdump.h."""

import struct
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial

from ebpmu.symbols.descriptors import Descriptor, explain
from ebpmu.symbols.elf.symbol_table import MAX_NAME_BYTES
from ebpmu.symbols.jit.code_table import MAX_FUNCTIONS, UNKNOWN, Arrival, Code, CodeTable, SourceLine
from ebpmu.symbols.jit.debug_info import LineTable
from ebpmu.symbols.jit.dump_clock import DumpClock

JITHEADER_MAGIC = 0x4A695444
JITDUMP_FLAGS_ARCH_TIMESTAMP = 1
JIT_CODE_LOAD, JIT_CODE_MOVE, JIT_CODE_DEBUG_INFO, JIT_CODE_CLOSE = range(4)
# These give magic, version, total_size, pad1, pid and flags.
_HEADER = struct.Struct("<III4xII8xQ")
# These give id, total_size and timestamp.
_PREFIX = struct.Struct("<IIQ")
# These give pid, code_addr and code_size. The name and the code follow.
_LOAD = struct.Struct("<16xI12xQQ8x")
# These give pid, old_code_addr, new_code_addr and code_size.
_MOVE = struct.Struct("<16xI12xQQQ8x")
# This gives code_addr.
_DEBUG_INFO = struct.Struct("<16xQ8x")
_FIXED_BYTES = {JIT_CODE_LOAD: _LOAD.size, JIT_CODE_MOVE: _MOVE.size, JIT_CODE_DEBUG_INFO: _DEBUG_INFO.size}

_V8_PAD1 = 0xDEADBEEF
_V8_LINE_SHIFT = 0x40
"""V8 adds the size of an ELF header to the address of each line, to suit an old `perf inject`."""

MAX_RECORD_BYTES = 256 << 20
MAX_DEBUG_INFO_BYTES = 1 << 20
_MAX_NAME_BYTES = 128 << 20
_MAX_WAITING_DEBUG_INFO = 1024
_READ_NS, _LAST_READ_NS = 30_000_000, 5_000_000_000
_COMPARED_BYTES = 4096
_LEAST_EQUAL_SHARE = 0.75
"""A runtime patches calls and pointers in its code."""


class Jitdump:
    """Sorts the code by the process that generated it, since a forked child may write to the same file."""

    def __init__(self, path: str, file: Descriptor | None, clock: DumpClock) -> None:
        self.path = path
        self.problem: str | None = None
        self.is_behind = False
        self.pid = self.changes = 0
        self.known_ns = 0.0
        """The records up to this time have been read. Later ones may wait in the writer's buffer."""
        self._file, self._clock = file, clock
        self._tables = defaultdict[int, CodeTable](CodeTable)
        self._header = b""
        self._position = self._line_shift = self._functions = self._name_bytes = 0
        self._is_counter = False
        self._debug_info: dict[int, tuple[int, int]] = {}
        """By the code's address, these are the place and size of records that wait for their code."""
        self._places: dict[Code, int] = {}
        """The file has a copy of the code here."""
        self._overwritten: set[Code] = set()
        self._line_table = lru_cache(256)(partial(_read_line_table, file))

    @property
    def has_code(self) -> bool:
        return self._functions > 0

    def refresh(self, is_last: bool) -> None:
        if not self._file or self.problem:
            return
        try:
            self._read(self._file, is_last)
        except OSError as error:
            self.problem, self.changes = explain(error), self.changes + 1

    def _read(self, file: Descriptor, is_last: bool) -> None:
        if (header := file.read(0, _HEADER.size)) != self._header:
            if len(header) < _HEADER.size:
                return
            self._begin(header)
        if not header:
            return
        deadline_ns = time.monotonic_ns() + (_LAST_READ_NS if is_last else _READ_NS)
        self._clock.update(self._is_counter)
        self.is_behind = False
        while size := self._take_record(file, is_last):
            self._position += size
            if time.monotonic_ns() > deadline_ns:
                if is_last:
                    raise OSError(f"reading it takes more than {_LAST_READ_NS // 10**9} s")
                self.is_behind = True
                return

    def _begin(self, header: bytes) -> None:
        """Starts at the top, also of a file that was written anew. The times keep old and new code apart."""
        magic, version, size, pad1, self.pid, flags = _HEADER.unpack(header)
        if magic != JITHEADER_MAGIC or size < _HEADER.size:
            raise OSError("it has no header of a little-endian jitdump")
        # The specification gives the version as 2, and perf's header file as 1.
        if version > 2 or flags & ~JITDUMP_FLAGS_ARCH_TIMESTAMP:
            raise OSError(f"its version {version} with flags {flags:#x} is not supported")
        self._header, self._position, self._is_counter = header, size, bool(flags)
        self._line_shift = _V8_LINE_SHIFT if pad1 == _V8_PAD1 else 0
        self._places.clear()

    def _take_record(self, file: Descriptor, is_last: bool) -> int:
        """Returns the record's size, or 0 if too little of it is there yet. The code itself is not needed."""
        record = file.read(self._position, _LOAD.size + MAX_NAME_BYTES)
        if len(record) < _PREFIX.size:
            return 0
        kind, size, timestamp = _PREFIX.unpack_from(record)
        if not (kind or size or timestamp or is_last):  # room that the writer has yet to fill
            return 0
        if not _FIXED_BYTES.get(kind, _PREFIX.size) <= size <= MAX_RECORD_BYTES:
            raise self._corrupt()
        record = record[:size]
        if len(record) < _FIXED_BYTES.get(kind, 0):
            return 0
        if kind == JIT_CODE_LOAD:
            if len(record) < min(size, _LOAD.size + MAX_NAME_BYTES) and b"\0" not in record[_LOAD.size :]:
                return 0
            self._load(record, size, self._clock.arrival(timestamp))
        elif kind == JIT_CODE_MOVE:
            self._move(record, self._clock.arrival(timestamp))
        elif kind == JIT_CODE_DEBUG_INFO and size <= MAX_DEBUG_INFO_BYTES:
            if len(self._debug_info) == _MAX_WAITING_DEBUG_INFO:
                del self._debug_info[next(iter(self._debug_info))]
            self._debug_info[_DEBUG_INFO.unpack_from(record)[0]] = self._position, size
        elif kind == JIT_CODE_CLOSE:
            self.known_ns = max(self.known_ns, self._clock.arrival(timestamp).earliest_ns)
        return int(size)

    def _corrupt(self) -> OSError:
        return OSError(f"its record at byte {self._position:,} is corrupt")

    def _load(self, record: bytes, size: int, arrival: Arrival) -> None:
        pid, start, code_size = _LOAD.unpack_from(record)
        name = record[_LOAD.size :].partition(b"\0")[0]
        if _LOAD.size + len(name) + code_size >= size:
            raise self._corrupt()
        line_at: Callable[[int], SourceLine | None] | None = None
        if debug_info := self._debug_info.pop(start, None):
            line_at = partial(self._line_at, *debug_info, start)
        code = Code(start, start + code_size, name or None, arrival, line_at)
        if len(name) < MAX_NAME_BYTES:
            self._places[code] = self._position + _LOAD.size + len(name) + 1
        self._add(pid, code)

    def _move(self, record: bytes, arrival: Arrival) -> None:
        pid, old_start, start, code_size = _MOVE.unpack_from(record)
        moved = Code(start, start + code_size, None, arrival)
        if table := self._tables.get(pid or self.pid):
            there, _ = table.during(old_start, arrival.latest_ns, arrival.latest_ns)
            if there and there[0].start == old_start:
                moved.name, moved.line_at = there[0].name, there[0].line_at
                table.remove(there[0], arrival.latest_ns)
        self._add(pid, moved)

    def _add(self, pid: int, code: Code) -> None:
        self._functions, self._name_bytes = self._functions + 1, self._name_bytes + len(code.name or b"")
        if self._functions > MAX_FUNCTIONS // 2 or self._name_bytes > _MAX_NAME_BYTES:
            raise OSError(f"it is over the limit of {MAX_FUNCTIONS // 2:,} functions or 128 MiB of names")
        if code.end > code.start:
            self._tables[pid or self.pid].add(code)
        self.changes, self.known_ns = self.changes + 1, max(self.known_ns, code.arrival.earliest_ns)

    def _line_at(self, position: int, size: int, start: int, offset: int) -> SourceLine | None:
        return self._line_table(position, size, start).find(start + offset + self._line_shift)

    def compare(self, code: Code, memory: Descriptor) -> None:
        """Finds out whether other code has taken this one's place, with its record still in the buffer."""
        if not self._file or code not in self._places:
            return
        with suppress(OSError, OverflowError):
            listed = self._file.read(self._places[code], min(code.end - code.start, _COMPARED_BYTES))
            present = memory.read(code.start, len(listed))
            differences = (int.from_bytes(listed) ^ int.from_bytes(present)).to_bytes(len(listed))
            if len(present) == len(listed) and differences.count(0) < _LEAST_EQUAL_SHARE * len(listed):
                self.changes += code not in self._overwritten
                self._overwritten.add(code)

    def during(self, pid: int, address: int, first_ns: float, last_ns: float) -> tuple[list[Code], bool]:
        table = self._tables.get(pid)
        found, is_certain = table.during(address, first_ns, last_ns) if table else ([], False)
        if last_ns > self.known_ns and found and (self.problem or not self._overwritten.isdisjoint(found)):
            return [*found, UNKNOWN], True
        return found, is_certain


def _read_line_table(file: Descriptor | None, position: int, size: int, start: int) -> LineTable:
    with suppress(OSError):
        record = file.read(position, size) if file else b""
        # The file may have been written anew since.
        if len(record) == size and _DEBUG_INFO.unpack_from(record) == (start,):
            return LineTable(record[_DEBUG_INFO.size - 8 :])
    return LineTable(b"")
