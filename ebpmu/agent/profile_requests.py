"""Gathers the samples for each request of /debug/pprof/profile, from a drain at its start to one at its end.

Whole intervals would not do: a scraper whose period is a multiple of theirs could miss one in three for good.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from ebpmu.counting.collector import Collector
from ebpmu.exporters.pprof_scrape import Labels, Scrape
from ebpmu.model.counts import Sampling, ThreadUsage
from ebpmu.results.row_keys import container_fields
from ebpmu.sampling.continuous import FREQUENCY, Samples

MOST_REQUESTS = 4
# A drain that is this near serves in place of another. So a scraper's next request begins where its last one
# ended, and no client can have us drain more often.
_NEAR_SECONDS = 0.2


class TooManyRequestsError(Exception):
    pass


class ProfileRequest:
    def __init__(self, scrape: Scrape, seconds: float) -> None:
        self.scrape, self.seconds = scrape, seconds
        self.asked = time.monotonic()
        self.began: float | None = None
        """It is the time of the drain before its first samples, on the monotonic clock."""
        self.is_done = threading.Event()


class ProfileRequests:
    """It is a `Watcher` of the loop, whose thread does all the draining. `drain` has to call `add`."""

    def __init__(self, collector: Collector, sampling: Sequence[Sampling], drain: Callable[[], None]) -> None:
        self._collector, self._drain = collector, drain
        known = {each.name: each for each in collector.schema.events}
        self.events = [known[each.event] for each in sampling if each.reason is None]
        self._lock, self._requests = threading.Lock(), list[ProfileRequest]()
        self.descriptors = [os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)]

    def close(self) -> None:
        with self._lock:
            os.close(self.descriptors.pop())

    @contextmanager
    def gathering(self, scrape: Scrape, seconds: float) -> Iterator[ProfileRequest]:
        """Registers a request, unless there are too many. The caller has to call `wake_if_due` in time."""
        request = ProfileRequest(scrape, seconds)
        with self._lock:
            if len(self._requests) >= MOST_REQUESTS:
                raise TooManyRequestsError
            self._requests.append(request)
        try:
            self._wake()
            yield request
        finally:
            with self._lock:
                self._requests.remove(request)

    def wake_if_due(self, request: ProfileRequest) -> float:
        """Returns the seconds that are left. They also run out if the loop never begins the request."""
        left = (request.began or request.asked) + request.seconds - time.monotonic()
        if left <= 0:
            self._wake()
        return left

    def _wake(self) -> None:
        with self._lock:
            for descriptor in self.descriptors:
                os.eventfd_write(descriptor, 1)

    def _unfinished(self) -> list[ProfileRequest]:
        with self._lock:
            return [each for each in self._requests if not each.is_done.is_set()]

    def on_wake(self, is_readable: bool) -> bool:
        if is_readable:
            os.eventfd_read(self.descriptors[0])
            now, requests = time.monotonic(), self._unfinished()
            is_stale = now > self._collector.drained_ns / 1e9 + _NEAR_SECONDS
            if any(is_stale if each.began is None else each.began + each.seconds <= now for each in requests):
                self._drain()
            for each in requests:
                each.began = each.began or self._collector.drained_ns / 1e9
        return True

    def add(self, samples: Samples) -> None:
        """Takes the samples of the drain that has just been made."""
        drained, labels = self._collector.drained_ns / 1e9, None
        for request in self._unfinished():
            if request.began is None:
                request.began = drained
                continue
            labels = labels or {serial: _labels_of(each) for serial, each in samples.threads.items()}
            request.scrape.add(samples.frames, samples.bins, labels)
            if drained >= request.began + request.seconds - _NEAR_SECONDS:
                start = time.time() - time.monotonic() + request.began
                request.scrape.end(start, drained - request.began, FREQUENCY)
                request.is_done.set()


def _labels_of(thread: ThreadUsage) -> Labels:
    return Labels(*container_fields(thread), thread.comm, thread.pid)
