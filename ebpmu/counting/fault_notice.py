"""Runs a program at each fault, so that a slice without one need not read the counters of faults.

bpf/src/fault_notice.h says why that is exact. A CPU has the program only while it costs less than it saves.
"""

import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from ebpmu.bpf import abi, loaders
from ebpmu.bpf.load_request import LoadRequest
from ebpmu.counting.cpu_states import CpuStates
from ebpmu.events.event import Event
from ebpmu.host import uapi
from ebpmu.host.limits import allow_descriptors
from ebpmu.model.counts import FIRST_READING, READING_FIELDS, CpuTotals
from ebpmu.perf import perf_event
from ebpmu.perf.fault_events import is_fault

_SOURCE = loaders.SOURCES / "fault_notice.bpf.c"
_FEWEST_EVENTS = 3
# The programs of one fault take about as long as so many reads of a counter.
_READS_A_FAULT = 5
_NEGLIGIBLE_FAULTS = 2_000


def noticed_faults(events: Sequence[Event]) -> list[Event]:
    """Returns the events that may be read only after a fault."""
    faults = [event for event in events if is_fault(event) and event.group is None]
    # A real-time kernel also lets a task sleep while it keeps programs from running, which no switch shows.
    return faults if len(faults) >= _FEWEST_EVENTS and "PREEMPT_RT" not in os.uname().version else []


class FaultNotice:
    def __init__(
        self,
        events: Sequence[Event],
        faults: Sequence[Event],
        states: CpuStates,
        backend: str,
        resources: ExitStack,
    ) -> None:
        self._kinds = {encoding for event in faults for encoding in event.resolved.encodings}
        self._positions = [FIRST_READING + READING_FIELDS * events.index(event) for event in faults]
        self._states, maps = states, {"cpus": states.map}
        request = LoadRequest(
            _SOURCE, abi.counting_settings, {}, maps, ["on_fault"], uapi.BPF_PROG_TYPE_PERF_EVENT
        )
        self._program = loaders.load(request, backend, resources)[1]["on_fault"]
        self._opened: dict[int, ExitStack] = {}
        self._reads: dict[int, int] = {}
        resources.callback(self._close_all)

    def start(self, cpu: int) -> None:
        """Opens the CPU's events, anew if it has been offline. If it cannot, every slice is read."""
        self._stop(cpu)
        allow_descriptors(len(self._kinds))
        with suppress(OSError), ExitStack() as opened:
            for encoding in self._kinds:
                perf_event.run_at_each(encoding, cpu, self._program.fd, opened)
            self._opened[cpu] = opened.pop_all()
            # The slice that is running may have had a fault already.
            self._states.write(cpu, abi.cpu_state.may_have_faulted, 1)
            self._states.write(cpu, abi.cpu_state.notices_faults, 1)

    def _stop(self, cpu: int) -> None:
        if opened := self._opened.pop(cpu, None):
            self._states.write(cpu, abi.cpu_state.notices_faults, 0)
            opened.close()

    def after_drain(self, cpu: int, totals: CpuTotals) -> None:
        """Takes it that the CPU will go on as it has since the last drain."""
        so_far = self._states.read(cpu, abi.cpu_state.reads)
        saved = (so_far - self._reads.get(cpu, 0)) * len(self._positions)
        self._reads[cpu] = so_far
        faults = max(sum(usage[at] for usage in totals) for at in self._positions)
        if _READS_A_FAULT * (faults - _NEGLIGIBLE_FAULTS) > saved:
            self._stop(cpu)
        elif cpu not in self._opened and _READS_A_FAULT * faults < saved:
            self.start(cpu)

    def _close_all(self) -> None:
        # The map is left alone, since a forked child shares it with its parent.
        for opened in self._opened.values():
            opened.close()
