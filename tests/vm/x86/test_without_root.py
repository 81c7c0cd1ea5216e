"""Hardware events of an ordinary user's COMMAND, which need a guest's PMU and its sysctl."""

import shlex

import pytest

from tests.support import as_nobody, perf_totals
from tests.vm.x86.answers import LONG_LOOP_INSTRUCTIONS, LOOP_INSTRUCTIONS
from tests.vm.x86.machines import only


def as_user(command):
    return f"""
        level=/proc/sys/kernel/perf_event_paranoid; was=$(cat $level); echo 2 >$level
        {shlex.join(as_nobody())} {command} && status=0 || status=$?
        echo $was >$level; exit $status
    """


@only("alderlake", hypervisor=False, e_cores_offline=False)
def test_a_user_counts_instructions_and_cycles_as_perf_does(guest):
    work = "-e instructions,cycles -- sh -c 'taskset -c 0 loop; taskset -c 1 long_loop; true'"
    result = guest.json(as_user(f"ebpmu stat --json --by comm {work}"))
    by_perf = perf_totals(guest.run(as_user(f"perf stat --no-scale -x, {work}")).stderr)

    assert result["totals"] == pytest.approx(by_perf, rel=0.01)
    assert result["totals"].keys() == {"instructions:u", "cycles:u"}
    # The shell and taskset add a little.
    assert 0 < result["totals"]["instructions:u"] - LOOP_INSTRUCTIONS - LONG_LOOP_INSTRUCTIONS < 2_000_000
    assert {"loop", "long_loop"} < {row["comm"] for row in result["rows"] if row["cpu_ns"]}


MANY_EVENTS = ",".join(["instructions:u", *(f"r{umask:x}c0:u" for umask in range(1, 15))])
REGION = f"""
import ebpmu, json, subprocess
with ebpmu.measure("cpu_core/branches/u,{MANY_EVENTS}", inherit=True) as region:
    subprocess.run("taskset -c 0 long_loop; taskset -c 1 loop", shell=True)
print(json.dumps([region.counts["instructions:u"], region.coverage["instructions:u"], region.events[0].note]))
"""


@only("alderlake", hypervisor=False, e_cores_offline=False)
def test_multiplexed_counts_are_scaled_on_a_hybrid_cpu(guest):
    work = "sh -c 'taskset -c 0 long_loop; taskset -c 1 loop'"
    result = guest.json(as_user(f"ebpmu stat --json -e cpu_core/instructions/u,{MANY_EVENTS} -- {work}"))
    totals = result["totals"]
    assert result["events"][1]["coverage"] < 0.8
    assert totals["instructions:u"] == pytest.approx(LONG_LOOP_INSTRUCTIONS + LOOP_INSTRUCTIONS, rel=0.1)
    assert totals["cpu_core/instructions/u"] == pytest.approx(LONG_LOOP_INSTRUCTIONS, rel=0.1)

    count, coverage, note = guest.json(f"python -c {shlex.quote(REGION)}")
    assert coverage < 0.8 and count == pytest.approx(LONG_LOOP_INSTRUCTIONS + LOOP_INSTRUCTIONS, rel=0.1)
    assert "cores that lack it and any that multiplexing took" in note
