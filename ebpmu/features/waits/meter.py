"""Adds the time off the CPU to each drain of a collector."""

from collections import ChainMap, Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cache, partial
from operator import attrgetter

from ebpmu.bpf import abi
from ebpmu.counting.counter_set import CounterSet
from ebpmu.counting.origins import Origin
from ebpmu.counting.plan import Plan
from ebpmu.counting.programs import CountingPrograms, Drained
from ebpmu.errors import UnavailableError
from ebpmu.features.waits.events import with_wait_events
from ebpmu.features.waits.first_threads import first_threads
from ebpmu.features.waits.holders import named_delays
from ebpmu.features.waits.io_delay import IoDelays
from ebpmu.features.waits.open_waits import OpenWaits
from ebpmu.features.waits.programs import WaitPrograms
from ebpmu.features.waits.quotas import NO_QUOTAS, Quota, Quotas
from ebpmu.features.waits.records import Waiter, WaitRecord
from ebpmu.features.waits.sleepers import Sleepers
from ebpmu.features.waits.throttling import apply_quotas
from ebpmu.features.waits.usages import UsagesWithWaits
from ebpmu.host import processes
from ebpmu.host.process_names import describe_processes
from ebpmu.model.counts import OLDER_THAN_SESSION, Process, ThreadUsage, latest_by_thread
from ebpmu.model.grouping import TopologyScope
from ebpmu.model.losses import Loss
from ebpmu.results.counts_sum import CountsSum


class WaitMeter:
    """It is the `WaitMeter` of counting/collector.py, which says what each method does."""

    def __init__(
        self, plan: Plan, counter_set: CounterSet, counting: CountingPrograms, resources: ExitStack
    ) -> None:
        self._plan, self._counting, self._empty = plan, counting, counter_set.empty
        self._sees_ids = plan.names_tasks or processes.is_in_initial_pid_namespace()
        self._topology, self._resources = counter_set.topology, resources.enter_context(ExitStack())
        self.is_paused, self._paused_ns = False, 0
        self._start(counting.drain)

    def _start(self, drain: Callable[[], object]) -> None:
        plan, counting, resources = self._plan, self._counting, self._resources
        self._quotas = Quotas(sees_every_task=plan.target.is_everyone and not plan.target.cpus)
        self._programs = WaitPrograms(plan, counting, resources)
        drain()  # a task that has run until now is still unknown to our programs
        self._open = OpenWaits(self._programs, plan.names_tasks)
        self._sleepers = Sleepers(self._programs.cut_ns)
        self._containers_version = counting.containers.version
        self._sleeping_processes: dict[int, Process] = {}
        if plan.names_tasks:
            self._add_first_threads(self._topology.places)
        self.has_quotas = self._quotas.are_readable or not plan.waits
        self.notes: tuple[str, ...] = () if self.has_quotas else (NO_QUOTAS,)
        self._io = None
        if plan.waits and plan.names_tasks and plan.io_waits:
            tids = (each.tid for each in self._sleepers.threads.values() if each.tid)
            try:
                self._io = IoDelays(tids, not (plan.target.cpus or plan.target.changes_with_time), resources)
            except UnavailableError as error:
                self.notes += (str(error),)
        self.has_io = self._io is not None

    def pause(self) -> None:
        self.is_paused, self._paused_ns = True, self._programs.cut_ns
        self._resources.close()

    def resume(self, collect: Callable[[], object]) -> None:
        # What the programs knew of each task is out of date, so all begins anew.
        self._start(collect)
        self.is_paused = False

    def _add_first_threads(self, places: Mapping[int, TopologyScope]) -> None:
        origin_of, name_of = (
            cache(lambda cgroup: self._counting.origins.of({cgroup})[cgroup]),
            cache(processes.decode_name),
        )
        wider = {
            cpu: place.widened_to(self._plan.scope) for cpu, place in places.items() if cpu in self._plan.cpus
        }
        # A thread can sleep on after its CPU has gone offline.
        elsewhere = None if self._plan.target.cpus else next(iter(wider.values()))
        process_of = cache(lambda pid: abi.SERIAL_BY_ID | pid)
        for pid, tid, stat, cgroup in first_threads(self._plan.target):
            if not (place := wider.get(stat.cpu, elsewhere)):
                continue
            thread, process, (path, container) = OLDER_THAN_SESSION | tid, process_of(pid), origin_of(cgroup)
            names = thread, process, 0, int(tid == pid), tid, pid, name_of(stat.name), path
            self._sleepers.threads[thread] = ThreadUsage(*names, place, False, False, self._empty, container)
            self._open.unseen[thread] = process, cgroup, tid
            if stat.is_runnable:
                self._open.unseen_ready_ns[thread] = self._programs.cut_ns
        # Counting has numbered the tasks that were born while we prepared.
        for tid, (thread, process) in self._counting.living_tasks.born_in_session().items():
            if listed := self._sleepers.threads.pop(OLDER_THAN_SESSION | tid, None):
                self._sleepers.threads[thread] = listed._replace(thread=thread, process=process)
                self._open.renumber(listed.thread, thread, process)
        if self._plan.waits:
            self._quotas.watch({(each.cgroup, each.pid) for each in self._sleepers.threads.values()})

    def cut(self, monotonic_ns: int) -> None:
        if not self.is_paused:
            self._programs.cut(monotonic_ns)

    def add_waits(self, drained: Drained, total: CountsSum) -> Drained:
        if self.is_paused:
            before_ns, self._paused_ns = self._paused_ns, drained.monotonic_ns
            total.lost[Loss.PAUSED_WAITS] += max(1, round((self._paused_ns - before_ns) / 1e6))
            return drained
        programs, names_tasks = self._programs, self._plan.names_tasks
        programs.flush()
        self._quotas.begin_drain(programs.cut_ns)
        latest = latest_by_thread(drained.threads) if names_tasks else {}
        waiters = self._open.find()
        unseen = self._open.find_unseen(latest.keys() | {each.thread for each in waiters})
        open_ns = self._charge_to_cut(waiters + unseen)
        records, delays = programs.take_records(), programs.take_delays()
        ran = {each.thread for each in records} - {each.thread for each in unseen}
        # One that was born while we prepared may have been listed before it had run.
        listed_too = {OLDER_THAN_SESSION | each.tid for each in records if each.thread < OLDER_THAN_SESSION}
        listed_too &= self._open.unseen.keys()
        self._open.saw(ran | listed_too)

        cgroups = {each.cgroup for each in records} | {who[2] for who in delays.tasks.values()}
        origins = self._counting.origins.of(cgroups)
        if self._plan.waits and self._quotas.may_have_throttled(len(records)):
            quotas_of, is_by_thread = partial(self._quotas_of, origins), programs.granularity == abi.BY_THREAD
            records, delays = apply_quotas(records, delays, open_ns, quotas_of, is_by_thread)
        joined = UsagesWithWaits(drained.threads, self._empty)
        known = ChainMap(latest, self._sleepers.threads) if names_tasks else None
        usages = joined.add_records(records, programs.places, origins, known)
        if self._plan.waits:
            tells_tasks = names_tasks and programs.granularity != abi.BY_CGROUP
            targets = {each.thread: each for each in usages if each} | latest if tells_tasks else None
            total.delays.add(named_delays(delays, programs.places, origins, targets))
        if names_tasks:
            joined.add_sleeps(self._follow_sleepers(records, usages, latest))
        self._sleepers.forget(listed_too)
        if (lost := programs.take_losses()).keys() & {Loss.WAITS_MAP_FULL, Loss.SKIPPED_HOOKS}:
            self._sleepers.forget_dead()
        if self._plan.wait_events:
            last_sleeps, throughout = self._sleepers.end_interval(programs.cut_ns)
            slept_ns = programs.cut_ns - programs.previous_cut_ns
            joined.add_sleeps(last_sleeps + [(each, slept_ns) for each in throughout])
        threads = joined.joined()
        drained = drained._replace(threads=threads, lost=drained.lost + lost)
        return (
            with_wait_events(drained, self._plan.scope, self._plan.waits)
            if self._plan.wait_events
            else drained
        )

    def _quotas_of(self, origins: Mapping[int, Origin], task: Waiter | WaitRecord) -> list[Quota]:
        pid = task.pid if self._sees_ids else None
        return self._quotas.above(origins[task.cgroup][0], pid, with_unused=isinstance(task, Waiter))

    def _charge_to_cut(self, waiters: list[Waiter]) -> Counter[int]:
        """Returns how much was charged of each open wait that a quota may explain."""
        programs, open_ns = self._programs, Counter[int]()
        blaming = waiters if self._plan.waits else ()
        still_waiting = {each for each in blaming if each.ready_ns and not 0 < each.end_ns < programs.cut_ns}
        origins = self._counting.origins.of({each.cgroup for each in still_waiting}) if still_waiting else {}
        for each in waiters:
            quotas = self._quotas_of(origins, each) if each in still_waiting else []
            # cpu.stat tells of throttling only when the period is over.
            if any(
                quota.is_throttled or programs.cut_ns - each.ready_ns < quota.period_ns for quota in quotas
            ):
                open_ns[each.thread] = programs.cut_ns - max(
                    each.ready_ns, each.since_ns, programs.previous_cut_ns
                )
            programs.charge_to_cut(each, blames=each.thread not in open_ns)
        return open_ns

    def _follow_sleepers(
        self, records: list[WaitRecord], usages: list[ThreadUsage | None], latest: dict[int, ThreadUsage]
    ) -> list[tuple[ThreadUsage, int]]:
        """Notes from when each thread that has run sleeps, and returns what they slept before this drain."""
        sleepers, containers = self._sleepers, self._counting.containers
        in_order = sorted(zip(records, usages, strict=True), key=lambda pair: pair[0].until_ns)
        sleeps = []
        for serial, (record, usage) in {pair[0].thread: pair for pair in in_order}.items():
            if sleep := sleepers.wake(serial, self._programs.previous_cut_ns):
                sleeps.append(sleep)
            if usage and record.is_target and not record.exiting:
                # A record has the names from before the thread's last slice.
                sleepers.add(latest.get(serial) or usage, record.until_ns)
        if containers.version != self._containers_version:
            self._containers_version = containers.version
            sleepers.name_containers(containers.of)
        return sleeps

    def finish(self, total: CountsSum) -> tuple[list[ThreadUsage], dict[int, int]]:
        if self.is_paused or self._plan.wait_events or not self._plan.names_tasks:
            return [], {}
        last_sleeps, throughout = self._sleepers.end_interval(self._programs.cut_ns)
        with_rows = [each for each, _ in last_sleeps] + ([] if self._plan.target.is_everyone else throughout)
        members = dict(zip(map(attrgetter("process"), with_rows), with_rows, strict=True))
        asleep, earlier = members.keys() - total.processes.keys(), self._sleeping_processes
        self._sleeping_processes = {serial: earlier[serial] for serial in asleep & earlier.keys()}
        self._sleeping_processes |= describe_processes(
            [members[each] for each in asleep - earlier.keys()], {}
        )
        total.add_sleeps(last_sleeps, self._sleeping_processes, self._empty)
        return throughout, self._io.measure(total.threads) if self._io else {}
