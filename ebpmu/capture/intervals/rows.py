"""Converts between the counts of an interval and a row of the table `intervals`."""

import json
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from itertools import accumulate, chain
from operator import itemgetter
from typing import NamedTuple

from ebpmu.capture.intervals import redundancy
from ebpmu.capture.intervals.columns import Column, pack_table, unpack_tables
from ebpmu.capture.intervals.delays import KINDS, split_delays, stand_in
from ebpmu.capture.intervals.tasks import TaskNames, TaskNumbers
from ebpmu.capture.packing import compact_json, differences, inflated_bytes
from ebpmu.capture.schema import Record
from ebpmu.model.counts import CpuTotals, Delays, Process, Task, ThreadUsage, Usage, latest_by_thread
from ebpmu.model.waits import NO_WAITS, RUN_QUEUE_NS, WaitSums
from ebpmu.results.counts import Counts, Schema

TABLES = {
    "intervals": "number INTEGER, time TEXT, seconds REAL, totals TEXT, names BLOB, amounts BLOB, crc INTEGER"
}
_NO_DELAYS = (0,) * KINDS


class Head(NamedTuple):
    """Holds what can be read of an interval without unpacking it."""

    number: int
    """It counts the intervals of one run of the exporter."""
    time: datetime
    """It is when the interval ended."""
    seconds: float
    usage: Usage
    """It is the sum of the rows, without idle."""
    waits: WaitSums
    """It is the sum of the threads that have run or waited for a CPU."""
    lost: Mapping[str, int]
    missed_switch_ns: int
    slept_ns: int

    @classmethod
    def of(cls, number: int, time: str, seconds: float, totals: str) -> "Head":
        own = json.loads(totals)
        sums = tuple(own["usage"]), tuple(own["waits"]), own["lost"], own["missed_switch_ns"], own["slept_ns"]
        return cls(number, datetime.fromisoformat(time), seconds, *sums)


def crc_of(record: Record) -> int:
    """Returns the checksum of a row of `intervals`, which is given without that last column."""
    *head, names, amounts = record
    return zlib.crc32(amounts, zlib.crc32(names, zlib.crc32(json.dumps(head).encode())))


def _columns_of(rows: Sequence[Sequence[int]], width: int) -> list[Column]:
    return list(zip(*rows, strict=True)) if rows else [()] * width


def _as_thread(task: Task, empty: Usage) -> ThreadUsage:
    ids = task.thread, task.process, 0, 0, task.tid, task.pid
    return ThreadUsage(*ids, task.comm, task.cgroup, task.place, False, False, empty, task.container)


class IntervalPacker:
    """Packs the intervals of one capture. Each row needs the names in those before it."""

    def __init__(self) -> None:
        self.tasks = TaskNumbers()
        self._sleepers: dict[int, tuple[ThreadUsage, int]] = {}

    def pack(self, number: int, counts: Counts) -> Record:
        width, named, small = len(counts.schema.empty), *split_delays(counts.delays, counts.seconds)
        numbers = self.tasks.of(counts.threads, counts.processes)
        rows = sorted(zip(numbers, counts.threads, strict=True), key=itemgetter(0))
        latest = latest_by_thread(counts.threads)
        keys = [each.key for _, each in rows]
        amounts = [
            *_columns_of([each.usage for _, each in rows], width),
            *_columns_of([each.waits or NO_WAITS for _, each in rows], len(NO_WAITS)),
            *_columns_of([small.get(key, _NO_DELAYS) for key in keys], KINDS),
        ]
        waits = [sum(column) for column in amounts[width:-KINDS]]
        redundancy.take_out(amounts, width)
        numbers = [number for number, _ in rows]
        of_cpus = [
            (self.tasks.number_of_value(place), *chain(*totals)) for place, totals in counts.cpus.items()
        ]
        tables: tuple[list[Column], ...] = (
            [differences(numbers), [latest[each.thread] is not each for _, each in rows], *amounts],
            _columns_of(of_cpus, 1 + 3 * width),
            self._delay_columns(named, dict(zip(keys, numbers, strict=True)), counts),
            [differences(self._sleeper_numbers(counts))],
        )
        totals = {
            "usage": counts.sum_of("targets", "overflow").usage,
            "waits": waits,
            "lost": counts.lost,
            "missed_switch_ns": counts.missed_switch_ns,
            "slept_ns": counts.slept_ns,
        }
        head = (
            number,
            counts.time.isoformat(),
            float(counts.seconds),
            compact_json(totals),
        )
        record = *head, self.tasks.take_new(), zlib.compress(b"".join(map(pack_table, tables)))
        return *record, crc_of(record)

    def _delay_columns(
        self, named: list[tuple[Task, Task, int]], numbers: dict[object, int], counts: Counts
    ) -> list[Column]:
        def number_of(task: Task) -> int:
            if task.key not in numbers:
                process = counts.processes.get(task.process) or task.bystander
                (numbers[task.key],) = self.tasks.of(
                    [_as_thread(task, ())], {task.process: process} if process else {}
                )
            return numbers[task.key]

        waiters, *rest = _columns_of(
            sorted((number_of(waiter), number_of(holder), ns) for waiter, holder, ns in named), 3
        )
        return [differences(waiters), *rest]

    def _sleeper_numbers(self, counts: Counts) -> list[int]:
        """Numbers the sleepers. Most are the last interval's objects, so `id` spares comparing names."""
        known = self._sleepers
        new = [each for each in counts.sleepers if id(each) not in known]
        known |= {id(pair[0]): pair for pair in zip(new, self.tasks.of(new, counts.processes), strict=True)}
        self._sleepers = {key: known[key] for key in map(id, counts.sleepers)}
        return sorted(map(itemgetter(1), self._sleepers.values()))


class Amounts(NamedTuple):
    """Holds an interval as it is stored, with a number in the place of each thread."""

    tasks: list[int]
    is_superseded: Column
    """The thread has a later row in this interval."""
    usages: list[Usage]
    waits: list[Column]
    """These are the columns of the waits, and then those of the small delays."""
    cpus: dict[int, CpuTotals]
    delays: Iterable[tuple[int, int, int]]
    sleepers: Iterable[int]


def unpack_amounts(packed: bytes, width: int) -> Amounts:
    (numbers, is_superseded, *columns), (places, *of_cpus), (waiters, *delays), (sleepers,) = unpack_tables(
        inflated_bytes(packed)
    )
    redundancy.put_back(columns, width)
    return Amounts(
        list(accumulate(numbers)),
        is_superseded,
        list(zip(*columns[:width], strict=True)),
        columns[width:],
        _cpu_totals(places, of_cpus),
        zip(accumulate(waiters), *delays, strict=True),
        accumulate(sleepers),
    )


def _cpu_totals(places: Column, columns: list[Column]) -> dict[int, CpuTotals]:
    totals = map(CpuTotals.of_joined, zip(*columns, strict=True))
    return dict(zip(places, totals, strict=True))


class Brief(NamedTuple):
    """Holds the part of `Amounts` that a profile needs, which is several times quicker to unpack."""

    tasks: list[int]
    is_superseded: Column
    usages: list[Usage]
    """Each has the thread's time on a run queue as one more field."""
    cpus: dict[int, CpuTotals]


def unpack_brief(packed: bytes, width: int) -> Brief:
    tables = unpack_tables(inflated_bytes(packed), [2 + width + RUN_QUEUE_NS + 1])
    (numbers, is_superseded, *columns), (places, *of_cpus) = next(tables, []), next(tables, [])
    redundancy.put_back(columns, width)
    usages = list(zip(*columns[:width], columns[-1], strict=True))
    return Brief(list(accumulate(numbers)), is_superseded, usages, _cpu_totals(places, of_cpus))


def counts_of(head: Head, amounts: Amounts, names: TaskNames, schema: Schema) -> Counts:
    processes: dict[int, Process] = {}
    delays: Delays = Counter()

    def thread_of(number: int) -> ThreadUsage:
        thread, process = names[number]
        if process:
            processes[thread.process] = process
        return thread

    def task_of(number: int) -> Task:
        each, process = names[number]
        return Task(
            each.thread,
            each.process,
            each.tid,
            each.pid,
            each.comm,
            each.cgroup,
            each.place,
            each.container,
            process,
        )

    sleepers, threads = list(map(thread_of, amounts.sleepers)), []
    columns = amounts.tasks, amounts.is_superseded, amounts.usages, zip(*amounts.waits, strict=True)
    for number, is_superseded, usage, waits in zip(*columns, strict=True):
        # A row of zeros only names the thread of a sample that came after its counts.
        if any(usage) or any(waits):
            sequence = 2 * head.number + (not is_superseded)
            threads.append(thread_of(number)._replace(sequence=sequence, usage=usage, waits=waits[:-KINDS]))
        for kind, ns in enumerate(waits[-KINDS:]):
            if ns:
                delays[(waiter := task_of(number)), stand_in(waiter, kind)] += ns
    for waiter_number, holder_number, ns in amounts.delays:
        delays[task_of(waiter_number), task_of(holder_number)] += ns
    cpus = {names.place(number): totals for number, totals in amounts.cpus.items()}
    return Counts(
        head.time,
        head.seconds,
        head.lost,
        schema,
        threads,
        processes,
        cpus,
        missed_switch_ns=head.missed_switch_ns,
        delays=dict(delays),
        sleepers=sleepers,
        slept_ns=head.slept_ns,
    )
