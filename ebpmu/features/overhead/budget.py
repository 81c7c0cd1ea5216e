"""Decides from each interval's cost whether the next has waits, and for how much of it to count."""

from ebpmu.features.overhead.meter import Spent

LEAST_SHARE, MOST_SHARE = 0.01, 0.9
SHORTEST_HOLD, LONGEST_HOLD = 10, 640
"""After a limit, the cost has to stay low for so many intervals."""
_LOW = 0.75
_RELAPSE_INTERVALS = 60
# This leaves room for a load that varies.
_AIM = 0.9
# Estimates would save next to nothing where the exporter's own CPU time takes the whole budget.
_LEAST_FOR_SWITCHES = 0.25
# A scrape is a spike in the exporter's CPU time, so that is averaged over a few of them.
_LEAST_AVERAGED_SECONDS, _MOST_AVERAGED_SECONDS = 3.0, 30.0
_DECAY = 0.8


class _Limit:
    """Turns on when the cost is too high, and off when it has stayed low, which takes longer each time."""

    def __init__(self) -> None:
        self.is_on = False
        self._hold, self._low_intervals, self._off_intervals = SHORTEST_HOLD, 0, _RELAPSE_INTERVALS

    def update(self, cost: float, allowed: float) -> None:
        if self.is_on:
            self._low_intervals = self._low_intervals + 1 if cost < _LOW * allowed else 0
            self.is_on = self._low_intervals < self._hold
        elif cost > allowed:
            is_relapse = self._off_intervals < _RELAPSE_INTERVALS
            self._hold = min(2 * self._hold, LONGEST_HOLD) if is_relapse else SHORTEST_HOLD
            self.is_on, self._low_intervals, self._off_intervals = True, 0, 0
        else:
            self._off_intervals += 1


class Budget:
    """Gives up the waits first, and then exact counts. All costs are shares of the machine."""

    def __init__(self, limit: float, wants_waits: bool) -> None:
        self._limit, self._wants_waits = limit, wants_waits
        self._of_waits, self._of_counting = _Limit(), _Limit()
        self._exporter = self._recent_counting = 0.0
        self._averaged_seconds, self._has_loaded_waits = _LEAST_AVERAGED_SECONDS, False
        self.share = 1.0
        """It is the share of the next interval in which to count."""
        self.is_out_of_reach = False

    @property
    def has_waits(self) -> bool:
        return self._wants_waits and not self._of_waits.is_on

    def add(self, spent: Spent, seconds: float, counted_share: float) -> None:
        """Takes an interval of this length, in `counted_share` of which the programs ran."""
        counting, waits = (each / counted_share / spent.capacity for each in (spent.counting, spent.waits))
        had_waits = self.has_waits
        # To load the programs of the waits again must not count as a reason to give them up.
        if not self._has_loaded_waits:
            self._averaged_seconds = min(self._averaged_seconds + seconds, _MOST_AVERAGED_SECONDS)
            weight = min(1.0, seconds / self._averaged_seconds)
            self._exporter += weight * (spent.exporter / spent.capacity - self._exporter)
        if self._wants_waits:
            # Waits need every switch, so they stay off while counting has gaps.
            cost = float("inf") if self._of_counting.is_on else counting + waits + self._exporter
            self._of_waits.update(cost, self._limit)
            if had_waits and not self.has_waits:
                # Most of the exporter's CPU time was for the waits, so its average begins anew.
                self._exporter, self._averaged_seconds = 0.0, _LEAST_AVERAGED_SECONDS
        self._has_loaded_waits = self.has_waits and not had_waits
        allowed = max(self._limit - self._exporter, _LEAST_FOR_SWITCHES * self._limit)
        self._of_counting.update(counting, allowed)
        # Windows can miss the bursts of a load, so one cheap interval does not make the next ones long.
        self._recent_counting = max(counting, _DECAY * self._recent_counting + (1 - _DECAY) * counting)
        if self._of_counting.is_on:
            affordable = _AIM * allowed / self._recent_counting if self._recent_counting else 1.0
            self.share = min(max(affordable, LEAST_SHARE), MOST_SHARE)
        else:
            self.share = 1.0
        self.is_out_of_reach = self._exporter + self.share * counting > self._limit and not self.has_waits
