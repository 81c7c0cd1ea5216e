"""Adds the hits of tracepoints to each drain of a collector."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import cache

from ebpmu.counting.counter_set import CounterSet
from ebpmu.counting.plan import Plan
from ebpmu.counting.programs import CountingPrograms, Drained
from ebpmu.features.tracepoints.programs import Hits, TracepointPrograms
from ebpmu.host.processes import decode_name
from ebpmu.model.counts import READING_FIELDS, CpuTotals, ThreadUsage, Usage
from ebpmu.model.grouping import TopologyScope
from ebpmu.model.losses import Loss

# A program is never multiplexed, so its times need only be equal. Small numbers take no memory in Python.
_NO_HITS = 0, 1, 1


class TracepointMeter:
    """It is the `TracepointMeter` of counting/collector.py, which says what each method does."""

    def __init__(
        self, plan: Plan, counter_set: CounterSet, counting: CountingPrograms, resources: ExitStack
    ) -> None:
        self._plan, self._counting = plan, counting
        self._empty, self._first = counter_set.empty, counter_set.first_hook
        self._no_hits = _NO_HITS * len(counter_set.hooks)
        self._place_of = counter_set.topology.place_of
        self._programs = TracepointPrograms(plan, counter_set.hooks, counting, resources)

    def add_hits(self, drained: Drained) -> Drained:
        programs = self._programs
        lost = Counter[str]({Loss.SKIPPED_HOOKS: programs.settle() + programs.take_skipped()})
        hits, sums_by_cpu = programs.take_hits()
        threads, cpus = self._threads_with(hits, drained.threads), dict(drained.cpus)
        for cpu, sums in sums_by_cpu.items():
            if (place := self._place_of(cpu)) in cpus or any(sums):
                totals = cpus.get(place, CpuTotals(self._empty, self._empty, self._empty))
                parts = (enumerate(sums[part :: len(totals)]) for part in range(len(totals)))
                cpus[place] = CpuTotals(*map(self._total_with, totals, parts))
        return drained._replace(threads=threads, cpus=cpus, lost=drained.lost + lost)

    def _total_with(self, usage: Usage, amounts: Iterable[tuple[int, int]]) -> Usage:
        """Leaves an empty total empty, since an overflow that has anything at all gets a row."""
        found = [each for each in amounts if each[1]]
        return self._with(usage, found) if found or any(usage) else usage

    def _with(self, usage: Usage, amounts: Iterable[tuple[int, int]]) -> Usage:
        readings = list(self._no_hits)
        for slot, amount in amounts:
            readings[READING_FIELDS * slot] += amount
        return (*usage[: self._first], *readings, *usage[self._first + len(readings) :])

    def _threads_with(self, hits: list[Hits], counted: list[ThreadUsage]) -> list[ThreadUsage]:
        usages, names_tasks = {each.key: each for each in counted}, self._plan.names_tasks
        latest = _latest_in_each_place(counted) if names_tasks else {}
        origins, name_of = self._counting.origins.of({each.cgroup for each in hits}), cache(decode_name)
        amounts = defaultdict[object, list[tuple[int, int]]](list)
        for each in hits:
            (path, container), place = origins[each.cgroup], self._counting.scopes[each.scope]
            key = each.thread if names_tasks else 0, name_of(each.name), path, place
            if key not in usages and (same := latest.get((each.thread, place))):
                # It was renamed or moved within a slice, all of which has gone to its new name or cgroup.
                key = same.key
            elif key not in usages:
                usages[key] = ThreadUsage(
                    0, 0, 0, 0, None, None, *key[1:], False, False, self._empty, container
                )
                if names_tasks:
                    usages[key] = usages[key]._replace(
                        thread=each.thread, process=each.process, tid=each.tid or None, pid=each.pid or None
                    )
            amounts[key].append((each.slot, each.amount))
        return [each._replace(usage=self._with(each.usage, amounts[key])) for key, each in usages.items()]


def _latest_in_each_place(threads: list[ThreadUsage]) -> Mapping[tuple[int, TopologyScope], ThreadUsage]:
    return {(each.thread, each.place): each for each in sorted(threads, key=lambda each: each.sequence)}
