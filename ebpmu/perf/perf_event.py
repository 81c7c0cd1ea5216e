"""Wraps perf_event_open(2) and its ioctls, and explains their errors."""

import errno
import fcntl
import os
import struct
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from ctypes import addressof, sizeof
from functools import partial
from typing import NamedTuple

from ebpmu.errors import PrivilegeError
from ebpmu.events.event import PMU_TYPE_SHIFT, Encoding, Event, PerfType
from ebpmu.host import uapi
from ebpmu.host.descriptors import owned
from ebpmu.host.privileges import explain_refusal, explain_thread_refusal
from ebpmu.host.syscalls import filter_on, syscall

ANY = -1
THIS_THREAD = 0

Attr = dict[str, int]
"""It has fields of perf_event_attr, by name."""

READING = struct.Struct("QQQ")
_READING_WITH_LOST = struct.Struct("QQQQ")
CPU_CLOCK = Encoding("software", PerfType.SOFTWARE, uapi.PERF_COUNT_SW_CPU_CLOCK)
DUMMY = Encoding("software", PerfType.SOFTWARE, uapi.PERF_COUNT_SW_DUMMY)
BPF_OUTPUT = Encoding("software", PerfType.SOFTWARE, uapi.PERF_COUNT_SW_BPF_OUTPUT)
_RETRIES, _RETRY_SECONDS = 50, 0.01
# A modifier that names one level of a set excludes the set's other levels.
_EXCLUDE_BITS = (
    {"u": "exclude_user", "k": "exclude_kernel", "h": "exclude_hv"},
    {"H": "exclude_host", "G": "exclude_guest"},
)


class Reading(NamedTuple):
    events: int
    enabled_ns: int
    running_ns: int


class EventRefusedError(Exception):
    """This event cannot be counted, though others may be. The text is the reason."""


class NoDebugRegisterError(EventRefusedError):
    """Every hardware breakpoint is taken, perhaps only for a moment."""


def exclude_flags(modifiers: str) -> Attr:
    chosen = (levels for levels in _EXCLUDE_BITS if levels.keys() & set(modifiers))
    return {bit: 1 for levels in chosen for letter, bit in levels.items() if letter not in modifiers}


def open_event(encoding: Encoding, task: int, cpu: int, leader: int = ANY, /, **fields: int) -> int:
    """Returns the event's descriptor, or raises OSError. `fields` are further ones of perf_event_attr."""
    attr = uapi.perf_event_attr(encoding.type, sizeof(uapi.perf_event_attr), encoding.config, **fields)
    attr.config1, attr.config2, attr.bp_type = encoding.config1, encoding.config2, encoding.breakpoint_access
    attr.read_format |= uapi.PERF_FORMAT_TOTAL_TIME_ENABLED | uapi.PERF_FORMAT_TOTAL_TIME_RUNNING
    attr.clockid = time.CLOCK_MONOTONIC
    is_generic = encoding.type in (PerfType.HARDWARE, PerfType.CACHE)
    if cpu != ANY and is_generic and not encoding.pmu.startswith("cpu_"):
        # The CPU implies the PMU, whose type Arm takes here only from Linux 6.6 (commit 5c816728651a).
        attr.config &= (1 << PMU_TYPE_SHIFT) - 1
    return syscall("perf_event_open", addressof(attr), task, cpu, leader, uapi.PERF_FLAG_FD_CLOEXEC)


def open_counter(
    event: Event,
    encoding: Encoding,
    task: int,
    cpu: int,
    leader: int = ANY,
    attr: Attr | None = None,
    fields: Attr | None = None,
) -> int:
    """Opens an event, or explains why it cannot. With `attr` it is sampled, on the monotonic clock.

    An event without a leader waits for `enable`, so that its group starts together. `fields` are
    further ones of perf_event_attr for an event that is only counted.
    """
    # A clock counts the same with any modifier, and as user-mode it needs no privilege.
    modifiers = "u" if event.resolved.unit == "ns" and attr is None else event.modifiers
    fields = exclude_flags(modifiers) | {"disabled": leader == ANY} | (fields or {})
    fields |= {"pinned": event.pinned and leader == ANY} if attr is None else {"use_clockid": 1, **attr}
    try:
        return _open_or_exclude_guests(event, partial(open_event, encoding, task, cpu, leader, **fields))
    except OSError as error:
        if filtered := filter_on("perf_event_open"):
            raise PrivilegeError(filtered) from None
        if isinstance(error, PermissionError) and not _may_count(task, cpu):
            if task == ANY:
                raise PrivilegeError(explain_refusal("perf_event_open")) from None
            kernel_event = event.name if _needs_kernel_mode(event) else None
            raise PrivilegeError(explain_thread_refusal(modifiers == "u", kernel_event)) from None
        if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
            raise
        if error.errno == errno.ENOSPC:
            raise NoDebugRegisterError(
                "all debug registers are in use; most CPUs have four, shared with other tools"
            ) from None
        raise EventRefusedError(_reason(event, error, in_group=leader != ANY)) from None


def _needs_kernel_mode(event: Event) -> bool:
    resolved = event.resolved
    is_of_kernel = resolved.kind == "tracepoint" or resolved.scheduler_field is not None
    return is_of_kernel or ("k" in event.modifiers and "u" not in event.modifiers)


def _open_or_exclude_guests(event: Event, open_with: Callable[..., int]) -> int:
    """Sets exclude_guest where it is demanded: by Apple's PMU, and by a KVM host with a mediated PMU.

    IBS refuses the bit, so it is set only after a refusal, as perf does.
    """
    try:
        return open_with()
    except OSError as error:
        chose_guests_or_host = set(event.modifiers) & set("GH")
        if error.errno == errno.EOPNOTSUPP and event.resolved.kind == "hardware" and not chose_guests_or_host:
            with suppress(OSError):  # the first error is the telling one
                return open_with(exclude_guest=1)
        raise


class RetryingOpener:
    """Opens events, and waits for the debug registers that a closed session holds for an RCU grace period."""

    def __init__(self) -> None:
        self._retries = iter(range(_RETRIES))

    def open(
        self, event: Event, encoding: Encoding, task: int, cpu: int, leader: int, attr: Attr | None = None
    ) -> int:
        while True:
            try:
                return open_counter(event, encoding, task, cpu, leader, attr)
            except NoDebugRegisterError:
                if next(self._retries, None) is None:
                    raise
                time.sleep(_RETRY_SECONDS)


def _may_count(task: int, cpu: int) -> bool:
    """Tells whether we may open any event there, so that a refusal concerned only one event."""
    try:
        os.close(open_event(DUMMY, task, cpu, disabled=1))
    except PermissionError:
        return False
    return True


def _reason(event: Event, error: OSError, in_group: bool) -> str:
    kind = event.resolved.kind
    if error.errno == errno.ENOSYS:
        return "this kernel has no perf events (CONFIG_PERF_EVENTS)"
    if error.errno in (errno.ENOENT, errno.EOPNOTSUPP, errno.ENODEV):
        is_hardware = kind == "hardware"
        return "this CPU does not count it" if is_hardware else "this kernel or machine does not offer it"
    if isinstance(error, PermissionError):
        return "the kernel does not permit this one; it may need CAP_SYS_ADMIN, or be barred by lockdown"
    if error.errno == errno.EBUSY:
        return "another tool has exclusive use of its PMU"
    if error.errno == errno.EINVAL and in_group:
        return "it does not fit into its group; make the group smaller, or keep to one PMU"
    if error.errno == errno.EINVAL and kind == "breakpoint":
        return "the CPU refuses this address, length or access; x86 cannot watch reads alone, so use rw"
    if error.errno == errno.EINVAL and kind == "pmu" and event.modifiers:
        return f"its PMU refuses these terms or the modifier :{event.modifiers}"
    return f"the kernel refuses this encoding ({error.strerror})"


def enable(descriptor: int) -> None:
    fcntl.ioctl(descriptor, uapi.PERF_EVENT_IOC_ENABLE, 0)


def disable(descriptor: int) -> None:
    fcntl.ioctl(descriptor, uapi.PERF_EVENT_IOC_DISABLE, 0)


def close(descriptor: int, owner_pid: int) -> None:
    """Disables the event too, since a BPF map may keep it alive. A forked child only closes its copy."""
    if os.getpid() == owner_pid:
        disable(descriptor)
    os.close(descriptor)


def set_output(descriptor: int, ring_owner: int) -> None:
    fcntl.ioctl(descriptor, uapi.PERF_EVENT_IOC_SET_OUTPUT, ring_owner)


def set_program(descriptor: int, program: int) -> None:
    fcntl.ioctl(descriptor, uapi.PERF_EVENT_IOC_SET_BPF, program)


def run_at_each(encoding: Encoding, cpu: int, program: int, resources: ExitStack, **fields: int) -> None:
    """Has the CPU run a BPF program whenever the event happens, until `resources` are closed."""
    descriptor = owned(open_event(encoding, ANY, cpu, disabled=1, sample_period=1, **fields), resources)
    set_program(descriptor, program)
    enable(descriptor)


def id_of(descriptor: int) -> int:
    return int.from_bytes(fcntl.ioctl(descriptor, uapi.PERF_EVENT_IOC_ID, bytes(8)), "little")


def read(descriptor: int) -> Reading:
    """Reads an event. A pinned one that found no counter gives no bytes: it was enabled, and never ran."""
    reading = os.read(descriptor, _READING_WITH_LOST.size)
    return Reading(*READING.unpack_from(reading)) if reading else Reading(0, 1, 0)


def lost_records(descriptor: int) -> int:
    """Returns how many of an event's records found the ring full, or 0 without PERF_FORMAT_LOST."""
    return int.from_bytes(os.read(descriptor, _READING_WITH_LOST.size)[READING.size :], "little")


def is_frozen(descriptor: int) -> bool:
    """Tells whether the event's CPU has been offline, after which it stands still though reads succeed."""
    return read(descriptor).enabled_ns == read(descriptor).enabled_ns
