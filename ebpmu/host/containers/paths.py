"""Finds the container and the pod in a cgroup's path, for every runtime and both cgroup drivers."""

import re
from typing import NamedTuple

ID_LENGTH = 64
# The patterns are compiled at first use, since most runs meet no container.
# A runtime's monitor carries the id of the container that it watches.
_CONTAINER = r"(?:^|(?<=[/:-]))(?<!conmon-)([0-9a-f]{64})(?:\.scope)?(?=/|\Z)"
# A static pod's UID has no separators.
_POD = r"[/-]pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})(?:\.slice)?(?=[/:])"


class ContainerPath(NamedTuple):
    id: str
    path: str
    """This is the container's own cgroup, without children."""
    pod_uid: str | None
    pod_path: str | None
    """It is None also where the pod has no cgroup of its own."""


def parse_container_path(path: str) -> ContainerPath | None:
    """Returns the container of a path. Of nested containers it takes the innermost."""
    containers = list(re.finditer(_CONTAINER, path)) if len(path) >= ID_LENGTH else []
    if not containers:
        return None
    id_, own = containers[-1][1], path[: containers[-1].end()]
    pods = list(re.finditer(_POD, own))
    if not pods:
        return ContainerPath(id_, own, None, None)
    end = pods[-1].end()
    return ContainerPath(id_, own, pods[-1][1], own[:end] if own[end] == "/" else None)
