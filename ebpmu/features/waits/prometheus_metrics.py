"""Turns the waits of a group's rows into Prometheus metrics."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, chain
from typing import NamedTuple

from prometheus_client.utils import floatToGoString

from ebpmu.exporters.prometheus.exposition import Family, family_of, sample_lines
from ebpmu.exporters.prometheus.series import Labels, Shape
from ebpmu.model.waits import BUCKET_ENDS_NS, Cause

# They go from 64 µs to 66 ms, each four times the one before.
_ENDS_NS = tuple(64_000 << 2 * step for step in range(6))
_BUCKETS = (*map(BUCKET_ENDS_NS.index, _ENDS_NS), len(BUCKET_ENDS_NS))
_BOUNDS = (*(floatToGoString(end / 1e9) for end in _ENDS_NS), "+Inf")  # type: ignore[no-untyped-call]
FIXED_SERIES = len(Cause) + 1 + len(_BUCKETS) + 2
"""A row has these: its causes, the delay that it has caused, and its buckets with their sum and count."""


class RowSnapshot(NamedTuple):
    labels: Labels
    causes_ns: dict[Cause, int]
    caused_ns: int
    buckets: Sequence[int]
    ended_ns: int
    holders: list[tuple[Labels, int]]


class WaitsSnapshot(NamedTuple):
    shape: Shape
    rows: list[RowSnapshot]

    def series_count(self) -> int:
        return sum(FIXED_SERIES - len(Cause) + len(row.causes_ns) + len(row.holders) for row in self.rows)

    def families(self) -> Iterator[Family]:
        (group, task_labels, scope_labels), rows = self.shape, self.rows
        names = task_labels + scope_labels
        causes = (
            ((*row.labels, str(cause)), ns / 1e9) for row in rows for cause, ns in row.causes_ns.items()
        )
        help_ = f"Time that threads were runnable and had no CPU, by {group} and cause."
        yield family_of(f"{group}_run_queue_seconds", "counter", help_, (*names, "cause"), causes)

        help_ = f"The lengths of the waits for a CPU that have ended, by {group}."
        metric = f"{group}_run_queue_wait_seconds"
        yield Family(f"ebpmu_{metric}", "histogram", help_, self._histogram_lines(metric, names))

        # One CPU never keeps another waiting.
        if task_labels:
            caused = ((row.labels, row.caused_ns / 1e9) for row in rows)
            help_ = f"Time that other rows waited for a CPU that this {group} held."
            yield family_of(f"{group}_caused_run_queue_seconds", "counter", help_, names, caused)
            pairs = ((row.labels + holder, ns / 1e9) for row in rows for holder, ns in row.holders)
            help_ = f"Time that a {group} waited for a CPU that another held, for its largest holders."
            both = (*names, *(f"holder_{name}" for name in task_labels))
            yield family_of(f"{group}_delayed_by_seconds", "counter", help_, both, pairs)

    def _histogram_lines(self, metric: str, names: Labels) -> Iterator[str]:
        rows = [(row.labels, list(accumulate(row.buckets))) for row in self.rows]
        buckets = (
            ((*labels, bound), through[bucket])
            for labels, through in rows
            for bound, bucket in zip(_BOUNDS, _BUCKETS, strict=True)
        )
        bucket_lines = sample_lines(f"{metric}_bucket", (*names, "le"), buckets)
        counts = sample_lines(f"{metric}_count", names, ((labels, through[-1]) for labels, through in rows))
        sums = sample_lines(f"{metric}_sum", names, ((row.labels, row.ended_ns / 1e9) for row in self.rows))
        # OpenMetrics wants all the lines of a row together.
        return chain.from_iterable(zip(*[bucket_lines] * len(_BOUNDS), counts, sums, strict=True))
