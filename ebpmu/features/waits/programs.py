"""Sets up the programs of waits.bpf.c, and empties their maps."""

import struct
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import count
from operator import add, itemgetter

from ebpmu.bpf import abi, loaders
from ebpmu.bpf.links import Links
from ebpmu.bpf.load_request import LoadRequest
from ebpmu.bpf.objects import INDEX_BYTES, Map
from ebpmu.counting.plan import Plan
from ebpmu.counting.programs import CountingPrograms
from ebpmu.features.waits import records
from ebpmu.features.waits.records import WAITER, DelayRecords, Waiter, WaitRecord
from ebpmu.features.waits.state_argument import has_state_argument
from ebpmu.host import processes, uapi
from ebpmu.host.machine import Machine
from ebpmu.model.grouping import CGROUP_KEYS, TopologyScope
from ebpmu.model.losses import Loss

_SOURCE = loaders.SOURCES / "waits.bpf.c"
# A wake-up that came before we see switches would never end.
_TRACEPOINTS = {
    "on_free": "sched_process_free",
    "on_switch": "sched_switch",
    "on_migrate": "sched_migrate_task",
    "on_waking": "sched_waking",
    "on_wakeup": "sched_wakeup",
    "on_new_task": "sched_wakeup_new",
}
_LOSSES = {
    Loss.WAITS_MAP_FULL: abi.WAIT_LOSS_MAP_FULL,
    Loss.DELAYS_MAP_FULL: abi.WAIT_LOSS_DELAYS_FULL,
    Loss.MISSED_WAKEUPS: abi.WAIT_LOSS_MISSED_WAKEUPS,
}
_GRANULARITIES = {None: abi.BY_PROCESS, "process": abi.BY_PROCESS} | dict.fromkeys(CGROUP_KEYS, abi.BY_CGROUP)


def _create_maps(plan: Plan, cpus: int, resources: ExitStack) -> dict[str, Map]:
    array, hash_, threads = uapi.BPF_MAP_TYPE_ARRAY, uapi.BPF_MAP_TYPE_HASH, plan.max_threads
    shapes = {
        "waits_control": (array, INDEX_BYTES, abi.waits_control.SIZE, 1),
        "run_queues": (array, INDEX_BYTES, abi.run_queue.SIZE, cpus),
        "waiters": (hash_, records.POINTER.size, abi.waiter.SIZE, threads + processes.thread_count()),
        "straddlers": (hash_, records.POINTER.size, abi.waiter.SIZE, threads // 4 + cpus),
    }
    for buffer in (0, 1):
        shapes[f"waits_{buffer}"] = hash_, abi.wait_key.SIZE, abi.wait_record.SIZE, threads
        shapes[f"delays_{buffer}"] = (
            hash_,
            abi.delay_key.SIZE,
            abi.delay.SIZE,
            (threads + 1) // 2 if plan.waits else 1,
        )
    return {name: Map(resources, name, shape, "lower --max-threads") for name, shape in shapes.items()}


class WaitPrograms:
    def __init__(self, plan: Plan, counting: CountingPrograms, resources: ExitStack) -> None:
        self._plan, self._place_of, self._machine = plan, counting.place_of, Machine()
        self._maps = _create_maps(plan, self._machine.cpu_slots(), resources)
        self._control = self._maps["waits_control"].memory(resources)
        self._run_queues = self._maps["run_queues"].memory(resources)
        has_state = has_state_argument()
        self.granularity = (
            abi.BY_THREAD if plan.regroup else _GRANULARITIES.get(plan.by.task_key, abi.BY_THREAD)
        )
        settings = counting.target_settings | {
            "granularity": self.granularity,
            "blames": plan.waits,
            "has_state_argument": has_state,
            "asks_proc": plan.names_tasks,
        }
        hooks = [name for name in _TRACEPOINTS if name != "on_waking" or not has_state]
        names, maps = [*hooks, "flush", "charge_to_cut"], counting.target_maps | self._maps
        request = LoadRequest(_SOURCE, abi.waits_settings, settings, maps, names)
        _, self._programs = loaders.load(request, counting.backend, resources)

        self.places: list[TopologyScope | None] = [None]
        """A record's scope is an index here. It is None for a CPU that is not counted."""
        self._placed: set[int] = set()
        self.cut_ns = self.previous_cut_ns = time.monotonic_ns() & ~1
        abi.waits_control.cut_ns.write(self._control, self.cut_ns)
        abi.waits_control.started_ns.write(self._control, self.cut_ns)
        self.expect_unseen_waiters(True)
        self._give_scopes(self._machine.online_cpus())
        self.links = Links({_TRACEPOINTS[name]: self._programs[name] for name in hooks}, resources)
        self.links.open()
        self._losses = Counter[str]()
        self.flush()

    def expect_unseen_waiters(self, expects: bool) -> None:
        abi.waits_control.expects_unseen_waiters.write(self._control, expects)

    def cut(self, monotonic_ns: int) -> None:
        """Moves the hooks to the other maps. One word says both when and where, so that it cannot tear."""
        self.previous_cut_ns, self.cut_ns = self.cut_ns, monotonic_ns & ~1 | ~self.cut_ns & 1
        abi.waits_control.cut_ns.write(self._control, self.cut_ns)

    def flush(self) -> None:
        """Ends the slice on every CPU, also on one that is not counted, whose task would seem to wait."""
        online = self._machine.online_cpus()
        self._give_scopes(online)
        for cpu in online:
            self._programs["flush"].run_on(cpu, 0)

    def _give_scopes(self, online: frozenset[int]) -> None:
        for cpu in (online & self._plan.cpus) - self._placed:
            place = self._place_of(cpu).widened_to(self._plan.scope)
            if place not in self.places:
                self.places.append(place)
            abi.run_queue.scope.write(
                self._run_queues, self.places.index(place), base=cpu * abi.run_queue.SIZE
            )
            self._placed.add(cpu)

    def waiters(self, may_be_runnable: Callable[[int], bool]) -> Iterator[tuple[bytes, Waiter]]:
        """Yields the pointer and the state of each task that has waited for a CPU since before the cut.

        It also yields those that left in an unknown state at a time for which `may_be_runnable` is true.
        """
        cut_ns = self.cut_ns
        for keys, values in self._maps["waiters"].take_all(keep=True):
            for index, (since_ns, ready_ns, departure) in enumerate(records.WAITER_TIMES.iter_unpack(values)):
                is_ready = (
                    ready_ns < cut_ns
                    if ready_ns
                    else departure == abi.LEFT_UNKNOWN and may_be_runnable(since_ns)
                )
                if is_ready and since_ns < cut_ns:
                    (pointer,) = records.POINTER.unpack_from(keys, index * records.POINTER.size)
                    yield pointer, Waiter._make(WAITER.unpack_from(values, index * WAITER.size))

    def waiter_at(self, pointer: bytes) -> Waiter | None:
        value = self._maps["waiters"].lookup(pointer)
        return Waiter._make(WAITER.unpack(value)) if value else None

    def take_straddlers(self) -> list[Waiter]:
        """Returns the tasks that waited or ran at the cut, and have been moved or switched out since."""
        batches = self._maps["straddlers"].take_all()
        found = (Waiter._make(each) for _, values in batches for each in WAITER.iter_unpack(values))
        return [each for each in found if each.cut_ns == self.cut_ns]

    def charge_to_cut(self, waiter: Waiter, blames: bool) -> None:
        WAITER.pack_into(self._control, abi.waits_control.to_charge.offset, *waiter)
        self._programs["charge_to_cut"].run(self.previous_cut_ns, self.cut_ns, blames)

    def take_records(self) -> list[WaitRecord]:
        return [
            WaitRecord(*head, scope, sums)  # type: ignore[call-arg]
            for keys, values in self._maps[f"waits_{self.previous_cut_ns & 1}"].take_all()
            for (scope,), head, sums in zip(
                records.RECORD_SCOPE.iter_unpack(keys),
                records.RECORD_HEAD.iter_unpack(values),
                records.RECORD_SUMS.iter_unpack(values),
                strict=True,
            )
        ]

    def take_delays(self) -> DelayRecords:
        buffer, delays = self.previous_cut_ns & 1, DelayRecords([], {})
        for keys, values in self._maps[f"delays_{buffer}"].take_all():
            batch = list(map(add, records.DELAY_KEY.iter_unpack(keys), records.DELAY_NS.iter_unpack(values)))
            delays.delays.extend(batch)
            for side, who in enumerate((records.DELAY_WAITER, records.DELAY_HOLDER)):
                indexes = dict(zip(map(itemgetter(side), batch), count(), strict=False))
                for row in indexes.keys() - delays.tasks.keys():
                    delays.tasks[row] = who.unpack_from(values, indexes[row] * who.size)
        struct.pack_into("Q", self._control, abi.waits_control.delays_are_full.offset + 8 * buffer, 0)
        return delays

    def take_losses(self) -> Counter[str]:
        by_kind = abi.waits_control.losses.read(self._control)
        before, self._losses = self._losses, Counter({cause: by_kind[at] for cause, at in _LOSSES.items()})
        self._losses[Loss.SKIPPED_HOOKS] = sum(program.skipped_runs() for program in self._programs.values())
        return self._losses - before
