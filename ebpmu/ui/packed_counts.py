"""Packs an interval into a few bytes a thread, for the live view to go back to. They never leave memory."""

import pickle
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any, NamedTuple

from ebpmu.model.counts import Process, ThreadUsage
from ebpmu.results.counts import Counts, Schema

_PLAIN_FIELDS = [
    each.name for each in fields(Counts) if each.name not in ("schema", "threads", "processes", "sleepers")
]
Sleepers = dict[int, ThreadUsage]
"""It has the threads that slept through an interval, by serial number."""


class PackedCounts(NamedTuple):
    active: bytes
    sleepers: bytes
    """It has only what changed since the interval before, so that a thread that sleeps on takes no room."""


def pack(counts: Counts, asleep: Sleepers, asleep_before: Mapping[int, ThreadUsage]) -> PackedCounts:
    plain = {name: getattr(counts, name) for name in _PLAIN_FIELDS}
    processes = list(counts.processes), _columns(counts.processes.values())
    woken = [each for serial, each in asleep_before.items() if asleep.get(serial) is not each]
    fell_asleep = [serial for serial in asleep if serial not in asleep_before]
    return PackedCounts(
        _packed((plain, _columns(counts.threads), processes)),
        _packed((_columns(woken), fell_asleep)) if woken or fell_asleep else b"",
    )


def unpack(packed: PackedCounts, schema: Schema, asleep: Sleepers) -> Counts:
    plain, threads, (serials, processes) = _unpacked(packed.active)
    return Counts(
        **plain,
        schema=schema,
        threads=list(map(ThreadUsage._make, zip(*threads, strict=True))),
        processes=dict(zip(serials, map(Process._make, zip(*processes, strict=True)), strict=True)),
        sleepers=list(asleep.values()),
    )


def step_back(asleep: Sleepers, packed: PackedCounts) -> None:
    """Turns the sleepers of this interval into those of the one before."""
    if packed.sleepers:
        woken, fell_asleep = _unpacked(packed.sleepers)
        for serial in fell_asleep:
            del asleep[serial]
        asleep |= {each.thread: each for each in map(ThreadUsage._make, zip(*woken, strict=True))}


def _columns(records: Iterable[Sequence[Any]]) -> list[tuple[Any, ...]]:
    """Columns pickle several times as fast as named tuples do, and compress better."""
    return list(zip(*records, strict=True))


def _packed(value: object) -> bytes:
    return zlib.compress(pickle.dumps(value, pickle.HIGHEST_PROTOCOL), level=1)


def _unpacked(packed: bytes) -> Any:
    return pickle.loads(zlib.decompress(packed))
