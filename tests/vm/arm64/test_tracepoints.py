"""Tracepoints on arm64, whose system calls have other numbers and other registers."""

import json

from tests.vm.arm64.scripts import output_lines

SCRIPT = """
import os
def ask():
    for _ in range(50):
        os.getppid(); os.uname(); os.posix_fadvise(fd, 0, 0, 0)
fd = os.open("job.py", os.O_RDONLY)
ask()
"""


def test_system_calls_are_counted_and_sampled(tmp_path):
    (tmp_path / "job.py").write_text(SCRIPT)
    stat = "ebpmu stat --json -e 'syscalls:*,sched:*' -- python3 -S job.py"
    sampled = "syscalls:sys_exit_getppid,sched:sched_process_exit"
    trace = f"ebpmu trace --json --no-capture -g -e {sampled} -- python3 -S job.py"
    counted, traced = map(json.loads, output_lines(f"cp $OLDPWD/job.py .; {stat}; {trace}", tmp_path))
    for name in ("getppid", "newuname", "fadvise64_64"):
        assert [counted["totals"][f"syscalls:sys_{side}_{name}"] for side in ("enter", "exit")] == [50, 50]
    assert counted["totals"]["sched:sched_process_exit"] == 1
    places = {
        (each["event"], each["symbol"].removeprefix("__")): each["weight"] for each in traced["hotspots"]
    }
    assert places == {
        ("syscalls:sys_exit_getppid", "getppid"): 50,
        ("sched:sched_process_exit", "do_exit"): 1,
    }
    assert not any(each["cut"] for each in traced["stacks"] if each["event"].startswith("syscalls:"))
