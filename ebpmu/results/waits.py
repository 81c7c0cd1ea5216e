"""Works out what a row shows of its waits: their causes, whom they are blamed on, and their percentiles."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from ebpmu.model import waits
from ebpmu.model.waits import BUCKET_ENDS_NS, Cause, WaitSums


class Holder(NamedTuple):
    """Names a row whose tasks held a CPU. If they are no target, no such row is shown."""

    key: Hashable
    names: Mapping[str, Any]
    """These are the fields that identify a row of this grouping."""


class Delay(NamedTuple):
    """Says how long one row's tasks held a CPU that another row's tasks were waiting for."""

    holder: Holder | None
    """It is None where rows are CPUs, cores or sockets."""
    cause: Cause
    ns: int


class RowWaits(NamedTuple):
    sums: WaitSums
    delays: Sequence[Delay] = ()
    """They are those of other rows, the largest first. A holder comes once for each cause."""
    same_row_ns: int = 0
    """With OWN_NS, it is the time that the row waited for itself."""
    io_ns: int | None = None
    is_io_complete: bool = True
    has_losses: bool = False
    has_quotas: bool = True

    @property
    def run_queue_ns(self) -> int:
        return self.sums[waits.RUN_QUEUE_NS]

    @property
    def blocked_ns(self) -> int:
        return self.sums[waits.BLOCKED_NS]

    @property
    def throttled_ns(self) -> int | None:
        return self.sums[waits.THROTTLED_NS] if self.has_quotas else None

    @property
    def buckets(self) -> Sequence[int]:
        return self.sums[waits.FIRST_BUCKET :]

    @property
    def causes(self) -> dict[Cause, int]:
        """Divides all of the run-queue time."""
        causes = dict.fromkeys(Cause, 0)
        causes[Cause.SELF] = self.sums[waits.OWN_NS] + self.same_row_ns
        causes[Cause.THROTTLED], causes[Cause.IDLE] = self.sums[waits.THROTTLED_NS], self.sums[waits.IDLE_NS]
        for delay in self.delays:
            causes[delay.cause] += delay.ns
        causes[Cause.UNKNOWN] += max(0, self.run_queue_ns - sum(causes.values()))
        return causes

    @property
    def holders(self) -> list[tuple[Holder, int]]:
        """Gives each row that held the CPU with its time, the largest first."""
        found: dict[object, tuple[Holder, int]] = {}
        for holder, _, ns in self.delays:
            if holder:
                found[holder.key] = holder, ns + found.get(holder.key, (holder, 0))[1]
        return sorted(found.values(), key=lambda pair: -pair[1])

    def percentile_ns(self, percent: float) -> int | None:
        """Estimates a percentile of the waits that have ended, as if each bucket were evenly filled."""
        buckets = self.buckets
        if not (count := sum(buckets)):
            return None
        rank = count * percent / 100
        index, through = next(pair for pair in enumerate(accumulate(buckets)) if pair[1] >= rank)
        start = BUCKET_ENDS_NS[index - 1] if index else 0
        end = BUCKET_ENDS_NS[min(index, len(BUCKET_ENDS_NS) - 1)]
        estimate = end - (end - start) * (through - rank) / buckets[index]
        # No wait is longer than all of them together, which makes the only one exact.
        return self.sums[waits.ENDED_NS] if count == 1 else min(round(estimate), self.sums[waits.ENDED_NS])
