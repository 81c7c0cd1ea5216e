"""Waits under cgroup v2's cpu controller, and the I/O delay, which the build machine may lack."""

import json

import pytest

from tests.vm.arm64.scripts import output_lines

PROGRAM = r"""
import dataclasses, json, subprocess, time
from pathlib import Path
import ebpmu

def spinner(cgroup):
    folder = Path("/sys/fs/cgroup", cgroup)
    folder.mkdir(parents=True)
    shell = subprocess.Popen(["sh", "-c", "echo; while :; do :; done"], stdout=subprocess.PIPE)
    shell.stdout.readline()
    (folder / "cgroup.procs").write_text(str(shell.pid))
    return shell

def throttled_ns():
    return 1000 * int(Path("/sys/fs/cgroup/pod/cpu.stat").read_text().split("throttled_usec")[1].split()[0])

def measure(session):
    session.read()
    before = throttled_ns()
    for _ in range(8):
        time.sleep(0.11)
        session.collect()
    interval, throttled = session.read(), throttled_ns() - before
    rows = {row.cgroup: dataclasses.asdict(row.waits) | {"cpu_ns": row.cpu_ns} for row in interval.rows()}
    print(json.dumps({"seconds": interval.seconds, "lost": interval.lost, "throttled_ns": throttled, **rows}))

Path("/sys/fs/cgroup/cgroup.subtree_control").write_text("+cpu")
if (switch := Path("/proc/sys/kernel/task_delayacct")).exists():
    switch.write_text("1")
with ebpmu.Session("cs", by="cgroup", waits=True) as session:
    shells = [spinner("pod/" + "a" * 64), spinner("neighbour")]
    time.sleep(0.05)
    measure(session)
    Path("/sys/fs/cgroup/pod/cpu.max").write_text("4000 20000")
    while not throttled_ns():
        time.sleep(0.05)
    measure(session)
    for shell in shells:
        shell.kill()
"""


def test_a_container_blames_its_neighbour_until_its_pod_is_throttled(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    free, limited = map(json.loads, output_lines("python3 $OLDPWD/program.py", tmp_path))
    container = "/pod/" + "a" * 64
    for interval in free, limited:
        assert interval["lost"] == {}
        waits = interval[container]
        assert (waits["blocked_ns"], waits["io_ns"], waits["complete"]) == (0, 0, True)
        assert waits["cpu_ns"] + waits["run_queue_ns"] == pytest.approx(interval["seconds"] * 1e9, rel=0.03)
    assert free[container]["throttled_ns"] == 0
    assert free[container]["delayed_by"][0] == {
        "cgroup": "/neighbour",
        "ns": pytest.approx(free["/neighbour"]["cpu_ns"], rel=0.03),
    }
    assert limited["throttled_ns"] > 0.5 * limited["seconds"] * 1e9
    # A stretch can be open at either end, and cpu.stat books it whole.
    assert limited[container]["throttled_ns"] == pytest.approx(limited["throttled_ns"], abs=60e6)
    assert limited[container]["delayed_by"] == []
    assert container in [each["cgroup"] for each in limited["/neighbour"]["delayed_by"]]
