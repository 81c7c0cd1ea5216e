"""The unit file and its drop-in."""

import errno
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.deploy import with_seccomp
from tests.deploy.files import PROFILE_DROP_IN, UNIT
from tests.deploy.security import security_context
from tests.exporter import running_exporter
from tests.support import EBPMU, NOBODY, as_nobody, ebpmu

pytestmark = pytest.mark.concurrent

INSTALLED = "/opt/ebpmu/bin/ebpmu"


def setting(key, *files):
    """The words of a list, to which each file adds."""
    text = "".join(file.read_text() for file in files)
    return " ".join(re.findall(rf"^{key}=(.*)", text, re.MULTILINE)).split()


def system_calls(name):
    if not name.startswith("@"):
        return [name]
    listing = subprocess.check_output(["systemd-analyze", "syscall-filter", name], text=True)
    return [
        call for each in re.findall(r"^ +([@\w-]+)$", listing, re.MULTILINE) for call in system_calls(each)
    ]


def as_the_service(*files):
    """A command prefix with the unit's filter and capabilities, and a user who is not root."""
    granted = setting("AmbientCapabilities", *files)
    assert granted == setting("CapabilityBoundingSet", *files)
    if Path("/proc/sys/kernel/perf_event_paranoid").read_text().strip() in ("3", "4"):
        granted.append("CAP_SYS_ADMIN")  # as its comment asks
    allowed = [call for name in setting("SystemCallFilter", *files) for call in system_calls(name)]
    rules = [{"names": allowed, "action": "SCMP_ACT_ALLOW"}]
    profile = {"defaultAction": "SCMP_ACT_ERRNO", "defaultErrnoRet": errno.EPERM, "syscalls": rules}
    user = as_nobody(*(name.removeprefix("CAP_").lower() for name in granted))
    return [*user, sys.executable, "-B", with_seccomp.__file__, json.dumps(profile)]


@pytest.mark.parametrize("drop_ins", [[], [PROFILE_DROP_IN]], ids=["alone", "profile"])
def test_systemd_finds_no_fault(tmp_path, drop_ins):
    copy = tmp_path / UNIT.name
    copy.write_text(UNIT.read_text().replace(INSTALLED, EBPMU))
    (folder := tmp_path / f"{UNIT.name}.d").mkdir()
    for file in drop_ins:
        shutil.copy(file, folder)

    result = subprocess.run(["systemd-analyze", "verify", copy], capture_output=True, text=True)

    # An unknown key or system call is only a warning.
    assert (result.returncode, UNIT.name in result.stderr) == (0, False), result.stderr


def test_its_capabilities_let_an_ordinary_user_export():
    with running_exporter("--event=page-faults", prefix=as_the_service(UNIT)) as exporter:
        assert exporter.after_a_drain().value("event_available", event="page-faults") == 1


def test_the_drop_in_grants_what_the_profile_component_does():
    granted = security_context("profile")["capabilities"]["add"]

    assert setting("AmbientCapabilities", UNIT, PROFILE_DROP_IN) == [f"CAP_{name}" for name in granted]


def test_with_the_drop_in_it_records_the_stacks_of_another_user(split):
    """The state directory is a link into a folder of root's, as systemd makes it for a dynamic user."""
    (name,), (mode,) = setting("StateDirectory", UNIT), setting("StateDirectoryMode", UNIT)
    state, private = split.parent / name, split.parent / "private" / name
    private.mkdir(int(mode, 8), parents=True)
    os.chown(private, NOBODY, NOBODY)
    state.symlink_to(f"private/{name}")

    with subprocess.Popen([split, "1000000000"]) as workload:
        try:
            arguments = (
                f"--record={state}",
                "--profile=page-faults/period=1009,name=sampled/",
                f"--pid={workload.pid}",
            )
            prefix = as_the_service(UNIT, PROFILE_DROP_IN)
            with running_exporter(*arguments, "--no-pprof", "-epage-faults", prefix=prefix) as exporter:
                exporter.wait_for(lambda scrape: faults(scrape) > 50 * 1009)
        finally:
            workload.kill()

    (capture,) = state.iterdir()
    assert ";main;parse;heavy " in ebpmu("report", "--format=folded", capture).stdout
    assert (capture.stat().st_uid, capture.stat().st_mode & 0o077) == (NOBODY, 0)


def faults(scrape):
    return sum(scrape.by("container", "container_events_total", event="page-faults").values())
