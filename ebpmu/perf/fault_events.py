"""Names the software events that count faults."""

from ebpmu.events.event import Event, PerfType
from ebpmu.host import uapi

PAGE_FAULTS = (
    uapi.PERF_COUNT_SW_PAGE_FAULTS,
    uapi.PERF_COUNT_SW_PAGE_FAULTS_MIN,
    uapi.PERF_COUNT_SW_PAGE_FAULTS_MAJ,
)
_FAULTS = *PAGE_FAULTS, uapi.PERF_COUNT_SW_ALIGNMENT_FAULTS, uapi.PERF_COUNT_SW_EMULATION_FAULTS


def is_fault(event: Event) -> bool:
    return all(each.type == PerfType.SOFTWARE and each.config in _FAULTS for each in event.resolved.encodings)
