"""How counts get to their rows without BPF, also on kernels that give no thread's own."""

import random
from datetime import UTC, datetime

import pytest

from ebpmu.features.unprivileged.attribution import apportioned, attributed
from ebpmu.features.unprivileged.events import in_user_mode
from ebpmu.model.counts import CpuTotals, EventColumn, EventInfo, Process, ThreadUsage, sum_usage
from ebpmu.model.grouping import Grouping, TopologyScope
from ebpmu.perf.probing import open_catalog
from ebpmu.results.counts import Counts, Schema
from ebpmu.results.row import Layout

PLACE, EMPTY = TopologyScope(None, None, None), (0,) * 6
LAYOUT = Layout([EventColumn(EventInfo("faults", "faults", "faults", None, None, None), (3,))])


def unattributed(process_of, total, by):
    threads = [
        ThreadUsage(tid, pid, tid, 0, tid, pid, "a", None, PLACE, True, False, (10, 1, 0, 0, 0, 0))
        for tid, pid in process_of.items()
    ]
    cpus = {
        PLACE: CpuTotals(sum_usage(EMPTY, (each.usage for each in threads)), (0, 0, 0, total, 99, 99), EMPTY)
    }
    processes = {pid: Process(pid, "a", None, True) for pid in process_of.values()}
    schema = Schema(LAYOUT, EMPTY, False, Grouping(by), regroup=False)
    return Counts(datetime.now(UTC), 1.0, {}, schema, threads, processes, cpus)


@pytest.mark.parametrize("by", ["process", "thread"])
def test_a_row_is_right_or_has_no_count_and_all_add_up(by):
    choose = random.Random(16)
    for _ in range(300):
        process_of = {tid: choose.randint(1, 3) for tid in range(1, choose.randint(2, 7))}
        truth = {tid: choose.randint(1, 1000) for tid in process_of}
        given = {tid: (count, 9, 9) for tid, count in truth.items() if choose.random() < 0.6}
        counts = attributed(unattributed(process_of, sum(truth.values()), by), given)
        rows = [row for row in counts.rows() if not row.overflow]
        unknown = 0
        for row in rows:
            own = [tid for tid, pid in process_of.items() if row.pid == pid and row.tid in (tid, None)]
            assert row.counts["faults"] in (sum(map(truth.get, own)), None)
            assert row.counts["faults"] or not given.keys() >= set(own)
            unknown += 0 if row.counts["faults"] else len(own)
        assert [row.counts["faults"] for row in rows].count(None) != 1
        assert sum(row.counts["faults"] or 0 for row in counts.rows()) == sum(truth.values())
        assert counts.totals == {"faults": sum(truth.values())}
        assert counts.lost.get("unread_threads", 0) == unknown


def test_the_rest_goes_to_no_row_if_another_thread_may_have_run():
    counts = attributed(unattributed({1: 1}, 50, "process"), {}, has_all_rows=False)
    assert {row.comm: row.counts["faults"] for row in counts.rows()} == {"a": None, "[overflow]": 50}


def test_apportioned_parts_add_up_and_keep_their_proportions():
    choose = random.Random(16)
    for _ in range(300):
        weights = [1, *(choose.choice([0, choose.randrange(10**9)]) for _ in range(choose.randrange(8)))]
        choose.shuffle(weights)
        parts = apportioned(total := choose.randrange(10**10), weights)
        assert sum(parts) == total
        assert parts == pytest.approx([total * each / sum(weights) for each in weights], abs=len(weights))


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("faults", "faults:u"),
        ("faults:u", "faults:u"),
        ("software/config=2/", "software/config=2/u"),
        ("faults/name=mine/", "mine:u"),
        ("task-clock", "task-clock"),
        ("cs", "cs"),
    ],
)
def test_a_name_says_when_only_user_mode_is_counted(typed, name):
    with open_catalog() as catalog:
        (event,) = map(in_user_mode, catalog.resolve(typed))
    assert (event.name, event.modifiers) == (name, "u" if name.endswith("u") else "")
