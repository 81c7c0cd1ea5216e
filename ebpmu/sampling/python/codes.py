"""Keeps the code objects that BPF has copied, and turns its words into frames."""

from contextlib import ExitStack
from typing import NamedTuple

from ebpmu.bpf import abi
from ebpmu.bpf.layout import struct_of
from ebpmu.bpf.objects import array_map
from ebpmu.model.frames import PYTHON_MODULE, Frame, Module
from ebpmu.perf.bpf_ring_buffer import RingBuffer
from ebpmu.sampling.python.line_table import line_at

RING_BYTES = 2 << 20
_GENERATION_BYTES = 8 << 20
_BYTES_AROUND_A_RECORD = 128
_MAX_FRAMES = 1 << 16
_MODULE = Module(PYTHON_MODULE)
_ENCODINGS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}
_CODE = abi.python_code
_HEAD = struct_of(
    _CODE.SIZE,
    *(_CODE.key, _CODE.first_line, _CODE.name_bytes, _CODE.file_bytes, _CODE.lines_bytes),
    *(_CODE.name_kind, _CODE.file_kind),
)


class Code(NamedTuple):
    name: str
    file: str
    first_line: int
    line_table: bytes

    @classmethod
    def of(cls, record: bytes) -> "Code":
        _, first_line, name_bytes, file_bytes, _, name_kind, file_kind = _HEAD.unpack_from(record)
        file_start = _HEAD.size + name_bytes
        name, file = record[_HEAD.size : file_start], record[file_start : file_start + file_bytes]
        return cls(
            text_of(name, name_kind), text_of(file, file_kind), first_line, record[file_start + file_bytes :]
        )

    def frames_at(self, instruction: int) -> tuple[Frame, ...] | None:
        """Returns the frame, or nothing for code that tracebacks hide, or None if this is no code."""
        if not self.name:
            return None
        if self.name == self.file == "__init__":  # from 3.13 this checks what a class's __init__ returns
            return ()
        line = None
        if instruction != abi.PYTHON_INSTRUCTION_MASK:
            line = line_at(self.line_table, self.first_line, max(0, instruction - 1))
        return (Frame(0, _MODULE, 0, self.name, file=self.file or None, line=line),)


def text_of(characters: bytes, kind: int) -> str:
    if kind not in _ENCODINGS:
        return ""
    whole, encoding = characters[: len(characters) // kind * kind], _ENCODINGS[kind]
    try:
        # A file's name that is not UTF-8 has lone surrogates.
        return whole.decode(encoding, "surrogatepass").encode(errors="backslashreplace").decode()
    except UnicodeDecodeError:
        return ""


class Codes:
    def __init__(self, resources: ExitStack, ring_bytes: int = RING_BYTES) -> None:
        self._ring = RingBuffer(resources, "python_codes", ring_bytes)
        sent = array_map(resources, "python_sent", 16, abi.PYTHON_SENT_PAIRS)
        self.maps = {"python_codes": self._ring.map, "python_sent": sent}
        self._sent = sent.memory(resources)
        self._records: dict[int, bytes] = {}
        self._older_records: dict[int, bytes] = {}
        self._bytes = 0
        self._frames: dict[int, tuple[Frame, ...]] = {}

    def take(self) -> None:
        """Empties the ring. When we hold too much, BPF is made to send anew whatever is still in use."""
        if self._bytes > _GENERATION_BYTES:
            self._begin_generation()
        for record in self._ring.take():
            self._records[_HEAD.unpack_from(record)[0]] = record
            self._bytes += len(record) + _BYTES_AROUND_A_RECORD

    def _begin_generation(self) -> None:
        self._sent[:] = bytes(len(self._sent))
        self._older_records, self._records, self._bytes = self._records, {}, 0

    def renew(self) -> None:
        """Forgets the code that has not been sampled since the call before the last."""
        self._begin_generation()
        self._frames.clear()

    def frames(self, word: int) -> tuple[Frame, ...] | None:
        """Returns the one frame that the word stands for, or none, or None if its code is unknown."""
        if (frames := self._frames.get(word)) is not None:
            return frames
        if not (key := word >> abi.PYTHON_KEY_SHIFT):
            return ()
        record = self._records.get(key) or self._older_records.get(key)
        frames = Code.of(record).frames_at(word & abi.PYTHON_INSTRUCTION_MASK) if record else None
        if frames is not None:
            if len(self._frames) >= _MAX_FRAMES:
                self._frames.clear()
            self._frames[word] = frames
        return frames
