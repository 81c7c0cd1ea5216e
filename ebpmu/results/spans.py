"""Spreads the weight of a wait over the steps that it covers."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise

from ebpmu.results.histogram import Histogram
from ebpmu.results.profile import Span, Tick
from ebpmu.results.series import Series, one_row


def add_spans(histogram: Histogram, timeline: Sequence[Tick], spans: Iterable[Span]) -> list[Span]:
    """Returns what lies before the timeline, and drops what lies after it.

    A sample is counted in the last step that gets any of its weight.
    """
    edges = [timeline[0].start_seconds, *(tick.end_seconds for tick in timeline)]

    # Threads that sleep through a whole run then share one series.
    @lru_cache(16)
    def spread(start: float, end: float, samples: int, weight: int) -> tuple[int, int, Series]:
        """Returns the weights before and within the timeline, and the series."""
        first, last = max(bisect_right(edges, start) - 1, 0), bisect_left(edges, end)
        sums = [
            round(weight * min(max((edge - start) / (end - start), 0), 1)) for edge in edges[first : last + 1]
        ]
        rows = [(step, b - a) for step, (a, b) in enumerate(pairwise(sums), first) if b > a]
        series = b"".join(one_row(step, (samples * (step == rows[-1][0]), own)) for step, own in rows)
        return sums[0], sums[-1] - sums[0], series

    earlier = []
    for span in spans:
        event, thread, stack, cut, start, end, samples, weight = span
        before, within, series = spread(start, end, samples, weight)
        if within:
            histogram.add_steps(event, thread, stack, cut, samples, within, series)
        if before:
            earlier.append(Span(*span[:5], min(end, edges[0]), 0 if within else samples, before))
    return earlier
