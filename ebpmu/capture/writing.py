"""Saves a trace as it goes. Each part is one transaction, so a run that is killed loses only its last."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count

from ebpmu.capture.database import CaptureDatabase, cause_of
from ebpmu.capture.schema import SUFFIX, TRACE_VERSION
from ebpmu.errors import UnavailableError, UsageError
from ebpmu.host.sudo import create_for_caller, safe_path
from ebpmu.results.profile import Profile

_SLACK_BYTES, _BYTES_A_STACK = 1 << 20, 64


def unused_name() -> str:
    stem = time.strftime("ebpmu-%Y%m%d-%H%M%S")
    names = (f"{stem}{f'-{number}' if number > 1 else ''}{SUFFIX}" for number in count(1))
    return next(name for name in names if not os.path.lexists(name))


class CaptureWriter:
    def __init__(self, path: str, force: bool, resources: ExitStack) -> None:
        """Only checks the path: nothing is created or replaced before `begin`."""
        self.path, self._force = path, force
        # A commit need not wait for the disk to outlive this process, and waiting would stall the drain.
        self._database = CaptureDatabase(synchronous="OFF")
        resources.callback(self._database.close)
        self._compact_bytes = 0
        folder = os.path.dirname(path) or "."
        if path in ("", "-") or (os.path.exists(path) and not os.path.isfile(path)):
            raise UsageError(f"a capture must be a regular file, which {path!r} is not; or use --no-capture")
        if os.path.lexists(path) and not force:
            raise UsageError(f"{path!r} exists; --force replaces it")
        if not os.path.isdir(folder):
            raise UsageError(f"cannot write to {path!r}: there is no folder {folder!r}")
        if not os.access(folder, os.W_OK):
            raise UsageError(f"cannot write to {path!r}: its folder is read-only; use -o or --no-capture")

        try:
            with ExitStack() as folders:
                safe_path(f"{folder}/", folders)
        except OSError as error:
            raise UsageError(f"cannot write to {path!r}: {error.strerror}") from None

    def begin(self, first: Profile) -> None:
        with self.beginning(first):
            pass

    @contextmanager
    def beginning(self, first: Profile) -> Iterator[None]:
        """Creates the capture. It stays, and replaces an older file, only if the block succeeds."""
        folder, name = os.path.split(self.path)
        with ExitStack() as folders, ExitStack() as on_failure:
            with self._saving():
                safe_folder, _ = safe_path(f"{folder or '.'}/", folders)
                replaces = self._force and os.path.lexists(self.path)
                draft = f".ebpmu-{os.urandom(8).hex()}" if replaces else name
                with open(create_for_caller(f"{safe_folder}/{draft}", 0o600), "ab") as file:
                    created = os.fstat(file.fileno())
                on_failure.callback(os.unlink, f"{safe_folder}/{draft}")
                self._database.connect(os.path.join(folder, draft), created)
                with self._database.transaction():
                    self._database.create_tables(TRACE_VERSION)
                    self._database.set_whole(first)
            yield
            if replaces:
                with self._saving():
                    self._database.close()
                    with suppress(FileNotFoundError):  # SQLite would apply the old file's journal to ours
                        os.unlink(f"{safe_folder}/{name}-journal")
                    os.replace(f"{safe_folder}/{draft}", f"{safe_folder}/{name}")
                    on_failure.pop_all()
                    self._database.connect(self.path, created)
            on_failure.pop_all()

    def append(self, part: Profile) -> None:
        with self._saving(), self._database.transaction():
            self._database.add_part(part)

    def is_bloated(self, stacks: int) -> bool:
        """Tells whether the parts, which repeat names and stacks, are worth summing to so many stacks.

        Summing holds up the drain, and saves little where most stacks occur once, as in a compiler.
        """
        return self._size() > 2 * max(self._compact_bytes, stacks * _BYTES_A_STACK) + _SLACK_BYTES

    def replace(self, whole: Profile) -> None:
        if not os.path.lexists(self.path):  # moved or deleted, after which SQLite writes no more
            self._database.close()
            self.begin(whole)
            return
        with self._saving(), self._database.transaction():
            self._database.set_whole(whole)
        self._compact_bytes = self._size()

    def _size(self) -> int:
        with self._saving():
            return self._database.size()

    @contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise UnavailableError(f"cannot save to {self.path!r}: {cause_of(error)}") from None
