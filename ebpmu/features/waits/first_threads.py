"""Lists the target's threads at the start. BPF learns of a thread only when it runs, which may be never."""

from collections.abc import Iterator
from typing import NamedTuple

from ebpmu.counting.comm_pattern import NamePattern
from ebpmu.host import cgroups, processes
from ebpmu.model.target import Target


class FirstThread(NamedTuple):
    pid: int
    tid: int
    stat: processes.TaskStat
    cgroup: int


def _named_ids(target: Target) -> dict[int, Iterator[int]]:
    """Returns the thread ids of each process that the target's ids allow."""
    if not target.by_id:
        return {pid: processes.thread_ids(pid) for pid in processes.process_ids()}
    owners = {tid: processes.process_of(tid) for tid in target.tids}
    ids = {pid: iter([tid for tid in owners if owners[tid] == pid]) for pid in owners.values() if pid}
    pids = target.pids | (processes.descendants(target.pids) if target.inherit and target.pids else set())
    return ids | {pid: processes.thread_ids(pid) for pid in pids}


def _cgroups_by_thread(target: Target) -> dict[int, int]:
    """Returns the cgroup's id for each thread in the target's cgroups, or in any if it names none."""
    tree, found = cgroups.find_tree(), dict[int, int]()
    for id_, path in cgroups.walk(tree) if tree else ():
        folder = f"{tree and tree.point}{path}/"
        if not target.cgroups or folder.startswith(tuple(each.rstrip("/") + "/" for each in target.cgroups)):
            found |= dict.fromkeys(map(int, processes.read_or_empty(f"{folder}cgroup.threads").split()), id_)
    return found


def first_threads(target: Target) -> Iterator[FirstThread]:
    if not (ids := _named_ids(target)):
        return
    pattern = None if target.comm is None else NamePattern(target.comm)
    cgroup_of, is_initial = _cgroups_by_thread(target), processes.is_in_initial_pid_namespace()
    for pid, tids in ids.items():
        # Outside the initial namespace, BPF cannot see the ids that we see of a task further down.
        if not is_initial and len(processes.status_field(pid, "NSpid")) > 1:
            continue
        leader = processes.task_stat(pid) if pattern else None
        for tid in tids:
            if (
                (target.cgroups and tid not in cgroup_of)
                or not (stat := processes.task_stat(tid))
                or stat.exiting
            ):
                continue
            if pattern and not (pattern.matches(stat.name) or (leader and pattern.matches(leader.name))):
                continue
            if target.uid is None or processes.status_field(tid, "Uid")[:1] == [str(target.uid)]:
                yield FirstThread(pid, tid, stat, cgroup_of.get(tid, 0))
