"""Packs columns of whole numbers, so that a byte which is the same in all of a column takes no room."""

import struct
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from operator import add, sub

Column = Sequence[int]

_COUNTS = struct.Struct("<II")
# The smallest number of a column, and a bit for each byte that the others need above it.
_HEAD = struct.Struct("<qB")
_WORD_BYTES = 8
_MOST_NUMBERS = 1 << 26


def pack_table(columns: Sequence[Column]) -> bytes:
    """The columns have one length. A number is signed, and has at most 63 bits."""
    rows = len(columns[0]) if columns else 0
    heads, planes = [], list[bytes]()
    for column in columns:
        least, used = min(column) if any(column) else None, 0
        if least is not None:
            words = array("Q", map(sub, column, repeat(least)) if least else column).tobytes()
            for byte in range(_WORD_BYTES):
                if (plane := words[byte::_WORD_BYTES]).count(0) < rows:
                    planes.append(plane)
                    used |= 1 << byte
        heads.append(_HEAD.pack(least or 0, used))
    return b"".join([_COUNTS.pack(len(columns), rows), *heads, *planes])


def unpack_tables(data: bytes, most_columns: Sequence[int] = ()) -> Iterator[list[Column]]:
    """Yields the tables that were packed one after another. `most_columns` limits the first few."""
    limits = iter(most_columns)
    at = 0
    while at < len(data):
        count, rows = _COUNTS.unpack_from(data, at)
        if max(count, 1) * max(rows, 1) > _MOST_NUMBERS:
            raise ValueError("a table of an interval is impossibly large")
        heads = data[at + _COUNTS.size :][: count * _HEAD.size]
        at += _COUNTS.size + count * _HEAD.size
        columns: list[Column] = []
        limit = next(limits, count)
        for least, used in _HEAD.iter_unpack(heads):
            if len(columns) == limit:
                at += rows * used.bit_count()
                continue
            words = bytearray(rows * _WORD_BYTES if used else 0)
            for byte in range(_WORD_BYTES):
                if used >> byte & 1:
                    words[byte::_WORD_BYTES] = data[at : at + rows]
                    at += rows
            above: Iterable[int] = memoryview(words).cast("Q") if used else repeat(0, rows)
            columns.append(list(map(add, above, repeat(least)) if least else above))
        yield columns
