"""The DaemonSet as it comes, found and scraped by Prometheus with our job."""

import time

import pytest

from tests.k8s.cluster import NODE
from tests.k8s.installing import watching_prometheus
from tests.k8s.workloads import FaultingPod
from tests.support import has_pmu


@pytest.fixture(scope="module")
def our_pod(install):
    return install()


@pytest.fixture(scope="module")
def prometheus(cluster, our_pod, tmp_path_factory):
    with watching_prometheus(cluster, tmp_path_factory.mktemp("rules")) as running:
        yield running


def faults_so_far(prometheus, pods):
    """Waits for a drain that began after this call."""
    prometheus.wait_for(f"timestamp(up) > {time.time()}")
    prometheus.wait_for(f"ebpmu_drains_total >= {prometheus.value('ebpmu_drains_total')} + 2")
    series = prometheus.query(f'ebpmu_container_events_total{{event="page-faults:u", node="{NODE}"}}')
    return [sum(value for labels, value in series if pod.labels.items() <= labels.items()) for pod in pods]


def test_two_pods_have_their_exact_counts_under_their_own_names(cluster, prometheus, tmp_path_factory):
    pods = [
        FaultingPod(cluster, tmp_path_factory.mktemp("web"), "shop", "web-0", "server", pages=3001),
        FaultingPod(cluster, tmp_path_factory.mktemp("job"), "batch", "report.nightly", "main", pages=7003),
    ]
    for pod in pods:
        # A series is 0 at its first scrape.
        prometheus.wait_for(f'ebpmu_container_events_total{{event="page-faults:u", pod="{pod.name}"}} > 0')
    before = faults_so_far(prometheus, pods)

    for pod in pods:
        pod.step()
    after = faults_so_far(prometheus, pods)

    assert [new - old for old, new in zip(before, after, strict=True)] == [3001, 7003]
    assert prometheus.wait_for(f'pod:ebpmu_events:rate2m{{node="{NODE}", namespace="shop", pod="web-0"}} > 0')
    for pod in pods:
        pod.delete()


def test_work_outside_pods_is_not_given_to_ours(prometheus, our_pod):
    series = prometheus.query("ebpmu_container_cpu_seconds_total")

    assert [labels["container"] for labels, _ in series if labels.get("pod") == our_pod.name] == ["ebpmu"]
    assert any("pod" not in labels for labels, _ in series)


def test_the_node_says_whether_it_has_a_pmu_and_stays_up(cluster, prometheus, our_pod):
    prometheus.wait_for("pod:ebpmu_cpu_seconds:rate2m")

    assert prometheus.value('ebpmu_event_available{event="cycles"}') == has_pmu()
    assert bool(prometheus.query("pod:ebpmu_ipc:rate2m")) == has_pmu()
    (status,) = cluster.get("--namespace=ebpmu", "pod", our_pod.name)["status"]["containerStatuses"]
    assert (status["ready"], status["restartCount"]) == (True, 0)


def test_the_pod_has_two_capabilities_and_reaches_nothing_else(our_pod):
    def complaint(script):
        return our_pod.run("sh", "-c", script, check=False).stderr

    assert our_pod.capabilities() == {38, 39}
    assert our_pod.run("grep", "Seccomp:", "/proc/self/status").stdout.split() == ["Seccomp:", "2"]
    for folder in ("/tmp", "/host/sys/fs/cgroup", "/var/log/containers"):
        assert "Read-only file system" in complaint(f"mkdir {folder}/new")
    assert "No such file" in complaint("cat /var/log/containers/*ebpmu*")
    assert "No such file" in complaint("ls /var/run/secrets")


def test_the_image_has_no_compiler(our_pod):
    found = our_pod.run("sh", "-c", "for name in cc gcc clang zig ebpmu; do command -v $name; done")

    assert found.stdout.split() == ["/opt/ebpmu/bin/ebpmu"]
