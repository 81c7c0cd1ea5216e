"""Puts a profile's samples on the instructions of its functions."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from ebpmu.analysis.annotation.decoding import ARCHITECTURES, Decoded, decode
from ebpmu.analysis.annotation.missing_code import why_no_code
from ebpmu.analysis.functions import Function, Functions, start_of
from ebpmu.analysis.hotspots import sampled_events, sampled_frames
from ebpmu.model.code import FunctionCode, LineRow
from ebpmu.model.frames import Frame, InlinedCall, Module
from ebpmu.model.grouping import grouped
from ebpmu.results.profile import Profile

_NO_AMOUNTS: Mapping[str, int] = {}


class Instruction(NamedTuple):
    """Holds one instruction. Where the code is missing, it holds a sampled address or source line."""

    address: int | None
    """It is the one that objdump shows, and None for a source line."""
    text: str
    """It begins with `.byte` or `.inst` for what cannot be decoded, and is empty if the code is missing."""
    file: str | None
    line: int | None
    inlined: tuple[InlinedCall, ...]
    """They are the functions inlined there, the innermost first."""
    weights: Mapping[str, int]
    """Like `samples` it has only the events that were sampled there."""
    samples: Mapping[str, int]
    code: bytes = b""
    target: int | None = None
    """A direct jump or call goes there."""
    target_name: str | None = None
    """It names `target` if that starts a function or lies in another one."""
    is_target: bool = False
    """An instruction of the same function jumps here."""


class Annotation(NamedTuple):
    function: Function
    instructions: Sequence[Instruction]
    weights: Mapping[str, int]
    """Like `samples` it has the function's sum for every sampled event."""
    samples: Mapping[str, int]
    why_no_code: str | None = None
    """It says why the rows are only the sampled addresses or lines, in words that can follow a colon."""
    has_all_lines: bool = False
    """If it is false, only the sampled instructions can have a source line."""


class _Hits(NamedTuple):
    frame: Frame
    weights: Counter[str]
    samples: Counter[str]


class Annotator:
    """A sample belongs to the function that holds its instruction, and to its innermost Python function."""

    def __init__(self, profile: Profile, functions: Functions | None = None) -> None:
        self._profile, self.functions = profile, functions or Functions(profile.frames)
        self.events = sampled_events(profile)
        self.totals = dict.fromkeys(self.events, 0)
        """It has each event's weight in the whole profile."""
        self._code = {(each.module, each.start): each for each in profile.code}
        sampled_in = sampled_frames(profile.frames)
        sums = defaultdict[tuple[int, str], list[int]](lambda: [0, 0])
        for bin_ in profile.bins:
            if bin_.event not in self.totals:
                continue
            self.totals[bin_.event] += bin_.weight
            for index in set(sampled_in(bin_.stack)):
                amounts = sums[index, bin_.event]
                amounts[0] += bin_.weight
                amounts[1] += bin_.samples
        self._sums = grouped(sums.items(), lambda item: self.functions.of_frame[item[0][0]])

    @cached_property
    def ranked(self) -> list[int]:
        """Lists the functions with samples, by their largest share of any event."""
        return sorted(self._sums, key=lambda number: (-self._top_share(number), number))

    def _top_share(self, number: int) -> float:
        return max(weight / (self.totals[event] or 1) for event, weight in self.weights(number).items())

    def weights(self, number: int) -> dict[str, int]:
        weights = dict.fromkeys(self.events, 0)
        for (_, event), (weight, _) in self._sums.get(number, ()):
            weights[event] += weight
        return weights

    def code(self, number: int) -> bytes:
        return kept.code if (kept := self._kept(number)) else b""

    def _kept(self, number: int) -> FunctionCode | None:
        function = self.functions.all[number]
        return None if function.is_inlined else self._code.get(_key_of(function.frame))

    def annotation(self, number: int, code: FunctionCode | None = None) -> Annotation:
        """Takes an index into `functions.all`, and code to use in place of the profile's."""
        function, code = self.functions.all[number], code or self._kept(number)
        hits = [
            _Hits(self._profile.frames[index], Counter({event: weight}), Counter({event: samples}))
            for (index, event), (weight, samples) in self._sums.get(number, ())
        ]
        samples = {event: sum(each.samples[event] for each in hits) for event in self.events}
        sums = self.weights(number), samples
        if code and code.code and code.architecture in ARCHITECTURES:
            return Annotation(function, self._instructions(code, hits), *sums, None, bool(code.lines))
        reason = why_no_code(self._profile, function, code)
        # Generated code moves and is compiled anew, so its lines say more than its addresses.
        if function.frame.kind in ("python", "jit") and any(each.frame.line for each in hits):
            by_line = grouped(hits, lambda each: (each.frame.file or "", each.frame.line or 0))
            rows = [_without_code(None, by_line[line]) for line in sorted(by_line)]
        else:
            by_address = grouped(hits, attrgetter("frame.offset"))
            rows = [_without_code(address, by_address[address]) for address in sorted(by_address)]
        return Annotation(function, rows, *sums, reason)

    def _instructions(self, code: FunctionCode, hits: list[_Hits]) -> list[Instruction]:
        # `sharing` states no precision, and puts a watched access on the last byte of its instruction.
        at_starts = {each.event for each in self._profile.sampling if each.precision}
        sampled = {each.frame.offset for each in hits if not at_starts.isdisjoint(each.samples)}
        hints = [row.address for row in code.lines]
        decoded = decode(code.code, code.start, code.architecture, sampled, hints)

        def row_of(hit: _Hits) -> int:
            if not 0 <= (address := hit.frame.offset) - code.start < len(code.code):
                return address
            return decoded[bisect_right(decoded, address, key=attrgetter("address")) - 1].address

        by_address = grouped(hits, row_of)
        rows = list(self._described(code, decoded, hints, by_address))
        outside = by_address.keys() - {each.address for each in decoded}
        rows += (_without_code(address, by_address[address]) for address in outside)
        return sorted(rows, key=attrgetter("address"))

    def _described(
        self, code: FunctionCode, decoded: list[Decoded], starts: list[int], hits: Mapping[int, list[_Hits]]
    ) -> Iterator[Instruction]:
        targets, callees, nowhere = {each.target for each in decoded}, dict(code.callees), LineRow(0)
        for address, size, text, target in decoded:
            row = code.lines[index - 1] if (index := bisect_right(starts, address)) else nowhere
            source, weights, samples = row[1:], _NO_AMOUNTS, _NO_AMOUNTS
            if here := hits.get(address):
                frame, weights, samples = _summed(here)
                source = (frame.file, frame.line, frame.inlined) if frame.line else source
            name = None if target is None else callees.get(target) or self._names.get((code.module, target))
            own = code.code[address - code.start : address - code.start + size]
            yield Instruction(address, text, *source, weights, samples, own, target, name, address in targets)

    @cached_property
    def _names(self) -> dict[tuple[Module, int], str]:
        named = (each for each in self.functions.all if not each.is_inlined)
        return {_key_of(each.frame): each.label for each in named}


def _key_of(frame: Frame) -> tuple[Module, int]:
    return frame.module, start_of(frame)


def _summed(hits: Iterable[_Hits]) -> tuple[Frame, dict[str, int], dict[str, int]]:
    weights, samples = Counter[str](), Counter[str]()
    for each in hits:
        weights.update(each.weights)
        samples.update(each.samples)
    return each.frame, dict(weights), dict(samples)


def _without_code(address: int | None, hits: list[_Hits]) -> Instruction:
    frame, weights, samples = _summed(hits)
    return Instruction(address, "", frame.file, frame.line, frame.inlined, weights, samples)
