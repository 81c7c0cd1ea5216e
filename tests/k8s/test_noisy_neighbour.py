"""docs/noisy-neighbour.md, word for word, with two pods on one CPU. With `-s` it prints the page's output."""

import json
import re

import pytest

from tests.deploy.files import walk_through
from tests.k8s.installing import watching_prometheus
from tests.k8s.workloads import WorkloadPod
from tests.support import CPUS, ebpmu

ON_ONE_CPU = f"taskset -c {CPUS[-1]}"
SERVE = f"cp /srv/puppet /tmp/server; exec {ON_ONE_CPU} /tmp/server times 1000000 spin 4 sleep 6 end"
INDEX = f"cp /srv/split /tmp/indexer; for n in 1 2 3; do {ON_ONE_CPU} /tmp/indexer 1000000000 & done; wait"


@pytest.fixture
def _pods(cluster, tmp_path_factory):
    pods = [
        WorkloadPod(cluster, tmp_path_factory.mktemp("victim"), "shop", "web-0", "server", SERVE),
        WorkloadPod(cluster, tmp_path_factory.mktemp("suspect"), "batch", "indexer", "main", INDEX),
    ]
    yield
    for pod in pods:
        pod.delete()


def largest(series):
    return max(series, key=lambda each: each[1])[0]


@pytest.mark.usefixtures("_pods")
def test_it_leads_from_the_victim_to_the_suspects_code(cluster, install, tmp_path):
    our_pod = install("tracing")
    with watching_prometheus(cluster, tmp_path) as prometheus:
        prometheus.wait_for('ALERTS{alertname="EbpmuCpuContention", pod="web-0", holder_pod="indexer"}')
        causes, tail, holders, *_of_the_cache = map(prometheus.query, walk_through("promql"))
        alerts = [each["annotations"]["description"] for each in prometheus.api("alerts")["alerts"]]
    printed = cluster.shell("".join(walk_through("sh")), tmp_path)
    print(*causes, *tail, *holders, *alerts, printed, sep="\n")

    assert largest(causes)["cause"] == "container"
    assert tail[0][1] > 0.001
    suspect = largest(each for each in holders if "holder_pod" in each[0])
    assert (suspect["holder_namespace"], suspect["holder_pod"]) == ("batch", "indexer")
    assert any(each.startswith("shop/web-0 waits for batch/indexer during ") for each in alerts)
    assert re.search(r"shop/web-0/server waited .* for a CPU:[^:]*% behind batch/indexer/main", printed)
    result = json.loads(ebpmu("report", "--json", tmp_path / "indexer.ebpmu").stdout)
    assert {row["comm"] for row in result["rows"]} == {"indexer"}
    assert ";main;parse;heavy" in ebpmu("report", "--format=folded", tmp_path / "indexer.ebpmu").stdout
    (status,) = cluster.get("--namespace=ebpmu", "pod", our_pod.name)["status"]["containerStatuses"]
    assert status["restartCount"] == 0
