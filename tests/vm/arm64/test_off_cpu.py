"""`trace --off-cpu` on arm64, and on a kernel without sched_exit_tp, where a kprobe takes the stacks."""

import json
from collections import Counter

import pytest

from tests.vm.arm64.scripts import output_lines

# The guest's clock leaps while it is idle, so the job ends the trace itself.
SCRIPT = """
import _thread, os, signal, sys, time
lock = _thread.allocate_lock()
def stuck():
    lock.acquire()
def nap():
    time.sleep(0.05)
lock.acquire()
_thread.start_new_thread(stuck, ())
started = time.monotonic_ns()
for _ in range(10):
    nap()
print(time.monotonic_ns() - started, file=sys.stderr, flush=True)
os.kill(os.getppid(), signal.SIGINT)
signal.pause()
"""


def test_waits_that_end_and_those_that_do_not_have_their_python_callers(tmp_path):
    (tmp_path / "job.py").write_text(SCRIPT)
    trace = "ebpmu trace --json --no-capture --off-cpu -e page-faults -- python3 -S job.py 2>errors"
    output, naps_ns = output_lines(f"cp $OLDPWD/job.py .; {trace} || true; grep '^[0-9]' errors", tmp_path)
    result, waited = json.loads(output), Counter()
    for stack in result["stacks"]:
        frames = [result["frames"][index] for index in stack["frames"]]
        if stack["event"] in ("off-cpu", "run-queue") and not stack["cut"]:
            waited[tuple(each["symbol"] for each in frames if each["kind"] == "python")] += stack["weight"]
    assert waited["nap", "<module>"] == pytest.approx(int(naps_ns), rel=0.05)
    assert waited["stuck",] > 0.9 * int(naps_ns)
