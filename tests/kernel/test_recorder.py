"""`export --record` on the real kernel."""

import os
import shlex
import subprocess
import sys
from collections import Counter

import pytest

from ebpmu.capture.history.files import history_files
from tests.exporter import running_exporter
from tests.kernel.waiting import CPU
from tests.support import ROOT, ebpmu, wait_until
from tests.unit.histories import intervals_in


def test_the_intervals_add_up_to_the_exporters_counters(node, new_puppet, writes, tmp_path):
    pod, folder = node.cgroup(node.pod_path("shop/web")), tmp_path / "history"
    containers = [node.container("shop/web", name) for name in ("app", "sidecar")]
    work = "times 5 fork write 11 spin 30 end thread write 2 end end"
    with running_exporter("--record", folder, "-e", writes, "--cgroup", pod.path) as exporter:
        puppets = [new_puppet(), new_puppet()]
        for puppet, container in zip(puppets, containers, strict=True):
            puppet.start(f"cpu {CPU} cgroup {container.folder} {work}")
        for puppet in puppets:
            puppet.wait()
            puppet.finish()
        scrape = exporter.after_a_drain()
        exporter.after_a_drain()
        assert scrape.value("history_dropped_intervals_total") == 0 < scrape.value("history_bytes")
        # It is read while it is written.
        rows = [row for each in intervals_in(folder) for row in each.rows("container")]
    assert not scrape.by("event", "idle_events_total")
    for name in ("app", "sidecar"):
        own = [row for row in rows if row.container == name]
        assert sum(row.counts["writes"] for row in own) == scrape.writes()[name] == 65
        assert sum(row.cpu_ns for row in own) / 1e9 == scrape.value(
            "container_cpu_seconds_total", container=name
        )
        causes = sum((Counter(row.waits.causes) for row in own), Counter())
        exported = scrape.by("cause", "container_run_queue_seconds_total", container=name)
        assert causes["container"] > 0
        assert {cause: causes[cause] / 1e9 for cause in exported} == pytest.approx(exported, abs=1e-9)


def test_a_commands_short_processes_are_all_there(program, writes, tmp_path):
    command = program, *["times", "40", "fork", "name", "brief", "write", "3", "end", "sleep", "5", "end"]
    ebpmu("export", "--record", tmp_path, "--listen", "none", "-i", 0.05, "-e", writes, "--", *command)
    written = Counter()
    for row in (row for each in intervals_in(tmp_path) for row in each.rows("process")):
        written[row.pid] += row.counts["writes"]
    assert list((+written).values()) == [3] * 40


def test_a_second_exporter_is_refused_and_disturbs_nothing(puppet, tmp_path):
    arguments = "--record", tmp_path, "-p", puppet.pid
    with running_exporter(*arguments):
        assert (
            "another ebpmu is recording" in ebpmu("export", "--listen", "none", *arguments, status=2).stderr
        )
        wait_until(lambda: len(intervals_in(tmp_path)) > 2)
    assert len(history_files(str(tmp_path))) == 1


def _fill_and_empty(disk):
    """Runs in a mount namespace in which `disk` is a small tmpfs."""
    with running_exporter(
        "--record", disk / "history", "-i", 0.02, "-p", os.getpid(), may_tell=True
    ) as exporter:
        exporter.wait_for(lambda scrape: (scrape.value("history_saved_intervals_total") or 0) > 2)
        subprocess.run(["dd", "if=/dev/zero", f"of={disk}/filler", "bs=1k"], capture_output=True)
        stalled = exporter.wait_for(lambda scrape: scrape.value("history_waiting_intervals") > 20)
        assert len(intervals_in(disk / "history")) >= stalled.value("history_saved_intervals_total")
        (disk / "filler").unlink()
        drains = exporter.wait_for(lambda scrape: scrape.value("history_waiting_intervals") < 2).value(
            "drains_total"
        )
    assert "cannot record" in exporter.messages and "goes on" in exporter.messages
    intervals = intervals_in(disk / "history")
    assert len(intervals) >= drains
    assert (intervals[-1].time - intervals[0].time).total_seconds() == pytest.approx(
        sum(each.seconds for each in intervals[1:]), abs=0.1
    )


def test_a_disk_that_fills_and_empties_loses_nothing_and_stops_no_scrape(tmp_path):
    code = f"import pathlib, {__name__} as t; t._fill_and_empty(pathlib.Path({str(tmp_path)!r}))"
    script = (
        f"mount -t tmpfs -o size=2m tmpfs {tmp_path} && exec {shlex.join([sys.executable, '-B', '-c', code])}"
    )
    subprocess.run(["unshare", "--mount", "sh", "-c", script], cwd=ROOT, check=True)
