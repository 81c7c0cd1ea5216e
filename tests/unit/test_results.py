"""Scaling, ratios and their display, on given counts."""

import random
from dataclasses import replace
from datetime import UTC, datetime
from fractions import Fraction

import pytest

import ebpmu
from ebpmu.exporters.text.formatting import sparkline
from ebpmu.exporters.text.stat import stat_table, table_cells
from ebpmu.model.counts import CpuTotals, EventColumn, EventInfo
from ebpmu.model.grouping import Grouping, TopologyScope
from ebpmu.model.losses import Loss
from ebpmu.results.columns import columns_of, sort_column, sorted_rows
from ebpmu.results.counts import Counts, Schema
from ebpmu.results.row import Layout, RowData
from ebpmu.results.scaling import count_at
from ebpmu.ui.drawing import screen_lines
from ebpmu.ui.keys import decode_keys
from ebpmu.ui.state import View
from ebpmu.ui.units import short_number
from tests.support import ROOT
from tests.unit.intervals import CPU, SECOND, interval_of

DEFAULTS = ["cycles", "instructions", "LLC_REFERENCES", "LLC_MISSES"]
DEFAULT_COUNTS = [(2_000_000_000, 1), (3_000_000_000, 1), (60_000_000, 1), (15_000_000, 1)]


def test_ratios_appear_with_their_inputs():
    (row,) = interval_of(
        [*DEFAULTS, "branches", "branch-misses"], a=[*DEFAULT_COUNTS, (400, 1), (10, 1)]
    ).rows()
    assert row.metrics == {"ipc": 1.5, "llc_miss_rate": 0.25, "llc_mpki": 5.0, "branch_miss_rate": 0.025}


def test_ratios_never_mix_privilege_levels_or_divide_by_nothing():
    names = ["instructions:u", "cycles", "cycles:u", "branches", "branch-misses"]
    (row,) = interval_of(names, a=[(30, 1), (99, 1), (10, 1), (0, 1), (0, 1)]).rows()
    assert row.metrics == {"ipc:u": 3.0, "branch_miss_rate": None}


def test_estimates_are_marked_and_unseen_rows_are_unknown():
    interval = interval_of(["cycles", "instructions"], half=[(500, 0.5), (500, 1)], unseen=[(0, 0), (0, 1)])
    half, unseen = interval.rows()
    assert (half.counts["cycles"], half.coverage["cycles"]) == (1000, 0.5)
    assert (unseen.counts, unseen.metrics) == ({"cycles": None, "instructions": 0}, {"ipc": None})
    lines = stat_table([interval], None, 0).splitlines()
    assert [line.split()[-4:] for line in lines[1:3]] == [
        ["~1,000", "500", "~0.50", "half"],
        ["n/a", "0", "n/a", "unseen"],
    ]
    assert lines[-1] == "~ cycles is estimated from 25.0% of the time"
    column = sort_column(columns_of(interval.schema), " Cycles ")
    assert [sorted_rows([unseen, half], column, reverse)[0] for reverse in (False, True)] == [half, half]


def test_core_types_are_scaled_apart_and_ratios_use_only_those_that_saw_both_sides():
    names = ["cycles", "instructions"]
    columns = [
        EventColumn(EventInfo(name, name, name, None, None, None), (3 + 3 * slot, 9 + 3 * slot))
        for slot, name in enumerate(names)
    ]
    big = (1000, 100, 50, 6000, 100, 100)  # cycles were seen for half of the time
    (unseen, seen) = (
        RowData(Layout(columns), (1000, 1, 0, *big, cycles, 900, running, 70, 900, 900))
        for cycles, running in ((0, 0), (10, 90))
    )
    assert (unseen.counts, unseen.coverage["cycles"], unseen.metrics) == (
        {"cycles": 2000, "instructions": 6070},
        0.05,
        {"ipc": 3},
    )
    assert seen.counts["cycles"] == 2000 + 100


@pytest.mark.parametrize(
    ("big_ns", "small_ns", "words"),
    [
        (300, 200, "is estimated from 50.0% of the time"),
        (600, 0, "leaves out the 40.0% of the time on cores that did not count it"),
        (150, 0, "is estimated from 15.0% of the time, and leaves out the 40.0% of the time on cores that"),
    ],
)
def test_the_footer_tells_an_estimate_from_a_partial_sum(big_ns, small_ns, words):
    layout = Layout([EventColumn(EventInfo("r1", "r1", "r1", None, None, None), (3, 6))])
    usage, empty = (1000, 1, 0, 50, 600, big_ns, 0, 400, small_ns), (0,) * 9
    scope, cpus = Schema(layout, empty, False, Grouping("process")), {CPU: CpuTotals(usage, empty, empty)}
    interval = Counts(datetime.now(UTC), 1.0, {}, scope, [], {}, cpus)
    assert stat_table([interval], None, 0).splitlines()[-1].startswith(f"~ r1 {words}")


@pytest.mark.parametrize(
    ("positions", "cause"), [((6,), ""), ((3, 6), "perhaps only another core type has it; if not, ")]
)
def test_an_event_that_was_never_counted_may_be_of_another_core_type(positions, cause):
    layout = Layout([EventColumn(EventInfo("r1", "r1", "r1", None, None, None), positions)])
    usage, empty = (1000, 1, 0, 0, 0, 0, 0, 1000, 0), (0,) * 9
    scope, cpus = Schema(layout, empty, False, Grouping("process")), {CPU: CpuTotals(usage, empty, empty)}
    assert Counts(datetime.now(UTC), 1.0, {}, scope, [], {}, cpus).warnings == (
        f"r1 was never on a counter where the target ran; {cause}count fewer events, or stop other profilers",
    )


@pytest.mark.parametrize(
    ("cycles", "is_flagged"),
    [(0, True), (5000, True), (400_000_000, False), (5 * SECOND, False), (1 << 47, True)],
)
def test_counts_that_are_implausible_for_the_cpu_time_are_flagged(cycles, is_flagged):
    warnings = interval_of(["cycles", "cycles:u"], a=[(cycles, 1), (0, 1)]).warnings
    assert ["in 1,000 ms of CPU time is implausible" in warning for warning in warnings] == [
        True
    ] * is_flagged


@pytest.mark.parametrize(
    ("name", "reading", "is_flagged"),
    [
        ("LLC_REFERENCES", (0, 1), True),
        ("branches", (0, 0.5), True),
        ("LLC_REFERENCES", (1, 1), False),
        ("LLC_REFERENCES", (0, 0.01), False),
        ("LLC_REFERENCES:u", (0, 1), False),
        ("LLC_MISSES", (0, 1), False),
    ],
)
def test_an_event_that_a_hypervisor_filters_is_flagged(name, reading, is_flagged):
    warnings = interval_of([name], a=[reading]).warnings
    assert [warning.startswith(f"{name} stayed at 0") for warning in warnings] == [True] * is_flagged


@pytest.mark.parametrize(
    ("name", "is_tracepoint"),
    [
        ("sched:sched_switch", True),
        ("9p:9p_client_req", True),
        ("mac802154:802154_drv_start", True),
        ("page-faults", False),
        ("page-faults:uk", False),
        ("mem:0x1000/4:rw", False),
        ("skl::UOPS_ISSUED", False),
        ("UOPS_ISSUED.ANY:c=1", False),
    ],
)
def test_skipped_programs_put_every_tracepoint_in_doubt_and_no_other_event(name, is_tracepoint):
    counts = replace(interval_of([name], app=[(5, 1)]), lost={Loss.SKIPPED_HOOKS: 1})
    assert any("may be too low" in line for line in counts.warnings) == is_tracepoint


def test_scaling_is_the_nearest_whole_number_however_large():
    generator = random.Random(5)
    for _ in range(2000):
        count, enabled = generator.getrandbits(generator.randint(1, 63)), generator.randint(1, 10**15)
        running = generator.choice([enabled, generator.randint(1, enabled)])
        assert abs(
            count_at((1, 0, 0, count, enabled, running), (3,)) - Fraction(count * enabled, running)
        ) <= Fraction(1, 2)


def test_the_hardware_defaults_and_their_ratios_fit_80_columns():
    interval = interval_of(DEFAULTS, database=DEFAULT_COUNTS)
    view = View("the whole machine", (), interval.schema, None)
    view.add(interval)
    lines = ["".join(part for part, _ in line).rstrip() for line in screen_lines(view, 80, 24)]
    assert (len(lines), max(map(len, lines))) == (24, 80)
    assert lines[8].split() == [
        "5000001",
        "100.0",
        "2.00G",
        "3.00G",
        "60.0M",
        "15.0M",
        "1.50",
        "25.0",
        "5.00",
        "database",
    ]


def test_a_table_wider_than_the_terminal_goes_on_below():
    lines = stat_table([interval_of(DEFAULTS, database=DEFAULT_COUNTS)], None, 0, width=80).splitlines()
    assert max(map(len, lines)) <= 80
    assert lines[0].split() == ["PID", "CPU", "cycles", "instructions", "LLC_REFERENCES", "COMMAND"]
    assert lines[5].split() == ["5000001", "15,000,000", "1.50", "25.00%", "5.00", "database"]


def test_an_event_may_be_labelled_like_a_built_in_column():
    interval = interval_of(["cpu"], a=[(7, 1)])
    view = View("", (), interval.schema, None)
    view.add(interval)
    assert list(view.history.values()) == [[SECOND], [7]]


def test_short_numbers_keep_three_digits():
    known = {
        0: "0",
        0.001: "<0.01",
        0.5: "0.5",
        5.99: "6",
        41.9: "42",
        100: "100",
        999.4: "999",
        999.5: "1.00k",
        99_960: "100k",
    }
    assert {value: short_number(value) for value in known} == known
    generator = random.Random(6)
    for _ in range(2000):
        value = 10 ** generator.uniform(2, 17)
        text = short_number(value)
        assert len(text) <= 5
        assert float(text.rstrip("kMGTP")) * 1000 ** ("kMGTP".find(text[-1]) + 1) == pytest.approx(
            value, rel=0.006
        )


def test_sparklines_start_at_zero_and_leave_gaps():
    assert sparkline([0, 7, None, 4]) == "▁█ ▅"
    assert sparkline([0, 0]) == "▁▁"


def test_keys_that_arrive_together_and_unknown_sequences():
    assert list(decode_keys(b"\x1b[A\x1bOB\x1b[1;5Cq\xff\x1b")) == ["up", "down", "\x1b[1;5C", "q", "escape"]


def test_every_public_name_is_documented():
    manual = (ROOT / "docs/python.md").read_text()
    assert [name for name in ebpmu.__all__ if f"`{name}" not in manual or not hasattr(ebpmu, name)] == []


@pytest.mark.parametrize("cpu_ns", [0, SECOND])
def test_a_shared_event_is_unknown_wherever_it_was_not_read_even_with_no_cpu_time(cpu_ns):
    layout = Layout([EventColumn(EventInfo("any", "any", "any", None, None, None), (3,), "core")])
    empty, unread, read = (0,) * 6, (cpu_ns, 1, 0, 0, 0, 0), (cpu_ns, 1, 0, 70, SECOND, SECOND)
    cpus = {CPU: CpuTotals(read, unread, unread), TopologyScope(1, 1, 0): CpuTotals(unread, empty, empty)}
    interval = Counts(
        datetime.now(UTC), 1.0, {}, Schema(layout, empty, True, Grouping.parse("core")), [], {}, cpus
    )
    assert {row.comm or row.core: row.counts["any"] for row in interval.rows()} == {
        0: 70,
        1: None,
        "[overflow]": None,
    }
    assert (interval.idle.counts, interval.idle.coverage) == ({"any": None}, {"any": 0})
    assert (interval.totals, interval.total.coverage) == ({"any": 70}, {"any": 1})


def test_repeated_runs_are_ranked_and_cut_by_the_mean_that_they_show():
    runs = [interval_of(["faults"], a=[(5, 1)], b=[(4, 1)], late=[(count, 1)]) for count in (1, 99)]
    assert [line[-1] for line in table_cells(runs, "faults", 1)][1:3] == [
        "late",
        "[2 more; --rows 0 shows all]",
    ]
