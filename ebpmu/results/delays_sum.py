"""Adds up who delayed whom until the next read, in bounded memory."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache
from heapq import nlargest
from operator import itemgetter

from ebpmu.model.counts import Container, Delays, Task
from ebpmu.model.losses import Loss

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

    def name_containers(
        self, names_of: Callable[[set[str | None]], Mapping[str | None, Container | None]]
    ) -> None:
        tasks = (task for pair in self.pairs for task in pair)
        if waiting := {task.cgroup for task in tasks if task.container and task.container.lacks_name}:
            named = {path: each for path, each in names_of(waiting).items() if each and each.pod}
            self._change(lambda task: task._replace(container=named.get(task.cgroup, task.container)))

    def _change(self, change: Callable[[Task], Task]) -> None:
        changed, pairs = cache(change), Counter[tuple[Task, Task]]()
        for (waiter, holder), ns in self.pairs.items():
            pairs[changed(waiter), changed(holder)] += ns
        self.pairs = dict(pairs)
