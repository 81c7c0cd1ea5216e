"""`stat --waits` and `top --waits` on two processes that share a CPU."""

import csv
import json
import re

import pytest

from tests.support import CPUS, ebpmu, stat_json

pytestmark = pytest.mark.concurrent


@pytest.fixture
def rivals(puppet):
    """Returns the ids of `alpha` and `beta`, the puppet's children."""
    puppet.do(f"cpu {CPUS[-1]}")
    return [puppet.do(f"name {name} spawn forever end name parent")[0] for name in ("alpha", "beta")]


def test_stat_blames_each_rival_on_the_other(puppet, rivals):
    result = stat_json("--waits", "-p", puppet.pid, "-d", 0.5, "--sort", "runq")
    *waiting, parent = result["rows"]
    for row, other in zip(waiting, reversed(waiting), strict=True):
        assert other["pid"] in [each["pid"] for each in row["waits"]["delayed_by"]]
        assert sum(row["waits"]["causes"].values()) == row["waits"]["run_queue_ns"]
    assert parent["pid"] == puppet.pid
    for field in ("run_queue_ns", "blocked_ns"):
        assert result["waits"][field] == sum(row["waits"][field] for row in result["rows"]) > 0


@pytest.mark.parametrize("by", ["thread", "container", "cpu"])
def test_each_grouping_has_its_sentence(puppet, rivals, by):
    table = ebpmu("stat", "--waits", "-p", puppet.pid, "-d", 0.2, "--by", by).stdout
    assert re.search(r"RUNQ +(IOWAIT +)?BLOCKED +THROTTLED +RUNQ-P50 +RUNQ-P99", table)
    assert re.search(r" waited [\d.]+ m?s for a CPU:\s+~?\d+% behind ", table)


def test_intervals_as_csv(puppet, rivals):
    text = ebpmu("stat", "--waits", "-p", puppet.pid, "-d", 0.4, "-I", 200, "--csv").stdout
    lines = [line for line in csv.DictReader(text.splitlines()) if line["comm"] == "alpha"]
    assert sum(int(line["run_queue_ns"]) for line in lines) > 0


def test_repeated_runs_give_means(program):
    result = json.loads(ebpmu("stat", "--waits", "--json", "-r", 2, "--", program, "nap", 5).stdout)
    blocked = [run["waits"]["blocked_ns"] for run in result["runs"]]
    assert result["waits"]["blocked_ns"] == sum(blocked) / 2 > 0


def test_the_selected_row_shows_whom_it_delays(tmux, puppet, rivals):
    alpha, beta = rivals
    tmux.top("--waits", "-p", puppet.pid, "--sort", "name")
    tmux.sees(r"RUNQ% .*BLOCK% +THROT% .*P99 COMMAND")
    sides = r"^{} \({}\) waits [\d.]+% for a CPU: .*\n.*WAITS FOR.*DELAYS\n(.*\n)*.{{40,}} {} \({}\)$"
    tmux.sees(sides.format("alpha", alpha, "beta", beta))
    tmux.press("j", sides.format("beta", beta, "alpha", alpha))
    tmux.press("j", r"^parent \(\d+\) did not wait for a CPU")
    tmux.press("Left", "P99▼")
    tmux.press("q", "status=0")
