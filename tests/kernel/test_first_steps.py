"""Places where a new user would otherwise be left without an answer."""

import json
import sys

import pytest

from tests.support import ebpmu
from tests.workloads.sharers import ROUNDS

pytestmark = pytest.mark.concurrent

WITHOUT_LIBDW = """
import runpy, sys, ebpmu.host.libdw
ebpmu.host.libdw.has_libdw = lambda: False
del sys.argv[0]
runpy.run_module("ebpmu")
"""


@pytest.mark.parametrize("command", [["stat"], ["trace", "--no-capture"]])
def test_a_name_that_matched_nothing_is_told(command):
    assert "no task named 'no-such-name' ran" in ebpmu(*command, "--comm", "no-such-name", "-d", 0.1).stderr


def test_stat_takes_the_same_short_flag_for_rows_as_trace():
    assert "[2 more;" in ebpmu("stat", "-n", 1, "--", "sh", "-c", "/bin/true; /bin/true; :").stdout


@pytest.mark.parametrize(("prefix", "is_told"), [([sys.executable, "-c", WITHOUT_LIBDW], True), ([], False)])
def test_a_program_with_dwarf_asks_for_libdw(sharers, prefix, is_told):
    flags = ["--no-capture", "--json", "-e", "page-faults:u"]
    result = json.loads(ebpmu("trace", *flags, "--", sharers, "neighbours", 1, prefix=prefix).stdout)
    assert sum("`apt install libdw1`" in warning for warning in result["warnings"]) == is_told
    assert any(each["line"] for each in result["hotspots"]) != is_told


def test_doctor_says_what_needs_libdw():
    checks = json.loads(ebpmu("doctor", "--json", prefix=[sys.executable, "-c", WITHOUT_LIBDW]).stdout)[
        "checks"
    ]
    (check,) = (each for each in checks if each["name"] == "libdw")
    assert check["status"] == "warn" and "whole stacks" in check["detail"] and "libdw1" in check["remedy"]


def test_diff_gives_the_verdicts_before_and_after_padding(sharers, tmp_path):
    old, new = tmp_path / "old.ebpmu", tmp_path / "new.ebpmu"
    ebpmu("sharing", "--watch", "neighbours", "-o", old, "--", sharers, "neighbours", ROUNDS)
    ebpmu("sharing", "--watch", "padded/8,padded+64/8", "-o", new, "--", sharers, "padded", ROUNDS)
    text = ebpmu("diff", old, new).stdout
    assert "\nold: False sharing in neighbours" in text
    assert "\nnew: No sharing" in text
    assert "cannot be compared" not in text


@pytest.mark.parametrize(("rate", "is_advised"), [([], False), (["-c", 2], True)])
def test_a_lower_period_is_advised_only_where_there_is_one(sharers, rate, is_advised):
    flags = ["--no-capture", "--json", "--watch", "padded/8,padded+64/8", *rate]
    (finding,) = json.loads(ebpmu("sharing", *flags, "--", sharers, "padded", 5).stdout)["findings"]
    assert finding.startswith("Not enough samples")
    assert ("lower -c" in finding) == is_advised


@pytest.mark.parametrize(("flags", "is_imported"), [([], False), (["-r", 2], True)])
def test_only_repeated_runs_pay_for_importing_statistics(flags, is_imported):
    prefix = [sys.executable, "-X", "importtime"]
    imports = ebpmu("stat", *flags, "--", "true", prefix=prefix).stderr
    assert ("| statistics\n" in imports) == is_imported


def test_a_plain_run_imports_nothing_that_only_hints_or_other_features_need():
    imports = ebpmu("stat", "--", "true", prefix=[sys.executable, "-X", "importtime"]).stderr
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "ebpmu.counting.collector" in modules
    assert not modules & {
        "csv",
        "difflib",
        "json",
        "platform",
        "ebpmu.events.foreign",
        "ebpmu.events.vendor",
        "ebpmu.features.sockets.names",
        "ebpmu.features.topdown",
        "ebpmu.model.frames",
        "ebpmu.results.profile",
        "ebpmu.results.public_waits",
    }
