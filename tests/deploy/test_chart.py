"""The Helm chart says what deploy/k8s says, and refuses what it cannot mean."""

import json
import platform
import re

import pytest

from tests.deploy.files import CHART, COMPONENTS, OPERATOR, load
from tests.deploy.rendering import from_chart, from_components, helm, template
from tests.support import ROOT

pytestmark = [
    pytest.mark.concurrent,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="Helm is fetched only for an x86 host"),
]

VALUES_OF = {
    "pprof": {"profile": {"enabled": True, "pprof": True}},
    "profile": {"profile": {"enabled": True}},
    "prometheus-operator": {"podMonitor": {"enabled": True}, "rules": {"enabled": True}},
    "recorder": {"recorder": {"enabled": True}},
    "seccomp-unconfined": {"security": {"seccompProfile": {"type": "Unconfined"}}},
    "selinux": {"security": {"seLinuxOptions": {"type": "spc_t"}}},
    "sys-admin": {"security": {"sysAdmin": True}},
    "tracing": {"tracing": {"enabled": True}},
}
CHOICES = [
    (),
    *((name, "recorder") if name == "profile" else (name,) for name in COMPONENTS),
    *(tuple(name for name in COMPONENTS if name != other) for other in ("pprof", "profile")),
]


def values_of(components):
    values = {}
    for name in components:
        for section, settings in VALUES_OF[name].items():
            values[section] = values.get(section, {}) | settings
    return values


def comparable(value, key=None):
    """Drops the label that tells releases apart, and the order of the lists to which components add."""
    if isinstance(value, dict):
        return {key: comparable(value[key], key) for key in value if key != "app.kubernetes.io/instance"}
    if key == "args":
        return [value[0], *sorted(value[1:])]
    if key in ("add", "volumes", "volumeMounts"):
        return {json.dumps(each, sort_keys=True) for each in value}
    return [comparable(each) for each in value] if isinstance(value, list) else value


def pod_of(objects):
    return objects["DaemonSet"]["spec"]["template"]


@pytest.mark.parametrize("choice", CHOICES, ids=lambda choice: "+".join(choice) or "none")
def test_the_chart_equals_the_manifests(tmp_path, choice):
    manifests = from_components(tmp_path, choice)
    del manifests["Namespace"]  # Helm keeps its own record there, so it must exist first

    assert comparable(from_chart(values_of(choice))) == comparable(manifests)


def test_a_package_has_the_rules_that_the_chart_links_to(tmp_path):
    helm("lint", "--strict", CHART)
    helm("package", CHART, f"--destination={tmp_path}")

    objects = from_chart({"rules": {"enabled": True}}, chart=next(tmp_path.glob("*.tgz")))

    assert objects["PrometheusRule"]["spec"] == load(OPERATOR / "rules.yaml")["spec"]


def test_each_value_reaches_its_place():
    given = {
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}},
        "hostNetwork": True,
        "imagePullSecrets": [{"name": "registry"}],
        "priorityClassName": "system-node-critical",
        "tolerations": [{"key": "gpu", "operator": "Exists", "effect": "NoSchedule"}],
    }
    seccomp = {"type": "Localhost", "localhostProfile": "bpf.json"}
    values = given | {
        "image": {"repository": "registry.example.com:5000/ebpmu", "tag": "1.10", "pullPolicy": "Always"},
        "events": ["cycles", "cpu/event=0x2e,umask=0x41/"],
        "waits": False,
        "extraArgs": ["--by=cgroup"],
        "recorder": {"enabled": True, "hostPath": "/mnt/fast", "keep": " 12H", "maxSize": "1.5 GiB"},
        "profile": {"enabled": True, "events": ["cpu-clock", "page-faults"], "pprof": True},
        "security": {"seccompProfile": seccomp},
        "resources": {"limits": {"memory": "2Gi"}},
        "nodeSelector": {"pool": "batch"},
        "podMonitor": {"enabled": True, "interval": "30s", "labels": {"release": "first"}},
        "rules": {"enabled": True, "labels": {"release": "second"}},
    }

    objects = from_chart(values, release="batch")

    pod = pod_of(objects)["spec"]
    (container,) = pod["containers"]
    assert {key: pod[key] for key in given} == given
    assert pod["nodeSelector"] == {"kubernetes.io/os": "linux", "pool": "batch"}
    assert pod["volumes"][-1]["hostPath"]["path"] == "/mnt/fast"
    assert container["image"] == "registry.example.com:5000/ebpmu:1.10"
    assert container["imagePullPolicy"] == "Always"
    assert container["args"][2:] == [
        "--event=cycles,cpu/event=0x2e,umask=0x41/",
        "--record=/var/lib/ebpmu/history",
        "--keep= 12H",
        "--max-size=1.5 GiB",
        "--profile=cpu-clock,page-faults",
        "--by=cgroup",
    ]
    assert container["securityContext"]["seccompProfile"] == seccomp
    assert container["resources"] == {
        "requests": {"cpu": "50m", "memory": "256Mi"},
        "limits": {"cpu": "1", "memory": "2Gi"},
    }
    assert {each["metadata"]["name"] for each in objects.values()} == {"batch-ebpmu"}
    assert objects["PodMonitor"]["spec"]["podMetricsEndpoints"][0]["interval"] == "30s"
    assert objects["PodMonitor"]["spec"]["selector"]["matchLabels"] == pod_of(objects)["metadata"]["labels"]
    assert objects["PodMonitor"]["metadata"]["labels"]["release"] == "first"
    assert objects["PrometheusRule"]["metadata"]["labels"]["release"] == "second"


@pytest.mark.parametrize("percent", [0.5, "2%"])
def test_a_budget_reaches_the_exporter(percent):
    (container,) = pod_of(from_chart({"maxOverhead": percent}))["spec"]["containers"]

    assert f"--max-overhead={percent}" in container["args"]


def test_values_stay_text():
    texts = [
        "true",
        "010",
        "1e3",
        "no",
        "a: b # c",
        "'\"\\",
        "{{ .Release }}",
        "[x",
        "a\n---\nkind: B",
        "é<&",
    ]
    by_name = {f"key{index}": text for index, text in enumerate(texts)}
    values = {
        "extraArgs": [*texts, "$(HOME)"],
        "podAnnotations": by_name,
        "podLabels": by_name | {"app.kubernetes.io/name": "other"},
        "priorityClassName": "null",
        "recorder": {"enabled": True, "hostPath": "/a, b: {c}"},
    }

    objects = from_chart(values, release="123")

    assert objects.keys() == {"DaemonSet"}
    metadata, pod = pod_of(objects).values()
    assert pod["containers"][0]["args"][-len(texts) - 1 :] == [*texts, "$$(HOME)"]
    assert metadata["annotations"] == by_name
    ours = {"app.kubernetes.io/name": "ebpmu", "app.kubernetes.io/instance": "123"}
    assert metadata["labels"] == by_name | ours
    assert (pod["priorityClassName"], pod["volumes"][-1]["hostPath"]["path"]) == ("null", "/a, b: {c}")


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"recoder": {"enabled": True}}, "recoder"),
        ({"recorder": {"maxsize": "2G"}}, "maxsize"),
        ({"recorder": {"enabled": "false"}}, "/recorder/enabled"),
        ({"recorder": {"keep": "7"}}, "/recorder/keep"),
        ({"recorder": {"hostPath": "history"}}, "/recorder/hostPath"),
        ({"image": {"tag": 1.10}}, "/image/tag"),
        ({"security": {"seccompProfile": {"type": "unconfined"}}}, "RuntimeDefault"),
        ({"tolerations": [{"efect": "NoSchedule"}]}, "efect"),
        ({"profile": {"enabled": True}}, "needs recorder.enabled or profile.pprof"),
        ({"profile": {"pprof": True}}, "needs profile.enabled"),
        ({"maxOverhead": "one"}, "maxOverhead"),
        ({"maxOverhead": 1, "profile": {"enabled": True, "pprof": True}}, "cannot limit profile.enabled"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_value_is_refused_by_name(values, named):
    result = template(values, check=False)

    assert result.returncode != 0
    assert named in result.stderr


def test_the_manual_has_every_value():
    quoted = re.findall(r"`([\w.]+)[`=]", (ROOT / "docs/kubernetes.md").read_text())
    names = [
        name
        for key, value in load(CHART / "values.yaml").items()
        for name in ([f"{key}.{each}" for each in value] if is_section(key, value) else [key])
    ]

    assert [name for name in names if not any(f"{each}.".startswith(f"{name}.") for each in quoted)] == []


def is_section(key, value):
    return isinstance(value, dict) and value and key != "nodeSelector"
