"""Finds the path and the container of each cgroup id that BPF has seen."""

from ebpmu.host.cgroups import CgroupNames
from ebpmu.host.containers.names import ContainerNames
from ebpmu.model.counts import Container
from ebpmu.perf.cgroup_records import CgroupRecords

Origin = tuple[str | None, Container | None]


class Origins:
    """Keeps its answers until a cgroup is made, a container gets its name, or an unknown id comes."""

    def __init__(self, cgroups: CgroupNames, containers: ContainerNames, new_cgroups: CgroupRecords) -> None:
        self._cgroups, self._containers, self._new_cgroups = cgroups, containers, new_cgroups
        self._known: dict[int, Origin] = {}
        self._born: dict[int, bytes] = {}
        self._version = containers.version

    def has_news(self) -> bool:
        """Tells whether cgroups or names have come since the last call of `of`."""
        self._born |= self._new_cgroups.take()
        self._containers.refresh()
        return bool(self._born) or self._version != self._containers.version

    def of(self, cgroup_ids: set[int]) -> dict[int, Origin]:
        """Returns the origins of these cgroups, and perhaps of others."""
        if self.has_news() or not cgroup_ids <= self._known.keys():
            paths, self._born = self._cgroups.resolve(cgroup_ids, self._born), {}
            self._version, containers = self._containers.version, self._containers.of(paths.values())
            self._known = {id_: (path, containers[path]) for id_, path in paths.items()}
        return self._known
