"""Gives the intervals of one recorded capture, one by one or as a profile."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cache, cached_property
from itertools import chain
from typing import NamedTuple

from ebpmu.capture.damage import decoding
from ebpmu.capture.intervals.rows import Amounts, Brief, Head, counts_of, crc_of, unpack_amounts, unpack_brief
from ebpmu.capture.intervals.tasks import TaskNames
from ebpmu.capture.schema import Record
from ebpmu.model.counts import CpuTotals, Process, ThreadUsage, add_usage, sum_usage
from ebpmu.model.grouping import TopologyScope, grouped
from ebpmu.results.counts import Counts, Schema
from ebpmu.results.counts_sum import CountsSum
from ebpmu.results.profile import Profile, Tick
from ebpmu.results.row import RowData
from ebpmu.results.series import OF_SAMPLES, Series, one_row, row_struct, totals_of, within


class RecordingFacts(NamedTuple):
    run: str
    """It is the same in the captures of one run of the exporter, which alone share their serial numbers."""
    interval_seconds: float
    first_interval: int = 0


class Recording:
    def __init__(
        self,
        path: str,
        facts: RecordingFacts,
        target: str,
        schema: Schema,
        samples: Callable[[], Profile],
        rows: Sequence[Record],
    ) -> None:
        """`samples` gives the sum of the capture's parts, which have no counts."""
        if not rows:
            raise ValueError("its intervals are missing")
        if any(row[-1] != crc_of(row[:-1]) for row in rows):
            raise ValueError("the checksum of an interval is wrong")
        self.path, self.facts, self.samples, self._rows = path, facts, cache(samples), rows
        self.heads = [Head.of(*row[:4]) for row in rows]
        if self.heads[0].number != facts.first_interval:
            raise ValueError("its first interval is missing")
        if [head.number - self.heads[0].number for head in self.heads] != list(range(len(rows))):
            raise ValueError("an interval in its middle is missing")
        self.target, self.schema = target, replace(schema, has_waits=True)

    @property
    def start(self) -> datetime:
        return self.heads[0].time - timedelta(seconds=self.heads[0].seconds)

    @cached_property
    def names(self) -> TaskNames:
        return TaskNames(row[4] for row in self._rows)

    def _amounts(self, index: int) -> Amounts:
        return unpack_amounts(self._rows[index][5], len(self.schema.empty))

    def brief(self, index: int) -> Brief:
        return unpack_brief(self._rows[index][5], len(self.schema.empty))

    def counts(self, index: int) -> Counts:
        """Returns one interval, with its waits."""
        with decoding(self.path):
            return counts_of(self.heads[index], self._amounts(index), self.names, self.schema)

    def profile(self, indexes: range | None = None) -> Profile:
        """Returns these intervals as the steps of a run that began with the first. It has no waits."""
        with decoding(self.path):
            return self._profile(range(len(self.heads)) if indexes is None else indexes, self.samples())

    def _profile(self, indexes: range, samples: Profile) -> Profile:
        heads, schema = self.heads[indexes.start : indexes.stop], samples.counts.schema
        timeline, seconds = [], 0.0
        for head in heads:
            busy, seconds = RowData(schema.layout, head.usage), seconds + head.seconds
            timeline.append(Tick(seconds, head.seconds, busy.cpu_ns, busy.counts))
        threads, processes, cpus, cpu_steps = self._sums(indexes)
        lost = sum((Counter(head.lost) for head in heads), Counter[str]())
        counts = Counts(heads[-1].time, seconds, dict(lost), schema, threads, processes, cpus, cpu_steps)
        counts = replace(counts, missed_switch_ns=sum(head.missed_switch_ns for head in heads))
        bins = [
            each._replace(samples=totals[0], weight=totals[1], steps=steps)
            for each in samples.bins
            if (steps := within(each.steps, OF_SAMPLES, indexes)) and (totals := totals_of(steps, OF_SAMPLES))
        ]
        return replace(samples, counts=counts, timeline=timeline, bins=bins, is_complete=True)

    def _sums(
        self, indexes: range
    ) -> tuple[
        list[ThreadUsage], dict[int, Process], dict[TopologyScope, CpuTotals], dict[TopologyScope, Series]
    ]:
        empty, names = self.schema.empty, self.names
        pack, level = row_struct(len(empty)).pack, self.schema.by.scope or "socket"
        rows, sequences = defaultdict[int, list[bytes]](list), dict[int, int]()
        cpus, cpu_steps = dict[TopologyScope, CpuTotals](), defaultdict[TopologyScope, Series](bytes)
        for step, index in enumerate(indexes):
            amounts, sequence = self._amounts(index), 2 * self.heads[index].number + 1
            for number, is_superseded, usage in zip(
                amounts.tasks, amounts.is_superseded, amounts.usages, strict=True
            ):
                rows[number].append(pack(step, *usage))
                sequences[number] = sequence - is_superseded
            own = {names.place(number): totals for number, totals in amounts.cpus.items()}
            for place, totals in own.items():
                cpus[place] = CpuTotals(*map(add_usage, cpus[place], totals)) if place in cpus else totals
            for scope, places in grouped(own, lambda place: place.widened_to(level)).items():
                usages = (tuple(chain.from_iterable(own[place])) for place in places)
                cpu_steps[scope] += one_row(step, sum_usage(3 * empty, usages))
        total, threads, processes = CountsSum(), [], dict[int, Process]()
        for number in sorted(rows, key=sequences.__getitem__):
            (thread, process), steps = names[number], b"".join(rows[number])
            threads.append(
                thread._replace(sequence=sequences[number], usage=totals_of(steps, len(empty)), steps=steps)
            )
            processes[thread.process] = (
                process
                or processes.get(thread.process)
                or Process(thread.pid, thread.comm, thread.cgroup, thread.exited)
            )
        total.add(threads, processes, {}, Counter())
        return total.threads, processes, cpus, dict(cpu_steps)
