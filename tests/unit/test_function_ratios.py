"""IPC and miss rates by function, on given samples."""

import random
from statistics import mean, stdev

import pytest

from ebpmu.exporters.text.profile import profile_text
from ebpmu.exporters.text.view import View
from tests.unit.profiles import profile_document, profile_of

SAMPLES = {"slow": (4000, 1000), "busy": (1000, 3000), "rough": (50, 100), "rare": (2, 40), "lone": (0, 3)}


def sampled(samples, events=("cycles", "instructions"), **more):
    stacks = [
        ([name], number, {"event": event})
        for name, numbers in samples.items()
        for event, number in zip(events, numbers, strict=True)
        if number
    ]
    return profile_of(*stacks, **{"period": 1000} | more)


def table(profile, **view):
    text = profile_text(profile, 15, 100, View(**view))
    blocks = [each for each in text.split("\n\n") if each.startswith("shares and ratios")]
    return [" ".join(line.split()) for block in blocks for line in block.splitlines()[1:]]


def metrics(profile, key="ipc", field="metrics"):
    return {each["label"]: each[field][key] for each in profile_document(profile)["functions"]}


def test_a_ratio_on_few_samples_is_marked_or_withheld():
    assert table(sampled(SAMPLES)) == [
        "cycles instructions IPC FUNCTION MODULE",
        "79.2% 24.1% 0.25 slow server",
        "19.8% 72.4% 3.00 busy server",
        "1.0% 2.4% ~2.00 rough server",
        "<0.1% 1.0% n/a rare server",
        "0.0% 0.1% n/a lone server",
        "~ may be off by more than 10%; n/a rests on too few samples",
    ]
    assert metrics(sampled(SAMPLES)) == pytest.approx(
        {"slow": 0.25, "busy": 3, "rough": 2, "rare": None, "lone": None}
    )


@pytest.mark.parametrize(
    ("sort", "first"),
    [("ipc", "busy rough slow"), ("instructions", "busy slow rough"), ("function", "busy lone rare")],
)
def test_the_order(sort, first):
    assert [line.split()[3] for line in table(sampled(SAMPLES), sort=sort)[1:4]] == first.split()


def test_an_event_that_was_sampled_for_half_the_time_gives_the_same_ratios():
    halved = {"slow": (4000, 500), "busy": (1000, 1500)}
    profile = sampled(halved, counts={"server": {"cycles": 5_000_000, "instructions": 4_000_000}})
    assert metrics(profile) == pytest.approx({"slow": 0.25, "busy": 3})


def test_a_ratio_of_estimated_counts_is_marked():
    counts = {"server": {"cycles": (2_500_000, 0.5), "instructions": 4_000_000}}
    assert all("~" in line for line in table(sampled(SAMPLES, counts=counts))[1:3])


def test_samples_of_every_event_have_no_error_and_no_rate_is_above_all():
    profile = sampled({"a": (1, 4), "b": (9, 6)}, ("branch-misses", "branches"), period=1)
    assert table(profile)[1:3] == ["90.0% 60.0% ~100.0% b server", "10.0% 40.0% 25.0% a server"]


@pytest.mark.parametrize("events", [("cycles", "page-faults"), ("cycles:u", "instructions")])
def test_events_that_make_no_ratio_give_no_table(events):
    assert table(sampled(SAMPLES, events)) == []
    assert profile_document(sampled(SAMPLES, events))["functions"][0]["metrics"] == {}


def test_the_stated_error_is_that_of_repeated_runs():
    chance, values, errors = random.Random(13), [], []
    for _ in range(150):
        cycles, instructions = (sum(chance.random() < share for _ in range(2000)) for share in (0.05, 0.1))
        profile = sampled({"it": (cycles, instructions), "rest": (2000 - cycles, 2000 - instructions)})
        values.append(metrics(profile)["it"])
        errors.append(metrics(profile, field="metric_errors")["it"])
    assert mean(values) == pytest.approx(2, rel=0.04)
    assert stdev(values) / 2 == pytest.approx(mean(errors), rel=0.2)
