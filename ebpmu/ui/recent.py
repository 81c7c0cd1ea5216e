"""Keeps the last minutes of a live run in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from itertools import islice
from typing import TYPE_CHECKING

from ebpmu.results.counts import Counts
from ebpmu.ui.past import EXIT_MEMORY_SECONDS, HISTORY_FRAMES, Summary, summary_of

if TYPE_CHECKING:
    from ebpmu.ui.packed_counts import PackedCounts, Sleepers

KEPT_SECONDS, KEPT_BYTES = 600, 4_000_000
# With --waits the sleeping threads take much of top's memory, so that less is left for the past.
_MANY_SLEEPERS, _SHARE_WITH_MANY = 10_000, 0.375
# These are what Python's objects take for a summary, a little rounded up.
_SUMMARY_BYTES, _BYTES_A_NUMBER, _BYTES_AN_EXIT = 800, 40, 16


class RecentIntervals:
    """It is the `Past` of a live run. With `most_bytes` at 0, only the newest interval keeps its counts."""

    def __init__(self, most_bytes: int = KEPT_BYTES) -> None:
        self._most_bytes = most_bytes
        self._kept: deque[tuple[Summary, PackedCounts | None]] = deque()
        self._before: deque[Summary] = deque()
        """The oldest kept interval needs these for the history of its totals, and for recent exits."""
        self._latest: Counts | None = None
        self._asleep: Sleepers = {}
        self._bytes, self._seconds, self._seconds_before = 0, 0.0, 0.0

    def add(self, counts: Counts) -> None:
        summary, packed = summary_of(counts, self._kept[-1][0].position + 1 if self._kept else 0), None
        if self._most_bytes:
            from ebpmu.ui.packed_counts import pack

            asleep = {each.thread: each for each in counts.sleepers}
            packed, self._asleep = pack(counts, asleep, self._asleep), asleep
        self._latest = counts
        self._kept.append((summary, packed))
        self._bytes += _size(summary, packed)
        self._seconds += summary.seconds
        crowding = min(1.0, len(counts.sleepers) / _MANY_SLEEPERS)
        most_bytes = self._most_bytes * (1 - crowding * (1 - _SHARE_WITH_MANY))
        while len(self._kept) > 1 and (
            self._bytes > most_bytes or self._seconds - self._kept[0][0].seconds >= KEPT_SECONDS
        ):
            self._drop_oldest()

    def _drop_oldest(self) -> None:
        summary, packed = self._kept.popleft()
        self._bytes -= _size(summary, packed)
        self._seconds -= summary.seconds
        self._before.append(summary)
        self._seconds_before += summary.seconds
        before = self._before
        while len(before) > HISTORY_FRAMES and self._seconds_before - before[0].seconds > EXIT_MEMORY_SECONDS:
            self._seconds_before -= before.popleft().seconds

    def _newest_first(self) -> Iterator[Summary]:
        return (summary for summary, _ in reversed(self._kept))

    def _index(self, interval: Summary) -> int:
        """Returns where an interval is in `_kept`. It is negative for one that has been dropped."""
        return interval.position - self._kept[0][0].position

    def newest(self) -> Summary | None:
        return next(self._newest_first(), None)

    def neighbour(self, interval: Summary, step: int) -> Summary | None:
        index = self._index(interval) + step
        index = max(index, 0) if step > 0 else index
        return self._kept[index][0] if 0 <= index < len(self._kept) else None

    def at(self, time: datetime) -> Summary | None:
        def distance(each: Summary) -> timedelta:
            return max(time - each.time, each.time - timedelta(seconds=each.seconds) - time)

        return min(self._newest_first(), key=distance, default=None)

    def peak(self, measure: Callable[[Summary], float | None]) -> Summary | None:
        """Returns the latest of the intervals in which `measure` is highest, if it is ever known."""
        known = ((value, each) for each in self._newest_first() if (value := measure(each)) is not None)
        return max(known, key=lambda pair: pair[0], default=(0, None))[1]

    def leading_to(self, interval: Summary) -> Iterator[Summary]:
        yield from islice(self._newest_first(), len(self._kept) - 1 - self._index(interval), None)
        yield from reversed(self._before)

    def counts(self, interval: Summary) -> Counts:
        assert self._latest
        if interval is self.newest():
            return self._latest
        from ebpmu.ui.packed_counts import step_back, unpack

        asleep = self._asleep.copy()
        for summary, packed in reversed(self._kept):
            assert packed
            if summary is interval:
                return unpack(packed, self._latest.schema, asleep)
            step_back(asleep, packed)
        raise LookupError("this interval is no longer kept")


def _size(summary: Summary, packed: "PackedCounts | None") -> int:
    waits = summary.total.waits
    numbers = len(summary.total.usage) + (len(waits.sums) if waits else 0)
    own = _SUMMARY_BYTES + _BYTES_A_NUMBER * numbers + _BYTES_AN_EXIT * len(summary.exited)
    return own + sum(map(len, packed or ()))
