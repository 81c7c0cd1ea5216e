"""Resolves SUBSYSTEM:NAME events, whose ids only tracefs tells."""

import os
import re
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from fnmatch import fnmatchcase
from functools import cache, cached_property
from pathlib import Path

from ebpmu.events.event import SYS_ENTER, SYS_EXIT, Encoding, Hook, PerfType, ResolvedEvent
from ebpmu.host.descriptors import owned
from ebpmu.host.machine import read_attribute
from ebpmu.host.mounts import find_mounts
from ebpmu.host.syscalls import syscall

NO_TRACEFS = (
    "tracepoints need tracefs, which this user cannot read or mount; "
    "run as root, and in a container with CAP_SYS_ADMIN or the host's /sys/kernel/tracing"
)
# These have __perf_count() in the kernel's include/trace/events/sched.h.
_COUNT_NS = "sched:sched_stat_"
_FSOPEN_CLOEXEC, _FSMOUNT_CLOEXEC, _FSCONFIG_CMD_CREATE = 1, 1, 6


def find_tracefs(resources: ExitStack) -> Path | None:
    """Returns a readable tracefs, which it mounts if it must. Counting itself never needs one."""
    for mount in find_mounts("tracefs"):
        if mount.root == "/" and os.access(f"{mount.point}/available_events", os.R_OK):
            return Path(mount.point)
    # A mount that is attached nowhere leaves the host as it was.
    try:
        context = owned(syscall("fsopen", b"tracefs", _FSOPEN_CLOEXEC), resources)
        syscall("fsconfig", context, _FSCONFIG_CMD_CREATE, 0, 0, 0)
        return Path(f"/proc/self/fd/{owned(syscall('fsmount', context, _FSMOUNT_CLOEXEC, 0), resources)}")
    except OSError:
        return None


class Tracepoints:
    def __init__(self, find_tracefs: Callable[[], Path | None]) -> None:
        self._tracefs = cache(find_tracefs)

    @cached_property
    def names(self) -> list[str]:
        folder = self._tracefs()
        return sorted((folder / "available_events").read_text().split()) if folder else []

    def matching(self, pattern: str) -> list[ResolvedEvent]:
        if not self._tracefs():
            return [ResolvedEvent(pattern.lower(), "tracepoint", "kernel tracepoint", reason=NO_TRACEFS)]
        return [self.resolve(name) for name in self.names if fnmatchcase(name.lower(), pattern.lower())]

    def resolve(self, name: str) -> ResolvedEvent:
        id_ = int(Path(self._tracefs() or "", "events", *name.split(":"), "id").read_text())
        encodings = (Encoding("tracepoint", PerfType.TRACEPOINT, id_),)
        return ResolvedEvent(name, "tracepoint", "kernel tracepoint", encodings, hook=self._hook_of(name))

    def _hook_of(self, name: str) -> Hook | None:
        subsystem, _, own = name.partition(":")
        if subsystem == "syscalls":
            from ebpmu.events.system_calls import system_call_numbers

            raw = SYS_ENTER if own.startswith(SYS_ENTER) else SYS_EXIT
            number = system_call_numbers(os.uname().machine == "aarch64").get(own.removeprefix(f"{raw}_"))
            return None if number is None else Hook(raw, number)
        # A raw tracepoint is found by its name alone.
        if name in self._probes or self._namesakes[own] > 1 or subsystem.startswith("user_events"):
            return None
        return Hook(own, counts_ns=name.startswith(_COUNT_NS))

    @cached_property
    def _namesakes(self) -> Counter[str]:
        return Counter(name.partition(":")[2] for name in self.names if name not in self._probes)

    @cached_property
    def _probes(self) -> set[str]:
        """Gives the events that users have defined, in lines such as `p:probe/vfs_read vfs_read`."""
        text = read_attribute(Path(self._tracefs() or "", "dynamic_events")) or ""
        return {":".join(pair) for pair in re.findall(r"(?m)^\w+:([^/\s]+)/(\S+)", text)}
