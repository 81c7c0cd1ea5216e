"""The intervals that the benchmarks publish."""

import random

import pytest

from benchmarks.confidence import median_of, ratio_of


@pytest.mark.parametrize(("rounds", "ends"), [(6, (1, 6)), (9, (2, 8)), (41, (14, 28)), (100, (40, 61))])
def test_the_ends_are_those_of_the_sign_test(rounds, ends):
    assert median_of(range(rounds, 0, -1))[1:] == ends


def test_the_interval_holds_the_median_of_a_skewed_distribution():
    chance = random.Random(16)
    estimates = [median_of([chance.lognormvariate(0, 2) for _ in range(21)]) for _ in range(1000)]
    assert sum(each.low <= 1 <= each.high for each in estimates) >= 950


def test_five_rounds_give_no_interval_and_no_ratio():
    few = median_of([2, 3, 4, 5, 6])
    assert few.text(" ms") == "4.0 ms (too few rounds)"
    assert ratio_of(few, median_of([1] * 6)) is None


def test_an_interval_that_reaches_zero_gives_no_ratio():
    sure, unsure = median_of([2, 4, 8] * 2), median_of([-1, 4, 8] * 2)
    assert ratio_of(sure, unsure) is None
    assert ratio_of(unsure, sure) is None
    assert ratio_of(sure, sure) == (1, 0.25, 4)
