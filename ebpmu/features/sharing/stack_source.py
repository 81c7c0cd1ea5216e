"""Takes the stacks of data accesses, for `sharing -g`.

BPF sums them apart from the accesses, whose counts so stay exact whatever becomes of a stack.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, reduce
from itertools import pairwise, takewhile

from ebpmu.bpf import loaders
from ebpmu.features.sharing.accesses import ACCESSES, AccessCount, CalledAccess, MemoryAccess, SampleKey
from ebpmu.features.sharing.bpf_accesses import trap_map
from ebpmu.model.counts import Sampling
from ebpmu.model.cuts import Cut
from ebpmu.model.frames import Frame, is_kernel_address
from ebpmu.results.histogram import Histogram
from ebpmu.results.profile import Profile
from ebpmu.sampling.config import Request
from ebpmu.sampling.precise_stacks import Stack
from ebpmu.sampling.sample_tables import SampleEntry
from ebpmu.sampling.sampled_events import SampledEvents
from ebpmu.sampling.source import TraceContext
from ebpmu.sampling.stacks import Stacks, StackSum

_PROGRAMS = {"faults": "on_fault", "watch": "on_breakpoint", "precise": "on_precise"}
_CACHED_STACKS = 4096
_NOTABLE_SHARE = 0.01

_Accesses = dict[SampleKey, dict[MemoryAccess, int]]
_Looks = tuple[int, tuple[int, ...], tuple[int, ...]]
_Found = tuple[Stack, Cut | None]


class AccessStacks:
    """Load `program` for the events, and then call `attach` with them."""

    def __init__(self, kind: str, request: Request, context: TraceContext) -> None:
        self._kind, self._context = kind, context
        # No entry may get the samples of another, which has another address. BPF may still sum equal ones.
        self._stacks = Stacks(request, context, keeps_each=True)
        _, _, maps, settings = program = self._stacks.program
        self.program = program._replace(
            source=loaders.SOURCES / "sharing_stacks.bpf.c",
            name=_PROGRAMS[kind],
            maps={**maps, "traps": trap_map(context.resources)},
            settings={**settings, "keeps_each": False},
        )
        self._accesses: _Accesses = {}
        self._earlier_accesses: _Accesses = {}
        """A stack can come one drain after its access."""
        self._copied: dict[_Looks, _Found] = {}
        self._histogram, self._at_calls = Histogram(), lru_cache(_CACHED_STACKS)(_at_calls)
        self._samples = self._joined = self._borrowed = 0

    def attach(self, events: SampledEvents) -> None:
        self._stacks.attach(events)

    def expect(self, key: SampleKey, accesses: list[tuple[MemoryAccess, AccessCount]]) -> None:
        """Notes what the samples with this key have come to, so that their stacks find it."""
        signs = self._accesses[key] = {}
        for access, count in accesses:
            signs[access] = signs.get(access, 0) + (1 if count.samples > 0 else -1)
        self._samples += accesses[0][1].samples if self._is_first(key) else 0

    def _is_first(self, key: SampleKey) -> bool:
        """Tells an access's first breakpoint from its others, each of which has taken the stack again."""
        return self._kind != "watch" or not key.tag

    def joined(self, entries: list[tuple[int, SampleEntry]]) -> Iterator[tuple[CalledAccess, AccessCount]]:
        """Takes a drain's entries of stacks, each with its CPU, once its accesses are expected."""
        known = self._earlier_accesses | self._accesses
        self._earlier_accesses, self._accesses = self._accesses, {}
        keys, untagged = {}, []
        for cpu, entry in entries:
            fingerprint, tag, *python = entry.further
            key = SampleKey(entry.event, entry.thread, entry.addresses[0], tag)
            if key in known and entry.thread in self._context.threads:
                keys[entry.event, entry.thread, entry.first_ns] = key
                untagged.append((cpu, entry._replace(further=(fingerprint, *python))))
        sums = list(self._stacks.of(untagged))
        for (entry, stack, cut, samples, weight), is_borrowed in self._filled(sums):
            key = keys[entry.event, entry.thread, entry.first_ns]
            frame = next(iter(known[key])).frame
            # x86 traps after the access. An interpreter's frame has given way to Python's.
            stack = (frame, *stack[stack[0].kind != "python" :])
            for access, sign in known[key].items():
                yield (
                    CalledAccess(access, self._at_calls(stack), cut),
                    AccessCount(sign * samples, sign * weight),
                )
            if self._is_first(key):
                self._histogram.add(ACCESSES, entry.thread, stack, cut, self._context.step, samples, weight)
                self._joined += samples
                self._borrowed += samples * is_borrowed

    def _filled(self, sums: list[StackSum]) -> Iterator[tuple[StackSum, bool]]:
        """Gives an entry without a copy the callers on which the copies that look like it agree."""
        earlier, self._copied = self._copied, {}
        for each in sums:
            # Without a fingerprint, different callers would look alike.
            if each.cut is not Cut.DROPPED and each.entry.further[0]:
                own = each.stack, each.cut
                self._copied[_looks(each)] = _agreed(own, self._copied.get(_looks(each), own))
        for each in sums:
            alike = (copied[_looks(each)] for copied in (self._copied, earlier) if _looks(each) in copied)
            if each.cut is Cut.DROPPED and (found := list(alike)):
                stack, cut = reduce(_agreed, found)
                yield each._replace(stack=stack or each.stack, cut=cut), True
            else:
                yield each, False

    def add_to(self, part: Profile) -> Profile:
        frames, bins = self._histogram.take()
        return replace(part, sampling=[Sampling(ACCESSES, None)], has_stacks=True, frames=frames, bins=bins)

    def notes(self) -> list[str]:
        notes, least = self._stacks.notes(), _NOTABLE_SHARE * self._samples
        if self._borrowed > least:
            notes.append(
                f"samples came faster than stacks could be unwound, so {self._borrowed:,} of "
                f"{self._samples:,} have the callers of another with the same code and top of the stack"
            )
        if missing := self._samples - self._joined:
            notes.append(
                f"{missing:,} of {self._samples:,} samples count for their lines but have no stack, "
                "since we fell behind; lower -F or raise -c"
            )
        return notes


def _looks(of: StackSum) -> _Looks:
    """Returns all that BPF has seen of a stack: frame pointers, a fingerprint of its top, Python's frames."""
    return of.entry.thread, of.entry.addresses, of.entry.further


def _agreed(one: _Found, other: _Found) -> _Found:
    if one == other:
        return one
    alike = takewhile(lambda pair: pair[0] == pair[1], zip(one[0], other[0], strict=False))
    return tuple(frame for frame, _ in alike), Cut.DROPPED


def _at_calls(stack: Stack) -> Stack:
    """Moves each return address back into its call, since a section's lines go by the very address."""
    return stack[0], *(_at_call(*pair) for pair in pairwise(stack))


def _at_call(callee: Frame, frame: Frame) -> Frame:
    has_entered_kernel = is_kernel_address(callee.address) != is_kernel_address(frame.address)
    if has_entered_kernel or frame.kind in ("python", "jit"):
        return frame
    symbol_offset = max(frame.symbol_offset - 1, 0)
    return frame._replace(address=frame.address - 1, offset=frame.offset - 1, symbol_offset=symbol_offset)
