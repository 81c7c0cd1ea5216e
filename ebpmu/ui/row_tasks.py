"""Tells which tasks a row stands for, also in other intervals than its own."""

from collections.abc import Callable, Hashable
from typing import cast

from ebpmu.model.counts import Process, ThreadUsage
from ebpmu.results.row import RowData
from ebpmu.results.row_keys import container_fields, task_key_of

TaskTest = Callable[[ThreadUsage, Process], bool]
TaskTests = Callable[[str], TaskTest]
"""It gives the test for the tasks of a run."""


def task_part(row: RowData) -> Hashable:
    """Returns the key of a row of tasks without its CPU, core or socket."""
    return cast("tuple[Hashable, Hashable]", row.key)[0]


def tasks_of(row: RowData, task_key: str | None, is_same_run: bool) -> TaskTest:
    """Another run of the exporter has other serial numbers, so there a task goes by its ids and name."""
    if is_same_run or task_key not in ("process", "thread"):
        key_of, wanted = task_key_of(task_key), task_part(row)
        return lambda thread, _: bool(key_of(thread) == wanted)
    if task_key == "thread":
        return lambda thread, _: bool(row.tid) and (thread.tid, thread.comm) == (row.tid, row.comm)
    return lambda _, process: bool(row.pid) and (process.pid, process.comm) == (row.pid, row.comm)


def searched_fields(thread: ThreadUsage, process: Process, task_key: str | None) -> tuple[object, ...]:
    """Returns what the view's filter looks at in the row of this task."""
    match task_key:
        case "process":
            return process.pid, process.cgroup, process.comm
        case "thread":
            return thread.pid, thread.tid, thread.cgroup, thread.comm
        case "container":
            return ("/".join(filter(None, container_fields(thread))),)
    return (task_key_of(task_key)(thread),)
