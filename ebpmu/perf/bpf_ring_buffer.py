"""Reads a BPF ring buffer, as the kernel's Documentation/bpf/ringbuf.rst describes it."""

import mmap
import time
from collections.abc import Iterator
from contextlib import ExitStack

from ebpmu.bpf.objects import Map
from ebpmu.host import uapi
from ebpmu.perf.barriers import load_acquire, store_release

_PATIENCE_SECONDS = 0.01


class RingBuffer:
    def __init__(self, resources: ExitStack, name: str, size: int) -> None:
        self.map, self._size = Map(resources, name, (uapi.BPF_MAP_TYPE_RINGBUF, 0, 0, size)), size
        page, enter = mmap.PAGESIZE, resources.enter_context
        consumer = enter(mmap.mmap(self.map.fd, page))
        # The data are mapped twice in a row, so no record wraps around.
        self._pages = enter(mmap.mmap(self.map.fd, page + 2 * size, prot=mmap.PROT_READ, offset=page))
        self._consumer = enter(memoryview(consumer).cast("Q"))
        self._producer = enter(memoryview(self._pages).cast("Q"))
        self._lengths = enter(memoryview(self._pages).cast("I"))

    def take(self) -> Iterator[bytes]:
        """Yields what has been written so far. It waits for a CPU that is in the middle of a record."""
        position, end, deadline = self._consumer[0], load_acquire(self._producer, 0), None
        while position < end:
            header = mmap.PAGESIZE + position % self._size
            length = load_acquire(self._lengths, header // 4)
            if length & uapi.BPF_RINGBUF_BUSY_BIT:
                deadline = deadline or time.monotonic() + _PATIENCE_SECONDS
                if time.monotonic() > deadline:
                    return
                continue
            start = header + uapi.BPF_RINGBUF_HDR_SZ
            yield self._pages[start : start + length]
            position += uapi.BPF_RINGBUF_HDR_SZ + length + 7 & ~7
            store_release(self._consumer, 0, position)
