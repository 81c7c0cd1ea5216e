"""Compares the code that we know a process to have with what /proc shows, since some changes have no record.

Those are mremap, a mapping by another process that shares the memory, a write to a mapped file, and
whatever happened while a ring was full.
"""

import math
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Generic

from ebpmu.model.sideband import LostRecord, MmapRecord
from ebpmu.symbols.process.address_space import LAST, AddressSpace, Mapper, source_of
from ebpmu.symbols.process.mapping_history import MappingHistory, T
from ebpmu.symbols.process.proc_maps import is_same_file, read_mappings

# Comparing takes 1% of the time, after a first 20 ms, and a process's turn comes about once a drain.
_REST_FACTOR, _ADVANCE_NS, _LEAST_REST_NS = 100, 2_000_000_000, 80_000_000
_SPARING_REST_FACTOR, _SPARING_LEAST_REST_NS = 2000, 5_000_000_000
_LATELY_NS = 1_000_000_000


class ProcComparison(Generic[T]):
    def __init__(self, mapper: Mapper[T], is_sparing: bool = False) -> None:
        self._is_sparing = is_sparing
        self._rest_factor = _SPARING_REST_FACTOR if is_sparing else _REST_FACTOR
        self._least_rest_ns = _SPARING_LEAST_REST_NS if is_sparing else _LEAST_REST_NS
        self._mapper = mapper
        self._rested_ns = self._lost_until_ns = 0

    def begin(self, space: AddressSpace[T]) -> None:
        """Gives a new address space its turn. No other is ever compared."""
        space.compared_ns, space.compare_after_ns = space.begin_ns, self._rested_ns - _ADVANCE_NS
        if self._is_sparing:
            space.compare_after_ns = max(space.compare_after_ns, time.monotonic_ns() + self._least_rest_ns)
        if space.begin_ns < self._lost_until_ns:
            space.lost_ns = space.begin_ns

    def note_loss(self, loss: LostRecord, spaces: Iterable[AddressSpace[T]]) -> None:
        self._lost_until_ns = max(self._lost_until_ns, loss.until_ns)
        for space in spaces:
            if space.lost_ns is None and space.compared_ns < loss.until_ns:
                space.lost_ns = max(loss.time_ns, space.compared_ns)

    def compare_if_due(self, space: AddressSpace[T], sampled_ns: int, now_ns: int) -> None:
        if space.lost_ns is not None:
            is_due = space.lost_ns < sampled_ns
        else:
            is_later = space.compared_ns < sampled_ns > space.mappings.changed_ns
            is_due = is_later and space.compare_after_ns <= now_ns
        if is_due:
            self._compare(space)

    def _compare(self, space: AddressSpace[T]) -> None:
        began_ns, shown = time.thread_time_ns(), []
        if space.end_ns == math.inf:
            with suppress(OSError):
                shown = [self._mapper.original_of(space, each) for each in read_mappings(space.pid)]
        gaps_since_ns = space.compared_ns
        if space.lost_ns is not None:
            gaps_since_ns = max(self._lost_until_ns, space.mappings.changed_ns)
            self._drop_unconfirmed(space, shown, space.lost_ns)
        for mapped in shown:
            self._compare_mapping(space, mapped, gaps_since_ns)
        now_ns = time.monotonic_ns()
        self._rested_ns = max(self._rested_ns, now_ns) + self._rest_factor * (
            time.thread_time_ns() - began_ns
        )
        space.compare_after_ns = max(self._rested_ns - _ADVANCE_NS, now_ns + self._least_rest_ns)
        space.compared_ns, space.lost_ns = now_ns, None

    def _compare_mapping(self, space: AddressSpace[T], shown: MmapRecord, gaps_since_ns: int) -> None:
        mapper, files = self._mapper, self._mapper.files
        pieces = space.sources.latest(shown.start, shown.start + shown.length)
        if others := [(start, end) for start, end, known in pieces if known and not _agrees(known, shown)]:
            if mapper.note_file(shown):
                return  # nobody had this file yet, so its record is most likely on its way
            for start, end in others:
                mapper.drop(space, start, end, space.compared_ns)
            space.read_ns = shown.time_ns
            mapper.add_shown(space, shown, shown.time_ns)
        elif gaps := [(start, end) for start, end, known in pieces if not known]:
            for start, end in gaps:
                offset = shown.file_offset + start - shown.start
                gap = shown._replace(start=start, length=end - start, file_offset=offset)
                mapper.add_shown(space, gap, gaps_since_ns)
        elif known := pieces[0][2]:
            changed_ns = files.changed_ns(known)
            if known.time_ns < changed_ns < shown.time_ns and not files.is_copied_up(shown, space.root):
                mapper.add(space, shown, changed_ns)

    def _drop_unconfirmed(self, space: AddressSpace[T], shown: Sequence[MmapRecord], lost_ns: int) -> None:
        """After a loss of records, keeps only what /proc still shows, where nothing else has lately been."""
        now = MappingHistory[MmapRecord]()
        for mapped in shown:
            now.put(mapped.start, mapped.start + mapped.length, 0, mapped)
        for first, after, known in space.sources.latest(0, LAST):
            if not known:
                continue
            for start, end, there in now.latest(first, after):
                lately = filter(None, space.sources.during(start, lost_ns - _LATELY_NS, LAST))
                if not there or not all(_agrees(known, each) for each in (there, *lately)):
                    self._mapper.drop(space, start, end, lost_ns)


def _agrees(known: MmapRecord, shown: MmapRecord) -> bool:
    return is_same_file(known, source_of(shown))
