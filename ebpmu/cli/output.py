"""Writes every result and message, so that each arrives whole or ends in a clear error."""

import errno
import os
import stat
import time
from contextlib import ExitStack, suppress
from typing import Self

from ebpmu.cli.signals import signals
from ebpmu.errors import UnavailableError, UsageError
from ebpmu.exporters.text.formatting import printable
from ebpmu.host.descriptors import owned
from ebpmu.host.interrupts import deferred_signals
from ebpmu.host.polling import wait_writable
from ebpmu.host.sudo import create_for_caller, safe_path

STDIN, STDOUT, STDERR = 0, 1, 2
PIPED_WIDTH = 120
_READER_PATIENCE_SECONDS = 2
_given_up: set[int] = set()


def write_all(descriptor: int, content: str | bytes) -> None:
    """Waits for a slow reader. After a signal, it raises TimeoutError if the reader has stopped reading."""
    data = memoryview(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
    progressed = time.monotonic()

    def has_stalled() -> bool:
        return time.monotonic() > max(progressed, signals.stops[0].time) + _READER_PATIENCE_SECONDS

    while data and descriptor not in _given_up:
        try:
            with signals.interruptible(has_stalled):
                try:
                    data = data[os.write(descriptor, data) :]
                except BlockingIOError:  # whoever shares the stream, such as the COMMAND, can set O_NONBLOCK
                    wait_writable(descriptor)
        except KeyboardInterrupt:
            if not has_stalled():
                raise
            _given_up.add(descriptor)
        if len(signals.stops) < 2:  # after a second signal, a trickle no longer holds us
            progressed = time.monotonic()
    if data:
        raise TimeoutError(errno.ETIMEDOUT, "its reader has stalled, and a signal has ended the wait")


def tell(message: str) -> None:
    with suppress(OSError):
        write_all(STDERR, f"ebpmu: {printable(message)}\n")


def status_line(text: str) -> None:
    """Shows progress on a terminal. The cursor goes back, so that whatever is written next covers it."""
    with suppress(OSError):
        write_all(STDERR, f"\r{text}\x1b[K\r")


def can_draw_screen() -> bool:
    return os.isatty(STDOUT) and os.environ.get("TERM", "dumb") != "dumb"


def fill_closed_streams() -> None:
    """Opens /dev/null for each closed standard stream, or the next file that we open would take its place."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= STDERR:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def _stream_at(path: str) -> int | None:
    # /dev/null may be one of our streams too, but writing there shares nothing.
    if not os.path.exists(path) or os.path.samefile(path, os.devnull):
        return None
    streams = (each for each in (STDOUT, STDERR) if os.path.samestat(os.stat(path), os.fstat(each)))
    return next(streams, None)


class Output:
    """Writes results to standard output or to a file, which is opened at once so that a bad path fails early.

    A file keeps its old content until there is a result and room for it, and holds only whole results.
    """

    def __init__(self, path: str | None = None, may_replace: bool = True, mode: int = 0o666) -> None:
        self._path = None if path == "-" else path
        self._name = "standard output" if self._path is None else repr(self._path)
        self._is_written = False
        try:
            with ExitStack() as resources:
                # Opening a stream anew, as /dev/stderr, would lose its position in a log that is appended to.
                self._stream = STDOUT if self._path is None else _stream_at(self._path)
                self._descriptor = self._stream or self._open(str(path), may_replace, mode, resources)
                self._resources = resources.pop_all()
        except OSError as error:
            raise UsageError(f"cannot write to {self._name}: {error.strerror}") from None
        self.is_stdout = self._stream == STDOUT

    @property
    def width(self) -> int | None:
        """Gives the terminal's width, or None if this is no terminal."""
        return os.get_terminal_size(self._descriptor).columns if os.isatty(self._descriptor) else None

    def _open(self, path: str, may_replace: bool, mode: int, resources: ExitStack) -> int:
        from ebpmu.capture.header import is_capture

        path, flags = safe_path(path, resources)
        with suppress(FileExistsError), deferred_signals():
            descriptor = owned(create_for_caller(path, mode), resources)
            resources.callback(self._remove_if_unused, path)
            return descriptor
        if is_capture(path):
            raise UsageError(
                f"{self._name} is a capture, which only another one replaces; choose another name"
            )
        if not may_replace and os.path.isfile(path):
            raise UsageError(f"{self._name} exists; --force replaces it")
        return owned(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | flags, mode), resources)

    def _remove_if_unused(self, path: str) -> None:
        if not self._is_written:
            with suppress(OSError):
                os.unlink(path)

    def _write_to_file(self, content: str | bytes, old_size: int) -> None:
        try:
            write_all(self._descriptor, content)
        except OSError:
            os.ftruncate(self._descriptor, old_size)
            raise
        # Appending has shown that there is room. A rename would lose the file's owner, links and followers.
        if old_size and not self._is_written:
            os.ftruncate(self._descriptor, 0)
            write_all(self._descriptor, content)
        self._is_written = True

    def write(self, content: str | bytes) -> None:
        try:
            if not self._stream and stat.S_ISREG((status := os.fstat(self._descriptor)).st_mode):
                with deferred_signals():
                    self._write_to_file(content, status.st_size)
            else:
                write_all(self._descriptor, content)
        except BrokenPipeError:
            raise UnavailableError(f"stopped, since the reader of {self._name} has closed the pipe") from None
        except OSError as error:
            raise UnavailableError(f"cannot write to {self._name}: {error.strerror}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()
