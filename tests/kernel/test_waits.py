"""Running, waiting for a CPU and blocked, against /proc/PID/schedstat and the length of the interval."""

import json
import os
import signal
import subprocess
import time
from collections import Counter
from contextlib import ExitStack
from operator import mul
from pathlib import Path

import pytest

import ebpmu
from ebpmu.counting.collector import Collector
from ebpmu.counting.plan import CountingOptions, make_plan
from ebpmu.features.waits import programs
from ebpmu.features.waits.state_argument import has_state_argument
from ebpmu.host.targets import find_target
from ebpmu.model.waits import BUCKET_ENDS_NS, ENDED_NS, FIRST_BUCKET
from tests import support
from tests.kernel.waiting import (
    CPU,
    about,
    blame,
    hidden_ns,
    life_ns,
    row_of,
    schedstat,
    spinner,
    spinners_at,
)
from tests.support import CPUS, real_losses, wait_until


@pytest.fixture(params=["with its state", "as before 5.18"])
def any_sched_switch(request, monkeypatch):
    if request.param != "with its state":
        monkeypatch.setattr(programs, "has_state_argument", lambda: False)


def waits_session(**options):
    return ebpmu.Session("faults", waits=True, **options)


def test_the_probe_agrees_with_the_kernels_release():
    release = tuple(int(part) for part in os.uname().release.split(".")[:2])
    assert has_state_argument() or release < (5, 18)


def test_two_spinners_agree_with_schedstat_after_they_have_exited(new_puppet, backend, any_sched_switch):
    pair = new_puppet(), new_puppet()
    for each in pair:
        each.do(f"cpu {CPU}")
    before = [schedstat(each.pid) for each in pair]
    with waits_session(pid=[each.pid for each in pair], backend=backend) as session:
        for each in pair:
            each.start("spin 150 quit")
        for each in pair:
            os.waitid(os.P_PID, each.pid, os.WEXITED | os.WNOWAIT)
        after = [schedstat(each.pid) for each in pair]
        interval = session.read()
    assert not real_losses(interval.lost)
    for puppet, other, old, new in zip(pair, reversed(pair), before, after, strict=True):
        row = row_of(interval, puppet.pid)
        assert row.exited
        assert row.waits.run_queue_ns == about(new[1] - old[1], interval)
        assert row.waits.run_queue_count == pytest.approx(
            new[2] - old[2], abs=2 + 2 * sum(interval.lost.values())
        )
        # One may get a start on the other. What is blamed by samples can be off by all of its length.
        spare_ns = row.waits.estimated_ns + hidden_ns(interval)
        assert 50e6 - spare_ns < blame(row)[other.pid] <= 1.01 * row_of(interval, other.pid).cpu_ns + spare_ns
        assert sum(row.waits.causes.values()) == row.waits.run_queue_ns
        assert sum(blame(row).values()) <= row.waits.run_queue_ns


def test_the_blame_follows_the_shares_of_the_cpu(new_puppet):
    spinners = spinners_at(new_puppet, 0, 0, 5)
    with waits_session() as session:
        new_puppet().do("sleep 400")
        interval = session.read()
    rows = [row_of(interval, pid) for pid in spinners]
    assert rows[2].cpu_ns < 0.6 * rows[0].cpu_ns + hidden_ns(interval)
    for row in rows:
        assert row.waits.blocked_ns <= hidden_ns(interval)
        for other in rows:
            if other is not row:
                assert blame(row)[other.pid] == about(
                    other.cpu_ns, interval, spare_ms=10 + row.waits.estimated_ns / 1e6
                )
        times = [each["ns"] for each in row.waits.delayed_by]
        assert times == sorted(times, reverse=True)


def _lives_match(intervals, pid, threads=1):
    """CPUs are flushed in turn, so one interval can be off by as long as the test is preempted."""
    lives = [life_ns(row_of(each, pid)) / threads for each in intervals]
    errors = sorted(abs(life - each.seconds * 1e9) for life, each in zip(lives, intervals, strict=True))
    assert errors[len(errors) // 2] < 300_000 + hidden_ns(*intervals) / len(intervals)
    assert sum(lives) == about(sum(each.seconds for each in intervals) * 1e9, *intervals, spare_ms=15)


def test_the_three_add_up_in_each_short_interval(new_puppet, any_sched_switch):
    """Nearly every cut finds one waiting, one running and one asleep."""
    napper, sleeper = new_puppet(), new_puppet()
    schedstat(sleeper.pid)
    napper.do(f"cpu {CPU}")
    napper.start("times 100000 nap 3 spin 1 sleep 7 end")
    pids = [*spinners_at(new_puppet, 0, 19), napper.pid, sleeper.pid]
    with waits_session(pid=pids) as session:
        intervals = [time.sleep(0.011) or session.read() for _ in range(30)]
    for pid in pids:
        _lives_match(intervals, pid)
    starved = [row_of(each, pids[1]).waits for each in intervals]
    assert sum(each.blocked_ns for each in starved) <= 20e6 * sum(bool(each.lost) for each in intervals)
    assert all(
        row_of(each, sleeper.pid).waits.blocked_ns == pytest.approx(each.seconds * 1e9, abs=2)
        for each in intervals
    )


@pytest.mark.skipif(len(CPUS) < 2, reason="it takes two CPUs to migrate")
def test_a_task_that_is_moved_while_it_waits_blames_each_cpus_holder(new_puppet):
    holders = [new_puppet(), new_puppet()]
    for each, cpu in zip(holders, (CPUS[0], CPU), strict=True):
        each.do(f"cpu {cpu}")
        each.start("forever")
    moved = new_puppet("chrt", "--idle", "0")
    before = schedstat(moved.pid)
    with waits_session(pid=moved.pid) as session:
        moved.start("forever")
        intervals = []
        for turn in range(30):
            os.sched_setaffinity(moved.pid, {(CPUS[0], CPU)[turn % 2]})
            time.sleep(0.01)
            intervals += [session.read()] if turn % 3 == 0 else []
        os.kill(moved.pid, signal.SIGSTOP)
        after = schedstat(moved.pid)
        intervals.append(session.read())
    _lives_match(intervals, moved.pid)
    rows = [row_of(each, moved.pid) for each in intervals]
    assert sum(row.waits.run_queue_ns for row in rows) == about(after[1] - before[1], *intervals)
    blamed = sum((Counter(blame(row)) for row in rows), Counter())
    assert min(blamed[each.pid] for each in holders) > 20e6
    unknown_ns = sum(row.waits.causes["unknown"] for row in rows)
    assert unknown_ns < 0.2 * (after[1] - before[1]) + 2 * hidden_ns(*intervals)


def test_a_task_that_never_gets_the_cpu_waits_all_the_time(new_puppet):
    """It has not run since the start, so BPF cannot name it."""
    starved, hog = new_puppet(), new_puppet()
    starved.do(f"cpu {CPU}")
    os.sched_setscheduler(starved.pid, os.SCHED_FIFO, os.sched_param(1))
    hog.do(f"cpu {CPU}")
    os.sched_setscheduler(hog.pid, os.SCHED_FIFO, os.sched_param(2))
    with ExitStack() as stack:
        stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
        os.sched_setaffinity(0, {CPUS[0]})
        stack.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(3))
        session = stack.enter_context(waits_session(pid=starved.pid))
        stack.callback(os.kill, hog.pid, signal.SIGKILL)
        hog.start("spin 900")
        wait_until(lambda: ") R " in Path(f"/proc/{hog.pid}/stat").read_text())
        starved.start("spin 1")
        time.sleep(0.05)
        session.read()
        time.sleep(0.05)
        interval = session.read()
    (row,) = interval.rows()
    assert (row.pid, row.cpu_ns, row.waits.blocked_ns) == (starved.pid, 0, 0)
    assert row.waits.run_queue_ns == pytest.approx(interval.seconds * 1e9, abs=2)
    assert row.waits.delayed_by[0]["pid"] == hog.pid


def test_sleeping_threads_count_in_every_grouping_and_keep_their_rows(puppet, new_cgroup):
    cgroup = new_cgroup("sleepers")
    cgroup.add(puppet.pid)
    tids = puppet.do("times 3 side sleep 1000000 end end")
    for tid in tids:
        wait_until(lambda tid=tid: "nanosleep" in Path(f"/proc/{tid}/wchan").read_text())
    for target in (
        {},
        {"pid": puppet.pid},
        {"cgroup": cgroup.path},
        {"comm": "puppet", "cgroup": cgroup.path},
    ):
        with waits_session(**target) as session:
            time.sleep(0.02)
            session.collect()
            puppet.do("spin 2")
            schedstat(puppet.pid)
            interval = session.read()
        for by in ("process", "cgroup"):
            (row,) = (each for each in interval.rows(by) if each.cgroup == cgroup.path)
            assert life_ns(row) == about(4 * interval.seconds * 1e9, interval, rel=0)
        # On a whole machine a thread needs to run to have a row of its own.
        own = [row.tid for row in interval.rows("thread") if row.pid == puppet.pid]
        assert sorted(own) == sorted([puppet.pid, *(tids if target else ())])


def test_a_short_life_is_whole(puppet):
    with waits_session(pid=puppet.pid) as session:
        began = time.monotonic_ns()
        (child,) = puppet.do("fork spin 2 sleep 30 end")
        length_ns = time.monotonic_ns() - began
        interval, later = session.read(), session.read()
    row = row_of(interval, child)
    assert row.exited
    assert row.waits.blocked_ns + hidden_ns(interval) > 29e6 and life_ns(row) + hidden_ns(interval) > 31e6
    assert life_ns(row) < length_ns + 1e6 + hidden_ns(interval)
    assert all(each.waits.blocked_ns == 0 for each in later.rows() if each.pid == child)


def test_own_threads_containers_and_the_host_are_told_apart(new_puppet, node):
    victim, neighbour = node.container("shop/web", "app"), node.container("batch/job", "work")
    spinner(new_puppet, steps=f"cgroup {victim.folder} side forever end")
    spinner(new_puppet, steps=f"cgroup {neighbour.folder}")
    daemon = spinner(new_puppet, steps="name daemon")
    for options in ({"by": "container"}, {"pod": "shop/web"}):
        with waits_session(**options) as session:
            new_puppet().do("sleep 300")
            interval = session.read()
        (row,) = (each for each in interval.rows("container") if each.pod == "web")
        causes, blamed = row.waits.causes, blame(row, "container")
        # Each thread waits while the other runs.
        assert causes["self"] == about(row.cpu_ns, interval, spare_ms=10 + row.waits.estimated_ns / 1e6)
        assert (blamed["[host]"], sum(blamed.values())) == (
            causes["host"],
            causes["host"] + causes["container"],
        )
        assert min(blamed["work"], blamed["[host]"]) > 10e6
        assert {
            "namespace": "batch",
            "pod": "job",
            "container": "work",
            "ns": blamed["work"],
        } in row.waits.delayed_by
    first, second = interval.rows("thread")
    assert blame(first, "tid")[second.tid] == first.waits.causes["self"]
    (bystander,) = (
        each for each in interval.rows("process")[0].waits.delayed_by if each["pid"] == daemon.pid
    )
    assert (bystander["comm"], bystander["exited"]) == ("daemon", False)


def test_a_neighbour_that_switches_all_the_time_is_blamed_by_samples(new_puppet):
    """A wait then spans thousands of turns, far more than a CPU remembers."""
    victim, pair = spinner(new_puppet), new_puppet()
    pair.do(f"cpu {CPU} name ping-pong")
    pair.start("turns 1000000000 0 0")
    with waits_session() as session:
        new_puppet().do("sleep 500")
        interval = session.read()
    row, (players,) = (
        row_of(interval, victim.pid),
        (each for each in interval.rows("comm") if each.comm == "ping-pong"),
    )
    blamed = sum(each["ns"] for each in row.waits.delayed_by if each["comm"] == "ping-pong")
    assert row.waits.estimated_ns > 0.5 * players.cpu_ns
    # These are five standard deviations, if a sample stands for up to 3 ms.
    noise_ms = 2.5 * (3 * row.waits.estimated_ns / 1e6) ** 0.5
    assert blamed == about(players.cpu_ns, interval, spare_ms=10 + noise_ms)


def test_a_crowd_of_short_lived_neighbours_is_named(new_puppet):
    victim, forker = spinner(new_puppet), new_puppet()
    forker.do(f"cpu {CPU}")
    with waits_session(pid=victim.pid) as session:
        children = forker.do("times 20 fork name brief spin 1 end end")
        interval = session.read()
    brief = [each for each in interval.rows()[0].waits.delayed_by if each["comm"] == "brief"]
    assert {each["pid"] for each in brief} <= set(children)
    # A child's millisecond can lie between two samples.
    assert (
        len(brief)
        >= 20 - interval.lost.get("missed_switches", 0) - interval.rows()[0].waits.estimated_ns / 1e6
    )
    assert all(each["exited"] for each in brief)


def test_the_percentiles_are_those_of_the_waits(new_puppet):
    rival, waiter = spinner(new_puppet), new_puppet()
    waiter.do(f"cpu {CPU}")
    with waits_session(pid=waiter.pid) as session:
        waiter.do("spin 100")
        rival.kill()
        schedstat(waiter.pid)
        (row,) = session.read().rows()
    waits = row.waits
    mean_ns = waits.run_queue_ns / waits.run_queue_count
    assert waits.run_queue_p50_ns <= min(waits.run_queue_p99_ns, 3 * mean_ns)
    # Behind a spinner it waits for whole slices.
    assert 200_000 < waits.run_queue_p99_ns <= waits.run_queue_ns


def test_each_wait_is_in_the_bucket_of_its_length(new_puppet):
    spinner(new_puppet)
    parent = new_puppet()
    target = find_target(parent.pid, *[None] * 7, True, False)
    with Collector(make_plan("faults", target, CountingOptions(waits=True))) as collector:
        parent.do(f"times 100 thread end end cpu {CPU} times 30 thread end end")
        sums = [each.waits for each in collector.read().threads if each.waits]
    assert len(sums) > 130
    for each in sums:
        least, most = (
            sum(map(mul, each[FIRST_BUCKET:], ends)) for ends in ((0, *BUCKET_ENDS_NS), BUCKET_ENDS_NS)
        )
        assert least <= each[ENDED_NS] <= most


@pytest.mark.parametrize("options", [{"by": "cpu"}, {"by": "process,cpu"}, {"cpus": CPU}])
def test_a_wait_belongs_to_the_cpu_that_it_was_for(new_puppet, options):
    pair = [spinner(new_puppet).pid for _ in range(2)]
    elsewhere = new_puppet()
    elsewhere.do(f"cpu {CPUS[0]}")
    with waits_session(pid=[*pair, elsewhere.pid], **options) as session:
        elsewhere.do("sleep 100")
        interval = session.read()
    rows = [row for row in interval.rows() if row.cpu in (CPU, None)]
    threads = 2 if len(CPUS) > 1 else 3
    assert sum(map(life_ns, rows)) == about(threads * interval.seconds * 1e9, interval, spare_ms=20)
    assert sum(row.waits.run_queue_ns for row in rows) > 0.7 * interval.seconds * 1e9 - hidden_ns(interval)


def test_waits_from_the_time_when_a_thread_was_no_target_are_not_reported(new_puppet):
    spinner(new_puppet)
    waiter = new_puppet()
    waiter.do(f"cpu {CPU}")
    with waits_session(pid=waiter.pid, comm="wanted") as session:
        waiter.do("spin 50")
        began = time.monotonic_ns()
        waiter.do("name wanted spin 20 name other")
        length_ns = time.monotonic_ns() - began
        waiter.do("spin 50")
        interval = session.read()
        assert session.read().rows() == []
    (row,) = interval.rows()
    assert 0 < row.waits.run_queue_ns < life_ns(row) < length_ns + hidden_ns(interval)


def test_full_maps_are_counted_and_mark_the_waits(puppet, room_for_tasks):
    with waits_session(pid=puppet.pid, max_threads=4) as session:
        puppet.do("times 20 thread spin 1 end end")
        interval = session.read()
    assert interval.lost["waits_map_full"] >= 16
    assert not row_of(interval, puppet.pid).waits.complete


def test_threads_whose_last_records_were_lost_do_not_sleep_for_ever(puppet, new_fifo, room_for_tasks):
    gate = new_fifo("gate")
    tids = puppet.do(f"times 30 side await {gate} end end")
    with waits_session(pid=puppet.pid, max_threads=8) as session:
        with gate.open("wb", buffering=0) as pipe:
            pipe.write(bytes(len(tids)))
            wait_until(lambda: os.listdir(f"/proc/{puppet.pid}/task") == [str(puppet.pid)])
        assert session.read().lost["waits_map_full"]
        session.read()
        assert [row.tid for row in session.read().rows("thread")] == [puppet.pid]


def test_threads_that_are_born_while_it_starts_are_counted_once(puppet):
    puppet.start("times 400 side sleep 1000000 end sleep 2 end")
    with waits_session(pid=puppet.pid) as session:
        tids = puppet.wait()
        for tid in tids[-10:]:
            schedstat(tid)
        hidden = session.read().lost.get("missed_switches", 0)
        rows = session.read().rows("thread")
    assert len({row.tid for row in rows}) == len(rows)
    # A thread whose only switch was hidden is never seen.
    assert len({puppet.pid, *tids} ^ {row.tid for row in rows}) <= hidden


def test_a_sleeper_that_leaves_the_target_in_its_first_slice_is_forgotten(puppet):
    puppet.do("name wanted")
    schedstat(puppet.pid)
    with waits_session(pid=puppet.pid, comm="wanted") as session:
        assert [row.pid for row in session.read().rows()] == [puppet.pid]
        puppet.do("name other")
        schedstat(puppet.pid)
        session.read()
        assert session.read().rows() == []


@pytest.mark.skipif(len(CPUS) < 2, reason="it takes two CPUs to migrate")
def test_a_sleep_belongs_to_the_cpu_that_the_task_has_left(puppet):
    with waits_session(pid=puppet.pid, by="process,cpu") as session:
        puppet.do(f"cpu {CPUS[0]}")
        schedstat(puppet.pid)
        os.sched_setaffinity(puppet.pid, {CPU})
        time.sleep(0.1)
        puppet.do("spin 1")
        interval = session.read()
    rows = {row.cpu: row for row in interval.rows()}
    assert rows[CPUS[0]].waits.blocked_ns >= 99e6 - hidden_ns(interval)


@pytest.mark.skipif(len(CPUS) < 2, reason="it takes two CPUs to migrate")
def test_the_exporter_charges_a_moved_tasks_wait_once(new_puppet, new_cgroup, any_sched_switch):
    cgroup, (_, moved) = new_cgroup("moved"), spinners_at(new_puppet, 0, 10)
    new_puppet().start(f"cpu {CPUS[0]} forever")
    cgroup.add(moved)
    target = find_target(None, None, None, None, cgroup.path, None, None, None, True, False)
    with Collector(
        make_plan("faults", target, CountingOptions("cgroup", waits=True, names_tasks=False))
    ) as collector:
        for turn in range(30):
            os.sched_setaffinity(moved, {(CPUS[0], CPU)[turn % 2]})
            time.sleep(0.005)
            collector.collect()
            time.sleep(0.005)
        counts = collector.read()
    (row,) = counts.rows()
    # Its first wait may have begun earlier, and its last may be booked later.
    assert 0 < row.cpu_ns + row.waits.run_queue_ns < counts.seconds * 1e9 * 1.02 + 50e6


def test_io_delay_is_there_or_a_note_says_why(puppet):
    with waits_session(pid=puppet.pid) as session:
        puppet.do("spin 1")
        (row,) = session.read().rows()
    io_is_accounted = Path("/proc/sys/kernel/task_delayacct").read_text() == "1\n"
    assert (row.waits.io_ns, row.waits.complete) == (0 if io_is_accounted else None, True)
    assert any("task_delayacct" in note for note in session.notes) != io_is_accounted


def test_counts_that_are_put_back_keep_their_waits(new_puppet):
    tasks = [spinner(new_puppet), spinner(new_puppet), new_puppet()]
    target = find_target([each.pid for each in tasks], *[None] * 7, True, False)
    with Collector(make_plan("faults", target, CountingOptions(waits=True))) as collector:
        time.sleep(0.1)
        collector.put_back(first := collector.read())
        both = collector.read()
    rows, earlier = ({row.pid: row.waits for row in each.rows()} for each in (both, first))
    assert rows[tasks[2].pid].blocked_ns == pytest.approx(both.seconds * 1e9, abs=10)
    assert rows[tasks[0].pid].holders[0][1] >= earlier[tasks[0].pid].holders[0][1] > 0


def test_top_shows_waits(puppet):
    puppet.start("forever")
    arguments = ("top", "--waits", "-p", puppet.pid, "-i", 0.1, "-n", 1)
    assert {"RUNQ%", "IOWAIT%"} <= set(support.ebpmu(*arguments).stdout.split())
    (row,) = json.loads(support.ebpmu(*arguments, "--json").stdout)["rows"]
    assert row["waits"].keys() >= {
        "run_queue_ns",
        "io_ns",
        "complete",
        "blocked_ns",
        "throttled_ns",
        "delayed_by",
    }


def test_in_a_pid_namespace_a_sleeper_has_one_row_with_its_id_there(program):
    top = f"{support.EBPMU} top --waits -H --json -e faults -i 0.2 -n 2"
    script = f"{program} side sleep 1000000 end sleep 100000 & {top} -p $!"
    prefix = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
    last = json.loads(subprocess.check_output([*prefix, "sh", "-c", script], text=True).splitlines()[-1])
    assert [(row["pid"], row["waits"]["blocked_ns"]) for row in last["rows"]] == [
        (2, pytest.approx(last["seconds"] * 1e9, abs=2))
    ] * 2
