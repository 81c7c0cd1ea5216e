"""Moves counts from [overflow] to the rows that they are known to belong to."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ebpmu.model.counts import (
    FIRST_READING,
    READING_FIELDS,
    CpuTotals,
    Usage,
    add_usage,
    latest_by_thread,
    sum_usage,
)
from ebpmu.model.grouping import grouped
from ebpmu.model.losses import Loss, plain_losses
from ebpmu.results.counts import Counts
from ebpmu.results.counts_sum import CountsSum
from ebpmu.results.row_keys import task_key_of

_NO_SCHEDULER_FIELDS = (0,) * FIRST_READING


def apportioned(total: int, weights: Sequence[int]) -> list[int]:
    """Splits a total in proportion to weights that are not all 0. The parts add up to it exactly."""
    parts, left = [], sum(weights)
    for weight in weights:
        parts.append(total * weight // left if weight else 0)
        total, left = total - parts[-1], left - weight
    return parts


def attributed(
    counts: Counts, own_readings: Mapping[int, Sequence[int]], has_all_rows: bool = True
) -> Counts:
    """Takes counts whose readings are all in [overflow], and those of the threads that lived within them.

    A row gets readings only if it gets all of its own, so it is either right or n/a. A thread has one reading
    for its whole life, so all that it used goes under its last name.
    """
    schema, latest, renamed = counts.schema, latest_by_thread(counts.threads), CountsSum()
    renamed.add([each._replace(comm=latest[each.thread].comm) for each in counts.threads], {}, {}, Counter())
    if len(schema.empty) == FIRST_READING:
        return replace(counts, threads=renamed.threads)
    ((place, totals),) = counts.cpus.items()
    no_readings = schema.empty[FIRST_READING:]
    given: dict[int, Usage] = {}
    open_rows = []
    for row in grouped(
        renamed.threads, task_key_of("process" if schema.regroup else schema.by.task_key)
    ).values():
        if all(each.thread in own_readings for each in row):
            given |= {each.thread: (*_NO_SCHEDULER_FIELDS, *own_readings[each.thread]) for each in row}
        else:
            open_rows.append(row)
    known = sum_usage(schema.empty, given.values())
    rest = tuple(max(0, whole - part) for whole, part in zip(totals.overflow, known, strict=True))
    saw_everyone = has_all_rows and not counts.lost.keys() & {Loss.TASK_RECORDS, Loss.SWITCH_RECORDS}
    if len(open_rows) == 1 and saw_everyone and (len(open_rows[0]) == 1 or not schema.regroup):
        # Nobody else has run, so the rest is this row's.
        given[open_rows.pop()[0].thread] = (*_NO_SCHEDULER_FIELDS, *rest[FIRST_READING:])
        rest = (*rest[:FIRST_READING], *no_readings)
    if not open_rows and not any(rest[FIRST_READING::READING_FIELDS]):  # only times are left
        rest = (*rest[:FIRST_READING], *no_readings)
    threads = [
        each._replace(usage=add_usage(each.usage, given.get(each.thread, schema.empty)))
        for each in renamed.threads
    ]
    cpus = {place: CpuTotals(sum_usage(totals.targets, given.values()), rest, totals.others)}
    lost = plain_losses({**counts.lost, Loss.UNREAD_THREADS: sum(map(len, open_rows))})
    return replace(counts, threads=threads, cpus=cpus, lost=lost)
