"""The chart, installed and upgraded by Helm as the manual says to."""

import json

import pytest

from tests.deploy.files import CHART, DEPLOY
from tests.k8s.installing import OurPod
from tests.k8s.workloads import FaultingPod, WorkloadPod
from tests.vm.tools import run_tool

HISTORY = "/var/lib/ebpmu/history"
# Only its owner may read the copy, and its path exists in no other container.
SPLIT_FOREVER = "install -m 700 /srv/split /tmp/indexer; exec /tmp/indexer 1000000000"
ASK = """
import sys, urllib.request
opener = urllib.request.OpenerDirector()
opener.add_handler(urllib.request.HTTPHandler())
answer = opener.open("http://127.0.0.1:9788" + sys.argv[1])
print(answer.status, answer.read().decode(errors="replace"))
"""


@pytest.fixture
def upgrade(cluster, tmp_path):
    """Installs or upgrades, with a history in a new folder of the node."""

    def helm(*arguments, **options):
        run_tool("helm", f"--kubeconfig={cluster.kubeconfig}", "--namespace=ebpmu", *arguments, **options)

    def apply(target, recorder=None, **values):
        # The node shares its kernel with the host, so the agent looks at our workload alone.
        values |= {"hostNetwork": True, "extraArgs": [f"--pod={target}", "--interval=0.5"]}
        values["recorder"] = {"enabled": True, "hostPath": str(tmp_path / "state")} | (recorder or {})
        helm("upgrade", "--install", "ebpmu", CHART, "--values=-", input=json.dumps(values))
        return OurPod(cluster)

    def wait_for_no_pod():
        cluster.wait_until(lambda: not cluster.get("--namespace=ebpmu", "pods")["items"])

    cluster.kubectl("apply", "--filename", DEPLOY / "k8s/namespace.yaml")
    cluster.kubectl("--namespace=ebpmu", "delete", "daemonset", "ebpmu", "--ignore-not-found")
    wait_for_no_pod()
    yield apply
    helm("uninstall", "ebpmu")
    wait_for_no_pod()


def ask(pod, path):
    status, _, body = pod.run("python3", "-c", ASK, path).stdout.partition(" ")
    return int(status), body


def wait_for_intervals(cluster, pod, number=3):
    def saved():
        lines = ask(pod, "/metrics")[1].splitlines()
        return next(float(each.split()[1]) for each in lines if each.startswith("ebpmu_history_saved"))

    goal = saved() + number
    cluster.wait_until(lambda: saved() >= goal)


def restarts(pod):
    return pod.description["status"]["containerStatuses"][0]["restartCount"]


def test_the_history_goes_on_after_an_upgrade(cluster, upgrade, tmp_path, tmp_path_factory):
    web = FaultingPod(cluster, tmp_path_factory.mktemp("web"), "shop", "web-0", "server", pages=3001)
    pods = []
    for keep in ("7d", "3d"):
        pods.append(pod := upgrade("shop/web-0", {"keep": keep}, events=["page-faults:u"]))
        web.step()
        wait_for_intervals(cluster, pod)

    replayed = pod.run("ebpmu", "top", "--replay", HISTORY, "--json").stdout.splitlines()
    report = json.loads(pod.run("ebpmu", "report", HISTORY, "--json").stdout)

    assert report["totals"]["page-faults:u"] == 2 * 3001
    assert sum(json.loads(line)["totals"]["page-faults:u"] for line in replayed) == 2 * 3001
    assert pods[0].name != pods[1].name
    assert [restarts(each) for each in pods] == [0, 0]  # a second writer would have been refused
    assert pod.capabilities() == {38, 39}
    folder = tmp_path / "state/history"
    assert len(list(folder.glob("*.ebpmu"))) == 2
    assert {(each.stat().st_uid, each.stat().st_mode & 0o077) for each in (folder, *folder.iterdir())} == {
        (0, 0)
    }
    web.delete()


def test_stacks_are_recorded_and_served_only_when_asked(cluster, upgrade, tmp_path, tmp_path_factory):
    suspect = WorkloadPod(cluster, tmp_path_factory.mktemp("job"), "batch", "indexer", "main", SPLIT_FOREVER)
    profile = {"enabled": True, "events": ["cpu-clock", "page-faults/period=1009/"]}

    pod = upgrade("batch/indexer", profile=profile)
    wait_for_intervals(cluster, pod, 6)
    assert ask(pod, "/debug/pprof/profile?seconds=1")[0] == 404
    pod = upgrade("batch/indexer", profile=profile | {"pprof": True})
    assert ask(pod, "/debug/pprof/profile?seconds=1")[0] == 200

    first = f"{HISTORY}/{min((tmp_path / 'state/history').glob('*.ebpmu')).name}"
    result = json.loads(pod.run("ebpmu", "report", "--json", first).stdout)
    assert any("kernel" in each["module"] and each["symbol"] for each in result["hotspots"]), result["notes"]
    assert ";main;parse;heavy" in pod.run("ebpmu", "report", "--format=folded", HISTORY).stdout
    # Only a capture that was closed in time has lines and code.
    assert "split.c" in pod.run("ebpmu", "annotate", first, "heavy").stdout
    suspect.delete()  # last, since the agent ends with its target
