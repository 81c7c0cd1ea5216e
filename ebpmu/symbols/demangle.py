"""Turns mangled C++ and Rust names into what their authors wrote.

A mangled name refers back to its own parts, so 300 bytes can stand for more text than memory holds, and the
demangler cannot be interrupted. It therefore runs in a child, started at the first such name.
"""

import re
import subprocess
from contextlib import suppress

from ebpmu.symbols.children.group import ChildGroup
from ebpmu.symbols.elf.symbol_table import MAX_NAME_BYTES

_CPU_SECONDS = 0.5
_MEMORY_BYTES = 512 << 20
_MANGLED = re.compile(r"_[ZR][^\n]+")
_BUILD_SUFFIX = re.compile(r"\.llvm\.\d+")
_TEMPLATE_OPERATOR = re.compile(r"\boperator(?:<<(?=<)|<(?=<\w))")
"""LLVM puts no space before the arguments, so that `operator< <T>` would read as `operator<<`."""
_RUST_HASH = re.compile(r"::h[0-9a-f]{16}\b")
_RUST_ESCAPE = re.compile(
    r"(?:(?<![^:])_)?\$(SP|BP|RF|LT|GT|LP|RP|C|u[2-7][0-9a-f]|u(?!d[89a-f]..)[1-9a-f][0-9a-f]{2,4}|u[a-f][0-9a-f])\$"
)
_RUST_SIGNS = {"SP": "@", "BP": "*", "RF": "&", "LT": "<", "GT": ">", "LP": "(", "RP": ")", "C": ","}


class Demangler:
    def __init__(self) -> None:
        self._group = ChildGroup()
        self._child: subprocess.Popen[bytes] | None = None
        self.failed: set[str] = set()
        """A name from each of these modules has ended the child, so their further names stay mangled."""

    def close(self) -> None:
        self._group.close()
        child, self._child, self._group = self._child, None, ChildGroup()
        if child:
            with suppress(BrokenPipeError), child:
                pass

    def readable(self, symbol: bytes, module: str) -> str:
        # The suffix differs between builds, and would keep a diff from matching the function.
        name = _BUILD_SUFFIX.sub("", symbol.decode(errors="backslashreplace"))
        if name.endswith("@plt") and "@" not in (target := name.removesuffix("@plt")):
            return self.readable(target.encode(), module) + "@plt"
        if not _MANGLED.fullmatch(name) or module in self.failed:
            return name
        answer = ""
        try:
            with suppress(OSError):
                answer = self._ask(name)
        finally:
            if not answer:  # after an interrupt too, or the next name would get this one's answer
                self.close()
        if not answer:
            self.failed.add(module)
        return _without_rust_escapes(_TEMPLATE_OPERATOR.sub(r"\g<0> ", answer)) if answer else name

    def _ask(self, name: str) -> str:
        if self._child and self._child.poll() is not None:  # killed while it waited, through no name's fault
            self.close()
        if not self._child:
            self._child = self._group.start("demangle.py", _MEMORY_BYTES, _CPU_SECONDS, MAX_NAME_BYTES)
        assert self._child.stdin and self._child.stdout
        self._child.stdin.write(name.encode() + b"\n")
        self._child.stdin.flush()
        return self._child.stdout.readline()[:-1].decode()


def _without_rust_escapes(name: str) -> str:
    """Decodes a name in Rust's older scheme, which poses as C++ with a hash as its last part."""
    name, hashes = _RUST_HASH.subn("", name)
    if not hashes:
        return name
    return _RUST_ESCAPE.sub(
        lambda escape: _RUST_SIGNS.get(escape[1]) or chr(int(escape[1][1:], 16)), name.replace("..", "::")
    )
