"""Names kernel addresses from /proc/kallsyms, which gives no sizes."""

import mmap
import time
from bisect import bisect_right
from operator import itemgetter

from ebpmu.host.processes import read_or_empty
from ebpmu.model.frames import KERNEL_MODULE, Frame, Module
from ebpmu.symbols.demangle import Demangler
from ebpmu.symbols.elf.reader import find_build_id

_MODULE_CHECK_NS = 1_000_000_000
_ADDRESS = itemgetter(slice(16))
_TEXT = (b"t", b"T", b"w", b"W")


class Kallsyms:
    """Searches the lines of kallsyms as text, since addresses have one width, and parses only those hit."""

    def __init__(self, kallsyms: bytes, modules: bytes, build_id: str | None = None) -> None:
        # The kernel's own lines come first and are sorted. The rest have their owner after a tab.
        tab = kallsyms.find(b"\t")
        end = kallsyms.rfind(b"\n", 0, tab) + 1 if tab >= 0 else len(kallsyms)
        self._own = kallsyms[:end]
        others = sorted(kallsyms[end:].splitlines(keepends=True), key=_ADDRESS)
        self._others = b"".join(others)
        self.is_hidden = not end or not int(_ADDRESS(_line_at(self._own, end - 1)), 16)
        self._kernel = Module(KERNEL_MODULE, build_id)
        self.text = range(_address_of(b"_stext", kallsyms), _address_of(b"_etext", kallsyms))
        self.modules = parse_modules(modules)

    def frame(self, address: int, is_caller: bool, demangler: Demangler) -> Frame:
        place = address - is_caller
        table = self._own if place in self.text else self._others
        after = bisect_right(
            range(len(table)), b"%016x" % place, key=lambda at: _ADDRESS(_line_at(table, at))
        )
        if self.is_hidden or not after:
            return Frame(address, self._kernel, address)
        # Of aliases perf takes the last.
        digits, kind, name, *owner = _line_at(table, after - 1).split()
        start, module, offset = int(digits, 16), self._kernel, address
        if not owner:
            is_covered = start in self.text and place in self.text
        elif place in (extent := self.modules.get(owner[0], range(0))) and start in extent:
            # A module's size includes data that lies elsewhere, but its code has whole pages to itself.
            following = _line_at(table, after).split()
            is_covered = start // mmap.PAGESIZE == place // mmap.PAGESIZE or (
                following[3:] == owner and following[1] in _TEXT and int(following[0], 16) in extent
            )
            if is_covered:
                module, offset = Module(owner[0].decode(errors="backslashreplace")), address - extent.start
        else:
            is_covered = False  # BPF programs and trampolines have no known end
        if is_covered and kind in _TEXT:
            return Frame(address, module, offset, demangler.readable(name, module.path), address - start)
        return Frame(address, module, offset)


def _line_at(text: bytes, position: int) -> bytes:
    return text[text.rfind(b"\n", 0, position) + 1 : text.find(b"\n", position) + 1]


def parse_modules(modules: bytes) -> dict[bytes, range]:
    """Returns the addresses of each module in /proc/modules, by the name that kallsyms uses."""
    return {
        b"[%s]" % fields[0]: range(int(fields[5], 16), int(fields[5], 16) + int(fields[1]))
        for fields in map(bytes.split, modules.splitlines())
    }


def _address_of(name: bytes, kallsyms: bytes) -> int:
    end = kallsyms.find(b" %s\n" % name)
    return int(kallsyms[end - 18 : end - 2], 16) if end > 0 else 0


class KernelSymbols:
    def __init__(self, demangler: Demangler) -> None:
        self._demangler = demangler
        self._symbols: Kallsyms | None = None
        self._frames: dict[int, Frame] = {}
        self._checked_ns, self.is_hidden = 0, False

    def release(self) -> None:
        self._symbols, self._frames = None, {}

    def frame(self, address: int, is_caller: bool) -> Frame:
        if not self._symbols or (address not in self._symbols.text and self._have_modules_changed()):
            build_id = find_build_id(read_or_empty("/sys/kernel/notes"))
            kallsyms, modules = read_or_empty("/proc/kallsyms"), read_or_empty("/proc/modules")
            self._symbols = Kallsyms(kallsyms, modules, build_id)
            self._frames, self.is_hidden = {}, self._symbols.is_hidden
        key = address << 1 | is_caller
        if not (frame := self._frames.get(key)):
            frame = self._frames[key] = self._symbols.frame(address, is_caller, self._demangler)
        return frame

    def _have_modules_changed(self) -> bool:
        if not self._symbols or time.monotonic_ns() < self._checked_ns + _MODULE_CHECK_NS:
            return False
        self._checked_ns = time.monotonic_ns()
        return parse_modules(read_or_empty("/proc/modules")) != self._symbols.modules
