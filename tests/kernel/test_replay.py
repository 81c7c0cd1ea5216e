"""`top --replay` on a real history and a real terminal."""

import json
import re
import shlex
import shutil
import subprocess
import time

import pytest

from tests.exporter import running_exporter
from tests.support import EBPMU, ebpmu, wait_until
from tests.unit.histories import intervals_in
from tests.unit.test_history_reports import record
from tests.unit.test_replay import _tasks


def replay(tmux, *arguments):
    tmux.type(f"clear; TZ=UTC {shlex.join([EBPMU, 'top', '--replay', *map(str, arguments)])}; echo status=$?")


def test_a_burst_is_there_after_its_program_has_gone(node, program, writes, tmux, tmp_path):
    group, folder, burst = node.cgroup("bursts"), tmp_path / "history", tmp_path / "burst"
    shutil.copy(program, burst)
    # At 19 Hz a busy machine could leave the intervals around the peak without samples.
    often = "--profile=cpu-clock/freq=199,name=cpu-clock/"
    options = "--record", folder, "-e", writes, often, "--cgroup", group.path
    with running_exporter(*options) as exporter:
        steps = "cgroup", group.folder, "fork", "name", "burster", "write", 77, "spin", 600, "end"
        began = time.monotonic()
        subprocess.run([burst, *map(str, steps)], check=True)
        passed = time.monotonic() - began
        burst.unlink()
        exporter.after_a_drain()
        exported = exporter.after_a_drain()
        wait_until(lambda: any(each.exited for own in intervals_in(folder) for each in own.rows("process")))
    lines = ebpmu("top", "--replay", folder, "--json").stdout.splitlines()
    rows = [row for line in lines for row in json.loads(line)["rows"]]
    own = [row for row in rows if row["comm"] == "burster"]
    assert sum(row["counts"]["writes"] for row in own) == 77
    assert own[-1]["exited"]
    assert sum(row["cpu_ns"] for row in rows) / 1e9 == pytest.approx(
        sum(exported.by("container", "container_cpu_seconds_total").values()), abs=1e-9
    )
    # The scheduler reads its clock before the tracepoint, so the two differ by a little at each switch.
    assert 0.57 <= sum(row["cpu_ns"] for row in own) / 1e9 <= passed

    replay(tmux, folder, "--comm", "burster", "--sort", "cpu")
    tmux.sees("REPLAY")
    tmux.press("P", rf"^ *{own[0]['pid']} .* burster(.*\n)*Peak of these rows'")
    tmux.press("t", r"^burster \(\d+\): \d+ samples? in")
    # Its spinning is mostly in the kernel, where chance decides which functions have the samples.
    tmux.press("+", r"^cpu-clock by function: [1-9](.*\n)*.*% ← ")
    tmux.press("q", "status=0")


@pytest.mark.concurrent
def test_the_keys_on_a_terminal(tmux, tmp_path):
    record(folder := tmp_path / "history", 0, 300, _tasks)
    tmux.type(f"cd {tmp_path}")
    modes = tmux.modes()
    replay(tmux, folder)
    tmux.sees("REPLAY +5.00 s to 2026-03-01 14:05:00")
    for key, clock in ("[", "04:55"), ("{", "03:55"), ("]", "04:00"), ("}", "05:00"), ("P", "01:45"):
        tmux.press(key, f"to 2026-03-01 14:{clock}")
    tmux.press("w", r"RUNQ%(.*\n)*burst \(3\) waits 9.0% for a CPU")
    tmux.press("t", r"burst \(3\): 900 samples(.*\n)*.*crunch(.*\n)*.*← main")
    name = tmux.press("s", r"^saved (\S+);")[1]
    tmux.press("Escape", "P peak")
    tmux.press("@", "Go to:")
    tmux.type("14:00:31")
    tmux.sees("to 2026-03-01 14:00:35")
    tmux.press("Enter", r"threads of web \(1\)")
    tmux.press("Space", "following +5.00 s to 2026-03-01 14:05:00")
    record(folder, 300, 310)
    tmux.sees(r"to 2026-03-01 14:05:10(.*\n)*.* web")
    tmux.press("?", "show or hide the waits")
    tmux.press("Escape", "P peak")
    tmux.press("q", "status=0")
    assert tmux.modes() == modes
    assert re.search(r"900 .*crunch", ebpmu("report", tmp_path / name).stdout)


@pytest.mark.concurrent
def test_it_needs_no_privileges(tmp_path):
    record(tmp_path, 0, 10)
    without = "setpriv", "--bounding-set=-all", "--inh-caps=-all"
    assert ebpmu("top", "--replay", tmp_path, "-b", prefix=without).stdout.count("REPLAY") == 2
