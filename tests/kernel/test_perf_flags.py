"""The same words, typed after `perf` and after `ebpmu`."""

import json
import subprocess
import sys

import pytest

from tests.support import ebpmu, perf_totals, stat_json

pytestmark = pytest.mark.needs("perf")

FAMILY = """import mmap, os
pages = 5_000 if (child := os.fork()) else 20_000
memory = mmap.mmap(-1, pages * mmap.PAGESIZE)
memory.madvise(mmap.MADV_NOHUGEPAGE)
memory[:: mmap.PAGESIZE] = bytes(pages)
if child: os.wait()"""


def perf_csv(*arguments):
    return subprocess.run(
        ["perf", "stat", "-x,", *arguments], capture_output=True, text=True, check=True
    ).stderr


def test_detailed_adds_the_events_that_perf_adds():
    arguments = "-ddd", "-e", "page-faults", "true"
    ours = [event["name"] for event in stat_json(*arguments)["events"]]
    perfs = perf_csv(*arguments)
    assert len(ours) == 13
    assert [name for name in ours if name not in perfs] == []


def test_no_inherit_leaves_the_child_out():
    arguments = "-i", "-e", "faults", sys.executable, "-S", "-c", FAMILY
    perfs = perf_totals(perf_csv(*arguments))["faults"]
    assert 5_000 < perfs < 20_000
    # Python's own start varies a little with the layout of its memory.
    assert stat_json(*arguments)["totals"]["faults"] == pytest.approx(perfs, abs=500)


def test_record_and_report(tmp_path):
    workload = sys.executable, "-S", "-c", "pass"
    flags = "-e", "page-faults", "--count", "1", "-m", "64", "-o", "perf.data"
    recorded = ebpmu("record", *flags, *workload, cwd=tmp_path)
    assert "perf's -m is ignored" in recorded.stderr
    shown = ebpmu("report", "-i", "perf.data", "--stdio", "-n", "--no-children", "--json", cwd=tmp_path)
    assert {each["event"] for each in json.loads(shown.stdout)["functions"]} == {"page-faults"}
