"""Turns a drain's waits into counts of the events off-cpu and run-queue, whose readings end a Usage."""

from collections import defaultdict

from ebpmu.counting.programs import Drained
from ebpmu.model.counts import CPU_NS, READING_FIELDS, CpuTotals, Usage
from ebpmu.model.grouping import TopologyScope
from ebpmu.model.waits import BLOCKED_NS, NO_WAITS, RUN_QUEUE_NS


def _with_readings(usage: Usage, blocked_ns: int = 0, run_queue_ns: int = 0) -> Usage:
    times = usage[CPU_NS], usage[CPU_NS]  # they were enabled and running throughout
    return (*usage[: -2 * READING_FIELDS], blocked_ns, *times, run_queue_ns, *times)


def with_wait_events(drained: Drained, level: str, keeps_waits: bool) -> Drained:
    """`level` is the scope of the threads' places. The waits of a place go to the totals of its first CPU."""
    threads, totals = [], defaultdict[TopologyScope, list[int]](lambda: [0, 0])
    for each in drained.threads:
        waits, total = each.waits or NO_WAITS, totals[each.place]
        usage = _with_readings(each.usage, waits[BLOCKED_NS], waits[RUN_QUEUE_NS])
        threads.append(each._replace(usage=usage, waits=each.waits if keeps_waits else ()))
        total[:] = total[0] + waits[BLOCKED_NS], total[1] + waits[RUN_QUEUE_NS]
    cpus = {
        place: CpuTotals(
            _with_readings(targets, *totals.pop(place.widened_to(level), ())), *map(_with_readings, rest)
        )
        for place, (targets, *rest) in drained.cpus.items()
    }
    return drained._replace(threads=threads, cpus=cpus)
