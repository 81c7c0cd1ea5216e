"""Sums the intervals of one capture into the steps of a stretch."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence, Set
from itertools import chain
from typing import NamedTuple

from ebpmu.capture.intervals.recording import Recording
from ebpmu.capture.intervals.tasks import process_of
from ebpmu.model.counts import CPU_NS, CpuTotals, Process, ThreadUsage, Usage, sum_usage
from ebpmu.model.grouping import TopologyScope
from ebpmu.results.profile import Bin
from ebpmu.results.series import OF_SAMPLES, Series, one_row, renumbered, row_struct, totals_of, within

_FIRST_KEPT, _AFTER_KEPT = ThreadUsage._fields.index("leader_since_ns"), ThreadUsage._fields.index("usage")

TaskFilter = Callable[[Sequence[tuple[ThreadUsage, Process]], Callable[[int], int]], Set[int]]
"""It takes each thread as it was last seen and what gives its CPU time, and returns the threads to keep."""


class Reading(NamedTuple):
    """Says what to read of a capture."""

    recording: Recording
    steps: dict[int, range]
    """It has the intervals of each step, by the step's index in the stretch."""
    convert: Callable[[Usage], Usage]
    level: str
    """The totals are kept apart down to this scope."""
    run_bits: int
    """They are flipped in each serial number, which keeps runs apart."""


class PartCounts(NamedTuple):
    threads: list[ThreadUsage]
    processes: dict[int, Process]
    cpu_steps: dict[TopologyScope, Series]


def _sum(usages: list[Usage]) -> Usage:
    return usages[0] if len(usages) == 1 else tuple(map(sum, zip(*usages, strict=True)))


def counts_of(reading: Reading, tasks: TaskFilter | None, has_run_queue: bool) -> PartCounts:
    recording, steps, convert, level, run_bits = reading
    names, no_usage = recording.names, (*recording.schema.empty, 0)
    width = len(convert((*no_usage, 0, 0)))
    pack, rows, sequences = row_struct(width).pack, defaultdict[int, list[bytes]](list), dict[int, int]()
    cpu_steps = defaultdict[TopologyScope, Series](bytes)
    for step, indexes in steps.items():
        usages, totals = defaultdict[int, list[Usage]](list), defaultdict[int, list[CpuTotals]](list)
        for index in indexes:
            brief, sequence = recording.brief(index), 2 * recording.heads[index].number + 1
            for number, usage in zip(brief.tasks, brief.usages, strict=True):
                usages[number].append(usage)
            sequences.update(zip(brief.tasks, map(sequence.__sub__, brief.is_superseded), strict=True))
            for number, own in brief.cpus.items():
                totals[number].append(own)
        queued = defaultdict[TopologyScope, int](int)
        for number, parts in usages.items():
            usage = _sum(parts)
            rows[number].append(pack(step, *convert((*usage, 1, 0))))
            queued[names[number][0].place] += usage[-1]
        by_scope = defaultdict[TopologyScope, list[Usage]](list)
        for number, all_totals in totals.items():
            sums = (convert((*_sum(list(part)), 0, 0, 0)) for part in zip(*all_totals, strict=True))
            by_scope[names.place(number).widened_to(level)].append(tuple(chain.from_iterable(sums)))
        # Where nothing has waited, the time is 0 and not unknown.
        for place, ns in [*queued.items(), *((each, 0) for each in by_scope)] if has_run_queue else ():
            waited = convert((*no_usage[:-1], ns, 1, 0))
            by_scope[place.widened_to(level)].append(waited + (0,) * (2 * width))
        for scope, parts in by_scope.items():
            cpu_steps[scope] += one_row(step, sum_usage((0,) * (3 * width), parts))

    in_order, latest, processes = sorted(rows, key=sequences.__getitem__), {}, dict[int, Process]()
    for thread, process in map(names.__getitem__, in_order):
        latest[thread.thread] = thread
        if process or thread.process not in processes:
            processes[thread.process] = process_of(thread, process)
    kept: Set[int] = latest.keys()
    if tasks:
        cpu_ns = Counter[int]()
        for number, packed in rows.items():
            cpu_ns[names[number][0].thread] += sum(
                memoryview(b"".join(packed)).cast("Q")[1 + CPU_NS :: 1 + width]
            )
        kept = tasks([(each, processes[each.process]) for each in latest.values()], cpu_ns.__getitem__)
    threads = []
    for number in in_order:
        if (thread := names[number][0]).thread in kept:
            series, serials = b"".join(rows[number]), (thread.thread ^ run_bits, thread.process ^ run_bits)
            total = totals_of(series, width) if rows[number][1:] else row_struct(width).unpack(series)[1:]
            # `_replace` would take several times as long.
            same = thread[_FIRST_KEPT:_AFTER_KEPT]
            fields = *serials, sequences[number], *same, total, thread.container, series, ()
            threads.append(ThreadUsage._make(fields))
    own_processes = {each.process: processes[each.process ^ run_bits] for each in threads}
    return PartCounts(threads, own_processes, dict(cpu_steps))


def bins_of(reading: Reading, events: dict[str, str], threads: Set[int]) -> tuple[list[Bin], int]:
    """Returns the samples of these threads, and the number of all. `events` has the name that each gets."""
    numbers = [step for step, indexes in reading.steps.items() for _ in indexes]
    first = next(iter(reading.steps.values())).start
    moved: dict[Series, tuple[int, int, Series]] = {}
    bins, all_samples = [], 0
    for event, thread, stack, cut, _, _, series in reading.recording.samples().bins:
        if not (amounts := moved.get(series)):
            own = within(series, OF_SAMPLES, range(first, first + len(numbers)))
            samples, weight = totals_of(own, OF_SAMPLES)
            amounts = moved[series] = samples, weight, renumbered(own, OF_SAMPLES, numbers)
        all_samples += amounts[0]
        if amounts[2] and (serial := thread ^ reading.run_bits) in threads and event in events:
            bins.append(Bin(events[event], serial, stack, cut, *amounts))
    return bins, all_samples
