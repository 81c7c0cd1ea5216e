"""Debian's kernels have the paranoid levels above 2, and only a guest's sysctls may be changed."""

import json

import pytest

from tests.vm.arm64.programs import LOOP_INSTRUCTIONS
from tests.vm.arm64.scripts import output_lines

FUNCTIONS = """
as_user() {
    level=$1 kept=$2; shift 2
    echo $level > /proc/sys/kernel/perf_event_paranoid
    setpriv --reuid 1000 --regid 1000 --clear-groups --inh-caps=$kept --ambient-caps=$kept "$@"
}
count() {
    as_user $1 $2 ebpmu stat $3 --json -e instructions:u -- ./loop 2>errors || tail -n 1 errors
}
"""


@pytest.mark.parametrize("kernel", ["6.1", "6.12.122"])
def test_up_to_level_2_cap_bpf_and_cap_perfmon_are_enough_and_a_command_needs_neither(tmp_path, kernel):
    script = "count 2 +bpf,+perfmon; count -1 +bpf,+perfmon; count 3 +sys_admin; count 2 -all"
    results = [
        json.loads(line)["totals"] for line in output_lines(FUNCTIONS + script, tmp_path, kernel=kernel)
    ]
    assert results == [{"instructions:u": pytest.approx(LOOP_INSTRUCTIONS, rel=1e-4)}] * 4


def test_each_level_and_missing_capability_has_its_own_message(tmp_path):
    expected = {
        "count 2 -all -a": "lacks CAP_BPF and CAP_PERFMON; run it as root, or grant what it lacks. Try: sudo",
        "count 2 +bpf -a": "lacks CAP_PERFMON;",
        "count 2 +perfmon -a": "lacks CAP_BPF;",
        "count 3 -all": "perf_event_paranoid is 3, Debian's level",
        "count 3 -all -a": "grant what it lacks and lower kernel.perf_event_paranoid from 3 to 2",
        "count 3 +bpf,+perfmon": "perf_event_paranoid is 3, Debian's level at which even CAP_PERFMON",
        "count 4 +bpf,+perfmon": "perf_event_paranoid is 4, Ubuntu's level",
        "as_user 3 +bpf,+perfmon ebpmu doctor | grep -m 1 ^fail": "perf_event_paranoid is 3",
        "as_user 2 -all python3 region.py instructions": "only its user-mode events; add :u",
        "as_user 2 -all python3 region.py instructions:u": "counted",
        "as_user 3 -all python3 region.py instructions:u": "perf_event_paranoid is 3",
    }
    (tmp_path / "region.py").write_text(
        "import sys, ebpmu\ntry:\n    with ebpmu.measure(sys.argv[1]) as region:\n        sum(range(1000))\n"
        "    print(region.counts[sys.argv[1]] > 1000 and 'counted')\n"
        "except ebpmu.PrivilegeError as error:\n    print(error)\n"
    )
    lines = output_lines("\n".join(["cp $OLDPWD/region.py .", FUNCTIONS, *expected]), tmp_path)
    assert [line for line, message in zip(lines, expected.values(), strict=True) if message not in line] == []
