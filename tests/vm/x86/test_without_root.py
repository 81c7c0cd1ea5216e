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
