"""Reads a perf-PID.map that its process appends to. It has no times, so we note when each line appears."""

import re
import time
from collections.abc import Iterable, Iterator

from ebpmu.symbols.clocks import TICK_NS, monotonic_ns_of
from ebpmu.symbols.descriptors import Descriptor, Version, explain
from ebpmu.symbols.elf.symbol_table import MAX_NAME_BYTES
from ebpmu.symbols.jit.code_table import UNKNOWN, Arrival, Code, CodeTable
from ebpmu.symbols.jit.locate import PerfMapLocator

MAX_BYTES = 64 << 20
MAX_LINES = 500_000
_LINE = re.compile(rb"\s*(?:0x)?([0-9a-f]{1,16})[ \t]+(?:0x)?([0-9a-f]{1,16})[ \t]+(?=\S)", re.IGNORECASE)
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_BUFFER_BYTES = 4096
"""stdio writes multiples of this, unless it is told to flush."""
_MAX_UNREAD_PIECES = 1024
_DEAR_READ_NS = 100_000_000
_REST_FACTOR = 10


def parse_line(line: bytes, arrival: Arrival) -> Code | None:
    """Parses `START SIZE name`, with hexadecimal numbers."""
    line = line.removeprefix(_BYTE_ORDER_MARK)
    if not (match := _LINE.match(line)) or not (size := int(match[2], 16)):
        return None
    start = int(match[1], 16)
    return Code(start, start + size, line[match.end() : match.end() + MAX_NAME_BYTES].rstrip(), arrival)


def parse_lines(lines: Iterable[bytes], arrival: Arrival) -> Iterator[Code]:
    return filter(None, (parse_line(line, arrival) for line in lines))


def is_flushed(size: int, last_bytes: bytes) -> bool:
    """Tells whether the writer of a map that ends like this holds nothing back in a buffer."""
    return size % _BUFFER_BYTES != 0 and last_bytes.endswith((b"\n", b"\r"))


class PerfMap:
    """Takes a line to be written before its code first runs, unless the file shows otherwise."""

    def __init__(self, locator: PerfMapLocator) -> None:
        self.path, self.table = f"/tmp/{locator.file_name}", CodeTable()
        self.problem: str | None = None
        self.is_behind = self._is_lost = False
        self._locator = locator
        self._file: Descriptor | None = None
        self._version: Version | None = None
        self._seam = b""
        self._position = self._unfinished_end = self._resting_until_ns = 0
        self._unread: list[tuple[int, Arrival]] = []
        """Each piece of the file ends at this offset."""
        self._complete_ns = self._written_ns = self._latest_ns = 0
        """These are when the file last lacked nothing, and the bounds of its last write."""
        self._arrival = Arrival(0, 0)
        self._other_earliest: list[tuple[Arrival, float]] = []

    @property
    def changes(self) -> int:
        return 2 * self.table.changes + bool(self.problem or self._is_lost)

    @property
    def has_code(self) -> bool:
        return self.table.functions > 0

    @property
    def is_buffered(self) -> bool:
        return self._version is not None and not is_flushed(self._version.size, self._seam)

    def look(self) -> None:
        """Notes how far the file has grown, which costs much less than reading it."""
        now_ns = time.monotonic_ns()
        try:
            file = self._locator.open_map()
            if not file and self._file and not self._file.status().st_nlink:
                file = self._file  # its writer has it open still
            self.problem, self._is_lost = None, bool(self._file and not file)
            if file and (version := file.version()) != self._version:
                self._note_change(file, version)
            if file and not self.is_buffered:
                self._complete_ns = now_ns
        except OSError as error:
            self.problem = explain(error)

    def _note_change(self, file: Descriptor, version: Version) -> None:
        seen_ns, written_ns = time.monotonic_ns(), monotonic_ns_of(version.modified_ns)
        if not max(self._complete_ns, self._written_ns) - TICK_NS <= written_ns <= seen_ns:
            written_ns, self._latest_ns = self._written_ns, seen_ns  # the file's time is not to be trusted
        self._latest_ns = max(self._latest_ns, min(seen_ns, written_ns + TICK_NS))
        earliest_if_late_ns = max(0, self._written_ns - TICK_NS)
        arrival = Arrival(max(self._complete_ns, earliest_if_late_ns), self._latest_ns)
        if (old := self._version) and old.size:
            seam = file.read(old.size - len(self._seam), len(self._seam))
            if old.inode != version.inode or old.size >= version.size or seam != self._seam:
                # This tells nothing of when the new code came, or the old code went.
                arrival.earliest_ns, self._complete_ns = earliest_if_late_ns, 0
                self._start_anew(arrival)
            self._other_earliest.append((arrival, earliest_if_late_ns))
        if len(self._unread) == _MAX_UNREAD_PIECES:
            self._unread[1][1].earliest_ns = self._unread.pop(0)[1].earliest_ns
            del self._other_earliest[:-_MAX_UNREAD_PIECES]
        self._unread.append((version.size, arrival))
        self._file, self._version = file, version
        self._written_ns = written_ns if version.size else self._written_ns
        self._seam = file.read(max(0, version.size - _BUFFER_BYTES), min(version.size, _BUFFER_BYTES))

    def _start_anew(self, arrival: Arrival) -> None:
        if self._unread:
            self.table.clear(arrival.latest_ns)
        self.table.add(Code(0, 1 << 64, None, arrival, gone_ns=0))  # it replaces all that came before
        self._unread.clear()
        self._position = self._unfinished_end = 0

    def refresh(self, is_last: bool) -> None:
        """Reads what is new. A huge map that is written again and again has to wait between reads."""
        self.look()
        now_ns, began_ns = time.monotonic_ns(), time.thread_time_ns()
        self.is_behind = bool(self._unread) and not is_last and now_ns < self._resting_until_ns
        if not self._file or self.is_behind or self.problem:
            return
        try:
            if self._unread:
                self._read(self._file)
            if is_last:
                self._read_unfinished_line(self._file)
        except OSError as error:
            self.problem = explain(error)
        if (spent_ns := time.thread_time_ns() - began_ns) > _DEAR_READ_NS:
            self._resting_until_ns = now_ns + _REST_FACTOR * spent_ns

    def _read(self, file: Descriptor) -> None:
        size, self._arrival = self._unread[-1]
        is_full = self.table.is_full
        start = max(0 if is_full else self._position, size - MAX_BYTES)
        text = file.read(start, size - start).replace(b"\r", b"\n")
        first = text.find(b"\n") + 1 if start not in (0, self._position) else 0
        if is_full or start > self._position or text.count(b"\n") > MAX_LINES:
            self.table.clear(self._arrival.latest_ns)
            del self._unread[:-1]
        for end, arrival in self._unread:
            after = max(first, text.rfind(b"\n", first, max(0, end - start)) + 1)
            for code in parse_lines(text[first:after].rsplit(b"\n", MAX_LINES)[-MAX_LINES:], arrival):
                self.table.add(code)
            first = after
        self._unread.clear()
        # No line is that long, and to wait for its end would mean to read it again and again.
        self._position = start + first if len(text) - first <= 2 * MAX_NAME_BYTES else size

    def _read_unfinished_line(self, file: Descriptor) -> None:
        """Takes a last line without its end, unless a buffer has cut it."""
        size = self._version.size if self._version else 0
        if size % _BUFFER_BYTES and size > max(self._position, self._unfinished_end):
            self._unfinished_end = size
            if code := parse_line(file.read(self._position, size - self._position), self._arrival):
                self.table.add(code)

    def toggle_lateness(self) -> None:
        """Switches to taking the code of each line to be as old as the write before it, or switches back."""
        for index, (arrival, other_ns) in enumerate(self._other_earliest):
            self._other_earliest[index], arrival.earliest_ns = (arrival, arrival.earliest_ns), other_ns
        self.table.changes += 1

    def during(self, address: int, first_ns: float, last_ns: float) -> tuple[list[Code], bool]:
        if (self.problem or self._is_lost) and last_ns > self._complete_ns:
            return [UNKNOWN], True
        return self.table.during(address, first_ns, last_ns)
