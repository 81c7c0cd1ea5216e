"""duration_time, user_time and system_time, against what the workload reads for itself."""

import csv
import json
import os
import subprocess
import sys
import time

import pytest

import ebpmu as library
from tests.support import ebpmu, stat_json

TIMES = "duration_time,user_time,system_time"
TICK_NS = 10**9 // os.sysconf("SC_CLK_TCK")
# It works until it has used some of each time, and tells how much.
WORKER = """
import json, os, resource, sys, time
def times():
    return [round(each * 1e9) for each in resource.getrusage(resource.RUSAGE_SELF)[:2]]
def work():
    began, before = time.monotonic_ns(), times()
    while times()[0] < before[0] + 1.5e8:
        sum(range(100_000))
    while times()[1] < before[1] + 5e7:
        os.urandom(1 << 18)
    return before, times(), time.monotonic_ns() - began
"""


def test_a_commands_times_are_its_own(tmp_path):
    report = tmp_path / "times"
    script = f"{WORKER}\njson.dump(work(), open({str(report)!r}, 'w')); os._exit(0)"
    result = stat_json("-e", TIMES, "--", sys.executable, "-S", "-c", script)
    _, (user_ns, system_ns), took_ns = json.loads(report.read_text())
    totals, (row,) = result["totals"], result["rows"]
    assert took_ns < totals["duration_time"] == round(result["seconds"] * 1e9)
    assert user_ns <= totals["user_time"] < user_ns + 8 * TICK_NS
    assert system_ns <= totals["system_time"] < system_ns + 8 * TICK_NS
    assert row["counts"]["duration_time"] is None
    assert row["counts"]["user_time"] == row["process"]["user_ns"]


def test_a_command_that_is_cut_short_has_only_a_duration():
    *_, total = csv.DictReader(
        ebpmu("stat", "--csv", "-e", TIMES, "-d", 0.05, "sleep", 60).stdout.splitlines()
    )
    assert (total["kind"], total["user_time"], total["system_time"]) == ("total", "n/a", "n/a")
    assert int(total["duration_time"]) >= 50e6


def test_no_interval_gets_the_times_of_a_command_that_lived_through_several():
    with library.Session(TIMES, children=True) as counting:
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as cat:
            cat.stdin.write(b"x")
            cat.stdout.read(1)
            first = counting.read()
        assert [each.totals["user_time"] for each in (first, counting.read())] == [None, None]


def test_a_process_a_cgroup_and_the_machine_have_the_times_of_the_interval(new_cgroup):
    script = f"{WORKER}\nprint(flush=True); input(); print(json.dumps(work()), flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-S", "-c", script], **pipes) as worker:
        worker.stdout.readline()
        (cgroup := new_cgroup("times")).add(worker.pid)
        with (
            library.Session(TIMES, pid=worker.pid) as by_id,
            library.Session(TIMES, cgroup=cgroup.path) as by_cgroup,
            library.Session(TIMES) as machine,
        ):
            print(file=worker.stdin, flush=True)
            before, after, _ = json.loads(worker.stdout.readline())
            *of_worker, of_all = (each.read().totals for each in (by_id, by_cgroup, machine))
            print(file=worker.stdin, flush=True)
            worker.wait()
            assert by_id.read().totals["user_time"] is None
    user_ns, system_ns = (new - old for new, old in zip(after, before, strict=True))
    assert of_worker[0]["user_time"] == pytest.approx(user_ns, abs=3 * TICK_NS)
    assert of_worker[0]["system_time"] == pytest.approx(system_ns, abs=3 * TICK_NS)
    # A cgroup divides its time by its own ticks.
    both_ns = of_worker[1]["user_time"] + of_worker[1]["system_time"]
    assert both_ns == pytest.approx(user_ns + system_ns, abs=3 * TICK_NS)
    assert of_all["user_time"] > 0


def test_a_process_has_no_times_beside_the_counts_of_its_descendants(puppet):
    with (
        library.Session(TIMES, pid=puppet.pid) as family,
        library.Session(TIMES, pid=puppet.pid, inherit=False) as alone,
    ):
        puppet.do("fork spin 30 end")
        assert family.read().totals["user_time"] is None
        assert alone.read().totals["user_time"] <= 2 * TICK_NS


def test_the_exporter_refuses_them():
    assert "use `stat`" in ebpmu("export", "--listen", "127.0.0.1:0", "-e", "user_time", status=2).stderr


def test_where_the_kernel_keeps_none_a_reason_is_given():
    with library.Session(TIMES, comm="nobody*") as counting:
        time.sleep(0.001)
        assert [each is None for each in counting.read().totals.values()] == [False, True, True]
        assert "only for a COMMAND" in counting.events[1].reason
    with pytest.raises(library.UnavailableError, match="it is no counter"), library.measure("user_time"):
        pass
    assert "cannot be sampled" in ebpmu("trace", "-e", "User-Time", "true", status=2).stderr


def test_top_does_not_call_them_cpu_time():
    frame = ebpmu("top", "-b", "-n", "1", "-e", TIMES, "--", "true").stdout
    (titles,) = (line.replace("▼", " ").split() for line in frame.splitlines() if line.endswith("COMMAND"))
    assert titles == ["PID", "CPU%", "duration_time%", "user_time%", "system_time%", "COMMAND"]
    assert next(line for line in frame.splitlines() if "duration_time" in line).split()[1:] == ["100.0%"]
