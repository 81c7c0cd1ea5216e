"""Adds up who delayed whom until the next read, in bounded memory."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache
from heapq import nlargest
from operator import itemgetter

from ebpmu.model.counts import Delays, Task
from ebpmu.model.losses import Loss
from ebpmu.results.late_names import ContainersOf, late_names

MOST_PAIRS = 50_000


class DelaysSum:
    """Keeps the largest delays. The time of any other stays in its row's total, and blames nobody."""

    def __init__(self, lost: Counter[str]) -> None:
        self.pairs: Delays = {}
        self._lost = lost

    def add(self, delays: Delays) -> None:
        # Hashing a pair is the main cost, and a copy or a merge of dictionaries needs none.
        both = (
            {pair: self.pairs[pair] + delays[pair] for pair in set(self.pairs) & set(delays)}
            if self.pairs
            else {}
        )
        self.pairs |= delays
        self.pairs |= both
        if len(self.pairs) > MOST_PAIRS:
            self._lost[Loss.DELAYS_MAP_FULL] += len(self.pairs) - MOST_PAIRS // 2
            self.pairs = dict(nlargest(MOST_PAIRS // 2, self.pairs.items(), key=itemgetter(1)))

    def merge(self, threads: Mapping[int, int], processes: Mapping[int, int]) -> None:
        """Follows the threads and processes that have been given these serial numbers of merged ones."""

        def merged(task: Task) -> Task:
            if task.thread in threads:
                task = task._replace(thread=threads[task.thread], tid=None)
            return (
                task._replace(process=processes[task.process], pid=None)
                if task.process in processes
                else task
            )

        self._change(merged)

    def name_containers(self, containers_of: ContainersOf) -> None:
        if named := late_names((task for pair in self.pairs for task in pair), containers_of):
            self._change(lambda task: task._replace(container=named.get(task.cgroup, task.container)))

    def _change(self, change: Callable[[Task], Task]) -> None:
        changed, pairs = cache(change), Counter[tuple[Task, Task]]()
        for (waiter, holder), ns in self.pairs.items():
            pairs[changed(waiter), changed(holder)] += ns
        self.pairs = dict(pairs)
