"""Two real exporters as two nodes, and a Prometheus that has our rules and both of our ways to scrape."""

from contextlib import ExitStack

import pytest

from tests.cgroups import cgroup_maker
from tests.deploy.files import OPERATOR, extract_rules, load, pod_spec, scrape_job
from tests.exporter import running_exporter
from tests.node import Node
from tests.prometheus import running_prometheus
from tests.support import CPUS
from tests.workloads.puppet import Puppet

# Under the names that the rules look for, so that each has something to record without a PMU.
STAND_INS = ",".join(
    f"page-faults/name={name}/" for name in ("cycles", "instructions", "LLC_REFERENCES", "LLC_MISSES")
)


def discovered(address, node):
    """What Prometheus would learn of our pod from Kubernetes."""
    facts = {
        "label_app_kubernetes_io_name": "ebpmu",
        "container_port_name": "metrics",
        "node_name": node,
    }
    return {"targets": [address], "labels": {f"__meta_kubernetes_pod_{key}": facts[key] for key in facts}}


def plain_job(address):
    job = scrape_job() | {"scrape_interval": "1s", "static_configs": [discovered(address, "stand-ins")]}
    del job["kubernetes_sd_configs"]
    return job


def operators_job(address):
    """The operator names the job and labels the target after our own pod, then applies our relabelings."""
    (endpoint,) = load(OPERATOR / "podmonitor.yaml")["spec"]["podMetricsEndpoints"]
    target = discovered(address, "as-deployed")
    target["labels"] |= {"namespace": "ebpmu", "pod": "ebpmu-x7k2p", "container": "ebpmu"}
    return {
        "job_name": "ebpmu/ebpmu",
        "honor_labels": endpoint["honorLabels"],
        "static_configs": [target],
        "relabel_configs": [
            {key.replace("Label", "_label"): value for key, value in step.items()}
            for step in endpoint["relabelings"]
        ],
    }


@pytest.fixture(scope="package")
def prometheus(program, tmp_path_factory):
    """Both nodes see the pod shop/web-0, which keeps faulting, and waits for batch/indexer."""
    folder = tmp_path_factory.mktemp("monitoring")
    with ExitStack() as stack:

        def export(*arguments):
            prefix = ("env", f"EBPMU_CONTAINER_LOGS={folder}")
            exporter = running_exporter(*arguments, "--listen=127.0.0.1:0", prefix=prefix)
            return stack.enter_context(exporter).url.netloc

        node = Node(stack.enter_context(cgroup_maker()), folder)
        for pod, name, steps in (
            ("shop/web-0", "server", "pages 10 spin 10 sleep 70"),
            ("batch/indexer", "main", "pages 10 spin 50 sleep 150"),
        ):
            workload = Puppet([program])
            stack.callback(workload.kill)
            node.container(pod, name).add(workload.pid)
            workload.start(f"cpu {CPUS[-1]} times 1000000 {steps} end")
        _, *deployed = pod_spec()["containers"][0]["args"]
        recording = export(f"--record={folder}/history", f"--event={STAND_INS}")
        jobs = [plain_job(recording), operators_job(export(*deployed))]
        configuration = {"scrape_configs": jobs, "rule_files": [extract_rules(folder)]}
        running = stack.enter_context(running_prometheus(configuration=configuration))
        running.wait_for('count(pod:ebpmu_cpu_seconds:rate2m{pod="web-0"} > 0) == 2')
        running.wait_for(
            'count(pod:ebpmu_delayed_by_share:rate2m{pod="web-0", holder_pod="indexer"} > 0) == 2'
        )
        # Each rule's result appears by itself. A second value shows that a whole round has had the pod.
        running.wait_for('count_over_time(pod:ebpmu_ipc:rate2m{node="stand-ins", pod="web-0"}[2m]) > 1')
        yield running
