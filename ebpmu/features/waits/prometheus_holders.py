"""Chooses the few holders of the CPU that get a series beside the row that they delay.

The choice follows recent delay, so that a new neighbour displaces an old one. It changes reluctantly, since
Prometheus pays for every series that it has ever seen.
"""

from dataclasses import dataclass
from heapq import nlargest
from operator import itemgetter

from ebpmu.exporters.prometheus.series import Labels

MOST_HOLDERS = 4
HALF_LIFE_SECONDS = 30
LEAST_RECENT_NS = 30_000_000
"""A steady delay of a millisecond a second reaches this."""
_MOST_CANDIDATES = 16
_LEAD_TO_DISPLACE = 2


@dataclass(slots=True)
class _Series:
    born: float
    last_alive: float
    total_ns: int
    recent_ns: int


class LargestHolders:
    __slots__ = ("_candidates", "_series")

    def __init__(self) -> None:
        self._series: dict[Labels, _Series] = {}
        self._candidates: dict[Labels, int] = {}
        """It has the recent delay by some of the holders that have no series."""

    def add(self, delays: dict[Labels, int], now: float) -> None:
        """Adds the nanoseconds by holder of one drain."""
        candidates, risen = self._candidates, []
        for holder, ns in delays.items():
            if series := self._series.get(holder):
                series.total_ns += ns
                series.recent_ns += ns
                series.last_alive = now
            else:
                candidates[holder] = recent_ns = candidates.get(holder, 0) + ns
                if recent_ns >= LEAST_RECENT_NS:
                    risen.append((recent_ns, holder))
        for recent_ns, holder in nlargest(MOST_HOLDERS, risen) if risen else ():
            if self._make_room(recent_ns):
                self._series[holder] = _Series(now, now, candidates.pop(holder), recent_ns)
        if len(candidates) > 2 * _MOST_CANDIDATES:
            largest_first = sorted(candidates.items(), key=itemgetter(1), reverse=True)
            self._candidates = dict(largest_first[:_MOST_CANDIDATES])

    def _make_room(self, recent_ns: int) -> bool:
        if len(self._series) == MOST_HOLDERS:
            least = min(self._series, key=lambda holder: self._series[holder].recent_ns)
            if recent_ns > _LEAD_TO_DISPLACE * self._series[least].recent_ns:
                del self._series[least]
        return len(self._series) < MOST_HOLDERS

    def halve(self) -> None:
        """Lets the recent delays fade. Call it once in each half-life."""
        self._candidates = {holder: ns // 2 for holder, ns in self._candidates.items() if ns > 1}
        for series in self._series.values():
            series.recent_ns //= 2

    def expire(self, now: float, seconds: float) -> None:
        self._series = {
            holder: own for holder, own in self._series.items() if now - own.last_alive <= seconds
        }

    def snapshot(self, zero_from: float, now: float) -> list[tuple[Labels, int]]:
        """Returns each series' nanoseconds, or 0 if it was born since `zero_from`."""
        for series in self._series.values():
            if series.born >= zero_from:
                series.last_alive = now  # it must not expire before its time has been scraped
        return [(holder, own.total_ns if own.born < zero_from else 0) for holder, own in self._series.items()]
