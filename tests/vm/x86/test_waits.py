"""Waits under Linux 6.12's verifier and scheduler, beside hardware events."""

import pytest

from tests.vm.x86.answers import LOOP_INSTRUCTIONS
from tests.vm.x86.machines import only

TWO_ON_ONE_CPU = "taskset -c 1 sh -c 'loop & loop; wait'"


@only("sapphirerapids", hypervisor=False)
def test_two_programs_on_one_cpu_blame_each_other_and_keep_their_counts(guest):
    result = guest.json(f"ebpmu stat --waits --json -e instructions:u -- {TWO_ON_ONE_CPU}")
    pair = [row for row in result["rows"] if row["comm"] == "loop"]
    assert result["lost"] == {}
    for row, other in zip(pair, reversed(pair), strict=True):
        assert row["counts"]["instructions:u"] == pytest.approx(LOOP_INSTRUCTIONS, rel=0.01)
        blamed = row["waits"]["delayed_by"][0]
        assert blamed["pid"] == other["pid"]
        assert 0.3 * other["cpu_ns"] < blamed["ns"] <= row["waits"]["run_queue_ns"]


@only("sapphirerapids", hypervisor=False)
def test_a_sleep_has_its_stack_through_the_kprobe(guest):
    result = guest.json("ebpmu trace --off-cpu --call-graph fp --json --no-capture -- sleep 0.2")
    longest = max(
        (each for each in result["stacks"] if each["event"] == "off-cpu"), key=lambda each: each["weight"]
    )
    assert longest["weight"] >= 0.19e9
    assert any("nanosleep" in (result["frames"][index]["symbol"] or "") for index in longest["frames"])
