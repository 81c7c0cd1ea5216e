"""A task that its CPU quota holds back, against cpu.stat. The arm64 guest does the same on cgroup v2."""

import time
from pathlib import Path

import pytest

import ebpmu
from tests.cgroups import quota_maker
from tests.kernel.waiting import CPU, blame, hidden_ns, row_of, schedstat, spinner
from tests.support import wait_until


@pytest.fixture
def new_quota():
    with quota_maker() as make:
        yield make


@pytest.mark.parametrize("has_neighbour", [False, True])
@pytest.mark.parametrize("drain_seconds", [0.007, 0.23])
def test_a_throttled_task_agrees_with_cpu_stat_and_blames_nobody(
    new_quota, new_puppet, has_neighbour, drain_seconds
):
    pod = new_quota("pod")
    pod.limit(4, period_ms=40)
    container, puppet = new_quota("container", pod), new_puppet()
    puppet.do(f"cpu {CPU}")
    container.add(puppet.pid)
    if has_neighbour:
        spinner(new_puppet)
    with ebpmu.Session("faults", pid=puppet.pid, waits=True) as session:
        puppet.start("forever")
        while pod.throttled_ns() < 50e6:
            time.sleep(drain_seconds)
            session.read()
        start_ns, _, later_start_ns = pod.throttled_ns(), session.read(), pod.throttled_ns()
        while pod.throttled_ns() < later_start_ns + 600e6:
            time.sleep(drain_seconds)
            session.collect()
        end_ns, interval, later_end_ns = pod.throttled_ns(), session.read(), pod.throttled_ns()
    (row,) = interval.rows()
    # A stretch can be open at either end, and cpu.stat books it whole.
    spare_ns = 110e6 + 2 * hidden_ns(interval)
    assert end_ns - later_start_ns - spare_ns < row.waits.throttled_ns < later_end_ns - start_ns + spare_ns
    assert row.waits.delayed_by == []
    assert sum(row.waits.causes.values()) == row.waits.run_queue_ns


def test_the_first_throttling_blames_nobody_before_cpu_stat_tells_of_it(new_quota, new_puppet):
    quota, puppet, neighbour = new_quota("pod"), new_puppet(), spinner(new_puppet)
    puppet.do(f"cpu {CPU}")
    with ebpmu.Session("faults", pid=puppet.pid, waits=True) as session:
        quota.limit(2, period_ms=1000)
        quota.add(puppet.pid)
        used = schedstat(puppet.pid)[0] / 1e9
        puppet.start("forever")
        wait_until(
            lambda: int(Path(f"/proc/{puppet.pid}/schedstat").read_text().split()[0]) / 1e9 > used + 0.002
        )
        time.sleep(0.05)  # it is throttled at the next tick
        session.read()
        time.sleep(0.1)
        interval = session.read()
        quota.limit(1000)
    (row,) = interval.rows()
    assert row.waits.run_queue_ns > 50e6 - hidden_ns(interval)
    # It may have been let go for a moment, if the period has just ended.
    assert blame(row).get(neighbour.pid, 0) < 20e6


def test_a_quota_that_is_not_used_up_excuses_nobody(new_quota, new_puppet):
    quota, puppet, neighbour = new_quota("pod"), new_puppet(), spinner(new_puppet)
    quota.limit(200)
    puppet.do(f"cpu {CPU}")
    quota.add(puppet.pid)
    with ebpmu.Session("faults", waits=True) as session:
        puppet.do("spin 150")
        schedstat(puppet.pid)
        interval = session.read()
    row = row_of(interval, puppet.pid)
    assert (row.waits.throttled_ns, quota.throttled_ns()) == (0, 0)
    assert blame(row)[neighbour.pid] > 20e6


def test_throttling_from_while_the_target_slept_explains_nothing(new_quota, new_puppet):
    quota, target, sibling, neighbour = new_quota("pod"), new_puppet(), new_puppet(), spinner(new_puppet)
    quota.limit(2, period_ms=20)
    for each in target, sibling:
        each.do(f"cpu {CPU}")
        quota.add(each.pid)
    with ebpmu.Session("faults", pid=target.pid, waits=True) as session:
        sibling.do("spin 20")
        quota.limit(1000, period_ms=20)
        for _ in range(3):
            time.sleep(0.03)
            session.read()
        target.do("spin 100")
        (row,) = session.read().rows()
    assert quota.throttled_ns() > 0 == row.waits.throttled_ns
    assert blame(row)[neighbour.pid] > 0


def test_a_task_that_joins_a_used_quota_later_is_throttled_from_the_start(new_quota, new_puppet):
    quota, earlier, puppet = new_quota("pod"), new_puppet(), new_puppet()
    quota.limit(2, period_ms=20)
    quota.add(earlier.pid)
    earlier.do("spin 10")
    with ebpmu.Session("faults", pid=puppet.pid, waits=True) as session:
        for _ in range(3):
            time.sleep(0.03)
            session.read()
        before_ns = quota.throttled_ns()
        quota.add(puppet.pid)
        puppet.do(f"cpu {CPU} spin 30")
        grown_ns, interval = quota.throttled_ns() - before_ns, session.read()
    (row,) = interval.rows()
    assert row.waits.throttled_ns > 0.5 * grown_ns - hidden_ns(interval)
    assert row.waits.causes["idle"] == 0
