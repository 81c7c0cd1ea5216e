"""Finds the names that the kubelet gave to containers only after they had started."""

from collections.abc import Callable, Iterable, Mapping

from ebpmu.model.counts import Container, Task, ThreadUsage

ContainersOf = Callable[[set[str | None]], Mapping[str | None, Container | None]]


def late_names(
    tasks: Iterable[ThreadUsage | Task], containers_of: ContainersOf
) -> dict[str | None, Container]:
    """Returns, by cgroup, the containers that have a name now and have none in these tasks."""
    waiting = {task.cgroup for task in tasks if task.container and task.container.lacks_name}
    containers = containers_of(waiting) if waiting else {}
    return {cgroup: each for cgroup, each in containers.items() if each and each.pod}
