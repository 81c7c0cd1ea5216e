"""Packs frames and bins as compressed JSON. As rows of SQLite they would take five times the room."""

import json
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, count, groupby, islice, pairwise, repeat
from operator import attrgetter, sub
from typing import Any

from ebpmu.model.cuts import Cut
from ebpmu.model.frames import Frame, InlinedCall, Module
from ebpmu.results.profile import Bin, shared_length
from ebpmu.results.series import Series

MOST_UNPACKED_BYTES = 1 << 30
# A series is converted as a whole, so this bounds the memory that packing takes.
_LONGEST_SERIES = 4096
# On lists of numbers, zlib's default takes several times as long to save a few percent.
ZLIB_LEVEL = 4
compact_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def differences(numbers: Sequence[int], start: int = 0) -> list[int]:
    """Returns how far each number is from the one before. `itertools.accumulate` turns them back."""
    return list(map(sub, numbers, (start, *numbers)))


def _function_of(frame: Frame) -> tuple[str | None, int]:
    # Unnamed addresses whose function is not known share the start 0.
    return frame.symbol, frame.offset - frame.symbol_offset if frame.symbol or frame.symbol_offset else 0


def _packed_modules(frames: Sequence[Frame]) -> Iterator[dict[str, Any]]:
    by_module = groupby(frames, lambda frame: (frame.module, frame.address - frame.offset))
    for (module, bias), members in by_module:
        functions = []
        for (name, start), places in groupby(members, _function_of):
            offsets = list(map(attrgetter("offset"), places))
            functions.append([name, start, differences(offsets, start)])
        identity = {"path": module.path, "build_id": module.build_id, "instance": module.instance}
        yield {**identity, "bias": bias, "functions": functions}


def _series_of(bins: Sequence[Bin]) -> Iterator[list[Bin]]:
    for _, members in groupby(bins, attrgetter("event", "thread")):
        while series := list(islice(members, _LONGEST_SERIES)):
            yield series


def _packed_series(bins: Sequence[Bin]) -> Iterator[dict[str, Any]]:
    for series in _series_of(bins):
        paths = [bin_.stack[::-1] for bin_ in series]
        shared = [shared_length(*pair) for pair in pairwise([(), *paths])]
        yield {
            "event": series[0].event,
            "thread": series[0].thread,
            "shared": shared,
            "further": [path[length:] for path, length in zip(paths, shared, strict=True)],
            "is_cut": [int(bin_.cut is not None) for bin_ in series],
            "cut_reasons": [bin_.cut for bin_ in series if bin_.cut is not None],
            "samples": [bin_.samples for bin_ in series],
            "weight": [bin_.weight for bin_ in series],
        }


def _packed_inlined(frames: Sequence[Frame]) -> dict[str, Any]:
    """Holds each name and call once, since C++ repeats long ones over more than zlib's window."""
    if not any(frame.inlined for frame in frames):
        return {}
    names = defaultdict[str | None, int](count().__next__)
    calls = defaultdict[InlinedCall, int](count().__next__)
    inlined = [[calls[call] for call in frame.inlined] for frame in frames]
    packed_calls = [[names[call.symbol], names[call.call_file], call.call_line] for call in calls]
    return {"inlined": inlined, "inlined_calls": packed_calls, "inlined_names": list(names)}


def pack(frames: Sequence[Frame], bins: Sequence[Bin]) -> bytes:
    """Keeps any order, though that of `Histogram.take` packs best."""
    stream = zlib.compressobj(ZLIB_LEVEL)
    return b"".join([*(stream.compress(piece.encode()) for piece in _pieces(frames, bins)), stream.flush()])


def _pieces(frames: Sequence[Frame], bins: Sequence[Bin]) -> Iterator[str]:
    document = {
        "modules": list(_packed_modules(frames)),
        "files": [frame.file for frame in frames],
        "lines": [frame.line for frame in frames],
        **_packed_inlined(frames),
    }
    yield compact_json(document).removesuffix("}") + ',"series":['
    for number, series in enumerate(_packed_series(bins)):
        yield ("," if number else "") + compact_json(series)
    yield "]}"


def _inlined(document: dict[str, Any]) -> list[tuple[InlinedCall, ...]]:
    if "inlined" not in document:
        return [()] * len(document["lines"])
    names = document["inlined_names"]
    calls = [
        InlinedCall(names[symbol], names[file], line) for symbol, file, line in document["inlined_calls"]
    ]
    return [tuple(map(calls.__getitem__, own)) for own in document["inlined"]]


def _frames(document: dict[str, Any]) -> Iterator[Frame]:
    sources = zip(document["files"], document["lines"], _inlined(document), strict=True)
    for entry in document["modules"]:
        module = Module(path=entry["path"], build_id=entry["build_id"], instance=entry["instance"])
        for name, start, steps in entry["functions"]:
            for distance, source in zip(accumulate(steps), islice(sources, len(steps)), strict=True):
                offset, symbol_offset = start + distance, distance if name or start else 0
                yield Frame(offset + entry["bias"], module, offset, name, symbol_offset, *source)


def _bins(document: dict[str, Any], steps: Iterator[Series]) -> Iterator[Bin]:
    for series in document["series"]:
        path: list[int] = []
        columns = (series[name] for name in ("shared", "further", "is_cut", "samples", "weight"))
        reasons = iter(series.get("cut_reasons", ()))
        for shared, further, is_cut, samples, weight in zip(*columns, strict=True):
            path[shared:] = further
            cut = next(reasons, Cut.UNRECORDED) if is_cut else None
            yield Bin(series["event"], series["thread"], tuple(path[::-1]), cut, samples, weight, next(steps))


def inflated_bytes(data: bytes) -> bytes:
    stream = zlib.decompressobj()
    text = stream.decompress(data, MOST_UNPACKED_BYTES)
    if not stream.eof:
        raise ValueError("its samples are cut short, or unpack to more than 1 GiB")
    return text


def inflated(data: bytes) -> Any:
    return json.loads(inflated_bytes(data))


def unpack(
    data: bytes, steps_of: Callable[[int], list[Series]] | None = None
) -> tuple[list[Frame], list[Bin]]:
    """`steps_of` takes the number of bins, and gives the steps of each."""
    document = inflated(data)
    steps = (
        iter(steps_of(sum(len(each["weight"]) for each in document["series"]))) if steps_of else repeat(b"")
    )
    return list(_frames(document)), list(_bins(document, steps))
