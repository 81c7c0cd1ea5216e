"""Defines places in a process's code and data."""

from typing import NamedTuple

KERNEL_MODULE = "[kernel]"
VDSO_MODULE = "[vdso]"
JIT_MODULE = "[jit]"
PYTHON_MODULE = "[python]"
UNKNOWN_MODULE = "[unknown]"
_KINDS = {JIT_MODULE: "jit", PYTHON_MODULE: "python"}


def is_kernel_address(address: int) -> bool:
    return address >> 63 == 1


def file_and_line(file: str | None, line: int | None) -> str:
    """Returns `parse.c:12`, or nothing if either is not known."""
    return f"{file.rpartition('/')[2]}:{line}" if file and line else ""


class Module(NamedTuple):
    path: str
    """It is as the process saw it, or in brackets: a name above, or a kernel module's such as [ext4]."""
    build_id: str | None = None
    instance: int = 0
    """It tells the generated code of different processes apart during a run, and is otherwise 0."""

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def is_c_library(self) -> bool:
        return self.name.startswith(("libc.so", "libpthread", "ld-musl"))


class InlinedCall(NamedTuple):
    """A function whose code the compiler has put into its caller, with the place of that call."""

    symbol: str
    call_file: str | None
    call_line: int | None


class Frame(NamedTuple):
    """A frame is a sampled instruction, or the place that a call returns to."""

    address: int
    module: Module
    offset: int
    """It is the address that objdump shows in the module, else the offset in the file, else `address`."""
    symbol: str | None = None
    """It is demangled, and None unless a symbol really covers the address."""
    symbol_offset: int = 0
    """It counts from the function's start, which an unwind table may give for code without a symbol."""
    file: str | None = None
    line: int | None = None
    """Like `file`, it is that of the innermost inlined function."""
    inlined: tuple[InlinedCall, ...] = ()
    """These are the functions inlined at this address, the innermost first."""

    @property
    def label(self) -> str:
        return self.symbol or f"{self.module.name}+{self.offset - self.symbol_offset:#x}"

    @property
    def kind(self) -> str:
        """It is `native`, `kernel`, `jit` or `python`."""
        return "kernel" if is_kernel_address(self.address) else _KINDS.get(self.module.path, "native")

    def with_inlined(self) -> list["Frame"]:
        """Returns a frame for each inlined function, the innermost first, and last one for their holder.

        Each has its own source line, which for all but the first is that of a call.
        """
        if not self.inlined:
            return [self]
        frames, file, line = [], self.file, self.line
        for call in self.inlined:
            frames.append(Frame(self.address, self.module, self.offset, call.symbol, 0, file, line))
            file, line = call.call_file, call.call_line
        return [*frames, self._replace(file=file, line=line, inlined=())]

    def in_any_process(self) -> "Frame":
        """Returns the frame without what differs between processes, such as where the module was loaded."""
        if self.module.instance and self.symbol:
            return Frame(self.symbol_offset, Module(JIT_MODULE), self.symbol_offset, *self[3:])
        return self if is_kernel_address(self.address) else self._replace(address=self.offset)

    @property
    def source_line(self) -> str | None:
        return file_and_line(self.file, self.line) or None


class Location(NamedTuple):
    """Says where a byte of data lies."""

    memory: str
    """It is equal only for the same memory: one process's private mappings, or one shared file or segment."""
    position: int
    """It is the offset in that memory."""
    address: int
    """It is the address in this process."""
    mapping: str
    is_writable: bool = True
    symbol: str | None = None
    symbol_offset: int = 0
