"""Runs a program at each page fault in user mode, but not for long while the target starts no programs."""

import time
from contextlib import ExitStack, suppress

from ebpmu.bpf.objects import Program
from ebpmu.events.event import Encoding, PerfType
from ebpmu.host import uapi
from ebpmu.host.limits import allow_descriptors
from ebpmu.host.machine import Machine
from ebpmu.host.processes import read_or_empty
from ebpmu.perf import perf_event

QUIET_SECONDS, QUIET_FAULTS = 1.0, 200_000
_PAGE_FAULTS = Encoding("software", PerfType.SOFTWARE, uapi.PERF_COUNT_SW_PAGE_FAULTS)
_IN_USER_MODE = {"sample_type": uapi.PERF_SAMPLE_ADDR, "exclude_kernel": 1}


def _faults_so_far() -> int:
    return int(read_or_empty("/proc/vmstat").partition(b"\npgfault ")[2].partition(b"\n")[0] or 0)


class FaultEvents:
    def __init__(self, program: Program, may_pause: bool, resources: ExitStack) -> None:
        self._program, self._may_pause = program, may_pause
        self._events = resources.enter_context(ExitStack())
        self._open()

    def _open(self) -> None:
        """Includes the CPUs outside the target, where its programs may start too."""
        self._events.close()
        cpus = Machine().online_cpus()
        allow_descriptors(len(cpus))
        for cpu in cpus:
            with suppress(OSError):  # it may have gone offline, and /proc still tells of the living
                perf_event.run_at_each(_PAGE_FAULTS, cpu, self._program.fd, self._events, **_IN_USER_MODE)
        self.is_paused = False
        self._last_exec = time.monotonic(), _faults_so_far()

    def after_drain(self, has_execs: bool, has_new_cpus: bool) -> None:
        """Pauses once the events have cost something and found nothing. The next exec ends the pause."""
        then, faults = self._last_exec
        if has_execs if self.is_paused else has_new_cpus:
            self._open()
        elif self.is_paused or not self._may_pause:
            return
        elif has_execs:
            self._last_exec = time.monotonic(), _faults_so_far()
        elif time.monotonic() - then >= QUIET_SECONDS and _faults_so_far() - faults >= QUIET_FAULTS:
            self._events.close()
            self.is_paused = True
