"""Adds up the waits of several rows, or of one row over several runs."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import replace

from ebpmu.model.counts import sum_usage
from ebpmu.model.waits import NO_WAITS, Cause
from ebpmu.results.counts import Counts, Schema
from ebpmu.results.row import RowData
from ebpmu.results.waits import Delay, Holder, RowWaits


def no_waits(schema: Schema) -> RowWaits | None:
    """Returns the waits of a row whose tasks did not exist."""
    if not schema.has_waits:
        return None
    return RowWaits(NO_WAITS, io_ns=0 if schema.has_io_waits else None, has_quotas=schema.has_quotas)


def summed_waits(rows: Iterable[RowData]) -> RowWaits | None:
    """Returns None if none of the rows has waits."""
    if not (parts := [row.waits for row in rows if row.waits]):
        return None
    times, holders = Counter[tuple[Hashable, Cause]](), dict[Hashable, Holder | None]()
    for holder, cause, ns in (delay for part in parts for delay in part.delays):
        key = holder.key if holder else None
        holders[key] = holder
        times[key, cause] += ns
    io_times = [part.io_ns for part in parts if part.io_ns is not None]
    return RowWaits(
        sum_usage(NO_WAITS, (part.sums for part in parts)),
        [Delay(holders[key], cause, ns) for (key, cause), ns in times.most_common()],
        same_row_ns=sum(part.same_row_ns for part in parts),
        io_ns=sum(io_times) if io_times else None,
        is_io_complete=all(part.is_io_complete for part in parts),
        has_losses=any(part.has_losses for part in parts),
        has_quotas=all(part.has_quotas for part in parts),
    )


def total_with_waits(counts: Counts, rows: Iterable[RowData]) -> RowData:
    """Returns the total of an interval, with the waits of its rows."""
    if not counts.schema.has_waits:
        return counts.total
    return replace(counts.total, waits=summed_waits(rows) or no_waits(counts.schema))
