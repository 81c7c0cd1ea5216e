"""The gate of `diff`, on real runs."""

import json

from tests.support import ebpmu, hidden_faults


def gate(old, new, *flags, status):
    return json.loads(ebpmu("diff", old, new, "--json", *flags, status=status).stdout)["gate"]


def test_equal_runs_pass_and_a_tenth_more_faults_fail(split, tmp_path):
    """`split N` causes 1,000 N page faults, and some 50 as it starts."""
    hidden = 0
    for name, rounds in (("old", 20), ("same", 20), ("more", 22)):
        ebpmu("stat", "-r", 3, "-e", "page-faults", "--json", "-o", tmp_path / name, "--", split, rounds)
        result = json.loads((tmp_path / name).read_text())
        faults = [run["totals"]["page-faults"] for run in result["runs"]]
        hidden += hidden_faults(result["lost"]) if max(faults) - min(faults) > 20 else 0
    assert gate(tmp_path / "old", tmp_path / "same", "--fail-above=1%", status=None if hidden else 0)
    (check,) = gate(tmp_path / "old", tmp_path / "more", "--fail-above=1%", status=None if hidden else 3)[
        "checks"
    ]
    assert abs(check["new"] - check["old"] - 2000) <= 20 + hidden


def test_a_capture_of_a_failed_command_is_an_error_also_through_a_filter(tmp_path):
    capture = tmp_path / "failed.ebpmu"
    ebpmu("trace", "-e", "page-faults", "-o", capture, "--", "sh", "-c", "/bin/true; exit 4", status=4)
    result = gate(capture, capture, "--fail-above=1%", "--comm=true", status=2)
    assert [check["verdict"] for check in result["checks"]] == ["pass"]
    assert result["errors"][0].startswith("old: the command failed with status 4")


def test_repeated_runs_of_a_failed_command_are_an_error(tmp_path):
    path = tmp_path / "failed.json"
    ebpmu("stat", "-r", 2, "-e", "page-faults", "--json", "-o", path, "--", "sh", "-c", "exit 4", status=4)
    assert "failed with status 4" in gate(path, path, "--fail-above=1%", status=2)["errors"][0]
