"""Reads a JVM's perf-PID.map, which lists the code of one moment and is written anew on each request."""

import time
from collections import deque
from typing import NamedTuple

from ebpmu.symbols.clocks import TICK_NS, monotonic_ns_of
from ebpmu.symbols.descriptors import Descriptor, Version, explain
from ebpmu.symbols.jit.code_table import Arrival, Code, CodeTable
from ebpmu.symbols.jit.locate import PerfMapLocator
from ebpmu.symbols.jit.perf_map import MAX_BYTES, MAX_LINES, is_flushed, parse_line

_DEAR_READ_NS = 100_000_000
_REST_FACTOR = 10


class Snapshot(NamedTuple):
    text: bytes
    modified_ns: int
    read_ns: int


def read_snapshot(file: Descriptor) -> Snapshot:
    status = file.status()
    start = max(0, status.st_size - MAX_BYTES)
    text = file.read(start, status.st_size - start)
    return Snapshot(text.partition(b"\n")[2] if start else text, status.st_mtime_ns, time.monotonic_ns())


class JvmMap:
    """Compares each snapshot with the one before: code came or went at some time between the two."""

    def __init__(self, locator: PerfMapLocator) -> None:
        self.path, self.table = f"/tmp/{locator.file_name}", CodeTable()
        self.problem: str | None = None
        self.is_behind = False
        self.requested: deque[Snapshot] = deque()
        """Another thread may add to these."""
        self.first_ns = self.last_ns = 0
        """These are the times of the first and the last snapshot."""
        self._locator = locator
        self._version: Version | None = None
        self._last = Snapshot(b"", 0, 0)
        self._listed: dict[bytes, Code] = {}
        self._resting_until_ns = 0

    @property
    def changes(self) -> int:
        return self.table.changes

    @property
    def has_code(self) -> bool:
        return self.table.functions > 0

    def refresh(self, is_last: bool) -> None:
        now_ns, began_ns = time.monotonic_ns(), time.thread_time_ns()
        while self.requested:
            self._take(self.requested.popleft())
        try:
            file = self._locator.open_map()
            self.problem, self.is_behind = None, False
            if not file or (version := file.version()) == self._version:
                return
            if not is_last and now_ns < self._resting_until_ns:
                self.is_behind = True
            # In half a snapshot, code that is missing would seem to be gone, and then to be new.
            elif is_last or is_flushed(version.size, file.read(max(0, version.size - 1), 1)):
                self._version = version
                self._take(read_snapshot(file))
        except OSError as error:
            self.problem = explain(error)
        if (spent_ns := time.thread_time_ns() - began_ns) > _DEAR_READ_NS:
            self._resting_until_ns = now_ns + _REST_FACTOR * spent_ns

    def _take(self, snapshot: Snapshot) -> None:
        if snapshot.modified_ns < self._last.modified_ns:
            return
        written_ns = min(monotonic_ns_of(snapshot.modified_ns), snapshot.read_ns)
        arrival = Arrival(max(0, self.last_ns - TICK_NS), min(written_ns + TICK_NS, snapshot.read_ns))
        if self.table.is_full:
            self.table.clear(arrival.earliest_ns)
            self._listed, self._last = {}, Snapshot(b"", 0, 0)
        is_appended = snapshot.text.startswith(self._last.text)  # as an agent in the JVM may do
        text = snapshot.text[len(self._last.text) :] if is_appended else snapshot.text
        lines = text.replace(b"\r", b"\n").rsplit(b"\n", MAX_LINES)[-MAX_LINES:]
        if not is_appended:
            for line in self._listed.keys() - set(lines):
                self.table.remove(self._listed.pop(line), arrival.latest_ns)
            lines = [line for line in lines if line not in self._listed]
        for line in lines:
            if code := parse_line(line, arrival):
                self._listed[line] = code
                self.table.add(code)
        self._last, self.first_ns, self.last_ns = snapshot, self.first_ns or written_ns, written_ns

    def during(self, address: int, first_ns: float, last_ns: float) -> tuple[list[Code], bool]:
        return self.table.during(address, first_ns, last_ns)
