"""Puts the labels of a group on the counts of one drain."""

from collections.abc import Callable, Iterable, Iterator
from collections.abc import Container as Lookup
from dataclasses import replace
from functools import cache

from ebpmu.errors import UsageError
from ebpmu.events.syntax import parse_list
from ebpmu.exporters.prometheus.series import Increment, Labels, Shape
from ebpmu.exporters.text.formatting import printable
from ebpmu.host.containers.names import ContainerNames
from ebpmu.model.counts import Container, EventColumn, Task, ThreadUsage, add_usage, latest_by_thread
from ebpmu.model.grouping import SCOPES, TASK_KEYS, Grouping, TopologyScope
from ebpmu.results.counts import Counts
from ebpmu.results.row_keys import container_fields

NAME_PATIENCE_SECONDS = 5
_TASK_LABELS = {"process": ("pid", "comm"), "thread": ("pid", "tid", "comm")}


def metric_name(by: Grouping) -> str:
    return str(by.task_key or by.scope)


def columns_by_label(columns: Iterable[EventColumn], typed: list[str] | None) -> dict[str, EventColumn]:
    """Labels each event by one spelling, or by its `name=` term. One that was typed twice appears once."""
    given_names = {(spec.terms or {}).get("name") for spec in parse_list(",".join(typed or ()))}
    labelled: dict[str, EventColumn] = {}
    for column in columns:
        event = column.event
        label = printable(event.name if event.name in given_names else event.canonical)
        if labelled.setdefault(label, column).event.canonical != event.canonical:
            raise UsageError(f"two different events would be labelled {label!r}; choose another name=")
    return labelled


def shape_of(by: Grouping) -> Shape:
    task_key = by.task_key or ""
    task_labels = _TASK_LABELS.get(task_key) or TASK_KEYS.get(task_key, ())
    return Shape(metric_name(by), task_labels, SCOPES.get(by.scope or "", ()))


def _label(value: object) -> str:
    return "" if value is None else printable(str(value))


@cache
def _scope_labels(scope: TopologyScope, level: str | None) -> Labels:
    return tuple(_label(getattr(scope, field)) for field in SCOPES.get(level or "", ()))


class Labeller:
    def __init__(self, by: Grouping, containers: ContainerNames) -> None:
        self._by, self._containers = by, containers
        self._waiting: dict[tuple[str | None, TopologyScope], tuple[float, ThreadUsage]] = {}
        """The kubelet names a container only once it runs. Until then its counts wait, with a deadline."""
        self._labels: dict[tuple[Container | None, TopologyScope], Labels] = {}

    def increments(self, counts: Counts, exported: Lookup[Labels], now: float) -> Iterator[Increment]:
        if self._by.task_key == "container":
            return self._of_containers(counts, exported, now)
        if self._by.task_key == "cgroup":
            return (self._of_thread(thread, (_label(thread.cgroup),)) for thread in counts.threads)
        return self._of_rows(counts)

    def of_tasks(self, counts: Counts) -> Callable[[ThreadUsage | Task], Labels | None]:
        """Returns a function that labels a task's row, after this drain's `increments` have been taken.

        That gives None while the task's container waits for its name.
        """
        (task_key, level), fields = self._by, shape_of(self._by).task_labels
        latest = latest_by_thread(counts.threads) if task_key == "thread" else {}

        def labels_of(task: ThreadUsage | Task) -> Labels | None:
            if task_key == "container":
                if (task.cgroup, task.place) in self._waiting:
                    return None
                if task.container and task.container.lacks_name:
                    task = task._replace(container=self._containers.of({task.cgroup})[task.cgroup])
                names: Iterable[object] = container_fields(task)
            else:
                own = counts.processes.get(task.process) if task_key == "process" else latest.get(task.thread)
                names = (getattr(own or task, field) for field in fields)
            return tuple(map(_label, names)) + _scope_labels(task.place, level)

        return labels_of

    def _of_thread(self, thread: ThreadUsage, task_labels: Labels) -> Increment:
        labels = task_labels + _scope_labels(thread.place, self._by.scope)
        return Increment(labels, thread.usage, thread.cgroup)

    def _of_container(self, thread: ThreadUsage) -> Increment:
        return self._of_thread(thread, tuple(map(_label, container_fields(thread))))

    def _of_containers(self, counts: Counts, exported: Lookup[Labels], now: float) -> Iterator[Increment]:
        # Making the labels anew for each drain would be a fifth of the exporter's work.
        earlier, self._labels = self._labels, {}
        for thread in counts.threads:
            container = thread.container
            key = container, thread.place
            labels = self._labels[key] = earlier.get(key) or self._of_container(thread).labels
            if labels not in exported and container and container.lacks_name and self._containers.has_source:
                self._hold(thread, now)
            else:
                yield Increment(labels, thread.usage, thread.cgroup)
        if self._waiting:
            yield from self._done_waiting(now)

    def _hold(self, thread: ThreadUsage, now: float) -> None:
        key = thread.cgroup, thread.place
        deadline, earlier = self._waiting.get(key, (now + NAME_PATIENCE_SECONDS, None))
        usage = add_usage(earlier.usage, thread.usage) if earlier else thread.usage
        self._waiting[key] = deadline, thread._replace(usage=usage)

    def _done_waiting(self, now: float) -> Iterator[Increment]:
        containers = self._containers.of({path for path, _ in self._waiting})
        waiting, self._waiting = self._waiting, {}
        for key, (deadline, thread) in waiting.items():
            container = containers[thread.cgroup]
            if container and container.lacks_name and now < deadline:
                self._waiting[key] = deadline, thread
            else:
                yield self._of_container(thread._replace(container=container))

    def _of_rows(self, counts: Counts) -> Iterator[Increment]:
        _, task_labels, scope_labels = shape_of(self._by)
        if counts.schema.has_waits:
            counts = replace(counts, schema=replace(counts.schema, has_waits=False))  # they are summed apart
        for row in counts.rows(str(self._by)):
            if not row.overflow:
                labels = tuple(_label(getattr(row, field)) for field in task_labels + scope_labels)
                yield Increment(labels, row.usage, None if row.exited else row.tid or row.pid)
