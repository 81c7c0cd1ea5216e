"""An interval comes back from a recorded capture as it went in."""

import random
import sqlite3
from collections import Counter
from contextlib import closing
from dataclasses import replace

import pytest

from ebpmu.capture.history.index import History
from ebpmu.capture.history.stretch import stretch_profile
from ebpmu.capture.intervals.columns import pack_table, unpack_tables
from ebpmu.capture.intervals.delays import OTHERS
from ebpmu.capture.reading import read_heads, read_recording
from ebpmu.errors import UsageError
from ebpmu.model.counts import Container, Task, sum_usage
from ebpmu.model.grouping import Grouping
from ebpmu.results.public_waits import public_waits
from ebpmu.results.series import totals_of
from tests.unit.histories import SCHEMA, intervals_in, made_up_part, recording, recordings_in, task_of


@pytest.mark.parametrize("seed", range(20))
def test_any_table_is_unpacked_as_it_was(seed):
    chance = random.Random(seed)

    def column(rows):
        least, most = sorted(
            chance.choice((-1, 0, 1)) * chance.getrandbits(chance.randrange(1, 63)) for _ in "ab"
        )
        return [chance.randint(least, most) for _ in range(rows)]

    tables = [
        [column(rows) for _ in range(chance.randrange(1, 6))] for rows in chance.choices((0, 1, 40), k=3)
    ]
    assert list(unpack_tables(b"".join(map(pack_table, tables)))) == tables


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder, parts = (
        tmp_path_factory.mktemp("history"),
        [made_up_part(n, threads=(30, 0, 1)[n % 3]) for n in range(12)],
    )
    with recording(folder) as recorder:
        for part in parts:
            recorder.add(part)
    return folder, [part.counts for part in parts]


def _shown(row):
    return replace(row, layout=None, waits=None), row.waits.sums, row.waits.causes


@pytest.mark.parametrize("by", ["thread", "process", "cgroup", "container", "socket"])
def test_every_row_has_its_counts_waits_and_causes(recorded, by):
    folder, given = recorded
    for before, after in zip(given, intervals_in(folder), strict=True):
        assert (after.time, after.seconds, after.lost, after.cpus) == (
            before.time,
            before.seconds,
            before.lost,
            before.cpus,
        )
        assert after.missed_switch_ns == before.missed_switch_ns
        rows = ({row.key: _shown(row) for row in each.rows(by)} for each in (before, after))
        assert next(rows) == next(rows)


def test_large_delays_keep_their_holders_and_small_ones_their_sum(recorded):
    folder, given = recorded
    before, after = given[0].delays, intervals_in(folder)[0].delays
    totals = Counter()
    for (waiter, _), ns in before.items():
        totals[waiter] += ns
    large = {pair: ns for pair, ns in before.items() if ns >= max(5e6, totals[pair[0]] // 20)}
    named = {(one.key, other.key): ns for (one, other), ns in after.items() if other.thread}
    assert named == {(one.key, other.key): ns for (one, other), ns in large.items()}
    assert sum(after.values()) == sum(before.values())


@pytest.mark.parametrize("has_one_name", [True, False])
def test_a_crowd_of_small_holders_keeps_its_container(tmp_path, has_one_name):
    part, container = made_up_part(0, threads=1), Container("batch", "job", "work", None)
    waiter = task_of(part.counts.threads[0])
    crowd = (
        Task(n, n, n, n, "cc1" if has_one_name else f"t{n}", "/job", waiter.place, container)
        for n in range(1000, 1500)
    )
    with recording(tmp_path) as recorder:
        recorder.add(
            replace(part, counts=replace(part.counts, delays={(waiter, each): 50_000 for each in crowd}))
        )
    (counts,) = intervals_in(tmp_path)
    for by, name in {
        "container": "work",
        "comm": "cc1" if has_one_name else OTHERS,
        "thread": OTHERS,
    }.items():
        (blame,) = (each for row in counts.rows(by) for each in public_waits(row.waits).delayed_by)
        assert (blame.get("container") or blame["comm"], blame["ns"]) == (name, 500 * 50_000)


def test_a_stretch_is_a_profile_with_a_step_for_each_interval(recorded):
    folder, given = recorded
    (capture,) = recordings_in(folder)
    history, chosen = History(str(folder)), given[3:8]
    profile = stretch_profile(history, list(history.between())[3:8], 25, Grouping("process"))
    assert [tick.cpu_ns for tick in profile.timeline] == [each.total.cpu_ns for each in chosen]
    assert (profile.counts.seconds, profile.counts.time, profile.timeline[0].start_seconds) == (
        25,
        chosen[-1].time,
        0,
    )
    for row in profile.counts.rows("comm"):
        own = (each.usage for counts in chosen for each in counts.threads if each.comm == row.comm)
        assert row.usage[: len(SCHEMA.empty)] == sum_usage(SCHEMA.empty, own)  # the run queue follows
    assert all(totals_of(each.steps, len(each.usage)) == each.usage for each in profile.counts.threads)
    assert read_heads(capture.path) == capture.heads


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("UPDATE intervals SET seconds = 6 WHERE number = 3", "checksum of an interval"),
        ("UPDATE intervals SET amounts = substr(amounts, 2) WHERE number = 3", "checksum of an interval"),
        ("DELETE FROM intervals WHERE number = 3", "an interval in its middle is missing"),
        ("DELETE FROM intervals WHERE number = 0", "its first interval is missing"),
        ("DELETE FROM intervals", "its intervals are missing"),
        ("UPDATE run SET value = '12' WHERE key = 'usage_fields'", "checksum is wrong"),
    ],
)
def test_damage_is_refused(recorded, tmp_path, change, message):
    (original,) = recorded[0].iterdir()
    (copy := tmp_path / "copy.ebpmu").write_bytes(original.read_bytes())
    with closing(sqlite3.connect(copy)) as database, database:
        database.execute(change)
    with pytest.raises(UsageError, match=f"is damaged: .*{message}"):
        read_recording(str(copy))
