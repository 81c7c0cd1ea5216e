"""Writes one capture of a history. Each step is one transaction, which waits for the disk."""

import json
import os
import sqlite3
from datetime import datetime

from ebpmu.agent.recorder.folder import DRAFT_NAME, HistoryFolder
from ebpmu.capture.database import CaptureDatabase
from ebpmu.capture.history.files import HistoryFile
from ebpmu.capture.intervals.recording import RecordingFacts
from ebpmu.capture.intervals.rows import TABLES
from ebpmu.capture.schema import RECORDING_VERSION, Record
from ebpmu.host.sudo import create_for_caller
from ebpmu.results.profile import Profile

_OF_THE_FILE = sqlite3.SQLITE_ERROR, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB


class CaptureFile:
    """Its methods raise OSError and sqlite3.Error, and can then be called again."""

    def __init__(self, folder: HistoryFolder, start: datetime, facts: RecordingFacts) -> None:
        self._folder, self._start = folder, start
        own = {
            "run": facts.run,
            "interval_seconds": facts.interval_seconds,
            "first_interval": facts.first_interval,
        }
        self._facts = [("recording", json.dumps(own))]
        # With less, a power cut could also take back the transaction before the one that it interrupts.
        self._database = CaptureDatabase(synchronous="EXTRA")
        self._published: tuple[str, os.stat_result] | None = None
        self._is_connected = False
        self.bytes = 0
        self.is_abandoned = False
        """Nothing more is written to it, since an interval needs the names in all those before it."""

    def begin(self, interval: Record, samples: Profile) -> None:
        """No reader sees the capture before it has this interval."""
        file = HistoryFile(self._folder.begin_capture(), self._start)
        self._folder.tidy(0)
        draft = self._folder.path_of(DRAFT_NAME)
        try:
            with open(create_for_caller(draft, 0o600), "ab") as empty:
                created = os.fstat(empty.fileno())
            self._database.connect(draft, created)
            with self._database.transaction():
                self._database.create_tables(RECORDING_VERSION, TABLES)
                self._database.set_whole(samples, self._facts)
                self._database.insert("intervals", [interval])
            self.bytes = self._database.size()
            self._database.close()
            self._folder.publish(file)
        finally:
            self._database.close()
            self._folder.remove(DRAFT_NAME)
        self._published = self._folder.path_of(file.name), created

    def _connected(self) -> CaptureDatabase:
        assert self._published
        if not self._is_connected:
            self._database.connect(*self._published)
            self._is_connected = True
        return self._database

    @property
    def is_gone(self) -> bool:
        """Tells whether someone has moved, deleted or replaced it."""
        try:
            return self._published is not None and not os.path.samestat(
                os.lstat(self._published[0]), self._published[1]
            )
        except OSError:
            return True

    def is_ruined_by(self, error: Exception) -> bool:
        """Tells whether the error is about this file, so that only a new capture can help."""
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        return self._published is not None and code in _OF_THE_FILE

    def append(self, interval: Record, samples: Profile | None) -> None:
        database = self._connected()
        with database.transaction():
            database.insert("intervals", [interval])
            if samples:
                database.add_part(samples)
            self.bytes = database.size()

    def sum_samples(self, whole: Profile) -> None:
        """Replaces the parts, which repeat names and stacks, by their sum."""
        database = self._connected()
        with database.transaction():
            database.set_whole(whole, self._facts)
        self.bytes = database.size()
        assert self._published
        self._folder.resize(os.path.basename(self._published[0]), self.bytes)

    def close(self) -> None:
        self._is_connected = False
        self._database.close()
