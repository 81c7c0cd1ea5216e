"""Gives each sum of samples its whole stack: kernel, native and Python frames."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from ebpmu.bpf import abi, loaders
from ebpmu.bpf.objects import DESCRIPTOR_BYTES, INDEX_BYTES, Map
from ebpmu.errors import PrivilegeError, UnavailableError
from ebpmu.host import uapi
from ebpmu.host.libdw import has_libdw
from ebpmu.host.machine import Machine
from ebpmu.host.packages import LIBDW, install_hint
from ebpmu.model.cuts import Cut
from ebpmu.model.frames import is_kernel_address
from ebpmu.sampling.config import Request
from ebpmu.sampling.precise_stacks import PreciseStacks, Stack, without_context_marks
from ebpmu.sampling.python.stacks import PythonStacks
from ebpmu.sampling.sample_tables import SampleEntry
from ebpmu.sampling.sampled_events import EventsWithStacks, OverflowProgram
from ebpmu.sampling.source import TraceContext
from ebpmu.sampling.tracepoints import from_the_hit
from ebpmu.sampling.unwind.copied_stacks import BATCH, CopiedStacks
from ebpmu.sampling.unwind.copies import RING_BYTES
from ebpmu.sampling.unwind.estimates import Share
from ebpmu.sampling.unwind.walk import UserStack

_NO_LIBDW = "only frame pointers are followed, which most software lacks; for whole stacks"


class StackSum(NamedTuple):
    """Sums those of an entry's samples that had one stack."""

    entry: SampleEntry
    stack: Stack
    cut: Cut | None
    samples: int
    weight: int


class Stacks:
    """Load `program` for the events, and then call `attach` with them."""

    def __init__(
        self, request: Request, context: TraceContext, keeps_each: bool = False, ring_bytes: int = RING_BYTES
    ) -> None:
        """With `keeps_each` an entry is one sample, and never has the callers of another."""
        self._context, self._keeps_each = context, keeps_each
        self.python, self._precise = PythonStacks(context), PreciseStacks()
        context.on_renewal.append(self._precise.forget)
        shape = uapi.BPF_MAP_TYPE_PERF_EVENT_ARRAY, INDEX_BYTES, DESCRIPTOR_BYTES, Machine().cpu_slots()
        ring_map = Map(context.resources, "stack_rings", shape)
        self._copied = _copied_stacks(request, context, ring_map, ring_bytes)
        self.unwinder = self._copied.unwinder if self._copied else None
        settings = {"ring_copies": self._copied.capacity if self._copied else 0, "keeps_each": keeps_each}
        maps = {"stack_rings": ring_map, **self.python.maps}
        self.program = OverflowProgram(loaders.SOURCES / "stacks.bpf.c", maps=maps, settings=settings)

    def attach(self, events: EventsWithStacks) -> None:
        self._events = events
        if self._copied:
            self._copied.attach(events)

    def of(self, entries: Iterable[tuple[int, SampleEntry]]) -> Iterator[StackSum]:
        """Takes all the entries of a drain, each with its CPU."""
        marked = [(entry, self._events.interrupts_late(entry.event, cpu)) for cpu, entry in entries]
        if self._copied:
            shares = self._copied.shares(marked, may_estimate=not self._keeps_each)
        else:
            shares = [Share(entry, late, None, entry.samples, entry.weight) for entry, late in marked]
        self.python.before_joining()
        named: list[tuple[Stack, Cut | None]] = []
        for first in range(0, len(shares), BATCH):
            if first:
                self._context.follow_sideband()
            named += map(self._named, shares[first : first + BATCH])
        for share, (stack, _) in zip(shares, named, strict=True):
            if share.interrupts_late:
                self._precise.learn(stack)
        for (entry, interrupts_late, _, samples, weight), (stack, cut) in zip(shares, named, strict=True):
            pid = self._context.pid_of(entry.thread)
            if interrupts_late:
                (sampled,), _ = self._namer(entry, 0)(entry.addresses[:1])
                joined = self._precise.joined(sampled, stack)
                stack, cut = joined or (sampled,), cut if joined else Cut.SKID
            if cut is not Cut.SKID:
                stack, cut = self.python.joined(pid, stack, cut, entry.further[1:], samples)
            yield StackSum(
                entry, from_the_hit(self._events.sampling[entry.event], stack), cut, samples, weight
            )

    def _namer(self, entry: SampleEntry, samples: int) -> Callable[[Iterable[int]], tuple[Stack, bool]]:
        pid, event = self._context.pid_of(entry.thread), self._events.sampling[entry.event].event
        times, stack = (entry.first_ns, entry.last_ns), self._context.symbolizer.stack
        return lambda addresses: stack(pid, tuple(addresses), *times, samples, event)

    def _named(self, share: Share) -> tuple[Stack, Cut | None]:
        """Names the stack at the interrupt."""
        entry, interrupts_late, user, samples, _ = share
        addresses = without_context_marks(entry.addresses[1:]) if interrupts_late else entry.addresses
        # In perf's own callchain the limit is on both halves together.
        is_too_deep = entry.is_too_deep or (interrupts_late and len(entry.addresses) >= abi.MAX_DEPTH)
        if not user:
            stack, is_cut = self._namer(entry, samples)(addresses)
            is_too_deep = is_too_deep and len(stack) == len(addresses)  # or else it has run into junk
            # Where stacks are copied, only a 32-bit program has user frames and no copy to unwind.
            reason = Cut.BITS_32 if self._copied else Cut.FRAME_POINTER
            return stack, Cut.DEPTH if is_too_deep else reason if is_cut else None
        in_kernel = list(takewhile(is_kernel_address, addresses))
        stack, _ = self._namer(entry, samples)([*in_kernel, *user.addresses])
        return stack, why_cut(stack, in_kernel, user)

    def notes(self, noun: str = "stacks") -> list[str]:
        return [*(self._copied.notes() if self._copied else ()), *self.python.notes(noun)]


def why_cut(named: Stack, in_kernel: Sequence[int], user: UserStack) -> Cut | None:
    """Takes the frames that the symbolizer has made of the kernel's addresses and the unwound ones."""
    if len(named) == len(in_kernel):  # in exec the process has no user code
        return None
    if len(named) < len(in_kernel) + len(user.addresses):
        return Cut.UNREADABLE_CODE
    return user.cut or (Cut.DEPTH if len(in_kernel) >= abi.MAX_DEPTH else None)


def can_unwind(request: Request, warnings: list[str]) -> bool:
    """Tells whether stacks are to be copied and unwound. It adds a warning if only libdw is missing."""
    if request.call_graph == "fp":
        return False
    if has_libdw():
        return True
    if request.call_graph == "dwarf":
        raise UnavailableError(f"--call-graph dwarf needs libdw; {install_hint(LIBDW)}")
    warnings.append(f"{_NO_LIBDW} {install_hint(LIBDW)}")
    return False


def _copied_stacks(
    request: Request, context: TraceContext, ring_map: Map, ring_bytes: int
) -> CopiedStacks | None:
    if not can_unwind(request, context.warnings):
        return None
    try:
        return CopiedStacks(request.stack_bytes, ring_map, ring_bytes, context)
    except PrivilegeError as error:
        if request.call_graph == "dwarf":
            raise
        context.warnings.append(
            f"only frame pointers are followed, since copies of stacks need more: {error}"
        )
        return None
