"""Opens the sampled events that a COMMAND inherits, and reads their samples."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from struct import Struct, unpack_from
from typing import NamedTuple

from ebpmu.errors import UnavailableError
from ebpmu.events.event import Encoding, Event, why_not_served
from ebpmu.features.unprivileged.rings import INHERITED, locked_bytes_per_cpu, open_rings
from ebpmu.host import uapi
from ebpmu.host.descriptors import owned
from ebpmu.host.limits import allow_descriptors
from ebpmu.model.counts import Sampling, refusal_lines
from ebpmu.model.losses import Loss
from ebpmu.perf import perf_event
from ebpmu.perf.perf_event import ANY, DUMMY, THIS_THREAD, Attr, EventRefusedError, exclude_flags
from ebpmu.perf.ring import count_loss, lost_count
from ebpmu.sampling.config import DEFAULT_STACK_BYTES, Request, SampleRate, SamplingMethod
from ebpmu.sampling.precise_stacks import without_context_marks
from ebpmu.sampling.sampled_events import Opened, method_here, open_sampled
from ebpmu.sampling.unwind.architectures import HERE
from ebpmu.sampling.unwind.copies import stack_copy
from ebpmu.sampling.unwind.walk import StackCopy

_FIELDS = uapi.PERF_SAMPLE_IP | uapi.PERF_SAMPLE_TID | uapi.PERF_SAMPLE_TIME | uapi.PERF_SAMPLE_ID
_START = Struct("QiiQQ")
_REGISTERS = Struct(f"{HERE.sample_regs_user.bit_count()}Q")
_HEADER_BYTES = 8
# The CPU time is another event's, and so differs a little even if no counter was shared.
_FULL_COVERAGE = 0.95
_MOST_BYTES, _MOST_BYTES_FOR_COPIES = 4 << 20, 16 << 20
# A small ring gets smaller copies, down to the size of perf's, so that it holds about this many.
_COPIES_IN_A_RING, _LEAST_STACK_BYTES = 64, 8192
# No BPF thins out a burst of page faults, and the kernel's own pacing gives wrong weights in one.
_SOFTWARE_PERIOD_WITH_COPIES = 31


class Sample(NamedTuple):
    event: str
    pid: int
    tid: int
    address: int
    callchain: tuple[int, ...]
    """With stacks it has the addresses at the interrupt, the kernel's first."""
    interrupts_late: bool
    time_ns: int
    weight: int
    copy: StackCopy | None


class InheritedSamples:
    """Open it on the thread that is to start the COMMAND, after all other rings."""

    def __init__(self, events: list[Event], request: Request, has_copies: bool, resources: ExitStack) -> None:
        self._request, self._has_copies, self._resources = request, has_copies, resources
        most_bytes = min(locked_bytes_per_cpu(), _MOST_BYTES_FOR_COPIES if has_copies else _MOST_BYTES)
        self.rings = open_rings({"disabled": 1}, most_bytes, resources)
        fitting_bytes = max(_LEAST_STACK_BYTES, self.rings.ring_bytes // _COPIES_IN_A_RING)
        is_chosen = request.stack_bytes != DEFAULT_STACK_BYTES
        self._stack_bytes = request.stack_bytes if is_chosen else min(request.stack_bytes, fitting_bytes)
        self._by_id: dict[int, tuple[str, int, bool]] = {}
        """It has each event's name, its fixed period or 0, and whether it interrupts late."""
        self._opened: dict[str, list[Opened]] = {}
        self._read_format, self._told_dropped = _format_for_losses(), 0
        allow_descriptors(len(events) * len(self.rings.cpus))
        self.sampling = [self._add(self._method(event)) for event in events]
        if not self._opened:
            raise UnavailableError("; ".join(refusal_lines(self.sampling)))

    def _method(self, event: Event) -> SamplingMethod:
        method = method_here(event, self._request)
        if method.subsample_after:
            rate = SampleRate(period=_SOFTWARE_PERIOD_WITH_COPIES if self._has_copies else 1)
        else:
            rate = method.by_bpf if any(method.by_bpf) else method.by_kernel
        return method._replace(by_kernel=rate, by_bpf=SampleRate(), subsample_after=0)

    def _add(self, method: SamplingMethod) -> Sampling:
        name, opened = method.event.name, []
        if reason := method.why_impossible:
            return Sampling(name, reason)
        try:
            with ExitStack() as resources:
                for cpu, ring in self.rings.cpus.items():
                    if found := open_sampled(self._open, method, self._request, THIS_THREAD, cpu):
                        perf_event.set_output(owned(found.descriptor, resources), ring.owner)
                        opened.append(found)
                if not opened:
                    raise EventRefusedError(why_not_served(method.encodings))
                self._resources.push(resources.pop_all())
        except EventRefusedError as refusal:
            return Sampling(name, str(refusal))
        self._opened[name] = opened
        for each in opened:
            self._by_id[perf_event.id_of(each.descriptor)] = (
                name,
                method.by_kernel.period,
                each.interrupts_late,
            )
        modes = {(each.encoding.pmu, each.precision) for each in opened}
        return Sampling(name, None, method.rate_text, method.precision_text(modes))

    def _open(self, event: Event, encoding: Encoding, task: int, cpu: int, leader: int, attr: Attr) -> int:
        # Asked for its fixed period, a software event would be sampled every time.
        fields = _FIELDS | (uapi.PERF_SAMPLE_PERIOD if attr["freq"] else 0)
        fields |= uapi.PERF_SAMPLE_CALLCHAIN if self._request.stacks else 0
        if self._has_copies:
            fields |= uapi.PERF_SAMPLE_REGS_USER | uapi.PERF_SAMPLE_STACK_USER
            attr = attr | {"sample_regs_user": HERE.sample_regs_user, "sample_stack_user": self._stack_bytes}
        # Newer kernels refuse an ordinary user the kernel's callers, even where there can be none.
        is_user_mode_only = "exclude_kernel" in exclude_flags(event.modifiers)
        attr = attr | INHERITED | {"sample_type": fields, "exclude_callchain_kernel": is_user_mode_only}
        attr["read_format"] = self._read_format
        return perf_event.open_counter(event, encoding, task, cpu, leader, attr)

    def take(self, lost: Counter[str]) -> Iterator[Sample]:
        """Frees each record's room as soon as it is read."""
        unread = [(ring.buffer, ring.buffer.unread()) for ring in self.rings.cpus.values()]
        for ring, waiting in unread:
            position = waiting.start
            while position < waiting.stop:
                kind, _, size = ring.header(position, waiting.stop)
                body = ring.read(position + _HEADER_BYTES, size - _HEADER_BYTES)
                position += size
                ring.release(position)
                if kind == uapi.PERF_RECORD_SAMPLE:
                    yield self._decode(body)
                else:
                    count_loss(kind, body, lost)
                    self._told_dropped += lost_count(body) if kind == uapi.PERF_RECORD_LOST else 0

    def count_last_losses(self, lost: Counter[str]) -> None:
        """Call it after the last `take`. A ring tells of a loss only with its next record."""
        dropped = sum(
            perf_event.lost_records(each.descriptor) for own in self._opened.values() for each in own
        )
        lost[Loss.DROPPED_SAMPLES] += max(0, dropped - self._told_dropped)

    def _decode(self, body: bytes) -> Sample:
        address, pid, tid, time_ns, id_ = _START.unpack_from(body)
        (event, weight, interrupts_late), at = self._by_id[id_], _START.size
        if not weight:
            (weight,), at = unpack_from("Q", body, at), at + 8
        if not self._request.stacks:
            return Sample(event, pid, tid, address, (), False, time_ns, weight, None)
        (depth,) = unpack_from("Q", body, at)
        callchain = tuple(without_context_marks(unpack_from(f"{depth}Q", body, at + 8)))
        copy = _decode_copy(body, at + 8 + 8 * depth) if self._has_copies else None
        return Sample(event, pid, tid, address, callchain, interrupts_late, time_ns, weight, copy)

    def disable(self) -> None:
        for opened in self._opened.values():
            for each in opened:
                perf_event.disable(each.descriptor)

    def coverage_notes(self, cpu_ns: int) -> Iterator[str]:
        """An event of one CPU is enabled wherever its task runs, so it is compared with the CPU time."""
        for name, opened in self._opened.items():
            running_ns = sum(perf_event.read(each.descriptor).running_ns for each in opened)
            if opened[0].encoding.pmu != "software" and running_ns < _FULL_COVERAGE * cpu_ns:
                yield (
                    f"{name} was sampled for only {running_ns / cpu_ns:.0%} of the time, so its weights are "
                    "too low; trace fewer events, since each takes two counters"
                )


def _format_for_losses() -> int:
    """Returns PERF_FORMAT_LOST, or 0 before Linux 6.0 (commit 119a784c8127)."""
    fields = exclude_flags("u") | {"disabled": 1, "read_format": uapi.PERF_FORMAT_LOST}
    try:
        os.close(perf_event.open_event(DUMMY, THIS_THREAD, ANY, **fields))
    except OSError:
        return 0
    return uapi.PERF_FORMAT_LOST


def _decode_copy(body: bytes, at: int) -> StackCopy | None:
    """Returns None for a 32-bit program, and for a task without user registers."""
    if unpack_from("Q", body, at) != (uapi.PERF_SAMPLE_REGS_ABI_64,):
        return None
    recorded, at = _REGISTERS.unpack_from(body, at + 8), at + 8 + _REGISTERS.size
    (room,) = unpack_from("Q", body, at)
    filled = min(room, int.from_bytes(body[-8:], "little"))
    return stack_copy(recorded, body[at + 8 : at + 8 + filled], room)
