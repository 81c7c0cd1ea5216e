"""Applies deploy/k8s as the manual says to, plus the little that this cluster needs."""

import json
from contextlib import contextmanager

from tests.deploy.files import extract_rules, scrape_job, with_components
from tests.prometheus import running_prometheus

ARGUMENTS = "/spec/template/spec/containers/0/args/-"
# There is no network plugin, and maybe no PMU.
TEST_PATCH = [
    {"op": "add", "path": "/spec/template/spec/hostNetwork", "value": True},
    {"op": "add", "path": ARGUMENTS, "value": "--event=cycles,instructions,page-faults:u"},
]


def kustomization(folder, components, patch=()):
    copy = with_components(folder, components)
    text = (copy / "kustomization.yaml").read_text()
    patches = [{"target": {"kind": "DaemonSet"}, "patch": json.dumps([*TEST_PATCH, *patch])}]
    (copy / "kustomization.yaml").write_text(f"{text}patches: {json.dumps(patches)}\n")
    return copy


@contextmanager
def watching_prometheus(cluster, folder):
    """Has our job and our rules, and has scraped our pod."""
    job = scrape_job() | {"scrape_interval": "1s"}
    job["kubernetes_sd_configs"][0]["kubeconfig_file"] = cluster.kubeconfig
    configuration = {"scrape_configs": [job], "rule_files": [extract_rules(folder)]}
    with running_prometheus(configuration=configuration, program="prometheus", port=9090) as running:
        running.wait_for("up == 1")
        yield running


class OurPod:
    """Returns once the pod that was last asked for is ready."""

    def __init__(self, cluster):
        self._cluster = cluster
        cluster.wait_until(self._is_rolled_out)
        (self.description,) = cluster.get("--namespace=ebpmu", "pods")["items"]
        self.name = self.description["metadata"]["name"]

    def _is_rolled_out(self):
        status = self._cluster.kubectl("--namespace=ebpmu", "rollout", "status", "--watch=false", "ds/ebpmu")
        return "successfully rolled out" in status.stdout

    def run(self, *command, **options):
        return self._cluster.kubectl("--namespace=ebpmu", "exec", self.name, "--", *command, **options)

    def capabilities(self):
        """Those in effect, by the kernel's account, as numbers."""
        mask = int(self.run("grep", "CapEff", "/proc/self/status").stdout.split()[1], 16)
        return {bit for bit in range(64) if mask >> bit & 1}
