"""`trace --pod` inside our pod, with the `tracing` component."""

import json

import pytest

from tests.deploy.files import walk_through
from tests.k8s.workloads import WorkloadPod
from tests.support import ebpmu

# Only its owner may read the copy, and its path exists in no other container.
SPLIT_FOREVER = "install -m 700 /srv/split /tmp/indexer; exec /tmp/indexer 1000000000"
CAPABILITIES = "/spec/template/spec/containers/0/securityContext/capabilities/add"
TRACING = ("SYS_PTRACE", "DAC_READ_SEARCH", "SYSLOG")


@pytest.fixture(scope="module", autouse=True)
def _suspect(cluster, tmp_path_factory):
    pod = WorkloadPod(cluster, tmp_path_factory.mktemp("suspect"), "batch", "indexer", "main", SPLIT_FOREVER)
    yield
    pod.delete()


@pytest.fixture
def _bystander(cluster, tmp_path_factory):
    """Has the suspect's name in another namespace, and faults as much."""
    script = "exec /srv/split 1000000000"
    pod = WorkloadPod(cluster, tmp_path_factory.mktemp("bystander"), "shop", "indexer", "main", script)
    yield
    pod.delete()


def shares(result):
    return {entry["label"]: entry["share"] for entry in result["functions"]}


@pytest.mark.usefixtures("_bystander")
def test_the_walk_through_names_the_function_and_its_capture_opens_outside(cluster, install, tmp_path):
    our_pod = install("tracing")
    script = "".join(walk_through("sh")).replace("-e cpu-clock", "-e page-faults").replace("-d 10", "-d 3")
    script = script.replace("shop/web-0", "shop/indexer")

    printed = cluster.shell(script, tmp_path)

    result = json.loads(ebpmu("report", "--json", tmp_path / "indexer.ebpmu").stdout)
    assert shares(result) == pytest.approx({"heavy": 0.75, "light": 0.25}, abs=0.05)
    assert [row["comm"] for row in result["rows"]] == ["indexer"]
    report = ebpmu("report", tmp_path / "indexer.ebpmu").stdout
    assert "heavy" in report
    assert printed.count(report) == 2  # once from inside the pod
    assert ";main;parse;heavy " in ebpmu("report", "--format=folded", tmp_path / "indexer.ebpmu").stdout
    assert (tmp_path / "indexer.html").exists()
    assert our_pod.run("ls", "-A", "/captures").stdout == ""


@pytest.mark.parametrize(
    ("missing", "named"),
    [
        (None, {"program", "kernel"}),
        ("SYS_PTRACE", {"kernel"}),
        ("DAC_READ_SEARCH", {"kernel"}),
        ("SYSLOG", {"program"}),
    ],
)
def test_each_capability_serves_what_the_manual_says(install, missing, named):
    kept = ["BPF", "PERFMON", *(name for name in TRACING if name != missing)]
    patch = [{"op": "replace", "path": CAPABILITIES, "value": kept}] if missing else []
    trace = ("ebpmu", "trace", "--pod=batch/indexer", "--event=cpu-clock,page-faults", "-d1", "--no-capture")

    result = json.loads(install("tracing", patch=patch).run(*trace, "--json").stdout)

    modules = {hotspot["module"] for hotspot in result["hotspots"] if hotspot["symbol"]}
    assert {"kernel" if "kernel" in module else "program" for module in modules} == named, result["notes"]
