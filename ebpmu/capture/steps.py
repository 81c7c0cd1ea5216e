"""Stores the series that say when a part's samples and counts came."""

import zlib
from array import array
from collections.abc import Sequence
from itertools import accumulate, pairwise

from ebpmu.capture.packing import ZLIB_LEVEL, inflated_bytes
from ebpmu.results.series import WORD_BYTES, Series, row_struct


def pack_series(all_series: Sequence[Series], width: int) -> bytes:
    """Stores their lengths and then their rows, each split by byte, which makes long runs of zeros."""
    size, stream = row_struct(width).size, zlib.compressobj(ZLIB_LEVEL)
    lengths = array("Q", (len(series) // size for series in all_series)).tobytes()
    pieces = [
        stream.compress(rows[byte::stride])
        for rows, stride in ((lengths, WORD_BYTES), (b"".join(all_series), size))
        for byte in range(stride)
    ]
    return b"".join([*pieces, stream.flush()])


def unpack_series(packed: bytes, count: int, width: int) -> list[Series]:
    data, size = memoryview(inflated_bytes(packed)), row_struct(width).size
    lengths = array("Q", _interleaved(data[: count * WORD_BYTES], WORD_BYTES))
    rows = _interleaved(data[count * WORD_BYTES :], size)
    if len(lengths) != count or len(rows) != size * sum(lengths):
        raise ValueError("its steps do not fit its samples and counts")
    # Most stacks have one sample, so that equal series are common.
    shared: dict[Series, Series] = {}
    pieces = (rows[size * start : size * end] for start, end in pairwise(accumulate(lengths, initial=0)))
    return [shared.setdefault(series, series) for series in pieces]


def _interleaved(split: memoryview, stride: int) -> bytes:
    rows, count = bytearray(len(split)), len(split) // stride
    for byte in range(stride):
        rows[byte::stride] = split[byte * count : (byte + 1) * count]
    return bytes(rows)
