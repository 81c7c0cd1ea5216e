"""The cluster's programs, unpacked rather than installed so that no service starts."""

import os

from tests.conda_forge import programs_of
from tests.deploy.rendering import TOOLS
from tests.vm.apt import host_architecture, host_release, open_archive
from tests.vm.cache import cached

# Debian 12 builds its Prometheus without the discovery of pods.
CONDA_FORGE = ("etcd", "kubernetes-client=1.34", "kubernetes-server=1.34", "prometheus")
DEBIAN = ("containerd", "runc")


def search_path():
    """A PATH that finds them. The first call downloads."""
    kubernetes, helm = programs_of("kubernetes", CONDA_FORGE), programs_of("helm", TOOLS)
    runtime = cached("containerd", (host_release(), DEBIAN), _from_debian)
    folders = (kubernetes, helm, runtime / "usr/bin", runtime / "usr/sbin", os.environ["PATH"])
    return os.pathsep.join(map(str, folders))


def _from_debian(folder):
    with open_archive(host_release(), host_architecture()) as archive:
        for package in DEBIAN:
            archive.unpack(package, folder)
