"""The arithmetic of waits: percentiles, the sum of delays, and the reading of CPU quotas."""

import random
import shutil
from bisect import bisect_right
from collections import Counter

import pytest

from ebpmu.bpf import abi
from ebpmu.features.waits import quotas, records
from ebpmu.host.mounts import Mount
from ebpmu.model import waits
from ebpmu.model.counts import Container, Task
from ebpmu.model.grouping import TopologyScope
from ebpmu.model.waits import BUCKET_ENDS_NS, NO_WAITS
from ebpmu.results import delays_sum
from ebpmu.results.delays_sum import DelaysSum
from ebpmu.results.waits import RowWaits
from tests.support import write_files

MS = 10**6


def test_the_sums_have_the_order_of_the_c_struct():
    names = "run_queue_ns", "blocked_ns", "own_ns", "idle_ns", "throttled_ns", "estimated_ns", "ended_ns"
    for name in names:
        assert getattr(abi.wait_sums, name).offset == 8 * getattr(waits, name.upper())
    assert records.RECORD_SUMS.unpack(bytes(abi.wait_record.SIZE)) == NO_WAITS


def _row_with(lengths):
    sums = list(NO_WAITS)
    sums[waits.ENDED_NS] = sum(lengths)
    for length in lengths:
        sums[waits.FIRST_BUCKET + bisect_right(BUCKET_ENDS_NS, length)] += 1
    return RowWaits(tuple(sums))


@pytest.mark.parametrize("seed", range(30))
def test_a_percentile_is_in_the_bucket_of_the_true_one(seed):
    chance = random.Random(seed)
    lengths = sorted(round(10 ** chance.uniform(2, 9.5)) for _ in range(chance.choice((2, 7, 100, 3000))))
    for percent in (50, 99):
        bucket = bisect_right(BUCKET_ENDS_NS, lengths[-(-len(lengths) * percent // 100) - 1])
        assert (
            (0, *BUCKET_ENDS_NS)[bucket]
            <= _row_with(lengths).percentile_ns(percent)
            <= BUCKET_ENDS_NS[bucket]
        )


def test_percentiles_of_no_wait_one_wait_and_endless_ones():
    assert _row_with([]).percentile_ns(50) is None
    assert _row_with([12345]).percentile_ns(99) == 12345
    assert _row_with([10**11] * 2).percentile_ns(99) == BUCKET_ENDS_NS[-1]


def _task(serial, container=None):
    return Task(
        serial,
        serial,
        serial,
        serial,
        "task",
        "/pod" if container else "/",
        TopologyScope(None, None, 0),
        container,
    )


def test_too_many_pairs_leave_the_largest_and_are_counted(monkeypatch):
    monkeypatch.setattr(delays_sum, "MOST_PAIRS", 10)
    total = DelaysSum(lost := Counter())
    for holder in range(2, 100):
        total.add({(_task(0), _task(1)): 50, (_task(0), _task(holder)): holder})
    assert len(total.pairs) <= 10
    assert total.pairs[_task(0), _task(1)] == 98 * 50
    assert lost["delays_map_full"] + len(total.pairs) == 99


def test_delays_follow_merged_tasks_and_late_names():
    unnamed, named = Container(None, None, "a" * 12, "a" * 64), Container("shop", "web", "app", "a" * 64)
    total = DelaysSum(Counter())
    total.add({(_task(1), _task(holder, unnamed)): 10 for holder in (2, 3)})
    total.merge({2: 9, 3: 9}, {2: 8, 3: 8})
    total.name_containers(lambda paths: dict.fromkeys(paths, named))
    (((waiter, holder), ns),) = total.pairs.items()
    assert (waiter.thread, holder.thread, holder.process, holder.pid, holder.container, ns) == (
        1,
        9,
        8,
        None,
        named,
        20,
    )
    assert waiter.container is None


class Tree:
    """A made-up cgroup v2 tree with a pod that has a quota, and a container in it."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.now_ns = folder, 10**15
        write_files(folder, {"cgroup.controllers": "cpu memory\n", "cpu.stat": "usage_usec 1\n"})
        write_files(folder, {"pod/app/cpu.stat": "nr_periods 0\n", "pod/cpu.max": "20000 100000\n"})
        self.throttle(throttles=7, ms=700)
        monkeypatch.setattr(quotas.cgroups, "has_v1_controller", lambda _: False)
        monkeypatch.setattr(quotas.cgroups, "find_tree", lambda: Mount("/", str(folder)))
        monkeypatch.setattr(quotas.time, "monotonic_ns", lambda: self.now_ns)
        self.quotas = quotas.Quotas()

    def throttle(self, throttles, ms):
        stat = f"usage_usec 5\nnr_periods 99\nnr_throttled {throttles}\nthrottled_usec {1000 * ms}\n"
        (self.folder / "pod/cpu.stat").write_text(stat)

    def drain(self):
        self.now_ns += 500 * MS
        self.quotas.begin_drain(self.now_ns)
        return [each for each in self.quotas.above("/pod/app", 1) if each.is_throttled]


@pytest.fixture
def tree(tmp_path, monkeypatch):
    return Tree(tmp_path, monkeypatch)


def test_a_pod_is_throttled_from_when_cpu_stat_grows_until_a_drain_later(tree):
    assert tree.drain() == []
    tree.throttle(throttles=8, ms=760)
    assert quotas.claim(tree.drain(), ended_ns=80 * MS, open_ns=0) == 60 * MS
    assert quotas.claim(tree.drain(), ended_ns=80 * MS, open_ns=0) == 0
    assert tree.drain() == []


def test_an_open_wait_is_not_claimed_again_when_cpu_stat_books_it(tree):
    tree.throttle(throttles=8, ms=760)
    assert quotas.claim(tree.drain(), ended_ns=80 * MS, open_ns=25 * MS) == 85 * MS
    tree.throttle(throttles=9, ms=820)
    assert quotas.claim(tree.drain(), ended_ns=55 * MS, open_ns=0) == 35 * MS


def test_a_cgroup_that_is_made_anew_starts_at_zero(tree):
    tree.throttle(throttles=1, ms=30)
    assert quotas.claim(tree.drain(), ended_ns=80 * MS, open_ns=0) == 30 * MS


def test_a_cgroup_that_is_gone_may_have_been_throttled(tree):
    shutil.rmtree(tree.folder / "pod")
    assert (unknown := tree.drain())
    assert quotas.claim(unknown, ended_ns=80 * MS, open_ns=0) == 0
