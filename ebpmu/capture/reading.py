"""Opens captures, which takes neither privileges nor the traced programs."""

import math
import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ebpmu.capture.damage import decoding
from ebpmu.capture.header import HEADER, SQLITE_MAGIC, is_capture, is_ours, is_recording, read_header
from ebpmu.capture.records import PartReader
from ebpmu.capture.schema import FORMAT_VERSION, SUFFIX, Record
from ebpmu.errors import UsageError
from ebpmu.model.grouping import Grouping
from ebpmu.results.profile import Profile
from ebpmu.results.profile_sum import ProfileSum

if TYPE_CHECKING:
    from ebpmu.capture.intervals.recording import Recording
    from ebpmu.capture.intervals.rows import Head

_PERF_DATA = b"PERFILE2"
_TABLES_OF_PARTS = """
    SELECT tables.name, printf('"%w"', tables.name)
    FROM sqlite_master AS tables, pragma_table_info(tables.name) AS columns
    WHERE tables.type = 'table' AND columns.cid = 0 AND columns.name = 'part'
"""


def newest_capture() -> str:
    """Returns the newest capture in the current folder, whatever its name."""
    with suppress(OSError):
        files = sorted((entry.stat().st_mtime_ns, entry.name) for entry in os.scandir() if entry.is_file())
        for _, name in reversed(files):
            if is_capture(name) or (name.endswith(SUFFIX) and not os.access(name, os.R_OK)):
                return name
    raise UsageError("this folder holds no capture; name one, or make one with `ebpmu trace`")


def _require_content(path: str) -> None:
    if not os.path.getsize(path):
        raise UsageError(f"{path!r} is empty, as after a run that was killed before it saved anything")


def _require_whole_capture(path: str) -> None:
    head = read_header(path)
    _require_content(path)
    if len(head) < HEADER.size and SQLITE_MAGIC.startswith(head[: len(SQLITE_MAGIC)]):
        raise UsageError(f"{path!r} is truncated: only {len(head)} bytes are left; copy it again")
    if not is_ours(head):
        hint = "`perf report` reads it" if head.startswith(_PERF_DATA) else "`ebpmu trace` makes them"
        raise UsageError(f"{path!r} is not an ebpmu capture; {hint}")
    page_bytes, pages, version, _ = HEADER.unpack(head)
    if version > FORMAT_VERSION:
        raise UsageError(
            f"{path!r} is from a newer ebpmu: it has format {version}, and this one reads up to "
            f"{FORMAT_VERSION}; upgrade ebpmu"
        )
    # Beside a journal the header may be ahead of the file, and SQLite will take both back.
    size = os.path.getsize(path)
    is_changing = os.path.exists(f"{path}-journal") or read_header(path) != head
    if size < page_bytes * pages and not is_changing:
        raise UsageError(f"{path!r} is truncated: {size:,} of {page_bytes * pages:,} bytes; copy it again")


class _Tables(NamedTuple):
    run: list[Record]
    parts: dict[int, dict[str, list[Record]]]
    last_part: list[Record] | None
    intervals: list[Record]


def _connect(path: str) -> sqlite3.Connection:
    # Not read-only, so that SQLite can undo the transaction of a run that was killed within one.
    return sqlite3.connect(f"{Path(path).absolute().as_uri()}?mode=rw", uri=True)


def _fetch(path: str) -> _Tables:
    """Decodes nothing, so that a run which is writing the capture has to wait only for a moment."""
    with closing(_connect(path)) as database:
        database.execute("BEGIN")
        names = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
        run = database.execute("SELECT * FROM run").fetchall()
        parts = defaultdict[int, dict[str, list[Record]]](lambda: defaultdict(list))
        # An older release only lacks tables. Those of a newer one are read too, for the checksum.
        for table, quoted in database.execute(_TABLES_OF_PARTS).fetchall():
            for record in database.execute(f"SELECT * FROM {quoted} ORDER BY rowid"):
                parts[record[0]][table].append(record[1:])
        last = (
            database.execute("SELECT max(number) FROM last_part").fetchall() if "last_part" in names else None
        )
        intervals = database.execute("SELECT * FROM intervals ORDER BY rowid") if "intervals" in names else ()
        return _Tables(run, parts, last, list(intervals))


def _sum_of_parts(tables: _Tables) -> Profile:
    reader, parts = PartReader(tables.run), tables.parts
    if not parts:
        raise ValueError("its parts are missing")
    numbers = sorted(parts)
    first, *rest = (reader.part(parts[number]) for number in numbers)
    # A sum that has replaced the earlier parts has a later number, but its timeline starts with the run.
    if numbers[0] and first.timeline and not math.isclose(*first.timeline[0][:2]):
        raise ValueError("its first part is missing")
    if numbers[-1] - numbers[0] >= len(numbers):
        raise ValueError("a part in its middle is missing")
    if tables.last_part not in (None, [(numbers[-1],)]):
        raise ValueError("its last part is missing")
    if not rest:
        return first
    total = ProfileSum(first, is_bounded=False)
    for part in rest:
        total.add(part)
    return total.whole()


@contextmanager
def _opening(path: str) -> Iterator[None]:
    try:
        _require_whole_capture(path)
    except OSError as error:
        hint = "; a capture is readable by its owner only" if isinstance(error, PermissionError) else ""
        raise UsageError(f"cannot read {path!r}: {error.strerror}{hint}") from None
    try:
        with decoding(path):
            yield
    except sqlite3.OperationalError as error:
        with suppress(OSError):
            _require_content(path)  # SQLite may just have undone the only transaction
        raise UsageError(f"cannot read {path!r}: {error}") from None


def read_recording(path: str) -> "Recording":
    """Opens a capture of `export --record`. Its intervals and its samples are unpacked on demand."""
    from ebpmu.capture.intervals.recording import Recording, RecordingFacts

    with _opening(path):
        tables = _fetch(path)
        reader = PartReader(tables.run)
        for records in list(tables.parts.values())[:1] or [defaultdict(list)]:
            reader.require_checksum(records)  # it covers the facts of the run too
        own = reader.facts["recording"]
        facts = RecordingFacts(own["run"], own["interval_seconds"], own["first_interval"])
        samples = partial(_sum_of_parts, tables)
        return Recording(path, facts, reader.facts["target"], reader.schema, samples, tables.intervals)


def read_heads(path: str) -> "list[Head]":
    """Returns the times and totals of a recorded capture's intervals. It is quick, and checks no checksum."""
    from ebpmu.capture.intervals.rows import Head

    with _opening(path), closing(_connect(path)) as database:
        rows = database.execute(
            "SELECT number, time, seconds, totals FROM intervals ORDER BY rowid"
        ).fetchall()
        return [Head.of(*row) for row in rows]


def read_capture(path: str, by: str | None = None) -> Profile:
    if is_recording(path):
        raise UsageError(f"{path!r} is a capture of `ebpmu export --record`, and no trace")
    with _opening(path):
        profile = _sum_of_parts(_fetch(path))
    return with_rows_by(profile, by)


def with_rows_by(profile: Profile, by: str | None) -> Profile:
    if by is None:
        return profile
    schema, grouping = profile.counts.schema, Grouping.parse(by)
    if schema.lacks_scopes_of(grouping) or grouping.lacks_scope_in(profile.counts.cpus):
        raise UsageError(f"rows by {grouping} need a capture from `ebpmu trace --by {grouping}`")
    schema.require(grouping)
    return replace(profile, counts=replace(profile.counts, schema=replace(schema, by=grouping)))
