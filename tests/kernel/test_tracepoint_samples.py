"""Samples of tracepoints, against known numbers of hits."""

import subprocess
from collections import Counter

import pytest

import ebpmu as library
from tests.support import FEW_SKIPPED, function_shares, sampling_noise, trace_json, weights_by

GETPID = "syscalls:sys_enter_getpid"
# Without frame pointers, and with one callee that two callers use three to one.
SOURCE = """
#include <stdlib.h>
#include <unistd.h>
#define APART __attribute__((noinline, noipa))
volatile int sink;
APART void ask(void) { sink = getpid(); }
APART void often(int n) { for (int i = 0; i < 3 * n; i++) ask(); sink = 1; }
APART void seldom(int n) { for (int i = 0; i < n; i++) ask(); sink = 2; }
APART void naps(void) { for (int i = 0; i < 50; i++) usleep(100); sink = 3; }
int main(int count, char **words) { int n = atoi(words[1]); often(n); seldom(n); naps(); return 0; }
"""


@pytest.fixture(scope="module")
def asker(program):
    path = program.with_name("asker")
    subprocess.run(
        ["cc", "-O2", "-fomit-frame-pointer", "-xc", "-", "-o", path], input=SOURCE.encode(), check=True
    )
    return path


def _stacks(result, event):
    """Returns the weights of the whole stacks, by their functions."""
    weights = Counter()
    for stack in result["stacks"]:
        if stack["event"] == event and not stack["cut"]:
            weights[tuple(result["frames"][at]["symbol"] or "" for at in stack["frames"])] += stack["weight"]
    return weights


def _through(weights, function):
    return sum(weight for names, weight in weights.items() if function in names)


def test_every_hit_is_a_sample_with_its_whole_stack(asker):
    result = trace_json("-g", "-e", GETPID, "--", asker, 25)
    weights = _stacks(result, GETPID)
    assert result["totals"][GETPID] == 100
    assert (_through(weights, "often"), _through(weights, "seldom")) == (75, 25)
    assert all("getpid" in names[0] and names[1] == "ask" and "main" in names for names in weights)


def test_a_period_keeps_the_weights_and_other_counters_see_every_hit(asker):
    with library.Session(GETPID, comm="asker") as beside:
        result = trace_json("-g", "-c", 100, "-e", GETPID, "--", asker, 25_000)
        assert beside.read().totals[GETPID] >= result["totals"][GETPID] == 100_000
    # Each CPU may end within a block.
    assert weights_by(result, "event")[GETPID] == pytest.approx(100_000, abs=100 * FEW_SKIPPED)
    weights = _stacks(result, GETPID)
    assert _through(weights, "often") / weights.total() == pytest.approx(0.75, abs=sampling_noise(0.75, 1000))


def test_a_switch_is_sampled_in_the_scheduler_with_its_callers(asker):
    result = trace_json("-e", "sched:sched_switch", "--", asker, 0)
    weights = _stacks(result, "sched:sched_switch")
    # On a loaded host a nap can be over before its task has left the CPU.
    assert _through(weights, "naps") >= 25
    assert {names[0] for names in weights} == {"__schedule"}


def test_without_stacks_a_sample_is_where_the_hit_was(asker):
    events = ["syscalls:sys_exit_getpid", "sched:sched_process_exit", "sched:sched_stat_runtime"]
    result = trace_json("-e", ",".join(events), "--", asker, 50)
    weights = weights_by(result, "event")
    assert (weights[events[0]], weights[events[1]]) == (200, 1)
    assert (
        weights[events[2]]
        > 100 * sum(each["samples"] for each in result["hotspots"] if each["event"] == events[2])
        > 0
    )
    ((wrapper, _),) = function_shares(result, events[0]).items()
    assert "getpid" in wrapper
    assert all(name.endswith("exit") and "bpf" not in name for name in function_shares(result, events[1]))


def test_a_stream_with_stacks_has_each_hit(puppet):
    with library.samples(GETPID, stacks=True, pid=puppet.pid) as stream:
        puppet.do("getpid 30")
        samples = [next(stream) for _ in range(30)]
        assert not stream.read()
    assert {(each.pid, each.event) for each in samples} == {(puppet.pid, GETPID)}


def test_a_streamed_sample_has_the_instruction_of_the_hit_and_not_of_our_program(puppet):
    with library.samples("raw_syscalls:sys_enter", stacks=True, pid=puppet.pid) as stream:
        puppet.do("getpid 1")
        sample = next(stream)
    assert sample.stack[0].kind == "kernel"
    assert sample.ip == sample.stack[0].ip
