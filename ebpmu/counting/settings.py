"""Works out the settings that the BPF programs are loaded with."""

from ebpmu.bpf import abi
from ebpmu.counting.plan import Plan
from ebpmu.host.processes import PidNamespace
from ebpmu.model.grouping import CGROUP_KEYS

_GRANULARITIES = {"cpu": abi.BY_CPU, "process": abi.BY_PROCESS} | dict.fromkeys(CGROUP_KEYS, abi.BY_CGROUP)


def target_settings(plan: Plan, namespace: PidNamespace | None) -> dict[str, int]:
    """Returns those by which any program tells a target."""
    target = plan.target
    return {
        "namespace_device": namespace.device if namespace else 0,
        "namespace_inode": namespace.inode if namespace else 0,
        "by_id": target.by_id,
        "inherit": target.inherit,
        "by_name": target.comm is not None,
        "by_user": target.uid is not None,
        "uid": target.uid or 0,
        "by_cgroup": len(target.cgroups),
        "serials_by_id": plan.measures_waits,
    }


def counting_settings(plan: Plan, read_kinds: list[int], has_times: bool) -> dict[str, int]:
    """Returns those that say what counting.bpf.c reads, and at which switches."""
    # Counts that wait for a later read must not end with a task that has stopped being a target.
    reads_always = plan.target.changes_with_time or plan.regroup
    by_task = _GRANULARITIES.get(plan.by.task_key or "cpu", abi.BY_THREAD)
    return {
        "counters": len(read_kinds),
        "read_kinds": sum(kind << abi.READ_KIND_BITS * slot for slot, kind in enumerate(read_kinds)),
        "has_faults": abi.READ_AFTER_FAULT in read_kinds,
        "clock_is_counter": has_times and read_kinds[:1] == [abi.READ_WITH_TIMES],
        "plain_reads": not has_times,
        "granularity": abi.BY_THREAD if reads_always else by_task,
    }
