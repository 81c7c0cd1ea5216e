"""The folder of a history: closing captures, deleting them, and what happens when something goes wrong."""

import errno
import itertools
import os
import random
import shutil
import signal
import time
from datetime import timedelta

import pytest

from ebpmu.agent.recorder import disk_thread
from ebpmu.agent.recorder import folder as folder_module
from ebpmu.agent.recorder.retention import Retention
from ebpmu.capture.database import CaptureDatabase
from ebpmu.capture.history.files import history_files
from ebpmu.errors import UsageError
from ebpmu.host.sudo import Caller
from tests.support import ROOT, ebpmu, wait_until
from tests.unit.histories import START, intervals_in, made_up_part, recording, recordings_in

DAY = 86400


def _save(recorder, parts):
    for part in parts:
        recorder.add(part)
        wait_until(lambda: not recorder.progress.waiting_intervals)


def _no_space(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def _small(numbers, **options):
    return [made_up_part(number, threads=3, **options) for number in numbers]


def test_captures_are_closed_in_turn_and_a_restart_continues(tmp_path):
    for numbers in (range(5), range(7, 9)):
        with recording(tmp_path / "new", Retention(seconds=8 * 15)) as recorder:
            _save(recorder, _small(numbers))
    first, second, third = recordings_in(tmp_path / "new")
    assert [len(each.heads) for each in (first, second, third)] == [3, 2, 2]
    assert first.facts.run == second.facts.run != third.facts.run
    assert [file.start for file in history_files(str(tmp_path / "new"))] == [
        START + timedelta(seconds=s) for s in (0, 15, 35)
    ]
    assert {path.stat().st_mode & 0o777 for path in (tmp_path / "new").iterdir()} == {0o600}
    assert (tmp_path / "new").stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("step", [-3600, 2, 400 * DAY])
def test_a_step_of_the_clock_begins_a_capture(tmp_path, step):
    parts = _small(range(2)) + _small(range(2, 5), start=START + timedelta(seconds=step))
    with recording(tmp_path) as recorder:
        _save(recorder, parts)
    assert [len(each.heads) for each in recordings_in(tmp_path)] == [2, 3]
    assert [each.time for each in intervals_in(tmp_path)] == [part.counts.time for part in parts]


def test_the_size_is_bounded_and_only_our_own_files_are_deleted(tmp_path):
    shutil.copy(ROOT / "tests/captures/version-3.ebpmu", tmp_path / "history-00000001-20200101T000000Z.ebpmu")
    (tmp_path / "history-00000002-20200101T000000Z.ebpmu").write_text("a namesake")
    (tmp_path / "notes.txt").write_text("mine")
    with recording(tmp_path) as recorder:
        _save(recorder, _small([0]))
    (ours,) = tmp_path.glob("history-00000003-*")
    shutil.copy(ours, tmp_path / "kept.ebpmu")
    (tmp_path / "history-00000004-20200101T000000Z.ebpmu").symlink_to("kept.ebpmu")
    foreign, most_bytes = set(tmp_path.iterdir()) - {ours}, 300_000
    with recording(tmp_path, Retention(bytes=most_bytes)) as recorder:
        for number in range(60):
            recorder.add(made_up_part(number))
            wait_until(
                lambda: not recorder.progress.waiting_intervals and recorder.progress.bytes <= most_bytes
            )
    own = set(tmp_path.iterdir()) - foreign
    assert all(path.exists() for path in foreign) and ours not in own
    assert most_bytes / 2 < sum(path.stat().st_size for path in own) <= most_bytes


def _age(folder, days):
    for file, age in zip(history_files(str(folder)), days, strict=True):
        os.utime(folder / file.name, (time.time() - age * DAY,) * 2)


def _three_captures(folder):
    for number in range(3):
        with recording(folder) as recorder:
            _save(recorder, _small([number]))


def test_what_is_older_than_keep_is_deleted(tmp_path):
    _three_captures(tmp_path)
    # The last was made while the clock was wrong.
    _age(tmp_path, (8, 6, 9000))
    with recording(tmp_path) as recorder:
        _save(recorder, _small([3]))
    assert [file.number for file in history_files(str(tmp_path))] == [2, 3, 4]


def test_a_capture_from_the_future_holds_up_nothing(tmp_path):
    _three_captures(tmp_path)
    _age(tmp_path, (-400, 8, 6))
    with recording(tmp_path) as recorder:
        _save(recorder, _small([3]))
    assert [file.number for file in history_files(str(tmp_path))] == [3, 4]


def test_what_is_too_old_is_deleted_also_while_the_disk_is_full(tmp_path, monkeypatch):
    with recording(tmp_path, Retention(seconds=0.2)) as recorder:
        _save(recorder, _small([0]))
        monkeypatch.setattr(CaptureDatabase, "insert", _no_space)
        wait_until(lambda: recorder.add(made_up_part(1, threads=1)) or not history_files(str(tmp_path)))


def test_under_sudo_a_folder_that_others_can_write_to_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(folder_module, "sudo_caller", lambda: Caller(os.getuid(), os.getgid()))
    tmp_path.chmod(0o777)
    with pytest.raises(UsageError, match="other users can write to it"), recording(tmp_path):
        pass


def test_a_clock_that_leaps_ahead_deletes_nothing(tmp_path, monkeypatch):
    _three_captures(tmp_path)
    with recording(tmp_path) as recorder:
        monkeypatch.setattr(folder_module.time, "time", lambda: time.time_ns() / 1e9 + 30 * DAY)
        _save(recorder, _small([3]))
    assert len(history_files(str(tmp_path))) == 4


def test_a_second_writer_is_refused(tmp_path):
    with (
        recording(tmp_path),
        pytest.raises(UsageError, match="another ebpmu is recording"),
        recording(tmp_path),
    ):
        pass
    with recording(tmp_path):
        pass


@pytest.mark.parametrize(
    "remove",
    [
        shutil.rmtree,
        lambda folder: folder.rename(f"{folder}.old"),
        lambda folder: next(folder.iterdir()).unlink(),
        lambda folder: next(folder.iterdir()).write_bytes(b""),
    ],
)
def test_it_goes_on_after_the_user_has_removed_the_open_capture(tmp_path, remove):
    with recording(tmp_path / "history", told=(told := [])) as recorder:
        _save(recorder, _small(range(2)))
        remove(tmp_path / "history")
        _save(recorder, parts := _small(range(2, 5)))
        assert recorder.progress.dropped_intervals == 1
    assert told[-1].endswith("goes on; 1 interval was not saved")
    for path in (tmp_path / "history").iterdir():
        if not path.stat().st_size:
            path.unlink()
    assert [each.time for each in intervals_in(tmp_path / "history")] == [
        part.counts.time for part in parts[1:]
    ]


def test_what_waits_for_the_disk_is_bounded_and_the_rest_stays_whole(tmp_path, monkeypatch):
    told = []
    monkeypatch.setattr(disk_thread, "MOST_WAITING_BYTES", 30_000)
    with recording(tmp_path, told=told) as recorder:
        _save(recorder, _small(range(2)))
        with monkeypatch.context() as full:
            full.setattr(CaptureDatabase, "insert", _no_space)
            for part in _small(range(2, 40)):
                recorder.add(part)
                wait_until(lambda: told)
            assert recorder.progress.waiting_intervals < 15
        _save(recorder, _small([40]))
        progress = recorder.progress
    saved = intervals_in(tmp_path)
    assert (len(saved), progress.saved_intervals + progress.dropped_intervals) == (
        progress.saved_intervals,
        41,
    )
    assert progress.dropped_intervals and saved[-1].time == made_up_part(40).counts.time
    assert ["No space left" in told[0], "goes on" in told[-1], len(told)] == [True, True, 2]


@pytest.mark.slow
def test_200_kills_lose_at_most_the_interval_that_was_being_written(tmp_path):
    chance, parts = random.Random(1), _small(range(50))
    for kill in range(200):
        folder, (progress, reported) = tmp_path / str(kill // 10), os.pipe()
        before = len(intervals_in(folder)) if kill % 10 else 0
        if not (child := os.fork()):
            try:
                with recording(folder, Retention(seconds=8 * 10 * DAY, bytes=1 << 30)) as recorder:
                    os.write(reported, b".")
                    for part in itertools.cycle(parts[: (1, 2, 50)[kill % 3]]):
                        recorder.add(part)
                        while recorder.progress.waiting_intervals:
                            time.sleep(0.0001)
                        os.write(reported, b".")
            finally:
                os._exit(1)
        os.close(reported)
        with open(progress, "rb", buffering=0) as pipe:
            pipe.read(1)
            time.sleep(chance.uniform(0, 0.02))
            os.kill(child, signal.SIGKILL)
            assert os.waitpid(child, 0)[1] == signal.SIGKILL
            saved = len(pipe.read())
        assert len(list(folder.glob("history-*-journal"))) <= 1
        assert len(intervals_in(folder)) - before in (saved, saved + 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--keep", "7"), "needs a unit"),
        (("--keep", "7."), "needs a unit"),
        (("--keep", "soon"), "is not a time"),
        (("--max-size", "1,5G"), "is not a size"),
        (("--max-size", "500"), "less than 128K"),
        (("--keep", " 7 D "), "add --record"),
        (("--max-size", " 1.5 GiB"), "add --record"),
        (("--listen", "NONE"), "nothing would be kept"),
        (("--record", " "), "needs the name of a folder"),
    ],
)
def test_bad_options(arguments, message):
    assert message in ebpmu("export", *arguments, status=2).stderr
