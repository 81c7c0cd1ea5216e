"""Obstacles that can be set up without a sysctl; tests/vm has the others."""

import errno
import json
import os

import pytest

from tests.support import as_nobody, ebpmu
from tests.workloads.puppet import build

pytestmark = pytest.mark.concurrent


@pytest.fixture(scope="module")
def refuse(tmp_path_factory):
    return build("refuse.c", tmp_path_factory.mktemp("refuse"))


@pytest.mark.parametrize("call", ["bpf", "perf_event_open"])
@pytest.mark.parametrize("code", [errno.EPERM, errno.ENOSYS])
def test_seccomp_is_named_by_start_up_and_doctor(refuse, call, code):
    prefix, message = [refuse, call, str(code)], f"a seccomp filter refuses {call}(2)"
    assert message in ebpmu("stat", "-a", "--", "true", prefix=prefix, status=1).stderr
    assert message in ebpmu("doctor", prefix=prefix, status=1).stdout


def test_a_filter_on_another_call_is_not_blamed(refuse):
    message = ebpmu("stat", prefix=[refuse, "perf_event_open", "1", *as_nobody("perfmon")], status=1).stderr
    assert "lacks CAP_BPF;" in message


def test_doctors_json_is_a_bug_report():
    report = json.loads(ebpmu("doctor", "--json").stdout)
    machine = report["machine"]
    assert report["versions"]["ebpmu"] in ebpmu("--version").stdout
    assert machine["kernel"] == os.uname().release
    assert machine["pmus"]["software"] == {"type": "1"}
    with open("/proc/sys/kernel/perf_event_paranoid") as paranoid:
        assert machine["sysctls"]["perf_event_paranoid"] == int(paranoid.read())
    assert {"cpu_id", "capabilities", "seccomp", "limits", "possible_cpus", "distribution"} <= machine.keys()


def test_sudo_is_not_offered_where_it_cannot_work():
    message = ebpmu("stat", prefix=[*as_nobody(), "--no-new-privs"], status=1).stderr
    assert "lacks CAP_BPF" in message
    assert "sudo" not in message


@pytest.mark.parametrize(
    ("capabilities", "status"), [(["sys_admin"], "warn"), (["bpf", "perfmon", "sys_ptrace"], "ok")]
)
def test_doctor_asks_for_cap_sys_ptrace_only_if_it_is_missing(capabilities, status):
    report = json.loads(ebpmu("doctor", "--json", prefix=as_nobody(*capabilities)).stdout)
    (check,) = (check for check in report["checks"] if check["name"] == "function names")
    assert check["status"] == status
    assert ("lacks CAP_SYS_PTRACE" in check["detail"]) == (status == "warn")
