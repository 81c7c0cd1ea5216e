"""Creates the maps in which the sampling programs sum their samples, and drains them."""

import os
import struct
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import NamedTuple

from ebpmu.bpf import abi
from ebpmu.bpf.layout import Field, struct_of
from ebpmu.bpf.objects import array_map
from ebpmu.host.machine import Machine
from ebpmu.perf.barriers import load_acquire, store_release
from ebpmu.sampling.skipped_samples import Seen

_BYTES_IN_ALL, _SMALLEST_BYTES, _LARGEST_BYTES = 128 << 20, 256 << 10, 4 << 20
WORD_BYTES = 8
TABLE_HEAD_BYTES = abi.sample_table.words.offset
_ENTRY = abi.sample_entry
LONGEST_ENTRY_BYTES = _ENTRY.addresses.offset + WORD_BYTES * (2 * abi.MAX_DEPTH + 1 + abi.PYTHON_WORDS)
ENTRY_HEAD = struct_of(
    _ENTRY.addresses.offset,
    *(_ENTRY.samples, _ENTRY.weight, _ENTRY.first_ns, _ENTRY.last_ns, _ENTRY.thread, _ENTRY.event),
    *(_ENTRY.kernel_depth, _ENTRY.user_depth, _ENTRY.further_words, _ENTRY.copy_period, _ENTRY.most_samples),
)


class SampleEntry(NamedTuple):
    """The sum of one thread's samples of one event that had the same addresses."""

    event: int
    thread: int
    addresses: tuple[int, ...]
    """The instruction, then its callers by frame pointers, the kernel's first."""
    is_too_deep: bool
    samples: int
    weight: int
    first_ns: int
    last_ns: int
    further: tuple[int, ...] = ()
    """With stacks: a fingerprint, or in a stream the data address, and then Python's frames."""
    copy_period: int = 0
    """Its stack was copied as one in this many. It is 0 if it was passed over, or else RING_WAS_FULL."""
    most_samples: int = 0
    """The copy was meant to serve so many samples."""


def decode_entries(data: bytes, depth_limit: int) -> Iterator[SampleEntry]:
    offset = 0
    while offset < len(data):
        *sums, thread, event, kernel, user, further, copy_period, most = ENTRY_HEAD.unpack_from(data, offset)
        words = struct.unpack_from(f"{kernel + user + further}Q", data, offset + ENTRY_HEAD.size)
        offset += ENTRY_HEAD.size + WORD_BYTES * len(words)
        depth, is_too_deep = kernel + user, max(kernel, user) >= depth_limit
        yield SampleEntry._make(
            (event, thread, words[:depth], is_too_deep, *sums, words[depth:], copy_period, most)
        )


def entry_without_further(data: bytes) -> SampleEntry:
    """Decodes an entry as it comes with the copy of its stack, before its sums are final."""
    *sums, thread, event, kernel, user, _, _, _ = ENTRY_HEAD.unpack_from(data)
    addresses = struct.unpack_from(f"{kernel + user}Q", data, ENTRY_HEAD.size)
    return SampleEntry(event, thread, addresses, False, *sums)


class SampleTables:
    def __init__(self, streams: bool, resources: ExitStack, needed_bytes: int | None = None) -> None:
        machine = Machine()
        self._cpus = range(machine.cpu_slots())
        self._depth_limit = min(abi.MAX_DEPTH, machine.sysctl("kernel.perf_event_max_stack") or 1 << 16)
        room = min(_BYTES_IN_ALL // (2 * len(self._cpus)), needed_bytes or _LARGEST_BYTES, _LARGEST_BYTES)
        room = max(room, _SMALLEST_BYTES)
        # The room includes the head, since Linux 5.10 refuses a value of more than 4 MiB.
        self.words = 0 if streams else (room - TABLE_HEAD_BYTES) // WORD_BYTES
        self._bytes = TABLE_HEAD_BYTES + self.words * WORD_BYTES
        tables = 1 if streams else 2 * len(self._cpus)
        self.maps = {
            "samplers": array_map(resources, "samplers", abi.sampler.SIZE, len(self._cpus)),
            "sample_tables": array_map(resources, "sample_tables", self._bytes, tables),
        }
        self._tables = self.maps["sample_tables"].memory(resources)
        samplers = memoryview(self.maps["samplers"].memory(resources)).cast("Q")
        self._samplers = resources.enter_context(samplers)
        self._buffer = self._dropped = 0

    def _word(self, cpu: int, field: Field, base: int = 0) -> int:
        return (cpu * abi.sampler.SIZE + base + field.offset) // WORD_BYTES

    def total(self, field: Field, base: int = 0) -> int:
        """Sums a field of struct sampler over all CPUs."""
        return sum(self._samplers[self._word(cpu, field, base)] for cpu in self._cpus)

    def overflow_counts(self, event: int) -> Seen:
        base = abi.sampler.overflows.offset + event * abi.overflow_counts.SIZE
        return Seen(self.total(abi.overflow_counts.runs, base), self.total(abi.overflow_counts.periods, base))

    def take_dropped(self) -> int:
        """Returns how many samples have found their table full since the last call."""
        before, self._dropped = self._dropped, self.total(abi.sampler.dropped)
        return self._dropped - before

    def acknowledge_copies(self, cpu: int, copies: int | None) -> None:
        """Tells BPF that these copies of stacks have left the CPU's ring, or with None that all have."""
        read, sent = (self._word(cpu, each) for each in (abi.sampler.copies_read, abi.sampler.copies_sent))
        self._samplers[read] = self._samplers[sent] if copies is None else self._samplers[read] + copies

    def swap(self) -> None:
        """Moves each CPU to its other table. Each CPU must be interrupted before `take`, as in a drain."""
        self._buffer = 1 - self._buffer
        for cpu in self._cpus:
            # A program that sees the new buffer must also see that `take` has emptied it.
            store_release(self._samplers, self._word(cpu, abi.sampler.buffer), self._buffer)

    def take(self, cpus: Iterable[int]) -> Iterator[SampleEntry]:
        """Empties the tables that `swap` has left."""
        for cpu in cpus:
            # A software event's program runs with interrupts on, so it may still be at work there.
            # It cannot be preempted, so the wait is short.
            word = self._word(cpu, abi.sampler.seqcount)
            seqcount = load_acquire(self._samplers, word)
            while seqcount % 2 and load_acquire(self._samplers, word) == seqcount:
                os.sched_yield()
            start = (2 * cpu + 1 - self._buffer) * self._bytes
            first_entry = start + TABLE_HEAD_BYTES
            if used_words := struct.unpack_from(
                "Q", self._tables, start + abi.sample_table.used_words.offset
            )[0]:
                self._tables[start:first_entry] = bytes(TABLE_HEAD_BYTES)
                data = self._tables[first_entry : first_entry + used_words * WORD_BYTES]
                yield from decode_entries(data, self._depth_limit)
