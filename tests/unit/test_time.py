"""Steps, their series, and `--time`."""

import json
import random
import shutil
import time
from collections import Counter
from dataclasses import replace

import pytest

from ebpmu.analysis.filters.filter import Filter, filtered
from ebpmu.analysis.filters.time_range import TimeRange
from ebpmu.analysis.hotspots import ranked_functions
from ebpmu.capture.reading import read_capture
from ebpmu.capture.steps import pack_series, unpack_series
from ebpmu.errors import UsageError
from ebpmu.exporters.text.profile import profile_text
from ebpmu.model.grouping import Grouping, TopologyScope
from ebpmu.results import profile_sum
from ebpmu.results.series import added, one_row, renumbered, rows_of, totals_of, within
from tests.support import ROOT, ebpmu
from tests.unit.profiles import EVENT, FIRST_PID, profile_in_steps, profile_of, saved

# Each second has its own function, with a power of two as its weight. The run begins at 14:02:00 UTC.
RUN = profile_in_steps(*([([f"f{second}", "main"], 2**second)] for second in range(8)), seconds=1.0, period=1)


@pytest.fixture(autouse=True)
def zone(monkeypatch):
    def choose(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    choose("UTC0")
    yield choose
    monkeypatch.undo()
    time.tzset()


def cut(typed, profile=RUN, **others):
    return filtered(profile, Filter(time=TimeRange.parse(typed), **others))


def weights(profile):
    return {each.label: each.weight for each in ranked_functions(profile, EVENT)}


def random_series(chance, width):
    steps = sorted(chance.sample(range(20), chance.randrange(8)))
    return b"".join(one_row(step, [chance.getrandbits(50) for _ in range(width)]) for step in steps)


def cells(series, width, moved=lambda step: step):
    found = Counter()
    for step, *amounts in rows_of(series, width):
        found.update({(moved(step), index): amount for index, amount in enumerate(amounts)})
    return found


@pytest.mark.parametrize("seed", range(60))
def test_series_add_up_move_and_pack_as_a_table_would(seed):
    chance = random.Random(seed)
    width, numbers = chance.randint(1, 4), sorted(chance.choices(range(9), k=20))
    one, other = random_series(chance, width), random_series(chance, width)
    steps = range(*sorted(chance.sample(range(21), 2)))
    total, moved, part = added(one, other, width), renumbered(one, width, numbers), within(one, width, steps)
    assert cells(total, width) == cells(one, width) + cells(other, width)
    assert cells(moved, width) == cells(one, width, numbers.__getitem__)
    kept = {key: amount for key, amount in cells(one, width).items() if key[0] in steps}
    assert cells(part, width, lambda step: step + steps.start) == kept
    for series in (total, moved, part):
        own = [row[0] for row in rows_of(series, width)]
        assert own == sorted(set(own))
        assert sum(totals_of(series, width)) == cells(series, width).total()
    assert unpack_series(pack_series([one, b"", total], width), 3, width) == [one, b"", total]


@pytest.mark.parametrize(
    "typed",
    [
        *(
            "2s..5s",
            " 2 S .. 5 s ",
            "2..5",
            "+2..+3.0",
            "2000ms..0m5s",
            "-6s..-3s",
            "-0.1min..- 3",
            "1.6..5.4",
        ),
        *("14:02:02..14:02:05", "14:02:02.2..5s", "15:02:02+01:00..14:02:05z"),
        *("2026-03-01T14:02:02..2026-03-01 14:02:05Z", "2026-03-01t09:02:02-05:00..5s"),
    ],
)
def test_each_way_to_write_a_stretch_gives_its_samples_and_exact_counts(typed):
    profile = cut(typed)
    assert weights(profile) == {"f2": 4, "f3": 8, "f4": 16}
    (row,) = profile.counts.rows()
    assert (row.counts, profile.counts.totals, row.cpu_ns) == ({EVENT: 28}, {EVENT: 28}, 3 * 10**9)
    assert (profile.selection.time, profile.counts.seconds) == ((2.0, 5.0), 3.0)
    assert profile_text(profile, 5, 200).startswith(
        "filtered to 2.00s..5.00s (14:02:02.00..14:02:05.00): totals"
    )


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [
        ("..2", (0, 2)),
        ("-1s..", (7, 8)),
        ("-5m..", (0, 8)),
        ("..", (0, 8)),
        ("..+2s", (0, 2)),
        ("3.1..3.2", (3, 4)),
        ("7.9..1h", (7, 8)),
        ("9:00..14:02:01", (0, 1)),
        ("14:02:06..1:00", (6, 8)),
    ],
)
def test_the_ends_move_to_the_nearest_steps_of_the_capture(typed, seconds):
    assert cut(typed).selection.time == seconds


@pytest.mark.parametrize(
    "typed",
    ["", "2s", "1,2", "1...5", "1..2..3", "1,5..2", "2x..", "1s1m..", "25:00..", "-..", "nan..", "9" * 400],
)
def test_a_malformed_time_shows_the_forms(typed):
    with pytest.raises(UsageError, match=r"write FROM\.\.TO, .* \(14:02, 14:02:30\) or an ISO 8601"):
        TimeRange.parse(typed)


@pytest.mark.parametrize(
    ("typed", "problem"),
    [("9..", "is outside"), ("..-1m", "is outside"), ("13:00..13:30", "is outside"), ("5..2", "ends before")],
)
def test_a_stretch_without_steps_says_what_the_capture_covers(typed, problem):
    with pytest.raises(
        UsageError, match=rf"{problem} .* covers 0.00s..8.00s, which is 14:02:00.00..14:02:08.00"
    ):
        cut(typed)


def test_a_time_of_day_is_local_and_may_be_past_midnight(zone):
    zone("XYZ-9:57:57")
    assert cut("23:59:59..00:00:02").selection.time == (2, 5)


def test_a_time_of_day_that_came_twice_is_refused():
    days = profile_in_steps([(["a"], 1)], [(["b"], 1)], seconds=86400)
    with pytest.raises(UsageError, match="has 15:00:00 more than once"):
        cut("15:00..", days)


def test_a_saved_stretch_can_be_cut_again_by_the_same_offsets(tmp_path):
    again = read_capture(str(saved(tmp_path / "cut.ebpmu", cut("2..6"))))
    assert (again.selection.time, weights(cut("3..14:02:05", again))) == ((2, 6), {"f3": 8, "f4": 16})


def test_a_task_has_its_own_counts_over_time():
    def step(web, db):
        stacks = (["a"], web), (["b"], db, {"thread": FIRST_PID + 1})
        return profile_of(*stacks, period=1, counts={"web": {EVENT: web}, "db": {EVENT: db}})

    run = profile_in_steps(step(1, 10), step(2, 20), step(4, 40), seconds=1.0)
    of_db = filtered(run, Filter({"comm": ["db"]}))
    assert [tick.counts[EVENT] for tick in of_db.timeline] == [10, 20, 40]
    for profile in (cut("1..", of_db), cut("1..", run, tasks={"comm": ["db"]})):
        assert (weights(profile), profile.counts.totals) == ({"b": 60}, {EVENT: 60})
    with pytest.raises(UsageError, match=r"the capture in 1.00s..3.00s has web, db"):
        cut("1..", run, tasks={"comm": ["sh"]})


@pytest.mark.parametrize(("limit", "most"), [("MOST_TICKS", 16), ("MOST_SERIES_BYTES", 8000)])
def test_a_long_run_gets_longer_steps_and_keeps_each_sample_in_its_own(monkeypatch, limit, most):
    monkeypatch.setattr(profile_sum, limit, most)
    run = profile_in_steps(*([(["all"], 1), ([f"f{number}"], 1)] for number in range(200)), period=1)
    assert 6 <= len(run.timeline) <= 32
    assert len({round(tick.seconds, 6) for tick in run.timeline[:-1]}) == 1
    for tick in run.timeline:
        profile = cut(f"{tick.start_seconds:f}..{tick.end_seconds:f}", run)
        numbers = range(round(10 * tick.start_seconds), round(10 * tick.end_seconds))
        assert weights(profile) == {"all": len(numbers)} | {f"f{number}": 1 for number in numbers}
        assert profile.counts.totals == tick.counts == {EVENT: 2 * len(numbers)}


def test_a_joined_step_has_an_estimate_if_any_of_its_steps_was_counted(monkeypatch):
    monkeypatch.setattr(profile_sum, "MOST_TICKS", 4)
    steps = [profile_of(counts={"server": {EVENT: (10, 1) if at % 2 else (0, 0)}}) for at in range(8)]
    assert [tick.counts[EVENT] for tick in profile_in_steps(*steps).timeline] == [20] * 4


def test_the_text_draws_the_counts_over_time():
    run = profile_in_steps(*([(["f"], 7 if 20 <= at < 40 else 1)] for at in range(120)))
    assert f"\n{EVENT}  0.0s {'▂' * 10}{'█' * 10}{'▂' * 40} 12.0s\n" in profile_text(run, 5, 120)
    assert "▂" not in profile_text(RUN, 5, 120)


def test_a_minute_keeps_steps_of_a_tenth_of_a_second():
    assert len(profile_in_steps(*[profile_of((["a"], 1))] * 620).timeline) == 620


def test_rows_by_cpu_are_refused_where_only_sockets_have_their_time():
    (series,) = RUN.counts.cpu_steps.values()
    schema = replace(RUN.counts.schema, by=Grouping(None, "cpu"))
    counts = replace(RUN.counts, schema=schema, cpu_steps={TopologyScope(None, None, 0): series})
    with pytest.raises(UsageError, match="needs a capture from `ebpmu trace --by cpu`"):
        cut("1..", replace(RUN, counts=counts))


@pytest.mark.parametrize("name", ["version-1", "version-2-stacks"])
def test_an_older_capture_says_why_it_cannot_be_cut(name, tmp_path):
    copy = shutil.copy(ROOT / f"tests/captures/{name}.ebpmu", tmp_path)
    assert "summed its samples and rows" in ebpmu("report", copy, "--time", "..1", status=2).stderr


def test_the_commands_take_an_offset_from_the_end(tmp_path):
    path = saved(tmp_path / "run.ebpmu", RUN)
    result = json.loads(ebpmu("report", path, "--json", "--time", "-2s..").stdout)
    assert (result["totals"], result["filter"]["time"]) == (
        {EVENT: 192},
        {"start_seconds": 6, "end_seconds": 8},
    )
    assert "filtered to 6.00s..8.00s" in ebpmu("diff", path, path, "--time", "-2s..").stdout


@pytest.mark.parametrize(
    "typed",
    [
        "14:02:02..14:02:05 UTC",
        "14:02:02utc..5s",
        "2026-03-01 14:02:02..14:02:05 UTC",
        "2026-03-01 14:02:02.1 +0000 UTC..+3s",
        "15:02:02+01:00..14:02:05 UTC",
    ],
)
def test_utc_after_either_end_is_the_zone_of_both(zone, typed):
    zone("XYZ-3")
    assert cut(typed).selection.time == (2, 5)


def test_an_alerts_time_alone_is_that_second(zone):
    zone("XYZ-3")
    assert cut("2026-03-01 14:02:02 +0000 UTC").selection.time == (2, 3)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("14:02-14:05", "14:02..14:05"),
        ("8:00-09:00", "8:00..09:00"),
        ("23:50 - 0:10 UTC", "23:50..0:10"),
        ("2026-03-01 14:00-15:00", "2026-03-01 14:00..15:00"),
    ],
)
def test_a_dash_between_two_times_is_not_taken_for_a_zone(typed, meant):
    with pytest.raises(UsageError, match=f"two dots between them: {meant}$"):
        TimeRange.parse(typed)


@pytest.mark.parametrize("typed", ["09:02:02-05:00", "2026-03-01T02:02:02-12:00"])
def test_a_zone_behind_utc_is_still_one(typed):
    assert cut(typed).selection.time == (2, 3)
