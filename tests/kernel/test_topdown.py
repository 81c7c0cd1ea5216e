"""Top-down on the real kernel. /proc and /sys describe another CPU, whose every event is the CPU clock.

With all counts equal, Zen 4's six slots a cycle make each measured share a sixth.
"""

import csv
import json
import re
import shlex

import pytest

from tests.support import after_mounts, ebpmu, stat_json, write_files
from tests.unit.machines import ARM, CPUS

pytestmark = pytest.mark.concurrent

CPUINFO = {name: cpuinfo for name, (cpuinfo, _) in CPUS.items()} | {
    "Neoverse V1": ARM.replace("0xd0c", "0xd40")
}
# The software PMU's event 0 is the clock, and it ignores config1.
CLOCK = {
    "type": 1,
    "format/event": "config1:0-11",
    "format/umask": "config1:12-19",
    "format/cmask": "config1:20-27",
    "format/edge": "config1:28",
}
SIXTHS = {
    "retiring": 1 / 6,
    "bad_speculation": 0,
    "frontend_bound": 1 / 6,
    "backend_bound": 1 / 6,
    "smt_contention": 3 / 6,
}
SPIN = ["sh", "-c", "i=0; while [ $i -lt 100000 ]; do i=$((i+1)); done"]


@pytest.fixture
def machine(tmp_path):
    """Returns a command prefix."""

    def describe(cpu, pmu=CLOCK):
        files = {"cpuinfo": CPUINFO[cpu], "pmus/software/type": 1}
        files |= {f"pmus/cpu/{name}": text for name, text in pmu.items()}
        write_files(tmp_path, files)
        return after_mounts(
            f"mount --bind {tmp_path}/pmus /sys/bus/event_source/devices\n"
            f"mount --bind {tmp_path}/cpuinfo /proc/cpuinfo"
        )

    return describe


def test_each_process_has_its_shares_and_bottleneck(backend, machine):
    result = stat_json("--topdown", "--backend", backend, "--", *SPIN, prefix=machine("Zen 4"))
    (row,) = result["rows"]
    assert row["metrics"] == pytest.approx(SIXTHS, abs=0.005)
    assert sum(row["metrics"].values()) == pytest.approx(1)
    assert row["topdown"]["slots"] == pytest.approx(6 * row["cpu_ns"], rel=0.05)
    assert (row["topdown"]["bottleneck"], row["topdown"]["estimated"]) == ("smt_contention", [])
    assert shlex.split(row["topdown"]["trace"]) == ["ebpmu", "trace", "-e", "cycles", "--", *SPIN]
    assert (list(row["counts"]), result["warnings"]) == (["cpu-clock"], [])
    (method,) = result["topdown"]["methods"]
    assert (method["name"], method["events"]["ex_ret_ops"]) == ("Zen 4 with SMT", "cpu/event=0xc1/")


def test_level_2_by_container_beside_other_events(machine):
    arguments = ["--topdown", " 2", "-e", "page-faults", "--by", "container", "--", *SPIN]
    (row,) = stat_json(*arguments, prefix=machine("Zen 4"))["rows"]
    assert row["counts"]["page-faults"] > 0
    assert row["metrics"]["memory_bound"] == pytest.approx(1 / 6, abs=0.005)
    assert row["metrics"]["fetch_latency"] is None  # all of the slots, which the front end cannot have lost


def test_tables_and_csv_name_the_bottleneck(machine):
    prefix = machine("Zen 4")
    for tool in (["stat"], ["stat", "-r", 2], ["top", "-b", "-i", 100]):
        printed = ebpmu(*tool, "--topdown", "--", *SPIN, prefix=prefix).stdout
        assert printed.index("gives way to the other thread of its core: 50%") < printed.index("RETIRE%")
        assert "to see where: ebpmu trace -e cycles" in printed
    printed = ebpmu("stat", "--topdown", "--csv", "-r", 2, "--", *SPIN, prefix=prefix).stdout
    (row,) = csv.DictReader(printed.splitlines())
    assert (row["bottleneck"], float(row["retiring"])) == ("smt_contention", pytest.approx(1 / 6, abs=0.005))


def test_a_capture_holds_it_for_report_and_diff(machine, tmp_path):
    capture = tmp_path / "run.ebpmu"
    printed = ebpmu(
        "trace", "--topdown=2", "--json", "-o", capture, "--", *SPIN, prefix=machine("Zen 4")
    ).stdout
    live, saved = json.loads(printed), json.loads(ebpmu("report", "--json", capture).stdout)
    assert [each["event"] for each in live["sampling"]] == ["cpu-clock"]
    assert live["metrics"]["retiring"] == pytest.approx(1 / 6, abs=0.005)
    assert [saved[field] for field in ("metrics", "topdown", "rows")] == [
        live[field] for field in ("metrics", "topdown", "rows")
    ]
    for form in ("text", "html"):
        assert (
            "gives way to the other thread"
            in ebpmu("report", "--by", "comm", "--format", form, capture).stdout
        )
    assert {row["topdown"]["trace"] for row in saved["rows"]} == {
        f"ebpmu trace -e cycles -- {shlex.join(SPIN)}"
    }
    for form in ("text", "html"):
        assert "ebpmu trace -e cycles -- sh -c" in ebpmu("report", "--format", form, capture).stdout
    totals = json.loads(ebpmu("diff", "--json", capture, capture).stdout)["totals"]
    assert [each["change"] for each in totals if each["name"] == "retiring"] == [0]


def test_counts_that_contradict_each_other_give_no_shares(machine):
    result = stat_json("--topdown", "--", *SPIN, prefix=machine("Neoverse V1"))
    assert set(result["metrics"].values()) == {None}
    assert result["warnings"] == ["top-down is unknown: the counts contradict each other"]


@pytest.mark.parametrize("tool", ["stat", "top", "trace"])
@pytest.mark.parametrize(
    ("cpu", "pmu", "words"),
    [
        ("Zen 4", {}, "this VM has no PMU.* `ebpmu trace -g`"),
        ("Zen 3", CLOCK, "no top-down formulas for Zen 3. The nearest is `ebpmu stat -e"),
        ("Zen 4", CLOCK | {"format/event": "config:0-11"}, "top-down needs ls_not_halted_cyc, but"),
    ],
    ids=["no PMU", "no slots", "refused"],
)
def test_what_is_missing_is_named_and_the_command_does_not_run(machine, tmp_path, tool, cpu, pmu, words):
    result = ebpmu(tool, "--topdown", "--", "echo", "ran", prefix=machine(cpu, pmu), status=1, cwd=tmp_path)
    assert re.search(words, result.stderr)
    assert not result.stdout
    assert not list(tmp_path.glob("*.ebpmu"))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["stat", "--topdown=3"], "'3' is no level; choose 1 or 2;"),
        (["top", "--topdown="], "'' is no level"),
        (["top", "--topdown", "ls"], "put -- before a COMMAND"),
        (["trace", "--stream", "--topdown"], "it takes no --topdown"),
    ],
)
def test_a_wrong_call_is_explained(arguments, words):
    assert words in ebpmu(*arguments, status=2).stderr
