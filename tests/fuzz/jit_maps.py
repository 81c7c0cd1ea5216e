"""perf-PID.map, beside a plain reading of it, while the file grows in pieces that end anywhere."""

import os
import re
from types import SimpleNamespace

from ebpmu.symbols.descriptors import in_memory
from ebpmu.symbols.jit.perf_map import PerfMap

SEEDS = [
    b"1000 20 JS:*hot a.js:1\n1010 8 inner\n0x1000 0X4 newer\r\n2000 9 last",
    b"  7f00AB\t10\tHot.run(long) \n7f00ab 0 empty\nffffffffffffffff ff top\rjunk\n20 2 caf\xc3\xa9\xff\n",
]
_MOST_LINES = 256
"""Past so many overlaps the oldest are forgotten."""
_LONG_AFTER_NS = 1 << 62


def _functions(text):
    for line in text.splitlines():
        fields = re.split(rb"[ \t]+", line.removeprefix(b"\xef\xbb\xbf").lstrip(), maxsplit=2)
        is_numbered = all(re.fullmatch(rb"(0x)?[0-9a-f]{1,16}", field.lower()) for field in fields[:2])
        if is_numbered and fields[2:] and fields[2][:1].strip():
            start, size = (int(field, 16) for field in fields[:2])
            yield start, start + size, fields[2].rstrip()


def _plain_place(functions, address):
    return next(((name, start) for start, end, name in reversed(functions) if start <= address < end), None)


def place(names, address):
    found, _ = names.during(address, _LONG_AFTER_NS, _LONG_AFTER_NS)
    return next(((code.name, code.start) for code in found), None)


def read_in_pieces(pieces):
    file = in_memory(b"")
    names = PerfMap(SimpleNamespace(open_map=lambda: file, file_name="perf-1.map"))
    for number, piece in enumerate(pieces):
        os.write(file.number, piece)
        names.look() if number % 3 == 1 else names.refresh(is_last=False)
    names.refresh(is_last=False)
    return names


def check(data):
    data = b"".join(data[:4095].splitlines(keepends=True)[:_MOST_LINES])
    step = sum(data[-2:]) % 61 + 1 + len(data) // 8
    names = read_in_pieces(data[offset : offset + step] for offset in range(0, len(data), step))
    everything, ended = list(_functions(data)), list(_functions(data[: max(map(data.rfind, b"\r\n")) + 1]))
    edges = {edge - before for each in everything for edge in each[:2] for before in (0, 1)}
    assert all(place(names, address) == _plain_place(ended, address) for address in edges)
    names.refresh(is_last=True)  # a last line without its end counts only when nothing more can come
    assert all(place(names, address) == _plain_place(everything, address) for address in edges)
