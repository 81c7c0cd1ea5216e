"""Names the tasks in a drain's delays, also those that are no target."""

from collections.abc import Mapping, Sequence
from functools import cache

from ebpmu.counting.origins import Origin
from ebpmu.features.waits.records import DelayRecords
from ebpmu.host import processes
from ebpmu.model.counts import Delays, Process, Task, ThreadUsage
from ebpmu.model.grouping import TopologyScope


def named_delays(
    delays: DelayRecords,
    places: Sequence[TopologyScope | None],
    origins: Mapping[int, Origin],
    targets: Mapping[int, ThreadUsage] | None,
) -> Delays:
    """`targets` has the threads that have rows. Without it, a task is named by its cgroup alone."""

    @cache
    def bystander(pid: int | None, comm: str, cgroup: str | None) -> Process:
        stat = processes.task_stat(pid) if pid else None
        has_exited = pid is not None and (not stat or (stat.exiting and not processes.process_lives(pid)))
        return Process(pid, processes.decode_name(stat.name) if stat else comm, cgroup, has_exited)

    @cache
    def task(row: int, scope: int) -> Task:
        (thread, process, cgroup, name, tid, pid), place = delays.tasks[row], places[scope]
        assert place
        path, container = origins[cgroup]
        if targets is None:
            return Task(0, 0, None, None, "", path, place, container)
        comm = processes.decode_name(name)
        if target := targets.get(thread):
            return Task(thread, process, target.tid, target.pid, comm, path, place, container)
        ids = tid or None, pid or None
        return Task(thread, process, *ids, comm, path, place, container, bystander(ids[1], comm, path))

    counted = [each for each in delays.delays if places[each[2]]]
    named = {(task(waiter, scope), task(holder, scope)): ns for waiter, holder, scope, ns in counted}
    if len(named) < len(counted):  # names differ in the bytes after their end, or cgroups share a path
        named = dict.fromkeys(named, 0)
        for waiter, holder, scope, ns in counted:
            named[task(waiter, scope), task(holder, scope)] += ns
    return named
