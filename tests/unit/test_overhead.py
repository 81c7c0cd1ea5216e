"""The budget's decisions and arithmetic, on given loads."""

import argparse
import math
import random
import statistics
from itertools import groupby

import pytest

from ebpmu.cli import checks
from ebpmu.features.overhead.budget import LEAST_SHARE, SHORTEST_HOLD, Budget
from ebpmu.features.overhead.meter import Spent
from ebpmu.features.overhead.option import _share
from ebpmu.features.overhead.switch_cost import Estimate, SwitchCost
from ebpmu.features.overhead.windows import windows_in
from tests.support import sampling_noise

LIMIT = 0.01


def follow(budget, loads, waits=0.0, exporter=lambda has_waits: 0.0):
    """Returns the share, the waits and the cost of each second. A load is what exact counts would cost."""
    seconds = []
    for load in loads:
        share, has_waits, own = budget.share, budget.has_waits, exporter(budget.has_waits)
        seconds.append((share, has_waits, share * load + waits * load * has_waits + own))
        budget.add(Spent(1.0, share * load, share * load * waits, own), 1.0, share)
    return list(zip(*seconds, strict=True))


@pytest.mark.parametrize("times", [1.1, 3, 50])
def test_a_storm_is_kept_within_the_budget_and_exact_counts_return(times):
    loads = [0.001] * 40 + [times * LIMIT] * 60 + [0.001] * 20
    shares, _, costs = follow(Budget(LIMIT, False), loads, exporter=lambda _: 0.002)
    assert set(shares[:41]) == {1} == set(shares[100 + SHORTEST_HOLD :])
    assert all(0.8 * LIMIT < cost <= LIMIT for cost in costs[41:100])


def test_a_load_that_hovers_at_the_limit_changes_the_mode_once():
    generator = random.Random(16)
    shares, _, _ = follow(Budget(LIMIT, False), [LIMIT * generator.uniform(0.7, 1.3) for _ in range(3600)])
    assert len(list(groupby(share == 1 for share in shares))) == 2


def test_the_waits_go_first_and_come_back():
    shares, waits, costs = follow(Budget(LIMIT, True), [0.005] * 30 + [0.001] * 30, waits=2)
    assert set(shares) == {1}
    assert [has for has, _ in groupby(waits)] == [True, False, True]
    assert max(costs[1:]) <= LIMIT


def test_waits_that_the_exporter_cannot_afford_are_tried_ever_more_rarely():
    budget = Budget(LIMIT, True)
    shares, waits, costs = follow(budget, [0.001] * 3600, exporter=lambda has_waits: 0.03 if has_waits else 0)
    pauses = [len(list(run)) for has, run in groupby(waits) if not has]
    assert pauses[:7] == [10, 20, 40, 80, 160, 320, 640]
    assert set(shares) == {1}
    assert statistics.fmean(costs) < LIMIT


def test_a_budget_that_cannot_be_kept_is_known():
    cheap, stormy = Budget(LIMIT, False), Budget(LIMIT, False)
    # Here estimates would save nothing.
    assert set(follow(cheap, [0.0001] * 60, exporter=lambda _: 2 * LIMIT)[0]) == {1}
    assert follow(stormy, [200 * LIMIT] * 5)[0][-1] == LEAST_SHARE
    assert cheap.is_out_of_reach
    assert stormy.is_out_of_reach


@pytest.mark.parametrize("seconds", [0.1, 1, 2.5])
def test_every_moment_is_as_likely_to_be_counted(seconds):
    generator, share, count = random.Random(16), 0.2, 4000
    intervals = [list(windows_in(seconds, share, generator)) for _ in range(count)]
    for windows in intervals:
        assert windows == sorted(windows)
        assert math.isclose(sum(length for _, length in windows), share * seconds)
    for moment in (0, 0.01 * seconds, 0.34 * seconds, seconds / 2, 0.999 * seconds):
        hits = sum(start <= moment < start + length for windows in intervals for start, length in windows)
        assert hits / count == pytest.approx(share, abs=sampling_noise(share, count))


@pytest.mark.parametrize(("count", "low", "high"), [(6, 1, 6), (9, 2, 8), (18, 5, 14), (25, 8, 18)])
def test_the_confidence_interval_has_the_sign_tests_ranks(count, low, high):
    assert Estimate.of(range(count, 0, -1)) == ((count + 1) / 2, low, high)


@pytest.mark.parametrize(
    ("with_read", "status", "words"),
    [
        (Estimate(400, 300, 2500), "ok", "400 ns (300 to 2,500) with a read"),
        (Estimate(5000, 4500, 5200), "warn", "5,000 ns (4,500 to 5,200) with a read"),
        (Estimate(40, 0, 90), "ok", "at most 90 ns with a read"),
    ],
)
def test_doctor_warns_only_of_a_cost_that_is_surely_large(monkeypatch, with_read, status, words):
    cost = SwitchCost(with_read, Estimate(20, 10, 30), None, ("page-faults",))
    monkeypatch.setattr(checks, "make_plan", lambda *_: None)
    monkeypatch.setattr(checks, "measure_switch_cost", lambda *_: cost)
    check = checks._switch_cost(None)
    assert (check.status, bool(check.remedy)) == (status, status == "warn")
    assert check.detail.startswith(words)


def test_a_percentage_as_it_is_typed():
    assert {_share(text) for text in ("0.5", ".5", " 0.50 % ", "0.5%")} == {0.005}
    for text in ("", "0", "-1", "101", "0,5", "nan", "1e2", "9" * 400):
        with pytest.raises(argparse.ArgumentTypeError, match="not a percentage"):
            _share(text)
