"""The alert for a CPU that is fought over, from real pods through the exporter to Prometheus."""

import pytest

from tests.cgroups import quota_maker
from tests.deploy.files import extract_rules, pod_spec
from tests.exporter import running_exporter
from tests.node import favour
from tests.prometheus import running_prometheus
from tests.support import CPUS, wait_until

FIRING = 'ALERTS{alertname="EbpmuCpuContention", alertstate="firing", pod="web-0", holder_pod="indexer"}'


@pytest.fixture
def hurried_rules(tmp_path):
    """They take seconds for their minutes."""
    rules = extract_rules(tmp_path)
    rules.write_text(rules.read_text().replace("[2m]", "[4s]").replace("for: 10m", "for: 1s"))
    return rules


def test_it_names_victim_and_suspect_and_spares_a_throttled_pod(node, new_puppet, hurried_rules):
    _, *deployed = pod_spec()["containers"][0]["args"]
    with quota_maker() as new_quota:
        quota = new_quota("limited")
        if not quota.is_v1:
            pytest.skip("on cgroup v2 a task cannot be in both the pod's cgroup and the quota's")
        quota.limit(5)
        puppets = {pod: new_puppet() for pod in ("shop/web-0", "batch/indexer", "shop/limited")}
        quota.add(puppets["shop/limited"].pid)
        for pod, puppet in puppets.items():
            node.container(pod, "main").add(puppet.pid)
            favour(puppet.pid, -5)
            puppet.start(f"cpu {CPUS[-1]} forever")
        wait_until(quota.throttled_ns)
        with (
            running_exporter(*deployed, "--listen=127.0.0.1:0") as exporter,
            running_prometheus(
                exporter.url.netloc, configuration={"rule_files": [hurried_rules]}
            ) as prometheus,
        ):
            prometheus.wait_for(FIRING)
            alerts = prometheus.api("alerts")["alerts"]
            throttled = prometheus.value(
                'pod:ebpmu_run_queue_seconds:rate2m{pod="limited", cause="throttled"}'
            )
        puppets["shop/limited"].kill()

    said = [each["annotations"]["description"] for each in alerts]
    assert any(each.startswith("shop/web-0 waits for batch/indexer during ") for each in said)
    assert not any("shop/limited" in each for each in said)
    assert throttled > 0.2
