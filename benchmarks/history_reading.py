"""How long reports take on the history of a busy node. A real minute is repeated to make a day and a week."""

import os
import shutil
import sqlite3
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import EBPMU, Fact, Figure, interleaved, wall_ms
from benchmarks.history import busy_node
from benchmarks.node import running_exporter
from ebpmu.agent.recorder.recorder import Recorder
from ebpmu.agent.recorder.retention import Retention
from ebpmu.capture.history.files import HistoryFile, history_files
from ebpmu.capture.history.index import History
from ebpmu.capture.intervals.rows import crc_of
from ebpmu.results.profile import Bin, Profile
from ebpmu.results.series import OF_SAMPLES, totals_of, within

_START = datetime(2026, 3, 1, tzinfo=UTC)
_INTERVAL_SECONDS, _INTERVALS_AN_HOUR = 5.0, 720
_FORKS_APART = 1 << 20


def _real_minute(folder: Path) -> list[Profile]:
    with ExitStack() as resources:
        node = busy_node(resources)
        with running_exporter(node, "--record", str(folder), "--profile", "--cgroup", str(node.root)):
            time.sleep(55)
    history, parts = History(str(folder)), []
    for entry in list(history.between())[1:-1]:
        recording, counts = history.recording(entry), history.counts(entry)
        assert recording and counts
        parts.append(replace(_of_interval(recording.samples(), entry.position), counts=counts))
    return parts


def _of_interval(samples: Profile, index: int) -> Profile:
    bins = [
        Bin(*each[:4], count, weight, steps)
        for each in samples.bins
        if (steps := within(each.steps, OF_SAMPLES, range(index, index + 1)))
        for count, weight in [totals_of(steps, OF_SAMPLES)]
    ]
    return replace(samples, bins=bins)


def _repeated(part: Profile, number: int) -> Profile:
    """Gives it a later time, and makes its short-lived processes new ones."""
    counts = part.counts
    brief = {each.thread for each in counts.threads if each.born_in_session}

    def new(serial: int) -> int:
        return serial + number * _FORKS_APART if serial in brief else serial

    counts = replace(
        counts,
        time=_START + timedelta(seconds=_INTERVAL_SECONDS * (number + 1)),
        seconds=_INTERVAL_SECONDS,
        threads=[
            each._replace(thread=new(each.thread), process=new(each.process)) for each in counts.threads
        ],
        processes={new(serial): each for serial, each in counts.processes.items()},
    )
    return replace(part, counts=counts, bins=[each._replace(thread=new(each.thread)) for each in part.bins])


def _record(folder: Path, parts: list[Profile], hours: int) -> None:
    with closing(Recorder(str(folder), Retention(bytes=1 << 40), _INTERVAL_SECONDS, print)) as recorder:
        for number, part in enumerate(islice(cycle(parts), hours * _INTERVALS_AN_HOUR)):
            recorder.add(_repeated(part, number))
            while recorder.progress.waiting_intervals > 10:
                time.sleep(0.01)


def _extend(folder: Path, hours: int) -> None:
    """Copies the first hour's captures to the later hours."""
    files = history_files(str(folder))
    for hour in range(1, hours):
        later = timedelta(hours=hour)
        for file in files:
            path = folder / HistoryFile(file.number + hour * len(files), file.start + later).name
            shutil.copy(folder / file.name, path)
            with closing(sqlite3.connect(path)) as database, database:
                database.execute("PRAGMA synchronous = OFF")
                for number, ended, *rest, _ in database.execute("SELECT * FROM intervals").fetchall():
                    moved = (datetime.fromisoformat(ended) + later).isoformat()
                    change = "UPDATE intervals SET time = ?, crc = ? WHERE number = ?"
                    database.execute(change, (moved, crc_of((number, moved, *rest)), number))


def _cost(*arguments: object) -> str:
    began = time.perf_counter()
    process = subprocess.Popen([EBPMU, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert not process.returncode
    return f"{time.perf_counter() - began:.1f} s, {usage.ru_maxrss / 1000:.0f} MB"


def figures(_workload: str, rounds: str = "9") -> Iterator[Figure | Fact]:
    with TemporaryDirectory() as name:
        real, day, week = (Path(name, each) for each in ("real", "day", "week"))
        _record(week, _real_minute(real), hours=1)
        _extend(week, 7 * 24)
        day.mkdir()
        for file in history_files(str(week)):
            if file.start < _START + timedelta(days=1):
                os.link(week / file.name, day / file.name)
        minute = "--time", f"{_START:%F}T14:02Z"
        arms = {each.name: partial(wall_ms, [EBPMU, "report", str(each), *minute]) for each in (week, day)}
        times = interleaved(dict(arms), int(rounds))
        work = "`report` of one minute of a week's history"
        yield Figure(work, times["week"], "of a day's", times["day"], "ms", "at most 1 s, and no slower")
        yield Fact("`diff` of that minute against the ten before", _cost("diff", week, *minute), "", "")
        yield Fact("`report` of an hour", _cost("report", week, "--time", "..1h"), "", "")
