"""Captures that released formats wrote. They are never made anew. test_captures.py has version 1.

The branches are page faults, and the top-down events are clocks: see the stand-ins in tests/kernel.
Version 3 is of workloads/phases.c, and has only the machine code of that.
Version 4 is the history of a program that forks, and then counts in `work` in both processes, on one CPU.
"""

import json
import shutil
import sqlite3
import zlib
from contextlib import ExitStack, closing, suppress

import pytest

from ebpmu.capture.reading import read_capture
from ebpmu.capture.records import checksum
from ebpmu.capture.writing import CaptureWriter
from tests.support import ROOT, ebpmu

KINDS = ("sharing", "branches", "topdown")


@pytest.fixture
def report(tmp_path):
    def run(kind, format_):
        copy = shutil.copy(ROOT / f"tests/captures/version-2-{kind}.ebpmu", tmp_path)
        return ebpmu("report", "--format", format_, copy).stdout

    return run


def test_version_2_has_its_shared_lines(report):
    result = json.loads(report("sharing", "json"))
    (line,) = result["lines"]
    assert (line["address"], line["symbol"], line["kind"]) == ("0x56111ba61240", "neighbours", "false")
    assert [(each["comm"], each["offsets"], each["writes"]) for each in line["threads"]] == [
        ("left", [0], 5000),
        ("right", [8], 5000),
    ]
    assert {access["line"] for each in line["threads"] for access in each["accesses"]} == {36}
    assert result["pairs"] == [{"tids": [12568, 12569], "samples": 5000}]


def test_version_2_has_its_branches(report):
    result = json.loads(report("branches", "json"))
    branches = result["branches"]
    assert (branches["records"], sum(each["taken"] for each in branches["taken"])) == (1048, 1048)
    widest = branches["indirect"][0]
    assert (widest["from"]["symbol"], widest["from"]["line"], len(widest["targets"])) == ("heavy", 16, 750)
    assert (result["samples"], result["totals"]) == (1048, {"faults:u": 1048})


def test_version_2_has_its_top_down_counts(report):
    (row,) = json.loads(report("topdown", "json"))["rows"]
    assert (row["cpu_ns"], row["topdown"]["slots"]) == (118_439_913, 710_642_808)
    assert row["metrics"]["retiring"] == pytest.approx(0.166664, abs=1e-6)


def test_version_2_has_its_inlined_calls_python_frames_unnamed_ranges_and_reasons(report):
    result = json.loads(report("stacks", "json"))

    def described(stack):
        frames = (result["frames"][index] for index in stack["frames"])
        own = [(each["symbol"], each["line"]) for each in frames if each["kind"] in ("inlined", "python")]
        return own, stack["cut_reason"]

    stacks = {each["weight"]: described(each) for each in result["stacks"]}
    inlined, module = [("touch", 4), ("touch_all", 5)], ("<module>", 11)
    assert stacks[300] == ([*inlined, ("Parser.parse", 6), module], None)
    assert stacks[100] == ([*inlined, ("Parser.parse", 10), module], "no_stack")
    assert ";fill_unnamed;libbare.so+0x1120 200\n" in report("stacks", "folded")


def test_version_3_has_its_steps_code_and_processes(tmp_path):
    path = shutil.copy(ROOT / "tests/captures/version-3.ebpmu", tmp_path)

    def weights(time):
        functions = json.loads(ebpmu("report", path, "--json", "--time", time).stdout)["functions"]
        return {each["label"]: each["weight"] for each in functions if each["label"] in ("load", "solve")}

    assert weights("..") == {"load": 6000, "solve": 2000}
    assert (weights("..0.5"), weights("-0.2..")) == ({"load": 2200}, {"solve": 774})
    instructions = json.loads(ebpmu("annotate", path, "load", "--json").stdout)["instructions"]
    hot = [each for each in instructions if each["weights"].get("page-faults:u")]
    assert [(each["text"].split(), each["line"]) for each in hot] == [(["movb", "$1,(%rax)"], 19)]
    rows = json.loads(ebpmu("report", path, "--json").stdout)["rows"]
    shell, child = (next(row for row in rows if row["comm"] == name) for name in ("sh", "phases"))
    assert (shell["process"]["exit_code"], child["process"]["parent_pid"]) == (3, shell["pid"])
    assert child["process"]["command_line"] == ["./phases", "an argument"]


@pytest.mark.parametrize("kind", KINDS)
def test_version_2_opens_as_text_and_as_a_page(report, kind):
    name = "neighbours" if kind == "sharing" else "heavy"
    assert name in report(kind, "text")
    assert name in report(kind, "html")


def test_version_4_has_its_intervals_waits_samples_and_code(tmp_path):
    path = shutil.copy(ROOT / "tests/captures/version-4.ebpmu", tmp_path)
    frames = list(map(json.loads, ebpmu("top", "--replay", path, "--json").stdout.splitlines()))
    assert (len(frames), frames[2]["time"]) == (5, "2026-12-31T09:13:32.890Z")
    parent = next(row for row in frames[2]["rows"] if row["pid"] == 6257)
    waits, holder = parent["waits"], {"pid": 6258, "comm": "pair", "cgroup": "/", "exited": False}
    assert (parent["cpu_ns"], waits["run_queue_ns"], waits["run_queue_count"]) == (
        151_403_256,
        148_410_855,
        37,
    )
    assert waits["delayed_by"] == [holder | {"ns": 148_410_855}]
    result = json.loads(ebpmu("report", path, "--json").stdout)
    assert result["totals"] == {"page-faults:u": 151, "cpu-clock": 1_127_630_246, "run-queue": 1_125_314_464}
    assert [(each["label"], each["samples"]) for each in result["functions"]] == [("work", 21)]
    instructions = json.loads(ebpmu("annotate", path, "work", "--json").stdout)["instructions"]
    hot = [
        (each["text"].split()[0], each["line"]) for each in instructions if each["weights"].get("cpu-clock")
    ]
    assert hot == [("addq", 8), ("cmpq", 8)]


# Only the recorder writes version 4.
@pytest.mark.parametrize(
    "name", sorted(path.name for path in (ROOT / "tests/captures").glob("version-[123]*"))
)
def test_what_is_read_is_written_back_under_the_released_keys(name, tmp_path):
    kept, written = shutil.copy(ROOT / "tests/captures" / name, tmp_path), tmp_path / "written"
    with ExitStack() as resources:
        CaptureWriter(str(written), False, resources).begin(read_capture(kept))
    before, after = contents(kept), contents(written)
    for old, new in zip(before["parts"][0][-1]["series"], after["parts"][0][-1]["series"], strict=True):
        old.setdefault("cut_reasons", new["cut_reasons"])
    assert [row for row in before.pop("run") if row not in after["run"]] == []
    assert {table: after[table] for table in before} == before


def contents(path):
    """Returns the rows of each table without their part, and with packed values unpacked."""

    def plain(value):
        with suppress(TypeError, ValueError, zlib.error):  # not all are packed, and not all of those are JSON
            value = zlib.decompress(value)
            value = json.loads(value)
        return value

    with closing(sqlite3.connect(path)) as database:
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")} - {"checksums"}
        return {
            table: [
                list(map(plain, row[table != "run" :])) for row in database.execute(f"SELECT * FROM {table}")
            ]
            for table in tables
        }


def test_a_section_and_a_loss_of_a_later_release_are_named(tmp_path):
    path = shutil.copy(ROOT / "tests/captures/version-1.ebpmu", tmp_path)
    with closing(sqlite3.connect(path)) as database, database:
        (part,) = database.execute("SELECT part FROM parts").fetchone()
        database.execute('CREATE TABLE "new \x1b[2J ""waits" (part INTEGER, ns INTEGER)')
        database.execute('INSERT INTO "new \x1b[2J ""waits" VALUES (?, 5)', (part,))
        database.execute("UPDATE parts SET lost = ?", ('{"{cosmic}_rays":1200}',))
        tables = {
            name: database.execute(f"SELECT * FROM '{name}'").fetchall()
            for (name,) in database.execute("SELECT name FROM sqlite_master").fetchall()
        }
        run = tables.pop("run")
        crc = checksum(run, {name: [row[1:] for row in rows] for name, rows in tables.items()})
        database.execute("UPDATE checksums SET crc = ?", (crc,))
        database.execute("CREATE TABLE own_notes (text TEXT)")

    text = " ".join(ebpmu("report", path).stdout.split())
    assert "heavy" in text
    assert "1,200 lost to '{cosmic}_rays', a cause that this release does not know" in text
    assert "a section 'new \\x1b[2J \"waits' that this release cannot show" in text
    assert "own_notes" not in text
    assert json.loads(ebpmu("report", "--format", "json", path).stdout)["lost"] == {"{cosmic}_rays": 1200}
