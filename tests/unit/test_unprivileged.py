"""How counts get to their rows without BPF, also on kernels that give no thread's own."""

import random
from datetime import UTC, datetime

import pytest

from ebpmu.analysis.filters.events import of_events
from ebpmu.errors import UnavailableError, UsageError, as_our_errors
from ebpmu.features.unprivileged.attribution import apportioned, attributed
from ebpmu.features.unprivileged.counters import core_type_readings
from ebpmu.features.unprivileged.events import in_user_mode
from ebpmu.model.counts import CpuTotals, EventColumn, EventInfo, Process, ThreadUsage, sum_usage
from ebpmu.model.grouping import Grouping, TopologyScope
from ebpmu.perf.perf_event import Reading
from ebpmu.perf.probing import open_catalog
from ebpmu.results.counts import Counts, Schema
from ebpmu.results.row import Layout
from ebpmu.symbols.children.group import ChildGroup
from tests.unit.profiles import profile_of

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


@pytest.mark.parametrize(
    ("counters", "clocks", "expected"),
    [
        ([[(60, 60)], [(0, 0)]], [100, 0], [(60, 100, 60), (0, 0, 0)]),
        ([[(20, 10), (40, 20)], [(5, 10)]], [60, 40], [(60, 60, 30), (5, 40, 10)]),
        ([[(30, 30)], []], [60, 40], [(30, 60, 30), (0, 40, 0)]),
        ([[(7, 60)], [(3, 40)]], [61, 42], [(7, 60, 60), (3, 40, 40)]),
        ([[(0, 0)]], [0], [(0, 100, 0)]),
    ],
)
def test_each_core_type_is_scaled_by_the_time_spent_on_it(counters, clocks, expected):
    readings = [[Reading(count, 100, running_ns) for count, running_ns in own] for own in counters]
    assert core_type_readings(readings, [[Reading(ns, 100, ns)] for ns in clocks], 100) == expected


def test_a_bare_name_finds_the_one_event_that_has_it_with_modifiers():
    names = "page-faults:u", "cycles:u", "cycles:k", "branches", "branches:u"
    profile = profile_of(*((["f"], 1, {"event": name}) for name in names))
    for typed, name in (("Page_Faults", "page-faults:u"), ("branches", "branches")):
        assert [each.event for each in of_events(profile, [typed]).bins] == [name]
    for typed in ("cycles", "page-faults:k"):
        with pytest.raises(UsageError, match="it has page-faults:u, cycles:u, cycles:k"):
            of_events(profile, [typed])


def test_a_python_that_cannot_be_run_is_named(tmp_path, monkeypatch):
    (python := tmp_path / "python").touch()
    monkeypatch.setattr("sys.executable", str(python))
    with pytest.raises(UnavailableError, match=f"^this user cannot run {python}, with"), as_our_errors():
        ChildGroup().start("unwind_rules.py")
