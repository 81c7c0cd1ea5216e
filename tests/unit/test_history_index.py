"""Finding the intervals of a history, and the times that --time means in one."""

import os
import random
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from ebpmu.agent.recorder.retention import Retention
from ebpmu.analysis.filters.time_range import TimeRange
from ebpmu.analysis.filters.wall_clock import on_the_clock
from ebpmu.capture.history import index
from ebpmu.capture.history.index import History, gap_between
from ebpmu.errors import UsageError
from ebpmu.results.recorded import stretch_text
from tests.support import ROOT, time_zone, wait_until
from tests.unit.histories import START, made_up_part, recording

THREE_INTERVALS = Retention(seconds=8 * 15)


def at(seconds):
    return START + timedelta(seconds=seconds)


def record(folder, *pieces):
    """Records one run. A piece is when it starts, and how many intervals of 5 s it has."""
    with recording(folder, THREE_INTERVALS) as recorder:
        for start, intervals in pieces:
            for number in range(intervals):
                recorder.add(made_up_part(number, at(start), threads=2))
    return sorted(folder.iterdir())


def gaps_in(entries):
    return [gap for pair in pairwise(entries) if (gap := gap_between(*pair))]


def starts(entries):
    return [(each.start - START).total_seconds() for each in entries]


def walked(step, entry):
    while entry:
        yield entry
        entry = step(entry)


def test_order_is_that_of_recording_whatever_the_clock_did(tmp_path):
    record(tmp_path, (0, 4), (10, 2), (90_000, 1))
    record(tmp_path, (90_005, 1))
    history, expected = History(str(tmp_path)), [0, 5, 10, 15, 10, 15, 90_000, 90_005]
    assert starts(history.between()) == starts(walked(history.after, history.first())) == expected
    assert starts(walked(history.before, history.last())) == expected[::-1]
    assert starts(history.between(at(9), at(16))) == [10, 10]
    assert gaps_in(history.between()) == [(at(20), at(10)), (at(20), at(90_000)), (at(90_005), at(90_005))]
    found = [history.nearest(at(each)) for each in (-99, 5, 12, 3000, 80_000, 10**6)]
    assert starts(found) == [0, 5, 10, 15, 90_000, 90_005]
    assert found[2].head.number == 4
    assert history.counts(found[1]).time == at(10)


def test_a_search_finds_what_a_scan_does(tmp_path):
    chance = random.Random(1)
    for _ in range(6):
        record(tmp_path, *((chance.randrange(4000), chance.randint(1, 5)) for _ in range(2)))
    history = History(str(tmp_path))
    everything = list(history.between())
    for _ in range(200):
        start = chance.choice(everything).start + timedelta(seconds=chance.uniform(-300, 30))
        end = start + timedelta(seconds=chance.uniform(0, 900))
        assert list(history.between(start, end)) == [
            each for each in everything if start <= each.middle < end
        ]
        distances = {id(each): max(each.start - end, end - each.end, timedelta()) for each in everything}
        assert distances[id(everything[everything.index(history.nearest(end))])] == min(distances.values())


def test_an_interval_that_a_stopped_exporter_made_long_is_found(tmp_path):
    with recording(tmp_path) as recorder:
        recorder.add(made_up_part(0, seconds=7200.0, threads=2))
        recorder.add(made_up_part(0, at(7200), threads=2))
    history = History(str(tmp_path))
    assert starts([history.nearest(at(6000)), *history.between(at(3000), at(4000))]) == [0, 0]


def test_only_the_captures_of_a_stretch_are_opened(tmp_path, monkeypatch):
    record(tmp_path, *((700 * number, 1) for number in range(12)))
    opened, read_heads = [], index.read_heads
    monkeypatch.setattr(index, "read_heads", lambda path: opened.append(path) or read_heads(path))
    assert starts(History(str(tmp_path)).between(at(3500), at(3560))) == [3500]
    assert len(opened) <= 2


def test_it_follows_a_folder_that_is_being_written(tmp_path):
    with recording(tmp_path, THREE_INTERVALS) as recorder:
        history, entry = History(str(tmp_path)), None
        with pytest.raises(UsageError, match="holds no history"):
            history.first()
        for number in range(5):
            recorder.add(made_up_part(number, threads=2))
            wait_until(lambda: not recorder.progress.waiting_intervals)
            entry = history.after(entry) if entry else history.last()
            assert history.counts(entry).time == at(5 * number + 5)
            assert history.after(entry) is None


def _change(statement):
    def change(path):
        with closing(sqlite3.connect(path)) as database, database:
            database.execute(statement)

    return change


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        (os.unlink, "has been deleted meanwhile"),
        (lambda path: os.truncate(path, 5000), "is truncated"),
        (lambda path: path.write_text("a namesake"), "is not an ebpmu capture"),
        (lambda path: path.write_bytes((ROOT / "tests/captures/version-3.ebpmu").read_bytes()), "intervals"),
        (lambda path: path.unlink() or os.mkfifo(path), "is not a regular file"),
        (_change("PRAGMA user_version = 99"), "upgrade ebpmu"),
        (_change("UPDATE intervals SET time = '2026-03-01T14:00:20'"), "is damaged"),
        (_change("UPDATE intervals SET seconds = 1e300"), "is damaged"),
        (_change("UPDATE intervals SET amounts = x'00'"), "checksum of an interval"),
    ],
)
def test_a_capture_that_cannot_be_read_is_a_gap_with_a_note(tmp_path, harm, words):
    _, middle, _ = record(tmp_path, (0, 9))
    (tmp_path / "notes.txt").write_text("foreign")
    history = History(str(tmp_path))
    harm(middle)
    readable = [each for each in history.between() if history.counts(each)]
    assert gaps_in(readable) == gaps_in(history.between()) == [(at(15), at(30))]
    (note,) = history.notes
    assert middle.name in note and words in note


def test_one_capture_is_a_history_whatever_its_name(tmp_path):
    record(tmp_path, (0, 5))[1].rename(tmp_path / "kept")
    assert starts(History(str(tmp_path / "kept")).between()) == [15, 20]
    with pytest.raises(UsageError, match="is a trace"):
        History(str(ROOT / "tests/captures/version-3.ebpmu"))


@pytest.fixture
def berlin():
    with time_zone("CET-1CEST,M3.5.0,M10.5.0/3"):
        yield


@pytest.mark.parametrize(
    ("typed", "expected", "has_note"),
    [
        ("14:02", "2026-03-03 14:02:00..14:03:00", True),
        (" 9:02:30 ", "2026-03-04 09:02:30..09:02:31", True),
        ("9:00z", "2026-03-03 10:00:00..10:01:00", True),
        ("2026-03-02 14:02", "2026-03-02 14:02:00..14:03:00", False),
        ("2026-03-02t14:02:10+01:00", "2026-03-02 14:02:10..14:02:11", False),
        ("2026-03-02", "2026-03-02 00:00:00..2026-03-03 00:00:00", False),
        ("23:00..01:00", "2026-03-03 23:00:00..2026-03-04 01:00:00", True),
        ("9:55..10:05", "2026-03-04 09:55:00..10:05:00", True),
        ("-5m", "2026-03-04 09:55:00..10:00:00", False),
        ("-1h..+10m", "2026-03-04 09:00:00..09:10:00", False),
        ("1h..2h", "2026-03-01 16:00:00..17:00:00", False),
    ],
)
def test_the_forms_of_time(berlin, typed, expected, has_note):
    last = datetime(2026, 3, 4, 9, tzinfo=UTC)
    start, end, note = on_the_clock(TimeRange.parse(typed), START, last)
    assert (stretch_text(start, end or last), bool(note)) == (expected, has_note)
    assert on_the_clock(TimeRange.parse(expected), START, last) == (start, end or last, None)


def test_times_of_day_in_a_short_history(berlin):
    def placed(typed):
        return on_the_clock(TimeRange.parse(typed), at(30), at(180))

    assert placed("15:00") == (START, at(60), None)
    assert placed("..15:05") == (None, at(300), None)
    assert placed("999999999999999d..").start > at(180)
    with pytest.raises(UsageError, match="ends before it begins"):
        placed("15:02..15:01")
