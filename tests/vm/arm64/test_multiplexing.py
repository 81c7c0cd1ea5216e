"""The emulated PMU has seven counters, one of them for cycles alone, so events are really multiplexed."""

import json

import pytest

from tests.vm.arm64.programs import LOOP_INSTRUCTIONS
from tests.vm.arm64.scripts import output_lines


def _copies(count):
    return ",".join(f"instructions/name=copy{index}/u" for index in range(count))


@pytest.mark.parametrize("kernel", ["6.1", "6.12.122"])
def test_ten_events_on_seven_counters_are_marked_estimates_within_3_percent(tmp_path, kernel):
    stat = f"ebpmu stat -e {_copies(10)}"
    command = "-- sh -c 'for i in 1 2 3 4 5 6 7 8 9 10; do ./loop; done'"
    document, *table = output_lines(
        f"{stat} --json {command}; {stat} --by comm {command}", tmp_path, kernel=kernel
    )
    result = json.loads(document)
    assert list(result["totals"].values()) == pytest.approx([10 * LOOP_INSTRUCTIONS] * 10, rel=0.03)
    assert all(0.4 < event["coverage"] < 0.9 for event in result["events"])
    assert (table[1].count("~"), table[1].split()[-1]) == (10, "loop")
    assert sum("is estimated from" in line for line in table) == 10
    # The shell runs for moments, so some event has never seen it.
    for row in result["rows"]:
        assert all((row["counts"][name] is None) == (seen == 0) for name, seen in row["coverage"].items())


def test_the_sides_of_a_ratio_are_on_the_counters_together(tmp_path):
    (document,) = output_lines(
        f"ebpmu stat --json -e instructions:u,{_copies(9)},cycles:u -- ./loop", tmp_path
    )
    (row,) = json.loads(document)["rows"]
    assert row["coverage"]["instructions:u"] == pytest.approx(row["coverage"]["cycles:u"], rel=1e-3)
    assert row["coverage"]["cycles:u"] < 0.9
    assert row["metrics"] == {"ipc:u": pytest.approx(1, rel=1e-3)}


def test_a_group_that_cannot_run_is_split_and_an_event_that_cannot_is_explained(tmp_path):
    def beside_pinned(count):
        return f"perf stat -a -o /dev/null -e {','.join(['instructions:D'] * count)} --"

    script = f"""
        {beside_pinned(3)} ebpmu stat --json -e '{{{_copies(5)}}}' -- sh -c './loop; ./loop; ./loop'
        ebpmu stat --json -e '{{{_copies(9)}}}' -- sh -c './loop; ./loop; ./loop'
        {beside_pinned(6)} ebpmu stat --json -e instructions:u,faults -- ./loop
    """
    crowded, too_large, starved = map(json.loads, output_lines(script, tmp_path))
    for result in (crowded, too_large):
        assert all("apart from some of its group" in event["note"] for event in result["events"])
        assert set(map(type, result["totals"].values())) == {int}
        assert all(
            count == pytest.approx(3 * LOOP_INSTRUCTIONS, rel=0.03) for count in result["totals"].values()
        )
    assert starved["totals"]["instructions:u"] is None
    assert "NMI watchdog or another profiler" in starved["events"][0]["note"]
    assert "instructions:u was never on a counter" in starved["warnings"][0]
