"""Cgroups and log links as a kubelet makes them, for real processes to run in."""

import os
import secrets
import uuid
from pathlib import Path


def favour(pid, nice):
    """Gives a process weight against the machine's other work. Between sessions, its autogroup decides."""
    os.setpriority(os.PRIO_PROCESS, pid, nice)
    if (autogroup := Path(f"/proc/{pid}/autogroup")).exists():
        autogroup.write_text(str(nice))


class Node:
    def __init__(self, new_cgroup, logs):
        self._new_cgroup, self.logs = new_cgroup, logs
        self._cgroups = {}

    def cgroup(self, path):
        """Makes the parents too."""
        if path not in self._cgroups:
            if path:
                self.cgroup(path.rpartition("/")[0])
            self._cgroups[path] = self._new_cgroup(f"node{path}")
        return self._cgroups[path]

    def pod_path(self, pod):
        uid = str(uuid.uuid5(uuid.NAMESPACE_URL, pod)).replace("-", "_")
        return f"/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{uid}.slice"

    def container(self, pod, name=None, shape="{pod}/cri-containerd-{id}.scope"):
        """`pod` is NAMESPACE/NAME. Without a name there is no link yet, as for a pod's sandbox."""
        id_ = secrets.token_hex(32)
        cgroup = self.cgroup(shape.format(pod=self.pod_path(pod), id=id_))
        cgroup.id, cgroup.pod = id_, pod
        if name:
            self.link(cgroup, name)
        return cgroup

    def link(self, cgroup, name):
        namespace, pod = cgroup.pod.split("/")
        cgroup.link = self.logs / f"{pod}_{namespace}_{name}-{cgroup.id}.log"
        cgroup.link.symlink_to("a log that is not mounted")
