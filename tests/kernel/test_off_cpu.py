"""`trace --off-cpu` gives waits the lengths that the workload measured itself, and their true callers."""

import json
import subprocess
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.pythons import interpreters
from tests.support import ebpmu, trace_json, wait_until
from tests.workloads.puppet import WITH_FRAME_POINTERS, build

pytestmark = pytest.mark.concurrent

OFF_CPU, RUN_QUEUE = WAITS = "off-cpu", "run-queue"
NAMES = {"update_account", "locker", "poll_device", "poller", "read_requests", "serve", "main"}
NAMES |= {"often", "seldom", "stall", "left", "right", "spinner"}
LOCKED, POLLING = ("update_account", "locker"), ("poll_device", "poller")
SCRIPT = """
import sys, threading, time
lock = threading.Lock()
def take(_):
    lock.acquire()
def work():
    sorted([1], key=take)
def nap():
    time.sleep(0.01)
lock.acquire()
threading.Thread(target=work, daemon=True).start()
print("ready", flush=True)
while True:
    nap()
"""


@pytest.fixture(scope="module")
def waiters(tmp_path_factory):
    return build("waiters.c", tmp_path_factory.mktemp("waiters"), ("-O2", "-fomit-frame-pointer"))


def weights(result, *events, fits=lambda frame: frame["symbol"] in NAMES):
    """The weights of whole stacks, by the workload's functions in them."""
    found = Counter()
    for stack in result["stacks"]:
        if stack["event"] in events and not stack["cut"]:
            frames = (result["frames"][index] for index in stack["frames"])
            found[tuple(frame["symbol"] for frame in frames if fits(frame))] += stack["weight"]
    return found


def counted(result, event, comm):
    return sum(row["counts"][event] for row in result["rows"] if row["comm"] == comm)


def traced(*arguments):
    """Returns the result, and what the workload has measured."""
    run = ebpmu("trace", "--off-cpu", "--json", *arguments)
    return json.loads(run.stdout), json.loads(
        next(line for line in run.stderr.splitlines() if line[0] == "{")
    )


@contextmanager
def with_a_locked_thread(*command):
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            (other,) = (
                each for each in Path(f"/proc/{process.pid}/task").iterdir() if each.name != str(process.pid)
            )
            before = None

            def has_settled():
                nonlocal before
                earlier, before = before, (other / "schedstat").read_text()
                return earlier == before and "futex" in (other / "stack").read_text()

            wait_until(has_settled)
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def lock_run(waiters):
    capture = waiters.with_name("lock.ebpmu")
    return capture, *traced("-o", capture, "--", waiters, "lock")


def test_a_long_wait_and_many_short_ones_get_their_weights_and_callers(lock_run):
    _, result, own = lock_run
    blocked, waited = weights(result, OFF_CPU), weights(result, *WAITS)
    assert 1.9e9 < blocked[LOCKED] <= waited[LOCKED] <= own["update_account"]
    assert waited[LOCKED] == pytest.approx(own["update_account"], rel=0.02)
    # A sleep's timer starts a little before the thread leaves, and can expire while it is preempted.
    assert 500 * 90_000 < waited[POLLING] <= own["poll_device"]
    assert waited[POLLING] >= own["poll_device"] * 0.9 - counted(result, "cpu-clock", "poller")
    assert blocked[POLLING] == pytest.approx(counted(result, OFF_CPU, "poller"), rel=0.1)
    assert not [line for line in result["warnings"] if line.startswith(OFF_CPU)]


def test_a_stretch_of_time_has_its_share_of_a_long_wait(lock_run):
    capture, *_ = lock_run
    steps = json.loads(ebpmu("report", capture, "--json", "--comm", "locker").stdout)["timeline"]
    first, *_, last = (each for each in steps if each["counts"][OFF_CPU] > 0.99999e9 * each["seconds"])
    stretch = f"{first['end_seconds']:.6f}s..{last['end_seconds']:.6f}s"
    cut = json.loads(ebpmu("report", capture, "--json", "--time", stretch).stdout)
    assert weights(cut, OFF_CPU)[LOCKED] == pytest.approx(cut["seconds"] * 1e9, rel=1e-4)
    assert weights(cut, OFF_CPU)[LOCKED] == pytest.approx(counted(cut, OFF_CPU, "locker"), rel=1e-4)


def test_every_report_shows_the_waits_as_times(lock_run, tmp_path):
    capture, result, _ = lock_run
    weight = weights(result, OFF_CPU)[LOCKED]
    time = f"{weight / 1e6:,.2f} ms"

    def line_with(word, *options):
        return next(line for line in ebpmu("report", capture, *options).stdout.splitlines() if word in line)

    assert time in line_with("pthread_mutex_lock ← update_account ← locker")
    assert time in line_with("update_account", "-e", OFF_CPU, "--tree")
    assert time in line_with("% ", "-e", OFF_CPU, "--callers", "update_account")
    assert line_with("locker;update_account;", "-e", OFF_CPU, "--format", "folded").endswith(f" {weight}")
    assert "in [kernel]" in ebpmu("annotate", capture, "-e", OFF_CPU).stdout
    ebpmu("report", capture, "--comm", "poller", "-o", tmp_path / "poller.ebpmu")
    changes = ebpmu("diff", capture, tmp_path / "poller.ebpmu").stdout.partition(f"{OFF_CPU} in ms")[2]
    assert "noise" not in next(line for line in changes.splitlines() if "update_account" in line)


def test_sampled_waits_add_up_without_bias_and_a_long_one_is_exact(waiters):
    result, own = traced("--no-capture", "--", waiters, "mixed")
    # A short wait for the CPU after it may be a sample, and then weighs more than it lasted.
    assert 0.149e9 < weights(result, OFF_CPU)["stall", "main"] <= own["stall"]
    for event in WAITS:
        stacks = [each for each in result["stacks"] if each["event"] == event]
        assert sum(each["samples"] for each in stacks) < 10_000
        # The busiest stack's mean weight is too low for its error, since the burst is among its samples.
        count, weight = result["totals"][event], sum(each["weight"] for each in stacks)
        assert weight == pytest.approx(count, abs=5 * count / (99 * result["seconds"]) ** 0.5)
    assert weights(result, *WAITS)["seldom", "main"] == pytest.approx(own["seldom"], rel=0.4)


def test_threads_on_one_cpu_wait_for_it_in_their_own_code(waiters, backend):
    result, own = traced("--no-capture", "--backend", backend, "--", waiters, "spin")
    queued, blocked = weights(result, RUN_QUEUE), weights(result, OFF_CPU)
    for path in (("left", "main"), ("right", "spinner")):
        assert queued[path] <= own[path[0]] - 0.19e9 and blocked[path] < 0.1 * queued[path]
    assert queued.total() == pytest.approx(result["totals"][RUN_QUEUE], rel=0.1)


@pytest.mark.parametrize("flags", [("-O2", "-fomit-frame-pointer"), WITH_FRAME_POINTERS])
def test_threads_that_sleep_through_the_trace_get_their_stacks(tmp_path, flags):
    with with_a_locked_thread(build("waiters.c", tmp_path, flags), "stuck") as process:
        wait_until(lambda: "pipe" in Path(f"/proc/{process.pid}/stack").read_text())
        result = trace_json("--off-cpu", "-p", process.pid, "-d", 0.3)
    whole_run = pytest.approx(result["seconds"] * 1e9, rel=1e-4)
    assert weights(result, *WAITS) == {LOCKED: whole_run, ("read_requests", "serve", "main"): whole_run}
    innermost = {result["frames"][each["frames"][0]]["symbol"] for each in result["stacks"]}
    assert len(innermost) == 2 and all("futex" in name or "pipe" in name for name in innermost)


@pytest.mark.parametrize("python", interpreters())
def test_python_functions_are_in_waits_that_end_and_in_those_that_do_not(python):
    with with_a_locked_thread(python, "-c", SCRIPT) as process:
        result = trace_json("--off-cpu", "-p", process.pid, "-d", 0.4)
    found = weights(result, *WAITS, fits=lambda frame: frame["kind"] == "python")
    locked = "take", "work", "Thread.run", "Thread._bootstrap_inner", "Thread._bootstrap"
    assert found[locked] == pytest.approx(result["seconds"] * 1e9, rel=0.2)
    assert found["nap", "<module>"] > 0.5 * result["seconds"] * 1e9
    lines = {frame["line"] for frame in result["frames"] if frame["symbol"] in ("take", "work")}
    assert lines == {5, 7}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--off-cpu", "--stream"), "takes no --off-cpu"),
        (("-e", "page-faults, Off-CPU"), "--off-cpu adds it"),
        (("--off-cpu", "-e", "page-faults/name=run-queue/"), "give yours another name"),
    ],
)
def test_what_cannot_go_together_is_refused(options, message):
    assert message in ebpmu("trace", *options, "--", "true", status=2).stderr
