import os
from pathlib import Path

import pytest

from tests.k8s.cluster import running_cluster
from tests.k8s.confinement import require_confinement
from tests.k8s.images import IMAGES_FOLDER
from tests.k8s.installing import OurPod, kustomization


@pytest.fixture(scope="session", autouse=True)
def _confined():
    require_confinement()


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    images = Path(os.environ[IMAGES_FOLDER]).glob("*.tar")
    with running_cluster(tmp_path_factory.mktemp("cluster"), images) as running:
        yield running


@pytest.fixture(scope="session")
def install(cluster, tmp_path_factory):
    """Replaces whatever an earlier test installed."""

    def apply(*components, patch=()):
        manifests = kustomization(tmp_path_factory.mktemp("manifests"), components, patch)
        cluster.kubectl("apply", "--kustomize", manifests)
        return OurPod(cluster)

    return apply
