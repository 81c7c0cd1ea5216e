"""What can be told of deploy/ without a cluster. `make test-k8s` applies it."""

from importlib.metadata import version

import pytest

from tests.deploy.files import OPERATOR, load, pod_spec
from tests.deploy.security import security_context, with_capabilities_of
from tests.support import ebpmu

pytestmark = pytest.mark.concurrent


def test_the_image_has_the_packages_version():
    (image,) = load("k8s/kustomization.yaml")["images"]

    assert image["name"] == pod_spec()["containers"][0]["image"]
    chart = load("helm/ebpmu/Chart.yaml")
    assert image["newTag"] == chart["appVersion"] == chart["version"] == version("ebpmu")


def test_the_pod_asks_for_no_more_than_counting_needs():
    pod = pod_spec()
    (container,) = pod["containers"]
    security = container["securityContext"]

    assert not {"hostPID", "hostNetwork", "hostIPC"} & pod.keys()
    assert pod["automountServiceAccountToken"] is False
    assert security["capabilities"] == {"drop": ["ALL"], "add": ["BPF", "PERFMON"]}
    assert "privileged" not in security
    assert security["readOnlyRootFilesystem"]
    assert all(mount["readOnly"] for mount in container["volumeMounts"])


def test_the_pod_needs_each_of_its_capabilities():
    granted = security_context()["capabilities"]["add"]
    for missing in granted:
        others = {"capabilities": {"add": [name for name in granted if name != missing]}}
        refusal = ebpmu("stat", "-a", "--", "true", prefix=with_capabilities_of(others), status=1).stderr
        assert f"CAP_{missing}" in refusal


def test_the_pod_monitor_selects_our_pods_and_their_port():
    template = load("k8s/daemonset.yaml")["spec"]["template"]
    monitor = load(OPERATOR / "podmonitor.yaml")["spec"]
    (port,) = pod_spec()["containers"][0]["ports"]

    assert monitor["selector"]["matchLabels"].items() <= template["metadata"]["labels"].items()
    assert [endpoint["port"] for endpoint in monitor["podMetricsEndpoints"]] == [port["name"]]
    assert f"--listen=:{port['containerPort']}" in pod_spec()["containers"][0]["args"]
