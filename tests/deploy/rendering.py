"""The objects that Helm makes of the chart, and Kustomize of deploy/k8s."""

import json

import yaml

from tests.conda_forge import programs_of
from tests.deploy.files import CHART, with_components
from tests.vm.tools import run_tool

TOOLS = ("kubernetes-helm=4", "kustomize=5")


def helm(*arguments, **options):
    return run_tool(programs_of("helm", TOOLS) / "helm", *arguments, **options)


def template(values, release="ebpmu", chart=CHART, **options):
    arguments = (release, chart, "--namespace=ebpmu", "--values=-")
    return helm("template", *arguments, input=json.dumps(values), **options)


def from_chart(values, **options):
    return _by_kind(template(values, **options).stdout)


def from_components(folder, components):
    kustomize = programs_of("helm", TOOLS) / "kustomize"
    return _by_kind(run_tool(kustomize, "build", with_components(folder, components)).stdout)


def _by_kind(text):
    return {each["kind"]: each for each in yaml.load_all(text, yaml.CSafeLoader)}
