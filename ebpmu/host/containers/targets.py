"""Finds the cgroup folders of the cgroup, pod and container that a user has chosen."""

from ebpmu.errors import UnavailableError, UsageError
from ebpmu.host import cgroups
from ebpmu.host.containers.kubelet_logs import log_folder
from ebpmu.host.containers.names import ContainerNames
from ebpmu.host.containers.paths import ContainerPath, parse_container_path
from ebpmu.model.counts import Container
from ebpmu.model.target import MAX_TARGET_CGROUPS
from ebpmu.model.wording import first_few

_MOST_SUGGESTIONS = 5

_Running = dict[ContainerPath, Container]


def target_folders(cgroup: str | None, pod: str | None, container: str | None) -> tuple[str, ...]:
    """Returns the folders to count. Each of the three names narrows the others."""
    outer = None if cgroup is None else cgroups.folder_of(cgroup)
    if pod is None and container is None:
        return (outer,) if outer else ()
    folders = _container_folders(pod, container)
    if outer:
        folders = {max(outer, folder, key=len) for folder in folders if _are_nested(outer, folder)}
        if not folders:
            raise UsageError(f"the cgroup {cgroup!r} holds nothing of that pod or container")
    if len(folders) > MAX_TARGET_CGROUPS:
        raise UsageError(
            f"{len(folders)} containers match, and the limit is {MAX_TARGET_CGROUPS}; "
            "narrow the choice with --pod, or count all with --by container"
        )
    return tuple(sorted(folders))


def _are_nested(one: str, other: str) -> bool:
    return f"{one}/".startswith(f"{other}/") or f"{other}/".startswith(f"{one}/")


def _container_folders(pod: str | None, container: str | None) -> set[str]:
    tree = cgroups.find_tree()
    if not tree:
        raise UnavailableError(cgroups.NO_CGROUP_V2)
    names = ContainerNames()
    paths = {parsed.path: parsed for _, path in cgroups.walk(tree) if (parsed := parse_container_path(path))}
    named = names.of(paths)
    running = {parsed: found for path, parsed in paths.items() if (found := named[path])}
    hint = (
        "`ebpmu top --by container` shows the busy ones"
        if names.has_source
        else f"names come from the kubelet's {log_folder()}, which cannot be read, so only ids work"
    )
    if pod is not None:
        running = _in_pod(pod, running, hint)
    if container is not None:
        return {tree.point + parsed.path for parsed in _matching(container, running, hint)}
    # The pod's own cgroup also takes in the containers that start later.
    return {tree.point + (parsed.pod_path or parsed.path) for parsed in running}


def _in_pod(text: str, running: _Running, hint: str) -> _Running:
    *namespace, pod = (part.strip() for part in text.lower().split("/"))
    if len(namespace) > 1 or not all((*namespace, pod)):
        raise UsageError(f"{text!r} is not a pod; write NAMESPACE/NAME")
    found = {
        parsed: each
        for parsed, each in running.items()
        if each.pod == pod and namespace in ([], [each.namespace])
    }
    if len({each.namespace for each in found.values()}) > 1:
        raise UsageError(f"several namespaces have a pod {pod!r}; choose from {_pods(found)}")
    if not found:
        alike = {parsed: each for parsed, each in running.items() if pod in (each.pod or "")}
        advice = f"there is {_pods(alike)}" if alike else hint
        raise UsageError(f"no pod {text.strip()!r} runs on this node; {advice}")
    return found


def _pods(running: _Running) -> str:
    names = sorted({f"{each.namespace}/{each.pod}" for each in running.values()})
    return first_few(names, _MOST_SUGGESTIONS)


def _matching(text: str, running: _Running, hint: str) -> list[ContainerPath]:
    """Finds containers by name or id. A name may stand for several, the start of an id only for one."""
    # kubectl puts the runtime before an id, as in containerd://ID.
    wanted = text.strip().lower().rpartition("://")[2]
    if not wanted:
        raise UsageError("no container is given; write its name or its id")
    if named := [
        parsed for parsed, each in running.items() if wanted in (each.name, "/".join(filter(None, each[:3])))
    ]:
        return named
    found = [parsed for parsed in running if parsed.id.startswith(wanted)]
    if len(ids := {parsed.id for parsed in found}) > 1:
        raise UsageError(f"the ids of {len(ids)} containers start with {wanted!r}; give more of it")
    if not found:
        raise UsageError(f"no such container as {text.strip()!r} runs here; {hint}")
    return found
