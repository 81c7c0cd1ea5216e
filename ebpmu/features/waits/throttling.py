"""Takes the time that a CPU quota explains out of the blame on others."""

from collections import Counter
from collections.abc import Callable

from ebpmu.features.waits.quotas import Quota, claim
from ebpmu.features.waits.records import DelayRecords, WaitRecord
from ebpmu.model.waits import ESTIMATED_NS, IDLE_NS, OWN_NS, RUN_QUEUE_NS, THROTTLED_NS

# Nearly every task waits a little for an idle CPU to wake. That alone is no reason to read its cpu.stat.
_WORTH_A_LOOK_NS = 1_000_000


def apply_quotas(
    records: list[WaitRecord],
    delays: DelayRecords,
    open_ns: Counter[int],
    quotas_of: Callable[[WaitRecord], list[Quota]],
    is_by_thread: bool,
) -> tuple[list[WaitRecord], DelayRecords]:
    """Returns the records with their throttled time, and the delays that are left.

    A thread whose cgroup was throttled in this drain blames nobody outside its process: whenever a
    neighbour ran, the quota may have been the reason. `open_ns` has each thread's wait that was cut.
    """
    blaming = {each[0] for each in delays.delays}
    throttled = {
        index: own
        for index, each in enumerate(records)
        if (each.row in blaming or each.sums[RUN_QUEUE_NS] - each.sums[OWN_NS] >= _WORTH_A_LOOK_NS)
        and (own := [quota for quota in quotas_of(each) if quota.is_throttled])
    }
    if not throttled:
        return records, delays
    rows, kept, for_siblings_ns = {records[index].row for index in throttled}, [], Counter[tuple[int, int]]()
    for each in delays.delays:
        waiter, holder, scope, ns = each
        if waiter not in rows:
            kept.append(each)
        elif is_by_thread and delays.tasks[waiter][1] == delays.tasks[holder][1]:
            kept.append(each)
            for_siblings_ns[waiter, scope] += ns
    records = list(records)
    for index, quotas in throttled.items():
        record = records[index]
        sums = list(record.sums)
        for_others_ns = max(0, sums[RUN_QUEUE_NS] - sums[OWN_NS] - for_siblings_ns[record.row, record.scope])
        cut_ns = min(open_ns[record.thread], for_others_ns)
        open_ns[record.thread] -= cut_ns
        sums[THROTTLED_NS] = claim(quotas, for_others_ns - cut_ns, cut_ns)
        sums[IDLE_NS] = sums[ESTIMATED_NS] = 0  # a CPU is also idle while its only task is throttled
        records[index] = record._replace(sums=tuple(sums))
    return records, delays._replace(delays=kept)
