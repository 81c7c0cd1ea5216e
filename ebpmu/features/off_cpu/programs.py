"""Loads and attaches off_cpu.bpf.c, and reads the waits that have not ended."""

import re
import struct
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from ebpmu.bpf import abi, loaders
from ebpmu.bpf.layout import struct_of
from ebpmu.bpf.load_request import LoadRequest
from ebpmu.bpf.objects import Map, Program, array_map
from ebpmu.errors import PrivilegeError, UnavailableError
from ebpmu.events.event import Encoding
from ebpmu.features.waits.state_argument import has_state_argument
from ebpmu.host import uapi
from ebpmu.host.descriptors import owned
from ebpmu.host.machine import Machine, read_attribute
from ebpmu.host.processes import read_or_empty
from ebpmu.host.syscalls import address_of
from ebpmu.perf import perf_event
from ebpmu.sampling.sample_tables import SampleTables
from ebpmu.sampling.sampled_events import OverflowProgram
from ebpmu.sampling.source import TraceContext

_SOURCE = loaders.SOURCES / "off_cpu.bpf.c"
_TRACEPOINTS = {"on_free": "sched_process_free", "on_wakeup": "sched_wakeup", "on_birth": "sched_wakeup_new"}
_KPROBE_TYPE = Path("/sys/bus/event_source/devices/kprobe/type")
# GCC adds a suffix such as .isra.0.
_FINISH_TASK_SWITCH = re.compile(rb" [tT] (finish_task_switch(?:\.isra\.\d+)?)\n")
_NO_HOOK = "--off-cpu needs the tracepoint sched_exit_tp of Linux 6.15, or a kprobe on finish_task_switch"
_POINTER = struct.Struct("Q")
_WAIT = struct_of(
    abi.off_cpu_task.SIZE, abi.off_cpu_task.left_ns, abi.off_cpu_task.woken_ns, abi.off_cpu_task.state
)
_ROOM = struct_of(abi.off_cpu_control.SIZE, abi.off_cpu_control.was_full, abi.off_cpu_control.left_out)
_SERIAL = struct_of(abi.task.SIZE, abi.task.thread)


class Pace(NamedTuple):
    """Gives the rate of samples for each of the two events on each CPU."""

    frequency: int
    burst: int
    """So many more waits than the frequency allows are all samples."""


class LastWait(NamedTuple):
    """Describes a thread's present wait, or its last, as struct off_cpu_task does."""

    left_ns: int = 0
    woken_ns: int = 0
    state: int = abi.OFF_CPU_UNKNOWN


class OffCpuPrograms:
    """Follows every task's waits from now on, and samples those of targets from `begin` on."""

    def __init__(
        self, context: TraceContext, of_stacks: OverflowProgram, tables: SampleTables, pace: Pace
    ) -> None:
        counting, resources, slots = context.collector.programs, context.resources, Machine().cpu_slots()
        self._tasks = counting.target_maps["tasks"]
        shape = uapi.BPF_MAP_TYPE_HASH, _POINTER.size, _WAIT.size, self._tasks.entries
        self._waits = Map(resources, "off_cpu_tasks", shape, "lower --max-threads")
        control = array_map(resources, "off_cpu_control", abi.off_cpu_control.SIZE, 1)
        cpus = array_map(resources, "off_cpu_cpus", abi.off_cpu_cpu.SIZE, slots)
        self._control, of_cpus = control.memory(resources), cpus.memory(resources)
        self._left_out = 0
        for cpu in context.plan.cpus:
            abi.off_cpu_cpu.is_traced.write(of_cpus, 1, base=cpu * abi.off_cpu_cpu.SIZE)

        maps = {"off_cpu_tasks": self._waits, "off_cpu_control": control, "off_cpu_cpus": cpus}
        maps |= {**counting.target_maps, **tables.maps, **of_stacks.maps}
        settings = {**counting.target_settings, **of_stacks.settings, "table_words": tables.words}
        settings |= {"period": 10**9 // pace.frequency, "subsample_after": pace.burst}
        hooks = _TRACEPOINTS | {"on_state_switch" if has_state_argument() else "on_switch": "sched_switch"}
        kallsyms = read_or_empty("/proc/kallsyms")
        if has_tracepoint := b" __bpf_trace_sched_exit_tp\n" in kallsyms:
            hooks = {"on_return": "sched_exit_tp"} | hooks
        request = LoadRequest(_SOURCE, abi.sampling_settings, settings, maps, list(hooks))
        _, programs = loaders.load(request, counting.backend, resources)
        # Returns come first, or a task that has come back would still seem to wait.
        if not has_tracepoint:
            request = request._replace(programs=["on_kprobe"], type=uapi.BPF_PROG_TYPE_KPROBE)
            _, of_kprobe = loaders.load(request, counting.backend, resources)
            _attach_kprobe(of_kprobe["on_kprobe"], kallsyms, resources)
        for name, tracepoint in hooks.items():
            programs[name].attach(tracepoint, resources)

    def begin(self, began_ns: int) -> None:
        abi.off_cpu_control.began_ns.write(self._control, began_ns)

    def begin_no_waits(self) -> None:
        """From now on only the waits that have already begun are followed."""
        abi.off_cpu_control.is_ending.write(self._control, 1)

    def freeze(self) -> None:
        """From now on a wait is not sampled when it ends, and stays open in `last_waits`."""
        abi.off_cpu_control.began_ns.write(self._control, 0)

    @property
    def was_full(self) -> bool:
        """Whether a task has found no room, so that one that we have not seen leave may have run."""
        return bool(_ROOM.unpack_from(self._control)[0])

    def take_left_out(self) -> int:
        """Returns how many waits have ended without a known start since the last call."""
        left_out: int = _ROOM.unpack_from(self._control)[1]
        before, self._left_out = self._left_out, left_out
        return self._left_out - before

    def last_waits(self) -> dict[int, LastWait]:
        """Returns them by the serial numbers of their threads. One that has never run has none."""
        waits = dict(_items(self._waits, _WAIT))
        return {
            thread: LastWait(*waits[pointer])
            for pointer, (thread,) in _items(self._tasks, _SERIAL)
            if pointer in waits
        }


def _items(map_: Map, value: struct.Struct) -> Iterator[tuple[int, tuple[int, ...]]]:
    for keys, values in map_.take_all(keep=True):
        yield from zip(keys.cast("Q").tolist(), value.iter_unpack(values), strict=True)


def _attach_kprobe(program: Program, kallsyms: bytes, resources: ExitStack) -> None:
    """Goes through perf's kprobe PMU, which needs no tracefs. The program then runs on every CPU."""
    if not (type_ := read_attribute(_KPROBE_TYPE)):
        raise UnavailableError(f"{_NO_HOOK}, and this kernel lacks CONFIG_KPROBE_EVENTS")
    if not (found := _FINISH_TASK_SWITCH.search(kallsyms)):
        raise UnavailableError(f"{_NO_HOOK}, which is not in /proc/kallsyms")
    name = bytearray(found[1] + b"\0")
    encoding, cpu = Encoding("kprobe", int(type_), 0, address_of(name)), min(Machine().online_cpus())
    try:
        descriptor = owned(perf_event.open_event(encoding, perf_event.ANY, cpu), resources)
        perf_event.set_program(descriptor, program.fd)
    except PermissionError:
        raise PrivilegeError(
            f"{_NO_HOOK}; permission to create that was denied; run as root with CAP_SYS_ADMIN"
        ) from None
    except OSError as error:
        raise UnavailableError(f"{_NO_HOOK}, which this kernel refuses: {error.strerror}") from None
