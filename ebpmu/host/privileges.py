"""Names what stands between this process and the kernel's counters."""

import os
import resource
from enum import IntEnum

from ebpmu.host.machine import Machine
from ebpmu.host.processes import is_in_initial_namespace, status_field
from ebpmu.host.security_modules import allows_every_capability, apparmor_profile, selinux_type

_SECCOMP_MODE_FILTER = "2"


class Capability(IntEnum):
    SYS_PTRACE = 19
    SYS_ADMIN = 21
    PERFMON = 38
    BPF = 39


def capability_mask(task: int | str, field: str) -> int:
    """Returns a capability set, by its name in /proc/PID/status. It is empty once the task is gone."""
    return int("".join(status_field(task, field)) or "0", 16)


def has(capability: Capability) -> bool:
    """Tells whether we have a capability. CAP_SYS_ADMIN includes CAP_BPF and CAP_PERFMON."""
    accepted = 1 << capability
    if capability in (Capability.BPF, Capability.PERFMON):
        accepted |= 1 << Capability.SYS_ADMIN
    return bool(capability_mask("self", "CapEff") & accepted)


def in_user_namespace() -> bool:
    return not is_in_initial_namespace("user")


def _paranoid() -> int:
    return Machine().sysctl("kernel.perf_event_paranoid") or 0


def known_obstacle() -> str | None:
    """Returns what is sure to stop machine-wide counting, with its remedy."""
    if in_user_namespace():
        return (
            "this process is in a user namespace, where no capability counts for BPF; "
            "run it on the host, or in a container without user remapping"
        )
    missing = [f"CAP_{each.name}" for each in (Capability.BPF, Capability.PERFMON) if not has(each)]
    if not missing:
        return None
    paranoid = _paranoid()
    more = f" and lower kernel.perf_event_paranoid from {paranoid} to 2" if paranoid > 2 else ""
    return f"this process lacks {' and '.join(missing)}; run it as root, or grant what it lacks{more}"


def _paranoid_obstacle() -> str | None:
    """Explains a level above 2. Those are the distributions' own, and ignore CAP_PERFMON."""
    paranoid = _paranoid()
    if paranoid <= 2 or has(Capability.SYS_ADMIN):
        return None
    whose = "Debian's" if paranoid == 3 else "Ubuntu's"
    return (
        f"kernel.perf_event_paranoid is {paranoid}, {whose} level at which even CAP_PERFMON is not enough; "
        "run `sysctl kernel.perf_event_paranoid=2`, "
        "or grant CAP_SYS_ADMIN (in Kubernetes, add the `sys-admin` component)"
    )


def explain_filter(call: str) -> str | None:
    """Explains a call that was refused before the kernel had looked at its arguments."""
    if status_field("self", "Seccomp") != [_SECCOMP_MODE_FILTER]:
        return None
    message = f"a seccomp filter refuses {call}(2); allow it in the profile of this container or service"
    if has(Capability.SYS_ADMIN) or not has(Capability.BPF if call == "bpf" else Capability.PERFMON):
        return message
    return (
        f"{message}. The default profile of older CRI-O and Podman allows it only with CAP_SYS_ADMIN "
        "(in Kubernetes, add the `seccomp-unconfined` or the `sys-admin` component)"
    )


def explain_locked_memory() -> str:
    kilobytes = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] // 1024
    return (
        f"the limit on locked memory, {kilobytes} KB, is too low; "
        "raise `ulimit -Hl` (LimitMEMLOCK= in systemd), or grant CAP_SYS_RESOURCE"
    )


def explain_thread_refusal(is_user_mode_only: bool = False, kernel_event: str | None = None) -> str:
    """Explains why a thread may not count its own events, for which it needs no CAP_BPF.

    `kernel_event` names the refused event, if that has nothing to count in user mode.
    """
    if _paranoid() == 2 and not is_user_mode_only and (in_user_namespace() or not has(Capability.PERFMON)):
        remedy = "add :u, as in cycles:u"
        if kernel_event:
            remedy = f"{kernel_event} needs kernel mode, so run as root or set kernel.perf_event_paranoid=1"
        return f"without CAP_PERFMON a thread can count only its user-mode events; {remedy}"
    if _paranoid() > 2 and in_user_namespace():
        return explain_refusal("perf_event_open")
    return _paranoid_obstacle() or _security_module_obstacle("perf_event_open")


def explain_refusal(call: str) -> str:
    """Explains why the kernel itself has just answered `call` with EPERM or EACCES."""
    is_perf = call == "perf_event_open"
    return known_obstacle() or (is_perf and _paranoid_obstacle()) or _security_module_obstacle(call)


def _security_module_obstacle(call: str) -> str:
    """Explains a refusal that the kernel's own rules do not, which leaves only a security module."""
    if type_ := selinux_type():
        return (
            f"{call}(2) is denied, and SELinux confines this process to the type {type_}; "
            "allow that type the classes bpf and perf_event, "
            "or use an unconfined type such as spc_t (in Kubernetes, add the `selinux` component)"
        )
    if (profile := apparmor_profile()) and not allows_every_capability(profile):
        needed = "bpf perfmon sys_admin" if _paranoid() > 2 else "bpf perfmon"
        return (
            f"{call}(2) is denied, and AppArmor confines this process to the profile {profile}; "
            f"add `capability {needed},` to that profile, or run unconfined"
        )
    return f"{call}(2) is denied although no capability is missing; look for a security module in `dmesg`"


def sudo_would_help() -> bool:
    """Tells whether sudo could help. Under no_new_privs, as in most pods, it cannot become root."""
    return os.geteuid() != 0 and not in_user_namespace() and status_field("self", "NoNewPrivs") != ["1"]
