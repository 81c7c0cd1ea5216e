"""Writes the tables of one capture through SQLite."""

import errno
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from ebpmu.capture.records import all_tables, checksum, part_records, run_records
from ebpmu.capture.schema import APPLICATION_ID, Record
from ebpmu.host.descriptors import is_open_here
from ebpmu.results.profile import Profile


def cause_of(error: OSError | sqlite3.Error) -> str:
    if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_READONLY_DBMOVED:
        return "it was moved, deleted or replaced"
    return str(error.strerror if isinstance(error, OSError) else error)


class CaptureDatabase:
    """Raises OSError and sqlite3.Error. A transaction that has failed can be tried again."""

    def __init__(self, synchronous: str) -> None:
        self._pragmas = "page_size = 1024", f"synchronous = {synchronous}"
        self._connection: sqlite3.Connection | None = None
        self._run: list[Record] = []
        self._next_part = 0

    def connect(self, path: str, created: os.stat_result) -> None:
        """Opens the file that we have created. SQLite takes only a name, which others could redirect."""
        self.close()
        uri = f"{Path(path).resolve().as_uri()}?mode=rw"
        self._connection = sqlite3.connect(uri, uri=True, isolation_level=None)
        if not is_open_here(created):
            raise OSError(errno.ESTALE, "it was replaced as soon as we had created it")
        for pragma in self._pragmas:
            self._execute(f"PRAGMA {pragma}")

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def _execute(self, statement: str) -> sqlite3.Cursor:
        assert self._connection
        return self._connection.execute(statement)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        assert self._connection
        next_part = self._next_part
        self._execute("BEGIN")
        try:
            with self._connection:
                yield
        except BaseException:
            self._next_part = next_part
            raise

    def create_tables(self, version: int, more_tables: Mapping[str, str] = {}) -> None:
        self._execute("PRAGMA auto_vacuum = FULL")  # outside a transaction it would commit a page of its own
        self._execute(f"PRAGMA application_id = {APPLICATION_ID}")
        self._execute(f"PRAGMA user_version = {version}")
        for table, columns in {**all_tables(), "last_part": "number INTEGER", **more_tables}.items():
            self._execute(f"CREATE TABLE {table} ({columns})")

    def set_whole(self, whole: Profile, more_facts: Sequence[Record] = ()) -> None:
        """Puts one part in the place of all earlier ones."""
        for table in all_tables():
            self._execute(f"DELETE FROM {table}")
        self._run = [*run_records(whole), *more_facts]
        self.insert("run", self._run)
        self.add_part(whole)

    def add_part(self, part: Profile) -> None:
        number, tables = self._next_part, part_records(part)
        tables["checksums"] = [(checksum(self._run, tables),)]
        for table, records in tables.items():
            self.insert(table, [(number, *record) for record in records])
        self._execute("DELETE FROM last_part")
        self.insert("last_part", [(number,)])
        self._next_part += 1

    def insert(self, table: str, records: Sequence[Record]) -> None:
        assert self._connection
        if records:
            marks = ",".join("?" * len(records[0]))
            self._connection.executemany(f"INSERT INTO {table} VALUES ({marks})", records)

    def size(self) -> int:
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return int(self._execute(query).fetchone()[0])
