"""Says which row a task belongs to."""

from collections.abc import Callable
from functools import cache, partial
from operator import attrgetter
from typing import Any

from ebpmu.model.counts import Task, ThreadUsage
from ebpmu.model.grouping import SCOPES, TASK_KEYS, Grouping, TopologyScope

ScopeFields = tuple[tuple[str, Any], ...]
RowKey = tuple[Any, ScopeFields]


def row_key(by: Grouping) -> Callable[[ThreadUsage | Task], RowKey]:
    """Returns a function that gives the key of a task's row."""
    key_of, fields_of = task_key_of(by.task_key), cache(partial(scope_fields, level=by.scope))
    return lambda task: (key_of(task), fields_of(task.place))


def task_key_of(task_key: str | None) -> Callable[[ThreadUsage | Task], Any]:
    if task_key == "container":
        return container_fields
    return attrgetter(task_key) if task_key else lambda _: None


def names_in(key: RowKey, task_key: str) -> dict[str, Any]:
    """Returns the fields of a row by name, cgroup or container, which its key spells out."""
    return dict(zip(TASK_KEYS[task_key], key[0] if task_key == "container" else key[:1], strict=True))


def container_fields(thread: ThreadUsage | Task) -> tuple[str | None, str | None, str]:
    """Returns a container's names without its id, so that one that is restarted keeps its row."""
    return thread.container[:3] if thread.container else (None, None, "[host]")


def scope_fields(place: TopologyScope, level: str | None) -> ScopeFields:
    return tuple((name, getattr(place, name)) for name in SCOPES[level]) if level else ()
