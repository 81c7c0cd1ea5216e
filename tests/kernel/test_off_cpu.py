"""`trace --off-cpu` gives waits the lengths that the workload measured itself, and their true callers."""

import json
import signal
import subprocess
import time
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from ebpmu.counting.plan import CountingOptions
from ebpmu.features.off_cpu.programs import OffCpuPrograms
from ebpmu.features.off_cpu.source import off_cpu_samples
from ebpmu.host.processes import thread_count
from ebpmu.host.targets import find_target
from ebpmu.model.counts import OLDER_THAN_SESSION
from ebpmu.sampling.config import Request
from ebpmu.sampling.cpu_samples import trace_plan
from ebpmu.sampling.tracer import Tracer
from tests.kernel.waiting import schedstat
from tests.pythons import interpreters
from tests.support import ebpmu, finish_json, start_ebpmu, trace_json, wait_until
from tests.workloads.puppet import WITH_FRAME_POINTERS, build

pytestmark = pytest.mark.concurrent

OFF_CPU, RUN_QUEUE = WAITS = "off-cpu", "run-queue"
NAMES = {"update_account", "locker", "poll_device", "poller", "read_requests", "serve", "main"}
NAMES |= {"often", "seldom", "stall", "left", "right", "spinner"}
LOCKED, POLLING = ("update_account", "locker"), ("poll_device", "poller")
FREQUENCY = 499
# The clock's samples at this rate would fill the time of the thread that unwinds.
OFTEN = "--no-capture", "-e", "page-faults/period=1000/", "-F", FREQUENCY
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


def hidden_ns(result):
    """The most time that a VM's hidden agent can have moved between the exact counts."""
    return 2 * result["missed_switch_ns"]


def noise_ns(ns):
    """Five standard deviations of weights, whose variance is at most their sum times the threshold.

    A thread waits for at most a second each second, so the threshold's mean stays below 2/FREQUENCY.
    """
    return 5 * (ns * 2e9 / FREQUENCY) ** 0.5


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
    # The thread can also block as it starts and ends, so all its stacks count here.
    (poller,) = (row["tid"] for row in result["rows"] if row["comm"] == "poller")
    weight = sum(
        each["weight"] for each in result["stacks"] if (each["tid"], each["event"]) == (poller, OFF_CPU)
    )
    exact = counted(result, OFF_CPU, "poller")
    assert weight == pytest.approx(exact, abs=0.1 * exact + hidden_ns(result))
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
    result, own = traced(*OFTEN, "--", waiters, "mixed")
    # It may be preempted once its timer runs. No sample of a shorter wait weighs more than 100 ms.
    assert 0.1e9 < weights(result, OFF_CPU)["stall", "main"] <= own["stall"]
    for event in WAITS:
        stacks = [each for each in result["stacks"] if each["event"] == event]
        # The burst and the threshold's rise take up to 744.
        assert sum(each["samples"] for each in stacks) < 800 + FREQUENCY * result["seconds"]
        count, weight = result["totals"][event], sum(each["weight"] for each in stacks)
        assert weight == pytest.approx(count, abs=noise_ns(count) + hidden_ns(result))
    assert weights(result, *WAITS)["seldom", "main"] == pytest.approx(
        own["seldom"], abs=noise_ns(own["seldom"])
    )


def test_threads_on_one_cpu_wait_for_it_in_their_own_code(waiters, backend):
    result, own = traced(*OFTEN, "--backend", backend, "--", waiters, "spin")
    queued, blocked = weights(result, RUN_QUEUE), weights(result, OFF_CPU)
    # Within the burst every wait is a sample. A neighbour that preempts them all the time can use it up.
    samples = sum(each["samples"] for each in result["stacks"] if each["event"] == RUN_QUEUE)
    total = result["totals"][RUN_QUEUE]
    noise = noise_ns(total) if samples > 500 else 0
    for path in (("left", "main"), ("right", "spinner")):
        # The scheduler reads its clock before the tracepoint, so the two differ by a little at each switch.
        assert 0.1e9 - noise < queued[path] < own[path[0]] - 0.18e9 + noise
        assert blocked[path] < 0.1 * queued[path]
    assert queued.total() == pytest.approx(total, abs=0.1 * total + noise + hidden_ns(result))


def test_calling_the_scheduler_without_a_switch_is_no_wait(waiters):
    """On an idle machine this is the first that we see of the thread."""
    with subprocess.Popen([waiters, "yield"], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            trace = start_ebpmu("trace", "--off-cpu", "--json", *OFTEN, "-p", process.pid)
            times = Path(f"/proc/{process.pid}/schedstat")
            end_ns = int(times.read_text().split()[0]) + 0.1e9
            wait_until(lambda: int(times.read_text().split()[0]) > end_ns)
            process.send_signal(signal.SIGUSR1)
            result = finish_json(trace)
        finally:
            process.kill()
    stacks = [each for each in result["stacks"] if each["event"] == RUN_QUEUE]
    total = result["totals"][RUN_QUEUE]
    noise = noise_ns(total) if sum(each["samples"] for each in stacks) > 500 else 0
    assert sum(each["weight"] for each in stacks) < 1.1 * total + 0.02e9 + noise + hidden_ns(result)


@pytest.mark.parametrize("comes_back", [False, True])
def test_a_wait_whose_start_found_no_room_is_counted_and_not_made_up(new_puppet, comes_back):
    target, crowd, threads = new_puppet(), new_puppet(), thread_count()
    schedstat(target.pid)
    trace = start_ebpmu("trace", "--off-cpu", "--json", *OFTEN, "--max-threads", 8, "-p", target.pid)
    crowd.do(f"times {max(threads, thread_count()) + 200} side sleep 1000000 end end")
    target.do("spin 100")
    schedstat(target.pid)
    crowd.kill()
    if comes_back:
        target.do("sleep 50 spin 1")  # the kernel frees tasks a little after their end
    trace.send_signal(signal.SIGINT)
    result = finish_json(trace)
    waited = sum(each["weight"] for each in result["stacks"] if each["event"] in WAITS)
    assert result["lost"]["waits_map_full"] and waited < result["seconds"] * 1e9 - 0.05e9


@pytest.mark.parametrize("flags", [("-O2", "-fomit-frame-pointer"), WITH_FRAME_POINTERS])
def test_threads_that_sleep_through_the_trace_get_their_stacks(tmp_path, flags):
    with with_a_locked_thread(build("waiters.c", tmp_path, flags), "stuck") as process:
        wait_until(lambda: "pipe_read" in Path(f"/proc/{process.pid}/stack").read_text())
        result = trace_json("--off-cpu", "-p", process.pid, "-d", 0.3)
    whole_run = pytest.approx(result["seconds"] * 1e9, rel=1e-4)
    assert weights(result, *WAITS) == {LOCKED: whole_run, ("read_requests", "serve", "main"): whole_run}
    innermost = {result["frames"][each["frames"][0]]["symbol"] for each in result["stacks"]}
    assert len(innermost) == 2 and all("futex" in name or "pipe" in name for name in innermost)


def test_a_thread_that_falls_asleep_while_the_programs_load_is_blocked(puppet):
    request, target = Request(None, stacks=True), find_target(puppet.pid, *[None] * 7, True, False)
    plan, setup = (
        trace_plan("faults", request, target, CountingOptions(wait_events=True)),
        off_cpu_samples(request),
    )

    def open_after_its_turn(context):
        puppet.do("spin 1")
        schedstat(puppet.pid)
        return setup.open(context)

    tracer = Tracer(plan, "puppet", [setup._replace(open=open_after_its_turn)])
    with closing(tracer.collector):
        tracer.start()
        tracer.stop()
        assert {each.event for each in tracer.take_part().bins} == {OFF_CPU}


@pytest.mark.parametrize("has_run", [False, True])
def test_a_thread_that_exits_while_the_last_stacks_are_read_keeps_its_times(puppet, monkeypatch, has_run):
    def freeze_after_its_exit(programs, freeze=OffCpuPrograms.freeze):
        puppet.process.kill()
        puppet.process.wait()
        wait_until(lambda: OLDER_THAN_SESSION | puppet.pid not in programs.last_waits())
        freeze(programs)

    monkeypatch.setattr(OffCpuPrograms, "freeze", freeze_after_its_exit)
    request, target = Request(None, stacks=True), find_target(puppet.pid, *[None] * 7, True, False)
    plan = trace_plan("faults", request, target, CountingOptions(wait_events=True))
    schedstat(puppet.pid)
    began_ns = time.monotonic_ns()
    tracer = Tracer(plan, "puppet", [off_cpu_samples(request)])
    with closing(tracer.collector):
        tracer.start()
        time.sleep(0.6)  # a wait that counts twice must outweigh the start and the end
        if has_run:
            puppet.do("spin 1")
            schedstat(puppet.pid)
            tracer.collect()
        tracer.stop()
        traced_ns, bins = time.monotonic_ns() - began_ns, tracer.take_part().bins
    assert 0 < sum(each.weight for each in bins if each.event in WAITS) <= traced_ns


def test_a_thread_that_is_born_at_the_very_end_has_not_waited_since_the_start(puppet):
    request, target = Request(None, stacks=True), find_target(puppet.pid, *[None] * 7, True, False)
    plan = trace_plan("faults", request, target, CountingOptions(wait_events=True))
    tracer = Tracer(plan, "puppet", [off_cpu_samples(request)])
    with closing(tracer.collector):
        tracer.start()
        tracer.stop()
        puppet.do("thread nap 2 end fork nap 2 end")
        part = tracer.take_part()
    assert len({each.thread for each in part.counts.threads}) == 3
    assert {each.thread for each in part.bins} <= {OLDER_THAN_SESSION | puppet.pid}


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
