"""Keeps the counts of each drain apart, as one step of the trace."""

from collections import defaultdict
from dataclasses import replace
from itertools import chain

from ebpmu.counting.programs import Drained
from ebpmu.model.counts import sum_usage
from ebpmu.model.grouping import TopologyScope, grouped
from ebpmu.results.counts import Counts, Schema
from ebpmu.results.profile import Tick
from ebpmu.results.row import RowData
from ebpmu.results.series import Series, added, one_row


class Steps:
    """Holds the steps of one part."""

    def __init__(self, schema: Schema, run_began_ns: int, began_ns: int | None = None) -> None:
        """The first part begins with the run."""
        self._schema, self._run_began_ns, self._ended_ns = schema, run_began_ns, began_ns or run_began_ns
        self.timeline: list[Tick] = []
        self._threads = defaultdict[tuple[object, ...], Series](bytes)
        self._cpus = defaultdict[TopologyScope, Series](bytes)

    def add(self, drained: Drained) -> int:
        """Returns the number of the drain's step."""
        step, empty = len(self.timeline), self._schema.empty
        for each in drained.threads:
            key = each.key
            self._threads[key] = added(self._threads[key], one_row(step, each.usage), len(empty))
        # Single CPUs are kept only on request, since hundreds of them would outweigh all the threads.
        level = self._schema.by.scope or "socket"
        for scope, places in grouped(drained.cpus, lambda place: place.widened_to(level)).items():
            usages = (tuple(chain.from_iterable(drained.cpus[place])) for place in places)
            self._cpus[scope] += one_row(step, sum_usage(3 * empty, usages))
        # The idle task takes no samples, and on a clock it would hide everyone's rise and fall.
        of_tasks = chain.from_iterable((each.targets, each.overflow) for each in drained.cpus.values())
        busy, now_ns = RowData(self._schema.layout, sum_usage(empty, of_tasks)), drained.monotonic_ns
        times = (now_ns - self._run_began_ns) / 1e9, (now_ns - self._ended_ns) / 1e9
        self.timeline.append(Tick(*times, busy.cpu_ns, busy.counts))
        self._ended_ns = now_ns
        return step

    def added_to(self, counts: Counts) -> Counts:
        """Takes the sum of these same drains."""
        threads = [each._replace(steps=self._threads[each.key]) for each in counts.threads]
        return replace(counts, threads=threads, cpu_steps=dict(self._cpus))

    def following(self) -> "Steps":
        return Steps(self._schema, self._run_began_ns, self._ended_ns)
