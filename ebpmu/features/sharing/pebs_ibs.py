"""Samples loads and stores with PEBS or IBS. BPF cannot see their data source, so it only filters them."""

from collections import Counter
from contextlib import ExitStack
from functools import cache, partial
from struct import Struct
from typing import NamedTuple

from ebpmu.bpf import abi
from ebpmu.events.event import Encoding, Event
from ebpmu.events.pmus import Pmus
from ebpmu.features.sharing.data_source import HITM, LOAD, OPERATION, REMOTE, STORE
from ebpmu.features.sharing.events import leader_for
from ebpmu.features.sharing.memory_events import STORES, Sampled, sampled_by
from ebpmu.host import uapi
from ebpmu.host.descriptors import owned
from ebpmu.host.machine import Machine
from ebpmu.host.sample_rate import max_sample_rate
from ebpmu.model.losses import Loss
from ebpmu.perf import perf_event
from ebpmu.perf.perf_event import Attr, RetryingOpener
from ebpmu.sampling.config import Request, SamplingMethod
from ebpmu.sampling.sampled_events import OverflowProgram, SampledEvents, method_here
from ebpmu.sampling.source import TraceContext

# A prime. A line has to be hit by several threads' samples, which takes more than a profile does.
FREQUENCY = 4999
_FIELDS = uapi.PERF_SAMPLE_IP | uapi.PERF_SAMPLE_TID | uapi.PERF_SAMPLE_TIME | uapi.PERF_SAMPLE_ADDR
_FIELDS |= uapi.PERF_SAMPLE_ID | uapi.PERF_SAMPLE_PERIOD | uapi.PERF_SAMPLE_WEIGHT | uapi.PERF_SAMPLE_DATA_SRC
_HEAD, _TAIL = Struct("QiiQQQQ"), Struct("QQ")
# Between them lie the callchain, with -g, and IBS's raw part. That has its size, the capabilities,
# and registers with IbsOpData3 fifth.
_IBS_OP_DATA_3, _IBS_STORE = 8 + 4 * 8, 1 << 1
_KNOWN_OF = {
    **dict.fromkeys(STORES, STORE),
    Sampled.HITM_LOADS: LOAD | HITM,
    Sampled.REMOTE_HITM_LOADS: LOAD | HITM | REMOTE,
}
_IBS_PERIOD_STEP = 16


class PreciseSample(NamedTuple):
    instruction: int
    pid: int
    tid: int
    time_ns: int
    address: int
    """The data address, or 0 for an instruction that has none."""
    event_id: int
    period: int
    cycles: int
    data_source: int


def decode_sample(body: bytes, has_callchain: bool = False) -> PreciseSample:
    cycles, data_source = _TAIL.unpack_from(body, len(body) - _TAIL.size)
    raw = body[_HEAD.size : -_TAIL.size]
    if has_callchain:
        raw = raw[8 + 8 * int.from_bytes(raw[:8], "little") :]
    # IBS tags `add` to memory as a load and a store, and the kernel's data source names only the load.
    if len(raw) > _IBS_OP_DATA_3 and raw[_IBS_OP_DATA_3] & _IBS_STORE:
        data_source |= STORE
    return PreciseSample._make((*_HEAD.unpack_from(body), cycles, data_source))


def completed_source(data_source: int, sampled: Sampled) -> int:
    """Adds what the event itself tells, which overrides the operation that the driver gives."""
    known = _KNOWN_OF.get(sampled)
    return data_source & ~OPERATION | known if known else data_source


class _Opener:
    """Opens an event so that its samples have a data source, behind the leader that it may need."""

    def __init__(self, resources: ExitStack) -> None:
        self._pmus, self._resources, self._opener = Pmus(Machine()), resources, RetryingOpener()

    def open(self, event: Event, encoding: Encoding, task: int, cpu: int, leader: int, attr: Attr) -> int:
        # On AMD precise cycles are IBS too.
        fields = _FIELDS if self._pmus.machine.is_intel else _FIELDS | uapi.PERF_SAMPLE_RAW
        fields |= attr["sample_type"] & uapi.PERF_SAMPLE_CALLCHAIN
        attr = attr | {"sample_type": fields, "disabled": 1}
        with ExitStack() as opened:
            if auxiliary := leader_for(self._pmus, encoding):
                # It records nothing, but a group must agree on its clock.
                leader = owned(self._opener.open(event, auxiliary, task, cpu, leader, {}), opened)
                perf_event.enable(leader)
            descriptor = self._opener.open(event, encoding, task, cpu, leader, attr)
            self._resources.push(opened.pop_all())
        return descriptor


def _precise_method(event: Event, request: Request) -> SamplingMethod:
    method = method_here(event, request)._replace(needs_precision=True)
    if method.is_intel:
        return method
    period = -(-method.by_kernel.period // _IBS_PERIOD_STEP) * _IBS_PERIOD_STEP
    return method._replace(by_kernel=method.by_kernel._replace(period=period))


class PreciseReader:
    """Opens precise load and store events, and takes their samples from the rings of the trace."""

    def __init__(
        self, events: list[Event], request: Request, context: TraceContext, program: OverflowProgram | None
    ) -> None:
        """`program` takes stacks too, for which it needs sample tables."""
        if not (request.period or request.frequency):
            request = request._replace(frequency=min(FREQUENCY, max_sample_rate() or FREQUENCY))
        request, self._sideband = request._replace(streams=True), context.sideband
        methods, opener = [_precise_method(event, request) for event in events], _Opener(context.resources)
        shared = context.collector.programs, context.rings, context.resources
        self._has_callchain = request.stacks
        self.events = SampledEvents(
            methods, request._replace(streams=not program), *shared, program, opener.open
        )
        self._samples: list[PreciseSample] = []
        self._delivered = 0
        self._sampled_on = cache(partial(sampled_by, Pmus(Machine())))
        self.sampled: dict[int, Sampled] = {}
        """What each open event samples, by its id."""
        self.indexes: dict[int, int] = {}
        """It has each open event's index in `events`, by its id."""
        self._learn_ids()
        context.rings.on_hotplug.append(lambda _: self._learn_ids())
        self._sideband.on_sample = self._on_sample

    def _learn_ids(self) -> None:
        for (index, _), opened in self.events.opened.items():
            id_ = perf_event.id_of(opened.descriptor)
            self.sampled[id_], self.indexes[id_] = self._sampled_on(opened.encoding), index

    def _on_sample(self, body: bytes) -> None:
        sample = decode_sample(body, self._has_callchain) if len(body) >= _HEAD.size + _TAIL.size else None
        if sample and (sampled := self.sampled.get(sample.event_id)):
            self._delivered += 1
            self._samples.append(sample._replace(data_source=completed_source(sample.data_source, sampled)))
        else:
            self._sideband.lost[Loss.BYPASSED_SAMPLES] += 1  # of another source

    def samples_until(self, time_ns: int) -> list[PreciseSample]:
        """Returns those that have been read from the rings so far, and keeps the later ones."""
        due = [sample for sample in self._samples if sample.time_ns <= time_ns]
        self._samples = [sample for sample in self._samples if sample.time_ns > time_ns]
        return due

    def settle_losses(self) -> None:
        """Counts the last losses, after the last read. perf would tell of them only with a next record."""
        self._sideband.lost |= Counter(
            {Loss.DROPPED_SAMPLES: self.events.tables.total(abi.sampler.streamed) - self._delivered}
        )
