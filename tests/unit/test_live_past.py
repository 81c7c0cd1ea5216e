"""Going back in the live view, on given counts."""

import random
import tracemalloc
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from ebpmu.errors import UsageError
from ebpmu.ui.keys import press
from ebpmu.ui.recent import KEPT_SECONDS, RecentIntervals
from ebpmu.ui.state import View
from ebpmu.ui.typed_time import typed_time
from tests.support import time_zone
from tests.unit.intervals import interval_of
from tests.unit.test_wait_views import screen
from tests.unit.waiting import noisy_interval

START = datetime(2026, 3, 1, 23, 58, tzinfo=UTC)


@pytest.fixture(autouse=True)
def _in_utc():
    with time_zone("UTC"):
        yield


def frame(second, faults=1):
    return replace(interval_of(["faults"], server=[(faults, 1)]), time=START + timedelta(seconds=second))


def view_after(faults):
    view = View("all", (), frame(0).schema, None)
    for second, number in enumerate(faults, 1):
        view.add(frame(second, number))
    return view


def second_after(view, *keys):
    for key in keys:
        press(view, key)
    return (view.counts.time - START).total_seconds()


def test_steps_and_skips_stop_at_both_ends():
    view = view_after([1] * 100)
    assert [second_after(view, key) for key in "[[]{{"] == [99, 98, 99, 39, 1]
    assert screen(view).endswith("Nothing older is kept")
    assert [second_after(view, key) for key in "[}}]"] == [1, 61, 100, 100]
    view.add(frame(101))
    assert "PAUSED" in screen(view)
    assert [second_after(view, key) for key in "j]{ "] == [100, 101, 41, 101]
    assert "PAUSED" not in screen(view)


def test_a_past_frame_looks_as_it_did():
    view, screens = view_after([]), []
    for second in range(1, 90):
        counts = frame(second, second % 7)
        exited = {key: each._replace(exited=second == 30) for key, each in counts.processes.items()}
        view.add(replace(counts, processes=exited))
        screens.append(screen(view).splitlines()[1:-1])
    assert sum("exited within 10 s: server" in each for each in screens) == 11
    for expected in reversed(screens[:-1]):
        press(view, "[")
        assert [line for line in screen(view).splitlines()[1:-1] if line] == [
            line for line in expected if line
        ]


def test_the_peak_is_of_the_sorted_columns_rate():
    view = view_after([5, 900, 7, 3])
    view.add(replace(frame(14, 2000), seconds=10.0))
    assert second_after(view, "P") == 2
    assert second_after(view, "right", " ", "P") == 14
    assert "Only a column of numbers" in screen(view)
    view = view_after([0, 0])
    assert second_after(view, "P") == 2
    assert screen(view).endswith("faults has been 0 throughout")


@pytest.mark.parametrize(
    ("typed", "second"),
    [
        ("23:59", 60),
        (" 0:00:30 ", 150),
        ("2026-03-01 23:58:07", 7),
        ("-90S", 110),
        ("1m 30s", 110),
        ("+2m", 200),
        ("22:00", 1),
        ("", 200),
    ],
)
def test_a_typed_time_is_found_also_across_midnight(typed, second):
    assert abs(second_after(view_after([1] * 200), "@", *typed, "enter") - second) <= 1


@pytest.mark.parametrize("utc_hour", [0, 1])
def test_a_typed_time_stays_in_the_shown_hour_where_summer_time_ends(utc_hour):
    shown = datetime(2026, 10, 25, utc_hour, 40, tzinfo=UTC)
    with time_zone("CET-1CEST,M3.5.0,M10.5.0/3"):
        assert typed_time("02:30", shown) == shown.replace(minute=30)


def test_anything_else_is_no_time():
    view = view_after([1, 1])
    assert second_after(view, "@", *"25:00", "enter") == 2
    assert "'25:00' is not a time" in screen(view)
    chance = random.Random(15)
    pieces = ["99999", "2", "14", ":", "02", "-", "+", "d", "m", " ", ".", "2026-02-30 ", "2999-12-31t", "٣"]
    for _ in range(3000):
        try:
            assert typed_time("".join(chance.choices(pieces, k=chance.randrange(6))), START).tzinfo
        except UsageError as error:
            assert "is not a time" in str(error)


def test_ten_minutes_are_kept_and_a_paused_frame_outlasts_them():
    view = view_after([1])
    press(view, " ")
    for second in range(2, KEPT_SECONDS + 101):
        view.add(frame(second))
    assert [second_after(view, key) for key in "j[]["] == [1, 1, 101, 101]
    assert len(view.history[view.sort]) == 60


def test_every_kept_interval_comes_back_whole():
    chance, past, given = random.Random(15), RecentIntervals(), []
    counts = noisy_interval()
    pool = [counts.threads[0]._replace(thread=serial) for serial in range(30)]
    for _ in range(50):
        at = chance.randrange(30)
        pool[at] = pool[at]._replace(comm=str(chance.random()))
        given.append(
            replace(counts, sleepers=chance.sample(pool, chance.choice((0, 28, 30))), lost={"x": at})
        )
        past.add(given[-1])
    for expected, summary in zip(reversed(given), past.leading_to(past.newest()), strict=True):
        found = past.counts(summary)
        assert sorted(found.sleepers) == sorted(expected.sleepers)
        assert replace(found, sleepers=()) == replace(expected, sleepers=())


@pytest.mark.parametrize("active", [1, 300])
def test_memory_is_bounded_by_size_and_sleepers_are_not_stored_again(active):
    chance, limit, counts = random.Random(15), 300_000, noisy_interval()
    first = counts.threads[0]
    sleepers = [first._replace(thread=serial) for serial in range(1000)]

    def filled(sleepers, intervals):
        past = RecentIntervals(limit)
        for _ in range(intervals):
            threads = [first._replace(usage=(chance.getrandbits(60),) * 6) for _ in range(active)]
            past.add(replace(counts, seconds=0.2, threads=threads, sleepers=sleepers))
        return past

    def kept(past):
        return past.newest().position - past.peak(lambda each: -each.position).position

    awake = filled([], 150)
    tracemalloc.start()
    asleep = filled(sleepers, 150)
    used, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 10 < kept(awake) < 149
    assert kept(asleep) == pytest.approx(kept(awake) * 15 / 16, abs=2)
    assert used < limit + 300_000  # the newest interval, and the totals that lead to the oldest
