"""Defines the tasks and CPUs that a measurement covers."""

from dataclasses import dataclass
from typing import NamedTuple

MAX_TARGET_CGROUPS = 128


class CgroupChoice(NamedTuple):
    """Holds what the user gave for --cgroup, --pod and --container."""

    cgroup: str | None = None
    pod: str | None = None
    container: str | None = None


@dataclass(frozen=True, slots=True)
class Target:
    """Says whom to count. The ids add up, and the other conditions narrow them, or else the machine."""

    pids: frozenset[int] = frozenset()
    tids: frozenset[int] = frozenset()
    inherit: bool = True
    spawner: int | None = None
    """The future children of this thread count, each from its exec."""
    comm: str | None = None
    uid: int | None = None
    cgroups: tuple[str, ...] = ()
    """They are folders in the cgroup tree. A task has to be in or below one of them."""
    cgroup_choice: CgroupChoice | None = None
    """`cgroups` were found by these names, which are looked up again to notice a restart."""
    cpus: frozenset[int] | None = None
    """None means every CPU, also those that come online later."""

    @property
    def by_id(self) -> bool:
        return bool(self.pids or self.tids or self.spawner)

    @property
    def changes_with_time(self) -> bool:
        """Tells whether a task can stop being a target."""
        return self.comm is not None or self.uid is not None or bool(self.cgroups)

    @property
    def can_end(self) -> bool:
        """Tells whether a time can come when no task will be a target again."""
        return bool(self.pids or self.tids or self.cgroups)

    @property
    def is_everyone(self) -> bool:
        return not self.by_id and not self.changes_with_time
