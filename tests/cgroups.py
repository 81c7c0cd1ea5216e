"""Cgroups that last as long as a test needs them."""

import os
import signal
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support import wait_until


class Cgroup:
    def __init__(self, mount, path):
        self.path, self.folder = path, Path(mount + path)
        self.folder.mkdir()

    def add(self, pid):
        (self.folder / "cgroup.procs").write_text(str(pid))

    def remove(self):
        if self.folder.exists():
            (self.folder / "cgroup.kill").write_text("1")
            wait_until(lambda: "populated 0" in (self.folder / "cgroup.events").read_text())
            self.folder.rmdir()


@contextmanager
def cgroup_maker():
    mount = subprocess.check_output(["findmnt", "-nft", "cgroup2", "-o", "TARGET"], text=True).strip()
    made = []

    def make(name):
        made.append(Cgroup(mount, f"/ebpmu-test-{os.getpid()}-{name}"))
        return made[-1]

    try:
        yield make
    finally:
        for cgroup in reversed(made):
            cgroup.remove()


class Quota:
    """A cgroup with a CPU quota, in whichever hierarchy has the controller."""

    def __init__(self, folder, is_v1):
        self.folder, self.is_v1 = folder, is_v1
        folder.mkdir()

    def limit(self, quota_ms, period_ms=100):
        if self.is_v1:
            (self.folder / "cpu.cfs_period_us").write_text(str(1000 * period_ms))
            (self.folder / "cpu.cfs_quota_us").write_text(str(1000 * quota_ms))
        else:
            (self.folder / "cpu.max").write_text(f"{1000 * quota_ms} {1000 * period_ms}")

    def add(self, pid):
        (self.folder / "cgroup.procs").write_text(str(pid))

    def throttled_ns(self):
        stat = dict(map(str.split, (self.folder / "cpu.stat").read_text().splitlines()))
        return int(stat["throttled_time"]) if self.is_v1 else 1000 * int(stat["throttled_usec"])

    def remove(self):
        for pid in (self.folder / "cgroup.procs").read_text().split():
            os.kill(int(pid), signal.SIGKILL)
        wait_until(lambda: not (self.folder / "cgroup.procs").read_text())
        self.folder.rmdir()


@contextmanager
def quota_maker():
    find = ["findmnt", "-nf", "-o", "TARGET", "-t"]
    v1 = subprocess.run([*find, "cgroup", "-O", "cpu"], capture_output=True, text=True).stdout.strip()
    mount = Path(v1 or subprocess.check_output([*find, "cgroup2"], text=True).strip())
    with ExitStack() as made:

        def make(name, parent=None):
            folder = parent.folder if parent else mount
            if not v1:
                (folder / "cgroup.subtree_control").write_text("+cpu")
            quota = Quota(folder / f"ebpmu-test-{os.getpid()}-{name}", bool(v1))
            made.callback(quota.remove)
            return quota

        yield make
