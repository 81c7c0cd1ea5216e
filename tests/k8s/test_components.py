"""The optional parts of deploy/k8s, alone and together."""

import itertools

import pytest
import yaml

from tests.deploy.files import COMPONENTS, DEPLOY
from tests.k8s.installing import kustomization

READERS = {"pprof", "profile", "tracing"}
GRANTS = {"sys-admin": {"SYS_ADMIN"}} | {
    name: {"SYS_PTRACE", "DAC_READ_SEARCH", "SYSLOG"} for name in READERS
}
CHOICES = [
    choice for size in (0, 1, 2, len(COMPONENTS)) for choice in itertools.combinations(COMPONENTS, size)
]


def rendered(cluster, folder):
    return {each["kind"]: each for each in yaml.safe_load_all(cluster.kubectl("kustomize", folder).stdout)}


@pytest.mark.parametrize("choice", CHOICES, ids=lambda choice: "+".join(choice) or "none")
def test_each_component_adds_its_own_part(cluster, tmp_path, choice):
    objects = rendered(cluster, kustomization(tmp_path, choice))

    pod = objects["DaemonSet"]["spec"]["template"]["spec"]
    security = pod["containers"][0]["securityContext"]
    added = security["capabilities"]["add"]
    assert set(added) == {"BPF", "PERFMON"}.union(*(GRANTS.get(name, ()) for name in choice))
    assert pod.get("hostPID", False) == bool(READERS & {*choice})
    assert security.get("appArmorProfile") == ({"type": "Unconfined"} if READERS & {*choice} else None)
    assert security.get("seLinuxOptions") == ({"type": "spc_t"} if "selinux" in choice else None)
    assert (security["seccompProfile"]["type"] == "Unconfined") == ("seccomp-unconfined" in choice)
    monitoring = {"PodMonitor", "PrometheusRule"} if "prometheus-operator" in choice else set()
    assert objects.keys() == {"Namespace", "DaemonSet"} | monitoring


def test_the_dashboard_becomes_a_config_map(cluster):
    config_map = rendered(cluster, DEPLOY / "grafana")["ConfigMap"]

    assert config_map["data"] == {"ebpmu.json": (DEPLOY / "grafana/ebpmu.json").read_text()}


def test_the_pod_runs_with_sys_admin(install):
    assert install("sys-admin").capabilities() == {21, 38, 39}
