"""Sampling against known answers."""

import json
import os
import shutil
import signal
import subprocess
from collections import Counter

import pytest

from tests.support import (
    CPUS,
    EBPMU,
    ebpmu,
    finish_json,
    function_shares,
    hidden_faults,
    real_losses,
    start_ebpmu,
    trace_json,
    weights_by,
)
from tests.workloads.puppet import watch_event

pytestmark = pytest.mark.concurrent


def callers(result, function):
    """The weight of each pair of nearest callers."""
    weights = Counter()
    for stack in result["stacks"]:
        innermost, *outer = (result["frames"][index]["symbol"] for index in stack["frames"])
        if innermost == function:
            weights[tuple(outer[:2])] += stack["weight"]
    return weights


def test_a_known_split_is_found_live_and_in_the_capture_without_the_binary(backend, split, tmp_path):
    program, capture = shutil.copy(split, tmp_path), tmp_path / "split.ebpmu"
    arguments = ("trace", "--json", "-g", "-e", "page-faults:u", "--backend", backend, "-o", capture)
    live = json.loads(ebpmu(*arguments, "--", program, 400).stdout)
    os.unlink(program)
    assert json.loads(ebpmu("report", "--format", "json", capture).stdout) == live

    found = function_shares(live, "page-faults:u")
    assert (found["heavy"], found["light"]) == pytest.approx((0.75, 0.25), abs=0.005)
    assert callers(live, "heavy").keys() == {("parse", "main")}
    assert callers(live, "light").keys() == {("render", "main")}
    (row,) = live["rows"]
    assert 400_000 < row["counts"]["page-faults:u"] < 400_200 + hidden_faults(live["lost"])
    assert weights_by(live, "tid") == {row["tid"]: pytest.approx(400_000, rel=0.005)}
    # The skipped faults of any task are reported as far as chance has left the weights below the count.
    lost = real_losses(live["lost"])
    assert lost.pop("skipped_samples", 0) < 0.005 * 400_000
    assert lost == {}


@pytest.mark.parametrize("period", [4, 100])
def test_a_period_does_not_lock_on_to_a_loop_of_its_length(split, period):
    result = trace_json("-e", "page-faults:u", "-c", period, "--", split, 100_000, 1)
    assert result["samples"] == pytest.approx(400_000 / period, rel=0.001)
    assert function_shares(result, "page-faults:u")["light"] == pytest.approx(0.25, abs=0.04)


def test_a_frequency_bounds_the_samples_and_keeps_the_weight(split):
    result = trace_json("-e", "page-faults:u", "-F", 1000, "--", split, 400)
    assert result["samples"] < 1000 + 2000 * result["seconds"]
    assert weights_by(result, "event")["page-faults:u"] == pytest.approx(400_000, rel=0.03)


def test_several_events_each_have_their_own_rate(split):
    events = "faults/period=1,name=all/u,faults/period=10,name=tenth/u,cpu-clock/freq=2000,name=clock/"
    result = trace_json("-e", events, "--", split, 100)
    assert [entry["rate"] for entry in result["sampling"]] == ["every event", "1 in 10", "2,000 Hz"]
    samples = {(entry["event"], entry["label"]): entry["samples"] for entry in result["functions"]}
    assert (samples["all", "heavy"], samples["all", "light"]) == (75_000, 25_000)
    assert samples["tenth", "heavy"] == pytest.approx(7500, rel=0.01)
    assert weights_by(result, "event")["clock"] == pytest.approx(result["totals"]["clock"], rel=0.35)


def test_a_neighbour_on_the_same_cpu_never_appears(backend, new_puppet, writes):
    target, neighbour = new_puppet(), new_puppet()
    for puppet in (target, neighbour):
        puppet.do(f"cpu {CPUS[0]}")
    events = ("-e", f"{writes},cpu-clock", "--backend", backend)
    tracing = start_ebpmu("trace", "--json", "--no-capture", *events, "-p", target.pid)
    neighbour.start("times 20 write 900 nap 1 spin 5 end")
    target.do("times 20 write 100 nap 1 spin 5 end")
    neighbour.wait()
    target.finish()
    result = finish_json(tracing)
    assert weights_by(result, "pid").keys() == {target.pid}
    assert weights_by(result, "event")["writes"] == result["totals"]["writes"] == 2000


def test_each_thread_and_descendant_gets_its_own_samples(puppet, writes):
    tracing = start_ebpmu("trace", "--json", "--no-capture", "-e", writes, "-p", puppet.pid)
    thread, child, *_ = puppet.do(
        "thread write 300 end fork write 500 end times 200 fork write 7 end end write 11"
    )
    puppet.finish()
    result = finish_json(tracing)
    weights = weights_by(result, "tid")
    assert (weights[thread], weights[child], weights[puppet.pid], len(weights)) == (300, 500, 11, 203)
    assert weights == {row["tid"]: row["counts"]["writes"] for row in result["rows"]}


@pytest.mark.parametrize("kind", ["--comm", "--cgroup", "--user", "--tid", "--cpu"])
def test_every_kind_of_target_filters_samples(kind, new_puppet, new_cgroup, writes):
    target, other, cgroup = new_puppet(), new_puppet(), new_cgroup("traced")
    cgroup.add(target.pid)
    target.do(f"name chosen uid 54321 cpu {CPUS[0]}")
    other.do(f"cpu {CPUS[1]}")
    value = {
        "--comm": "chos*",
        "--cgroup": cgroup.path,
        "--user": 54321,
        "--tid": target.pid,
        "--cpu": CPUS[0],
    }
    tracing = start_ebpmu("trace", "--json", "--no-capture", "-e", writes, kind, value[kind])
    other.do("write 900")
    target.do("write 100")
    tracing.send_signal(signal.SIGINT)
    assert weights_by(finish_json(tracing), "pid") == {target.pid: 100}


def test_colliding_stacks_stay_apart_and_deep_ones_are_marked(maze):
    """8,192 stacks share an index of 4,096. All their samples fit an arena, however late the drain is."""
    result = trace_json("-g", "-e", "page-faults:u", "--", maze, 13, 2)
    paths = Counter()
    for stack in result["stacks"]:
        names = [result["frames"][index]["symbol"] for index in stack["frames"]]
        if names[0] == "touch":
            paths[tuple(name for name in names if name in ("left", "right"))] += stack["samples"]
    assert (len(paths), set(paths.values()), set(map(len, paths))) == (1 << 13, {2}, {13})

    deep = trace_json("--call-graph", "fp", "-e", "page-faults:u", "--", maze, 200, 0)
    # Its own call may be the first use of a page of the stack, which is a second fault.
    stacks = (each for each in deep["stacks"] if deep["frames"][each["frames"][0]]["symbol"] == "touch")
    assert {(len(each["frames"]), each["cut"], each["cut_reason"]) for each in stacks} == {
        (127, True, "depth")
    }


def test_samples_that_find_no_room_are_counted(maze):
    """On a watched word, since a task that is hidden from tracing would add its faults to the total."""
    command = ["sh", "-c", f"read go; exec {maze} 17 1"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as target:
        tracing = start_ebpmu(
            "trace", "--json", "--no-capture", "-g", "-c", 1, "-e", watch_event(maze), "-p", target.pid
        )
        tracing.send_signal(signal.SIGSTOP)
        target.communicate(b"\n")
    tracing.send_signal(signal.SIGCONT)
    result = finish_json(tracing)
    assert result["lost"]["dropped_samples"] > 1000
    assert result["samples"] + result["lost"]["dropped_samples"] == result["totals"]["writes"] == 2**17
    assert any("samples were dropped" in warning for warning in result["warnings"])


def test_shares_agree_with_perf_on_a_real_program(tmp_path):
    """Both watch the same run, so only sampling noise lies between them."""
    script = "import json\nfor _ in range(150): json.loads(json.dumps([{'n': n * 0.5} for n in range(9000)]))"
    record = [
        "perf",
        "record",
        "-q",
        "--no-bpf-event",
        "-N",
        "-e",
        "cpu-clock",
        "-F",
        3001,
        "-o",
        tmp_path / "perf",
    ]
    command = [*record, "--", "/usr/bin/python3", "-c", script]
    result = trace_json("-e", "cpu-clock", "-F", 3989, "--", *command)
    ours = Counter()
    for hotspot in result["hotspots"]:
        if hotspot["comm"] == "python3":
            ours[hotspot["symbol"]] += hotspot["samples"]
    report = ["perf", "report", "-i", tmp_path / "perf", "--stdio", "--sort", "symbol", "-q"]
    lines = (line.split() for line in subprocess.check_output(report, text=True).splitlines())
    named = [(words[2], float(words[0][:-1])) for words in lines if words and not words[2].startswith("0x")]
    for symbol, percent in named[:8]:
        assert 100 * ours[symbol] / ours.total() == pytest.approx(percent, abs=3), symbol
        assert ours[symbol]


def test_the_default_event_is_cycles_or_the_clock_with_a_note(program):
    result = trace_json("--", program, "spin", 200)
    (event,) = result["totals"]
    assert event in ("cycles", "cpu-clock")
    assert (event == "cpu-clock") == any("instead of cycles" in warning for warning in result["warnings"])
    assert result["samples"] > 20


def test_a_clock_is_sampled_in_one_mode_and_then_has_no_count(split):
    result = trace_json("-e", "cpu-clock:k", "--", split, 100)
    assert result["totals"] == {"cpu-clock:k": None}
    assert {int(hotspot["ip"], 16) >> 63 for hotspot in result["hotspots"]} == {1}


def test_an_event_that_cannot_be_sampled_says_so_and_is_still_counted(program):
    (listed,) = json.loads(ebpmu("list", "--json", "-e", "syscalls:sys_enter_getpid").stdout)["events"]
    tracepoint = f"tracepoint/config={listed['encodings'][0]['config']}/"
    alone = ebpmu("trace", "--no-capture", "-e", tracepoint, "true", status=1)
    assert f"cannot sample {tracepoint}: we know of no raw tracepoint for it" in alone.stderr
    result = trace_json("-e", f"{tracepoint},faults", "--", program, "getpid", 70)
    assert result["totals"][tracepoint] == 70
    assert [bool(entry["reason"]) for entry in result["sampling"]] == [True, False]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-F 0", "not a whole number from 1 up"),
        ("-F 4k", "write only digits"),
        ("-c 10,000", "write only digits"),
        ("-c 99999999999", "is too large"),
        ("-F 200000", "the frequency must be a whole number from 1 to 100,000"),
        ("-F 10 -c 10", "not allowed with"),
        ("-e cpu-clock -c 500", "in ns, and at least 10,000"),
        ("-e faults/period=0/", "the period must be a whole number"),
        ("-e faults/period/", "period="),
        ("-e cycles:pppp", ":ppp is the most"),
        ("--stream --by comm", "takes no --by"),
        ("--stream -o x", "takes no -o"),
        ("-p 4194999", "there is no process"),
        ("-o /dev/null", "must be a regular file"),
        ("-o missing/x", "there is no folder"),
    ],
)
def test_a_wrong_call_leaves_nothing_behind(arguments, message, tmp_path):
    result = ebpmu("trace", *arguments.split(), "--", "touch", "ran", status=2, cwd=tmp_path)
    assert message in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_the_commands_status_is_ours_and_its_output_stays_out_of_the_json():
    result = ebpmu("trace", "--json", "--no-capture", "sh", "-c", "echo hello; exit 7", status=7)
    assert json.loads(result.stdout)["target"] == "sh -c 'echo hello; exit 7'"
    assert "hello" in result.stderr


def test_a_terminal_shows_progress(program):
    line = f"{EBPMU} trace --no-capture -- {program} spin 400"
    screen = subprocess.check_output(["script", "-qec", line, "/dev/null"], stdin=subprocess.DEVNULL)
    assert b" samples\x1b[K\r" in screen
