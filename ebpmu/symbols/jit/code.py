"""Makes the frames of one process's generated code, and corrects them once all its names are known."""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product

from ebpmu.model.frames import JIT_MODULE, Frame, Module
from ebpmu.symbols.descriptors import locate, open_regular
from ebpmu.symbols.jit.code_table import FORGOTTEN, Code
from ebpmu.symbols.jit.files import JitFiles
from ebpmu.symbols.jit.jitdump import Jitdump
from ebpmu.symbols.jit.perf_map import PerfMap

_PAUSE_NS = 10_000_000
_SHORT_PAUSES = 16
"""After so many, only ever longer pauses keep samples apart. That bounds the frames of an address."""
_COMPARE_NS = 1_000_000_000
_Codes = tuple[Code, ...]


@dataclass(slots=True)
class _Stretch:
    """Holds samples that seemed to be in the same code, with no long pause between them."""

    codes: _Codes
    module: Module
    last_ns: int
    number: int = 0
    sampled: dict[int, "_Sampled"] = field(default_factory=dict)
    """The key is twice the address, plus 1 for a return address."""


@dataclass(slots=True)
class _Sampled:
    frame: Frame
    stretch: _Stretch
    first_ns: int
    last_ns: int
    changes: int = -1
    valid_from_ns: int = 0
    """While the files have this many changes, the frame is right for any sample from this time on."""


class JitCode:
    """A profile keeps no times, so samples that may turn out to differ get modules of different instances."""

    def __init__(self, files: JitFiles, instances: Iterator[int]) -> None:
        self.files, self._instances = files, instances
        self.module = Module(JIT_MODULE, instance=next(instances))
        self.lacks_names = self.has_doubts = False
        self.first_ns, self.last_ns, self.lacking_ns = math.inf, 0, 0
        """These are the times of the first and last sample, and of the last one in unlisted code."""
        self._modules = {(0, ""): self.module}
        self._stretches: dict[tuple[_Codes, bool], _Stretch] = {}
        self._all: list[_Stretch] = []
        self._recent: dict[int, _Sampled] = {}
        self._checked_ns = self._compared_ns = self._compared = self._changes = 0
        self._is_behind = self._is_buffered = False

    def frame(self, address: int, is_caller: bool, first_ns: int, last_ns: int) -> Frame:
        if last_ns > self.last_ns:
            self.last_ns = last_ns
            if last_ns > self._checked_ns:
                self._refresh(last_ns)
        sampled = self._recent.get(address << 1 | is_caller)
        if (
            not sampled
            or sampled.changes != self._changes
            or first_ns < sampled.valid_from_ns
            or (self._is_buffered and self._has_paused(sampled.stretch, first_ns))
        ):
            sampled = self._look_up(address, is_caller, first_ns, last_ns)
        if last_ns > sampled.last_ns:
            sampled.last_ns = last_ns
        if last_ns > sampled.stretch.last_ns:
            sampled.stretch.last_ns = last_ns
            if not sampled.stretch.codes and not is_caller:
                self.lacking_ns = last_ns
        return sampled.frame

    def _refresh(self, sampled_ns: float, is_last: bool = False) -> None:
        self._checked_ns = time.monotonic_ns()
        self.files.refresh(sampled_ns, is_last)
        sources = self.files.sources()
        dumps = [source for source in sources if isinstance(source, Jitdump)]
        if dumps and self.files.locator.end_ns == math.inf:
            self._compare(dumps, is_last)
        self._is_behind = any(source.is_behind for source in sources)
        self._is_buffered = any(files.is_buffered for files in self.files.lineage())
        self._changes = sum(source.changes for source in sources)
        if self._is_behind:
            self._recent.clear()

    def _compare(self, dumps: list[Jitdump], is_last: bool) -> None:
        """Compares the code that was sampled lately with the process's memory, while that is there."""
        due, self._compared = self._all[self._compared :], len(self._all)
        if is_last or self._checked_ns > self._compared_ns + _COMPARE_NS:
            due = [
                each for each in self._stretches.values() if each.last_ns > self._compared_ns - _COMPARE_NS
            ]
            self._compared_ns = self._checked_ns
        with suppress(OSError):
            memory = open_regular(locate(f"/proc/{self.files.locator.pid}/mem"))
            for stretch, dump in product(due, dumps):
                if len(stretch.codes) == 1 and stretch.last_ns > dump.known_ns:
                    dump.compare(stretch.codes[0], memory)

    @staticmethod
    def _has_paused(stretch: _Stretch, first_ns: int) -> bool:
        return first_ns > stretch.last_ns + (_PAUSE_NS << max(0, stretch.number - _SHORT_PAUSES))

    def _look_up(self, address: int, is_caller: bool, first_ns: int, last_ns: int) -> _Sampled:
        self.first_ns = min(self.first_ns, first_ns)
        found = [] if self._is_behind else self.files.during(address - is_caller, first_ns, math.inf)
        is_lasting = len(found) < 2 and all(
            code.name and code.arrival.earliest_ns <= first_ns and code.gone_ns == math.inf for code in found
        )
        if not is_lasting:
            found = self.files.during(address - is_caller, first_ns, last_ns)
        codes, key = tuple(found), address << 1 | is_caller
        stretch = self._stretch(codes, is_caller, first_ns)
        if not (sampled := stretch.sampled.get(key)):
            frame = _frame(codes, stretch.module, address, is_caller)
            sampled = stretch.sampled[key] = _Sampled(frame, stretch, first_ns, last_ns)
        sampled.first_ns = min(sampled.first_ns, first_ns)
        if is_lasting and not self._is_behind:
            sampled.changes, sampled.valid_from_ns, self._recent[key] = self._changes, first_ns, sampled
        return sampled

    def _stretch(self, codes: _Codes, is_caller: bool, first_ns: int) -> _Stretch:
        # Unnamed, a function's first instruction would equal a return to the end of its neighbour.
        kind = "in doubt" if codes and not _name(codes) else "caller" if is_caller and not codes else ""
        key = codes, kind == "caller"
        old = self._stretches.get(key)
        if old and not (self._is_buffered and self._has_paused(old, first_ns)):
            return old
        number = old.number + 1 if old else 0
        if (number, kind) not in self._modules:
            self._modules[number, kind] = Module(JIT_MODULE, instance=next(self._instances))
        stretch = self._stretches[key] = _Stretch(codes, self._modules[number, kind], first_ns - 1, number)
        self._all.append(stretch)
        return stretch

    def finish(self, may_be_late: bool) -> dict[Frame, Frame]:
        """Returns replacements for the frames that the files now name otherwise, and sets the two flags.

        `may_be_late` is false for a runtime that is known to list its code before it runs it.
        """
        self._refresh(math.inf, is_last=True)
        sampled = [(key, each) for stretch in self._all for key, each in stretch.sampled.items()]
        if may_be_late and isinstance(self.files.perf_map, PerfMap):
            unlisted = [each for key, each in sampled if not key & 1 and not self._final(key, each)]
            self.files.perf_map.toggle_lateness()
            if not any(self._final(each.frame.address << 1, each) for each in unlisted):
                self.files.perf_map.toggle_lateness()
        has_names = any(source.has_code for source in self.files.sources())
        late: dict[Frame, Frame] = {}
        for key, each in sampled:
            address, is_caller = key >> 1, bool(key & 1)
            if FORGOTTEN in (codes := self._final(key, each)):
                codes = each.stretch.codes or codes
            if codes == each.stretch.codes:
                frame = each.frame._replace(module=self.module) if each.stretch.number else each.frame
            else:
                frame = _frame(codes, self.module, address, is_caller)
            # A caller may be junk, which no file would name.
            self.lacks_names |= not codes and not (is_caller and has_names)
            self.has_doubts |= bool(codes) and not frame.symbol and not is_caller
            is_agreed = late.get(each.frame, frame) == frame
            late[each.frame] = frame if is_agreed else Frame(address, self.module, address)
        return {old: new for old, new in late.items() if old != new}

    def _final(self, key: int, sampled: _Sampled) -> _Codes:
        return tuple(self.files.during((key >> 1) - (key & 1), sampled.first_ns, sampled.last_ns))


def _name(codes: _Codes) -> bytes | None:
    return codes[0].name if codes and all(code.name == codes[0].name for code in codes) else None


def _frame(codes: _Codes, module: Module, address: int, is_caller: bool) -> Frame:
    if not (name := _name(codes)):
        return Frame(address, module, address)
    offset = address - codes[0].start
    places = {code.line_at(address - is_caller - code.start) if code.line_at else None for code in codes}
    file, line = (places.pop() if len(places) == 1 else None) or (None, None)
    return Frame(address, module, address, name.decode(errors="backslashreplace"), offset, file, line)
