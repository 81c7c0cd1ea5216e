"""Defines how rows are grouped: by a task's property, by a topology scope, or by one of each."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from ebpmu.errors import UsageError

# Each has the fields that identify its rows.
TASK_KEYS = {
    "process": ("pid", "comm", "cgroup", "exited"),
    "thread": ("pid", "tid", "comm", "cgroup", "exited"),
    "comm": ("comm",),
    "cgroup": ("cgroup",),
    "container": ("namespace", "pod", "container"),
}
CGROUP_KEYS = ("cgroup", "container")
SCOPES = {"cpu": ("cpu",), "core": ("socket", "core"), "socket": ("socket",)}


_Item = TypeVar("_Item")
_Key = TypeVar("_Key")


def grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    """Returns the items that have each key, in their order. Unlike itertools.groupby it needs no sorting."""
    groups: dict[_Key, list[_Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


class TopologyScope(NamedTuple):
    """A scope is a CPU, or with fields left out, all the CPUs that share the others."""

    cpu: int | None
    core: int | None
    socket: int | None
    kind: int = 0
    """It says which core PMU the CPU has, on a hybrid machine."""

    def widened_to(self, level: str) -> "TopologyScope":
        cpu, core = self.cpu if level == "cpu" else None, None if level == "socket" else self.core
        return self._replace(cpu=cpu, core=core)


class Grouping(NamedTuple):
    task_key: str | None = None
    scope: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Grouping":
        words = list(dict.fromkeys(re.findall(r"[^\s,]+", str(text).lower())))
        task_keys, scopes = ([word for word in words if word in known] for known in (TASK_KEYS, SCOPES))
        if not words or len(task_keys[:1] + scopes[:1]) < len(words):
            raise UsageError(
                f"cannot group by {text!r}; choose from {', '.join(TASK_KEYS)}, or from {', '.join(SCOPES)}, "
                "or one of each, as in process,socket"
            )
        return cls(*(found[0] if found else None for found in (task_keys, scopes)))

    @property
    def fields(self) -> tuple[str, ...]:
        return TASK_KEYS.get(self.task_key or "", ()) + SCOPES.get(self.scope or "", ())

    @property
    def id_fields(self) -> tuple[str, ...]:
        return tuple(field for field in self.fields if field in ("pid", "tid", *SCOPES))

    def has_scopes_of(self, other: "Grouping") -> bool:
        """Tells whether rows by `other` can be summed from these. Sessions always keep sockets apart."""
        levels = list(SCOPES)
        return levels.index(self.scope or "socket") <= levels.index(other.scope or "socket")

    def lacks_scope_in(self, places: Iterable[TopologyScope]) -> bool:
        """Tells whether these places are too wide for its rows."""
        return bool(self.scope) and any(getattr(place, self.scope or "") is None for place in places)

    def __str__(self) -> str:
        return ",".join(filter(None, self))
