"""Reads the frames of a blocked CPython thread from its memory, as python_frames.h does at a sample."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import takewhile
from mmap import PAGESIZE

from ebpmu.bpf import abi
from ebpmu.model.cuts import Cut
from ebpmu.model.frames import Frame
from ebpmu.sampling.python.codes import Code, text_of
from ebpmu.sampling.python.joining import PythonFrames
from ebpmu.sampling.python.layouts import Layout

_FRAME_OWNED_BY_CSTACK, _STACKREF_TAG_BITS = 3, 3
_CACHED_PAGES = 256
# These end a walk through a list that runs in a circle.
_MOST_THREADS, _MOST_INTERPRETERS = 1 << 16, 1 << 8


class Interpreter:
    """`read` takes an address and a size, and returns fewer bytes where the memory cannot be read."""

    def __init__(self, runtime: int, layout: Layout, read: Callable[[int, int], bytes]) -> None:
        self._at = defaultdict(int, layout)
        # Nothing that a blocked thread's frames lead to can change.
        self._page = lru_cache(_CACHED_PAGES)(lambda number: read(number * PAGESIZE, PAGESIZE))
        self._known: dict[tuple[int, int], tuple[Frame, ...] | None] = {}
        interpreters = runtime + layout["runtime_interpreters"]
        self._main = self._number(interpreters + 8)
        self._innermost: dict[int, tuple[int, int, int]] = {}
        """It has each thread's innermost frame, its base frame and its interpreter, by the thread's id."""
        for interpreter in self._list(self._number(interpreters), "interpreter_next", _MOST_INTERPRETERS):
            for state in self._list(
                self._field(interpreter, "interpreter_threads"), "thread_next", _MOST_THREADS
            ):
                holder = self._field(state, "thread_cframe") if self._at["thread_cframe"] else state
                base = self._field(state, "thread_base_frame") if self._at["thread_base_frame"] else 0
                if (frame := self._field(holder, "thread_frame")) != base:
                    self._innermost.setdefault(self._field(state, "thread_id"), (frame, base, interpreter))

    def _read(self, address: int, size: int) -> bytes:
        first, offset = divmod(address, PAGESIZE)
        pages = b"".join(takewhile(bool, map(self._page, range(first, (address + size - 1) // PAGESIZE + 1))))
        return pages[offset : offset + size]

    def _number(self, address: int, size: int = 8) -> int:
        return int.from_bytes(self._read(address, size), "little")

    def _field(self, start: int, name: str, size: int = 8) -> int:
        return self._number(start + self._at[name], size)

    def _list(self, first: int, link: str, most: int) -> Iterator[int]:
        for _ in range(most):
            if not first:
                return
            yield first
            first = self._field(first, link)

    def frames_of(self, tid: int) -> PythonFrames | None:
        """Takes the id in the process's own PID namespace. Returns None if the thread runs no Python code."""
        if tid not in self._innermost:
            return None
        innermost, base, interpreter = self._innermost[tid]
        runs: list[list[Frame]] = [[]]
        cut: Cut | None = Cut.DEPTH
        for frame in self._list(innermost, "frame_previous", abi.PYTHON_WORDS - 1):
            owner = self._field(frame, "frame_entry", 1)
            is_entry = owner >= _FRAME_OWNED_BY_CSTACK if self._at["has_entry_frames"] else owner & 1
            if not (is_entry and self._at["has_entry_frames"]):
                if (own := self._frames_at(frame)) is None:
                    cut = Cut.PYTHON_FRAMES
                    break
                runs[-1] += own
            runs += [[]] if is_entry else []
            if (previous := self._field(frame, "frame_previous")) in (0, base):
                cut = None if is_entry and previous == base else Cut.PYTHON_FRAMES
                break
        return PythonFrames(runs if runs[-1] else runs[:-1], cut, interpreter != self._main)

    def _frames_at(self, frame: int) -> tuple[Frame, ...] | None:
        code = self._field(frame, "frame_code") & ~_STACKREF_TAG_BITS
        bytecode = code + self._at["code_bytecode"]
        if self._at["code_copies"] and (copy := self._field(frame, "frame_bytecode", 4)):
            bytecode = self._number(self._field(code, "code_copies") + 8 + 8 * copy)
        instruction = (self._field(frame, "frame_instruction") + 2 - bytecode) // 2
        if (code, instruction) not in self._known:
            self._known[code, instruction] = self._frames_in(code, instruction)
        return self._known[code, instruction]

    def _frames_in(self, code: int, instruction: int) -> tuple[Frame, ...] | None:
        if not 0 <= instruction <= self._field(code, "object_size", 4) + 1:
            return None
        lines = self._field(code, "code_lines")
        lines_bytes = min(self._field(lines, "object_size"), abi.PYTHON_LINES_BYTES)
        return Code(
            self._string(self._field(code, "code_name"), abi.PYTHON_NAME_BYTES),
            self._string(self._field(code, "code_file"), abi.PYTHON_FILE_BYTES),
            self._field(code, "code_first_line", 4),
            self._read(lines + self._at["bytes_data"], lines_bytes),
        ).frames_at(min(instruction, abi.PYTHON_INSTRUCTION_MASK))

    def _string(self, start: int, most_bytes: int) -> str:
        state = self._number(start + self._at["string_length"] + 16, 4) >> self._at["string_kind_shift"]
        kind, is_compact, is_ascii = state & 7, state >> 3 & 1, state >> 4 & 1
        size = min(self._field(start, "string_length") * kind * is_compact, most_bytes)
        return text_of(
            self._read(start + self._at["string_ascii_data" if is_ascii else "string_data"], size), kind
        )
