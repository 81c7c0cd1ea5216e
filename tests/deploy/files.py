"""What is under deploy/, read as its users read it."""

import json
import re
import shutil
import subprocess

import yaml

from tests.support import ROOT

DEPLOY = ROOT / "deploy"
OPERATOR = DEPLOY / "k8s/components/prometheus-operator"
COMPONENTS = sorted(folder.name for folder in (DEPLOY / "k8s/components").iterdir())
CHART = DEPLOY / "helm/ebpmu"
UNIT = DEPLOY / "systemd/ebpmu.service"
PROFILE_DROP_IN = DEPLOY / "systemd/profile.conf"


def load(path):
    return yaml.safe_load((DEPLOY / path).read_text())


def pod_spec():
    return load("k8s/daemonset.yaml")["spec"]["template"]["spec"]


def with_components(folder, components):
    """A copy of deploy/k8s, with the lines of these components uncommented."""
    copy = shutil.copytree(DEPLOY / "k8s", folder / "k8s")
    text = (copy / "kustomization.yaml").read_text()
    for name in components:
        assert f"# - components/{name}\n" in text
        text = text.replace(f"# - components/{name}\n", f"- components/{name}\n")
    (copy / "kustomization.yaml").write_text(text)
    return copy


def scrape_job():
    (job,) = load("prometheus/scrape.yml")["scrape_configs"]
    return job


def dashboard():
    return json.loads((DEPLOY / "grafana/ebpmu.json").read_text())


def walk_through(language):
    """The code blocks of docs/noisy-neighbour.md."""
    page = (ROOT / "docs/noisy-neighbour.md").read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.DOTALL | re.MULTILINE)


def extract_rules(folder):
    """Makes the file for plain Prometheus, with the command that the manifest's own comment gives."""
    script = re.search(r"sed '(.*)' rules\.yaml", (OPERATOR / "rules.yaml").read_text())[1]
    path = folder / "ebpmu.rules.yml"
    path.write_bytes(subprocess.check_output(["sed", script, OPERATOR / "rules.yaml"]))
    return path
