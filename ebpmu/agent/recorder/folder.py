"""Owns the folder of a history: it keeps other writers out, and deletes what is too old or too much."""

import errno
import fcntl
import os
import sqlite3
import stat
import time
from collections import deque
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

from ebpmu.agent.recorder.retention import SHARES, Retention
from ebpmu.capture.header import is_recording
from ebpmu.capture.history.files import HistoryFile, history_files
from ebpmu.errors import UsageError
from ebpmu.host.sudo import safe_path, sudo_caller

DRAFT_NAME = ".history-draft"


class _Closed(NamedTuple):
    name: str
    bytes: int
    ended: float


class HistoryFolder:
    def __init__(self, path: str, retention: Retention) -> None:
        self.path, self._retention = path, retention
        self._descriptor: int | None = None
        self._closed: deque[_Closed] = deque()
        self._closed_bytes = self._last_number = 0
        self._clock_offset = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
        self._stepped_at: float | None = None
        try:
            self._open()
        except BlockingIOError:
            raise UsageError(
                f"another ebpmu is recording to {path!r}; stop it, or choose another folder"
            ) from None
        except OSError as error:
            raise UsageError(f"cannot record to {path!r}: {error.strerror}") from None
        self._recover()

    def _open(self) -> None:
        with ExitStack() as steps:
            path, flags = safe_path(self.path.rstrip("/") or self.path, steps)
            is_new = False
            with suppress(FileExistsError):
                os.mkdir(path, 0o700)
                is_new = True
            descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | flags)
        with ExitStack() as on_failure:
            on_failure.callback(os.close, descriptor)
            status, caller = os.fstat(descriptor), sudo_caller()
            # SQLite opens files by name, so whoever can put a link there could aim root at any file.
            if caller and (status.st_uid not in (0, caller.uid) or status.st_mode & stat.S_IWOTH):
                raise OSError(errno.EACCES, "other users can write to it; name a folder of your own")
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if is_new and caller:
                with suppress(PermissionError):  # a file system without owners
                    os.fchown(descriptor, caller.uid, caller.gid)
            if not os.access(f"/proc/self/fd/{descriptor}", os.W_OK, effective_ids=True):
                raise OSError(errno.EACCES, "the folder is read-only")
            on_failure.pop_all()
        self.close()
        self._descriptor = descriptor

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def path_of(self, name: str) -> str:
        """Returns a path that no later symbolic link can lead elsewhere."""
        return f"/proc/self/fd/{self._descriptor}/{name}"

    def _recover(self) -> None:
        """Undoes the transaction in which an earlier run was killed. A reader may lack the right to."""
        for file in history_files(self.path_of(""))[-1:]:
            if os.path.lexists(f"{(path := self.path_of(file.name))}-journal") and self._is_ours(file.name):
                uri = f"{Path(path).resolve().as_uri()}?mode=rw"
                with suppress(sqlite3.Error, OSError), closing(sqlite3.connect(uri, uri=True)) as database:
                    database.execute("SELECT count(*) FROM run")
                    os.unlink(f"{path}-journal")  # SQLite leaves one that had not yet changed the capture

    def _is_ours(self, name: str) -> bool:
        with suppress(OSError):
            return stat.S_ISREG(os.lstat(path := self.path_of(name)).st_mode) and is_recording(path)
        return False

    def begin_capture(self) -> int:
        """Lists the folder's captures as closed, and returns the number for the next one."""
        if not (os.path.exists(self.path) and os.path.samefile(self.path, self.path_of(""))):
            self._closed.clear()
            self._open()  # it has been moved or removed
        self.remove(DRAFT_NAME)
        files, known = history_files(self.path_of("")), {each.name for each in self._closed}
        self._closed.clear()
        ended = now = time.time()
        for name in (file.name for file in reversed(files)):
            with suppress(FileNotFoundError):
                if name in known or self._is_ours(name):
                    status = os.lstat(self.path_of(name))
                    # One from a clock that was ahead is as old as the next, or it would hold up all the rest.
                    ended = status.st_mtime if status.st_mtime <= now else ended
                    self._closed.appendleft(_Closed(name, status.st_size, ended))
        self._closed_bytes = sum(each.bytes for each in self._closed)
        self._last_number = max(self._last_number, files[-1].number if files else 0)
        return self._last_number + 1

    def publish(self, file: HistoryFile) -> None:
        """Gives the draft its name, in a way that outlasts a power cut."""
        assert self._descriptor is not None
        os.rename(self.path_of(DRAFT_NAME), self.path_of(file.name))
        self._last_number = file.number
        with suppress(OSError):  # a second try would save the interval twice
            os.fsync(self._descriptor)

    def remove(self, name: str) -> None:
        for path in (self.path_of(name), self.path_of(f"{name}-journal")):
            with suppress(FileNotFoundError):
                os.unlink(path)

    def resize(self, name: str, size: int) -> None:
        """Notes the new size of a capture whose samples were summed after the next had begun."""
        for index, each in enumerate(self._closed):
            if each.name == name:
                self._closed_bytes += size - each.bytes
                self._closed[index] = each._replace(bytes=size)
                return

    def tidy(self, open_bytes: int) -> int:
        """Deletes the oldest captures as needed, and returns the size of the history.

        It leaves room for the open capture to grow, which has `open_bytes` so far.
        """
        most_bytes = self._retention.bytes - self._retention.bytes // SHARES - open_bytes
        oldest = self._now() - self._retention.seconds
        while self._closed and (self._closed_bytes > most_bytes or self._closed[0].ended < oldest):
            if self._is_ours(name := self._closed[0].name):
                self.remove(name)
            self._closed_bytes -= self._closed.popleft().bytes
        return self._closed_bytes + open_bytes

    def _now(self) -> float:
        """Returns the time. A leap ahead, which might wipe the history, is ignored for as long as --keep."""
        since_boot, now = time.clock_gettime(time.CLOCK_BOOTTIME), time.time()
        if now - since_boot < self._clock_offset + 1:
            self._stepped_at = None
            return now
        self._stepped_at = self._stepped_at or since_boot
        if since_boot - self._stepped_at > self._retention.seconds:
            self._clock_offset = now - since_boot
        return since_boot + self._clock_offset
