"""Finds the intervals of a history by their time or their order, and opens only the captures that it must."""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import pairwise, zip_longest
from typing import NamedTuple

from ebpmu.capture.damage import decoding
from ebpmu.capture.header import is_capture, is_recording
from ebpmu.capture.history.files import LONGEST_CAPTURE_SECONDS, HistoryFile, history_files
from ebpmu.capture.intervals.recording import Recording
from ebpmu.capture.intervals.rows import Head
from ebpmu.capture.reading import read_heads, read_recording
from ebpmu.errors import UsageError
from ebpmu.results.counts import Counts
from ebpmu.results.recorded import Gap

# The last interval of a capture takes up to a minute, and a name's time is cut to a second.
_LONGEST_CAPTURE = timedelta(seconds=LONGEST_CAPTURE_SECONDS + 61)
_LEAST_STEP_SECONDS = 1
_CACHED_HEADS, _CACHED_RECORDINGS = 16, 3


class Entry(NamedTuple):
    """Locates one interval of a history."""

    file: HistoryFile
    position: int
    """It is the interval's index in its capture."""
    head: Head

    @property
    def start(self) -> datetime:
        return self.head.time - timedelta(seconds=self.head.seconds)

    @property
    def end(self) -> datetime:
        return self.head.time

    @property
    def middle(self) -> datetime:
        return self.head.time - timedelta(seconds=self.head.seconds / 2)


def gap_between(earlier: Entry, later: Entry) -> Gap | None:
    """Returns what was not recorded between two. It ends before it starts if the clock was set back."""
    is_next = later.head.number == earlier.head.number + 1
    is_step = abs((later.start - earlier.end).total_seconds()) > _LEAST_STEP_SECONDS
    return None if is_next and (earlier.file == later.file or not is_step) else Gap(earlier.end, later.start)


class History:
    """Reads a folder of `export --record`, or one of its captures.

    Order is that of recording, whatever the clock did. A capture that cannot be read is left out from then
    on, and has a line in `notes`.
    """

    def __init__(self, path: str) -> None:
        self.path, self._is_folder = path, os.path.isdir(path)
        self._left_out: dict[HistoryFile, str] = {}
        self._files: list[HistoryFile] = []
        self._entries_of: Callable[..., list[Entry]] = lru_cache(_CACHED_HEADS)(self._read_entries)
        self._recording_of: Callable[..., Recording] = lru_cache(_CACHED_RECORDINGS)(self._read_recording)
        self.refresh()

    def refresh(self) -> None:
        """Lists the captures again. `last` and `after` do so themselves."""
        if not self._is_folder:
            if is_capture(self.path) and not is_recording(self.path):
                raise UsageError(f"{self.path!r} is a trace, and no capture of `ebpmu export --record`")
            self._files = self._files or [HistoryFile(0, read_recording(self.path).start)]
            return
        try:
            self._files = history_files(self.path)
        except OSError as error:
            hint = "; a history is readable by its owner only" if isinstance(error, PermissionError) else ""
            raise UsageError(f"cannot read {self.path!r}: {error.strerror}{hint}") from None

    @property
    def notes(self) -> list[str]:
        """Says of each capture that was needed and could not be read why that is."""
        return [f"a capture is left out: {why}" for _, why in sorted(self._left_out.items())]

    def first(self) -> Entry:
        return self._required(self._first_in(self._files))

    def last(self) -> Entry:
        self.refresh()
        return self._required(self._last_in(self._files))

    def before(self, entry: Entry) -> Entry | None:
        earlier = self._entries(entry.file)[: entry.position]
        return earlier[-1] if earlier else self._last_in(self._files[: bisect_left(self._files, entry.file)])

    def after(self, entry: Entry) -> Entry | None:
        # A capture is whole once a later one has been listed, so the listing has to come first.
        if not self._files or entry.file >= self._files[-1]:
            self.refresh()
        later = self._entries(entry.file)[entry.position + 1 :]
        return later[0] if later else self._first_in(self._files[bisect_right(self._files, entry.file) :])

    def between(self, start: datetime | None = None, end: datetime | None = None) -> Iterator[Entry]:
        """Yields the intervals whose middle is in the stretch, also both if the clock showed a time twice."""
        for file in self._candidates(start, end):
            entries = self._entries(file)
            inside = [
                entry.position
                for entry in entries
                if (start is None or start <= entry.middle) and (end is None or entry.middle < end)
            ]
            yield from entries[inside[0] : inside[-1] + 1] if inside else ()

    def latest(self, seconds: float) -> list[Entry]:
        """Returns the last intervals that were recorded, which together last about so long."""
        found = [self.last()]
        seconds -= found[0].head.seconds
        while (entry := self.before(found[-1])) and seconds > entry.head.seconds / 2:
            found.append(entry)
            seconds -= entry.head.seconds
        return found[::-1]

    def nearest(self, time: datetime) -> Entry:
        """Returns the interval that holds this time, or else the nearest. Of equals it takes the latest."""
        earlier = sorted((file for file in self._files if file.start <= time), key=lambda file: file.start)
        later = sorted((file for file in self._files if file.start > time), key=lambda file: file.start)
        found = [entry for file in self._candidates(time, time) for entry in self._entries(file)]
        if not any(entry.start <= time < entry.end for entry in found):
            found = [*filter(None, (self._last_in(earlier), self._first_in(later))), *found]

        def distance(entry: Entry) -> timedelta:
            return max(entry.start - time, time - entry.end, timedelta())

        return self._required(min(reversed(found), key=distance, default=None))

    def seconds_between(self, start: datetime | None = None, end: datetime | None = None) -> float:
        """Estimates from the names alone how much of a stretch is recorded."""
        total = timedelta()
        for file, following in zip_longest(self._files, self._files[1:]):
            closed = file.start + timedelta(seconds=LONGEST_CAPTURE_SECONDS)
            closed = min(closed, following.start) if following and following.start >= file.start else closed
            total += max(min(closed, end or closed) - max(file.start, start or file.start), timedelta())
        return total.total_seconds()

    def recording(self, entry: Entry) -> Recording | None:
        """Returns the capture that has this interval at `entry.position`, unless it cannot be read."""
        if entry.file not in self._left_out:
            with self.leaving_out(entry.file):
                return self._recording_of(entry.file, self._state_of(entry.file))
        return None

    def counts(self, entry: Entry) -> Counts | None:
        """Returns one interval with its waits, unless its capture cannot be read."""
        if recording := self.recording(entry):
            with self.leaving_out(entry.file):
                return recording.counts(entry.position)
        return None

    @contextmanager
    def leaving_out(self, file: HistoryFile) -> Iterator[None]:
        """Ends the block and leaves the capture out, if it turns out to be unreadable there."""
        try:
            yield
        except UsageError as error:
            if not self._is_folder:
                raise
            is_gone = not os.path.lexists(path := self._path_of(file))
            self._left_out[file] = f"{path!r} has been deleted meanwhile" if is_gone else str(error)

    def _path_of(self, file: HistoryFile) -> str:
        return os.path.join(self.path, file.name) if self._is_folder else self.path

    def _state_of(self, file: HistoryFile) -> object:
        """Returns what changes whenever the capture does: SQLite counts its transactions in the header."""
        try:
            descriptor = os.open(self._path_of(file), os.O_RDONLY | os.O_NONBLOCK)
            try:
                return os.pread(descriptor, 4, 24), os.path.lexists(f"{self._path_of(file)}-journal")
            finally:
                os.close(descriptor)
        except OSError:
            return None

    def _read_recording(self, file: HistoryFile, _state: object) -> Recording:
        return read_recording(self._path_of(file))

    def _read_entries(self, file: HistoryFile, _state: object) -> list[Entry]:
        heads = read_heads(path := self._path_of(file))
        with decoding(path):
            entries = [Entry(file, position, head) for position, head in enumerate(heads)]
            if not entries:
                raise ValueError("its intervals are missing")
            # No checksum has been checked yet, and a wrong time would mislead every search.
            if any(abs(one.end - other.start) > timedelta(minutes=1) for one, other in pairwise(entries)):
                raise ValueError("the times of its intervals do not follow each other")
            if abs(entries[0].start - file.start) > timedelta(minutes=1):
                raise ValueError("its first interval is not of the time in its name")
        return entries

    def _entries(self, file: HistoryFile) -> list[Entry]:
        if file not in self._left_out:
            with self.leaving_out(file):
                return self._entries_of(file, self._state_of(file))
        return []

    def _first_in(self, files: list[HistoryFile]) -> Entry | None:
        return next((entries[0] for entries in map(self._entries, files) if entries), None)

    def _last_in(self, files: list[HistoryFile]) -> Entry | None:
        return next((entries[-1] for entries in map(self._entries, reversed(files)) if entries), None)

    def _candidates(self, start: datetime | None, end: datetime | None) -> list[HistoryFile]:
        """Returns the captures that may overlap a stretch. A suspended exporter's lasts until the next."""
        return [
            file
            for file, following in zip_longest(self._files, self._files[1:])
            if end is None or file.start <= end
            if start is None
            or start < file.start + _LONGEST_CAPTURE
            or not (following and file.start <= following.start < start - timedelta(seconds=1))
        ]

    def _required(self, entry: Entry | None) -> Entry:
        if entry:
            return entry
        if self._left_out:
            raise UsageError(f"no capture in {self.path!r} can be read: {max(self._left_out.items())[1]}")
        raise UsageError(
            f"{self.path!r} holds no history; name a capture, or a folder of `ebpmu export --record`"
        )
