"""Tells whether SELinux or AppArmor confines a task.

The label is in /proc/PID/attr/current, which can be read in a container too. The two modules never run
together, and their labels have different forms.
"""

import re

from ebpmu.host.processes import read_text

_SELINUX_CONTEXT = r"[^\s:]+:[^\s:]+:([^\s:]+)(?::\S+)?"
_UNCONFINED_TYPES = frozenset({"kernel_t", "spc_t", "unconfined_service_t", "unconfined_t"})
_ENFORCED_PROFILE = r"(.+) \((?:enforce|kill|mixed)\)"
_RUNTIME_PROFILES = ("cri-containerd.apparmor.d", "crio-default", "docker-default", "containers-default")


def selinux_type() -> str | None:
    """Returns the type that confines us, if there is one and SELinux is not seen to be permissive."""
    context = re.fullmatch(_SELINUX_CONTEXT, read_text("/proc/self/attr/current"))
    # Containers usually cannot see this file.
    if not context or read_text("/sys/fs/selinux/enforce") == "0":
        return None
    return None if context[1] in _UNCONFINED_TYPES else context[1]


def apparmor_profile(task: int | str = "self") -> str | None:
    """Returns the profile that confines the task, or None if there is none or it is in complain mode."""
    profile = re.fullmatch(_ENFORCED_PROFILE, read_text(f"/proc/{task}/attr/current"))
    return profile[1] if profile else None


def allows_every_capability(profile: str) -> bool:
    """Recognises container runtimes' default AppArmor profiles, which never stand in the way of counting."""
    return profile.startswith(_RUNTIME_PROFILES)
