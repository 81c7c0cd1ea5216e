"""Names the processes behind a drain's threads, and tells which have ended."""

from collections import Counter
from collections.abc import Mapping
from operator import attrgetter

from ebpmu.host import processes
from ebpmu.model.counts import Process, ThreadUsage, latest_by_thread
from ebpmu.model.grouping import grouped


def describe_processes(drained: list[ThreadUsage], known: Mapping[int, Process]) -> dict[int, Process]:
    """Returns the processes by serial number. /proc is asked only what the drain and `known` leave open."""
    members = grouped(latest_by_thread(drained).values(), attrgetter("process"))
    pids = {
        serial: next((thread.pid for thread in threads if thread.pid), None)
        for serial, threads in members.items()
    }
    users_of_pid = Counter(pids.values())

    described = {}
    for serial, threads in members.items():
        earlier = known.get(serial)
        pid = pids[serial] or (earlier.pid if earlier else None)
        leader = max(threads, key=attrgetter("leader_since_ns"))
        if leader.leader_since_ns:
            comm = leader.comm
        elif earlier:
            comm = earlier.comm
        else:
            stat = processes.task_stat(pid) if pid else None
            comm = processes.decode_name(stat.name) if stat else leader.comm
        exited = all(thread.exited for thread in threads) and (
            leader.only_thread
            or (pid is not None and (users_of_pid[pid] > 1 or not processes.process_lives(pid)))
        )
        described[serial] = Process(pid, comm, leader.cgroup, exited)
    return described
