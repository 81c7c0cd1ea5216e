import json
import os
import platform
import re
import shutil
import subprocess

import pytest

from tests.support import ROOT, after_mounts, as_nobody, ebpmu, has_pmu, stat_json

pytestmark = pytest.mark.concurrent


def _listed(*arguments, **options):
    return {
        event["name"]: event
        for event in json.loads(ebpmu("list", "--json", *arguments, **options).stdout)["events"]
    }


def _checks(status, **options):
    report = json.loads(ebpmu("doctor", "--json", status=status, **options).stdout)
    assert report["ok"] == (status == 0)
    assert all(check["remedy"] for check in report["checks"] if check["status"] in ("warn", "fail"))
    return {check["name"]: check for check in report["checks"]}


def _hiding(*libraries, programs=()):
    cache = subprocess.check_output(["/sbin/ldconfig", "-p"], text=True).split()
    paths = [word for word in cache if word.startswith("/") and word.endswith(libraries)]
    paths += filter(None, map(shutil.which, programs))
    return after_mounts("\n".join(f"mount --bind /dev/null {path}" for path in paths))


def test_list_tells_what_is_available_and_keeps_known_encodings():
    events = _listed()
    assert events["page-faults"]["available"]
    assert events["instructions"]["available"] == has_pmu() != bool(events["instructions"]["reason"])
    (encoding,) = events["page-faults"]["encodings"]
    assert (encoding["pmu"], encoding["type"], encoding["config"]) == ("software", 1, 2)
    assert events["instructions"]["encodings"][0]["config"] & 0xFFFFFFFF == 1


def test_what_list_calls_available_can_be_counted():
    names = [name for name, event in _listed().items() if event["available"] and event["kind"] == "software"]
    assert None not in stat_json("-e", ",".join(names), "--", "true")["totals"].values()


def test_list_searches_names_and_descriptions():
    assert list(_listed("SCHED:sched_swi*")) == ["sched:sched_switch"]
    assert "major-faults" in ebpmu("list", "waited for a disk").stdout
    assert list(_listed("-e", "faults:u,r412e")) == ["faults:u", "r412e"]
    assert "no event matches" in ebpmu("list", "nothing-like-this").stderr


def test_list_searches_a_vendors_table():
    model, name = (
        ("skl", "MEM_LOAD_RETIRED.L3_MISS") if platform.machine() == "x86_64" else ("arm_n1", "LD_SPEC")
    )
    found = _listed(f"{model}::{name.lower()}")
    event = found.get(f"{model}::{name}") or found[name]
    assert event["encodings"][0]["config"] == {"skl": 0x20D1, "arm_n1": 0x70}[model]
    assert event["available"] != bool(event["reason"])
    assert len(_listed(f"{model}::")) > 100


def test_list_without_libpfm4_names_the_package():
    prefix = _hiding("libpfm.so.4", programs=["perf"])
    result = ebpmu("list", "faults", prefix=prefix)
    assert "page-faults" in result.stdout
    assert "install libpfm4" in result.stderr
    assert "install libpfm4" in ebpmu("list", "-e", "BR_INST_EXEC.COND", prefix=prefix, status=2).stderr


def test_list_takes_perfs_categories():
    assert {event["kind"] for event in _listed("SW").values()} == {"software"}
    assert "sched:sched_switch" in _listed("tracepoint")


def test_list_needs_no_privileges():
    event = _listed(prefix=as_nobody())["page-faults"]
    assert event["available"] or "perf_event_paranoid" in event["reason"]


def test_doctor_counts_with_both_loaders():
    checks = _checks(0)
    assert checks["libbpf"]["status"] == checks["bcc"]["status"] == "ok"
    assert (checks["PMU"]["status"] == "ok") == has_pmu()
    text = ebpmu("doctor", "-e", "minor-faults,major-faults").stdout
    assert text.endswith("Counting works.\n")
    assert re.search(r"switch cost .* ns.* with a read .* without, .* for minor-faults, major-faults\n", text)


def test_doctors_report_names_the_cores_the_pmus_and_libpfm4():
    report = json.loads(ebpmu("doctor", "--json", prefix=as_nobody(), status=1).stdout)
    assert report["versions"]["libpfm4"].startswith("4.1")
    assert sorted(report["machine"]["pmus"]) == sorted(os.listdir("/sys/bus/event_source/devices"))
    assert {bool(kind["pmu"]) for kind in report["machine"]["core_kinds"]} == {has_pmu()}


def test_doctor_without_privileges():
    assert _checks(1, prefix=as_nobody())["privileges"]["status"] == "fail"
    assert "Try: sudo /" in ebpmu("doctor", prefix=as_nobody(), status=1).stderr


def test_without_the_prebuilt_object_auto_takes_bcc(program, writes, tmp_path):
    shutil.copytree(ROOT / "ebpmu", tmp_path / "ebpmu", ignore=shutil.ignore_patterns("*.o"))
    options = {"env": os.environ | {"PYTHONPATH": str(tmp_path)}}
    assert stat_json("-e", writes, "--", program, "write", 8, **options)["totals"] == {"writes": 8}
    assert "has not been built" in ebpmu("stat", "--backend", "libbpf", status=1, **options).stderr
    assert _checks(0, **options)["libbpf"]["status"] == "warn"


def test_without_any_loader_both_remedies_are_named():
    prefix = _hiding("libbpf.so.1", "libbcc.so.0")
    message = ebpmu("stat", "--", "true", prefix=prefix, status=1).stderr
    assert "libbpf1" in message
    assert "python3-bpfcc" in message
    assert _checks(1, prefix=prefix)["bcc"]["status"] == "fail"
