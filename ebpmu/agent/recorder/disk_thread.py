"""Writes in a thread of its own, so that a slow or full disk holds up neither drains nor scrapes."""

import sqlite3
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from ebpmu.agent.recorder.capture_file import CaptureFile
from ebpmu.agent.recorder.folder import HistoryFolder
from ebpmu.capture.database import cause_of

MOST_WAITING_BYTES = 8 << 20
_PATIENCE_AT_THE_END_SECONDS = 20


class Write(NamedTuple):
    file: CaptureFile
    do: Callable[[], None]
    bytes: int
    """It is about the memory that the write holds while it waits."""
    intervals: int


class Progress(NamedTuple):
    saved_intervals: int = 0
    waiting_intervals: int = 0
    dropped_intervals: int = 0
    bytes: int = 0


class DiskThread:
    """What cannot be written waits in memory, and is tried again whenever more comes."""

    def __init__(self, folder: HistoryFolder, tell: Callable[[str], None]) -> None:
        self._folder, self._tell = folder, tell
        self._changed = threading.Condition()
        self._waiting: deque[Write] = deque()
        self._has_news = self._is_ending = self._is_failing = False
        self._saved = self._dropped = self._told = self._bytes = 0
        self._newest: CaptureFile | None = None
        self._thread = threading.Thread(target=self._run, name="recorder", daemon=True)
        self._thread.start()

    def add(self, write: Write) -> None:
        with self._changed:
            self._waiting.append(write)
            # The first may be on its way to the disk.
            while len(self._waiting) > 1 and sum(each.bytes for each in self._waiting) > MOST_WAITING_BYTES:
                self._drop_rest_of(self._waiting[1].file)
            self._has_news = True
            self._changed.notify()

    def _drop_rest_of(self, file: CaptureFile) -> None:
        file.is_abandoned = True
        first, *rest = self._waiting
        self._dropped += sum(each.intervals for each in rest if each.file is file)
        self._waiting = deque([first, *(each for each in rest if each.file is not file)])

    @property
    def progress(self) -> Progress:
        with self._changed:
            return Progress(
                self._saved, sum(each.intervals for each in self._waiting), self._dropped, self._bytes
            )

    def finish(self) -> None:
        with self._changed:
            self._is_ending = self._has_news = True
            self._changed.notify()
        self._thread.join(_PATIENCE_AT_THE_END_SECONDS)
        self._dropped += self.progress.waiting_intervals
        if losses := self._losses(""):
            self._tell(losses)

    def _run(self) -> None:
        current: CaptureFile | None = None
        is_ending = False
        while not is_ending:
            with self._changed:
                self._changed.wait_for(lambda: self._has_news)
                self._has_news, is_ending = False, self._is_ending
            while write := self._first():
                if current and current is not write.file:
                    current.close()
                current = write.file
                if not self._try(write):
                    break
        if current:
            current.close()

    def _first(self) -> Write | None:
        with self._changed:
            return self._waiting[0] if self._waiting else None

    def _try(self, write: Write) -> bool:
        """Returns whether to go on with the next."""
        problem, is_lost = None, write.file.is_gone
        try:
            if not is_lost:
                write.do()
        except (OSError, sqlite3.Error) as error:
            problem, is_lost = cause_of(error), write.file.is_ruined_by(error)
        if write.intervals or not self._newest:  # a sum may come after the next capture's first interval
            self._newest = write.file
        with suppress(OSError):  # also after a failure, since that may make the room
            self._bytes = self._folder.tidy(self._newest.bytes)
        if problem or is_lost:
            self._tell_of_problem(problem or "its open capture was moved, deleted or replaced")
        # A sum only saves room, and needs more of it for a moment than an interval does.
        if problem and write.intervals and not is_lost:
            return False
        with self._changed:
            if is_lost:
                self._drop_rest_of(write.file)
            self._waiting.popleft()
            self._saved += 0 if is_lost else write.intervals
            self._dropped += write.intervals if is_lost else 0
        if self._is_failing and not (problem or is_lost):
            self._is_failing = False
            self._tell(f"recording to {self._folder.path!r} goes on{self._losses('; ')}")
        return True

    def _tell_of_problem(self, problem: str) -> None:
        if not self._is_failing:
            self._tell(f"cannot record to {self._folder.path!r}: {problem}; trying again later")
        self._is_failing = True

    def _losses(self, before: str) -> str:
        """Words the intervals that have been dropped since the last call."""
        count, self._told = self._dropped - self._told, self._dropped
        return f"{before}{count:,} interval{' was' if count == 1 else 's were'} not saved" if count else ""
