"""Measures how long threads waited for disks, from the kernel's delay accounting."""

import errno
import os
from collections.abc import Iterable
from contextlib import ExitStack
from itertools import islice

from ebpmu.errors import UnavailableError
from ebpmu.host.machine import Machine
from ebpmu.host.processes import thread_lives
from ebpmu.model.counts import CPU_NS, ThreadUsage, latest_by_thread

# A query costs a quarter of a millisecond.
MAX_QUERIES = 2000
NO_IO_DELAY = (
    "I/O delay is off; `sysctl kernel.task_delayacct=1` turns it on for processes that start afterwards"
)


class IoDelays:
    """Turns lifetime delays into those of an interval. A delay is booked when the thread next runs."""

    def __init__(self, tids: Iterable[int], sees_every_run: bool, resources: ExitStack) -> None:
        """Unless it `sees_every_run` of a thread, only the previous interval's figures are a baseline."""
        # Before Linux 5.14 there is no switch, and it is on.
        if Machine().sysctl("kernel.task_delayacct") == 0:
            raise UnavailableError(NO_IO_DELAY)
        # This takes more memory than all the rest of `top`.
        from pyroute2.netlink.exceptions import NetlinkError
        from pyroute2.netlink.taskstats import TaskStats

        self._netlink_error = NetlinkError
        self._socket = TaskStats()
        self._sees_every_run, self._owner = sees_every_run, os.getpid()
        resources.callback(self._close)
        try:
            self._socket.bind()
            self._socket.get_pid_stat(os.getpid())
        except NetlinkError as error:
            if error.code == errno.EPERM:
                raise UnavailableError("I/O delay needs root or CAP_NET_ADMIN") from None
            raise UnavailableError(
                "I/O delay needs a kernel with CONFIG_TASKSTATS and CONFIG_TASK_DELAY_ACCT"
            ) from None
        self._at_start = {tid: self._ask(tid) for tid in islice(tids, MAX_QUERIES)}
        self._latest: dict[int, tuple[int, int | None]] = {}
        self._sweep_at = MAX_QUERIES

    def _close(self) -> None:
        # In a forked child this would take the socket out of the parent's event loop.
        if os.getpid() == self._owner:
            self._socket.close()

    def _ask(self, tid: int) -> int | None:
        try:
            (reply,) = self._socket.get_pid_stat(tid)
        except self._netlink_error:
            return None
        return int(reply.get_nested("TASKSTATS_TYPE_AGGR_PID", "TASKSTATS_TYPE_STATS")["blkio_delay_total"])

    def measure(self, threads: list[ThreadUsage]) -> dict[int, int]:
        """Returns nanoseconds by serial number, but not for a thread that is gone or has no baseline."""
        delays = {}
        latest = latest_by_thread(threads).values()
        live = [(each, each.tid) for each in latest if each.tid and not each.exited]
        live.sort(key=lambda pair: -pair[0].usage[CPU_NS])
        for rank, (each, tid) in enumerate(live):
            if each.thread in self._latest:
                before = self._latest[each.thread][1]
            elif each.born_in_session and self._sees_every_run:
                before = 0
            else:
                before = self._at_start.pop(tid, None)
            now = self._ask(tid) if rank < MAX_QUERIES else None
            self._latest[each.thread] = tid, now
            if before is not None and now is not None and now >= before:
                delays[each.thread] = now - before
        if not self._sees_every_run:
            self._at_start, self._latest = {}, {each.thread: self._latest[each.thread] for each, _ in live}
        elif len(self._latest) > self._sweep_at:
            self._latest = {key: seen for key, seen in self._latest.items() if thread_lives(seen[0])}
            self._sweep_at = 2 * len(self._latest) + MAX_QUERIES
        return delays
