"""Runs commands with the privileges of our pod, where there is no container runtime."""

import json

import yaml

from tests.deploy.files import load, pod_spec
from tests.vm.apt import host_architecture, open_archive
from tests.vm.cache import cached

SECURITY_CONTEXT = "/spec/template/spec/containers/0/securityContext/"
CRIO_PROFILE_VARIABLE = "EBPMU_CRIO_PROFILE"
CRIO_PROFILE_PACKAGE = "golang-github-containers-common"


def security_context(*components):
    """The container's, once the JSON patches of these components are applied."""
    context = pod_spec()["containers"][0]["securityContext"]
    for component in components:
        for step in _patch_steps(f"k8s/components/{component}"):
            field = step["path"].removeprefix(SECURITY_CONTEXT)
            if field == "capabilities/add/-":
                context["capabilities"]["add"].append(step["value"])
            elif field != step["path"]:
                context[field] = step["value"]
    return context


def _patch_steps(folder):
    component = load(f"{folder}/kustomization.yaml")
    for included in component.get("components", ()):
        yield from _patch_steps(f"{folder}/{included}")
    for patch in component["patches"]:
        yield from yaml.safe_load(patch.get("patch", "[]"))


def with_capabilities_of(context):
    """A command prefix for root, who keeps the right to read, since ebpmu may be in another user's home."""
    kept = "".join(f",+{name.lower()}" for name in context["capabilities"]["add"])
    return ["setpriv", "--inh-caps=-all", f"--bounding-set=-all,+dac_read_search{kept}"]


def crio_profile_file(release):
    """The seccomp profile that CRI-O and Podman share, as a Debian release has it. The first call downloads.

    For bpf and perf_event_open, bookworm has the rules of CRI-O 1.30, and trixie those of 1.31 to 1.34.
    """

    def unpack(folder):
        with open_archive(release, host_architecture()) as archive:
            archive.unpack(CRIO_PROFILE_PACKAGE, folder)

    return cached("crio-seccomp", release, unpack) / "usr/share/containers/seccomp.json"


def crio_seccomp_profile(file, context):
    """The OCI profile that CRI-O would give runc: the rules that apply to this container's capabilities."""
    profile = json.loads(file.read_text())
    capabilities = {f"CAP_{name}" for name in context["capabilities"]["add"]}
    architecture = host_architecture()

    def applies(rule):
        includes, excludes = rule["includes"], rule["excludes"]
        return (
            capabilities.issuperset(includes.get("caps", ()))
            and capabilities.isdisjoint(excludes.get("caps", ()))
            and architecture in includes.get("arches", [architecture])
            and architecture not in excludes.get("arches", ())
        )

    rules = [
        {key: rule[key] for key in ("names", "action", "errnoRet", "args") if rule.get(key)}
        for rule in filter(applies, profile["syscalls"])
    ]
    return {key: profile[key] for key in ("defaultAction", "defaultErrnoRet")} | {"syscalls": rules}
