"""Tells how far sample weights can be trusted, and where they contradict the exact counts."""

from math import inf, sqrt
from typing import NamedTuple

from ebpmu.analysis.hotspots import bins_of, weight_of
from ebpmu.analysis.switches import is_wait
from ebpmu.model.counts import Process, sum_usage
from ebpmu.model.grouping import grouped
from ebpmu.results.profile import Bin, Profile
from ebpmu.results.scaling import count_at, coverage_at

# Hundreds of functions or processes are judged at once, so three would raise false alarms.
DEVIATIONS = 4
_LEAST_GAP = 0.05
_LEAST_SHARE = 0.01
WAIT_FREQUENCY = 99
# Counts and samples begin and end a little apart, and a task becomes a target in the middle of a wait.
_UNSEEN_WAITS_NS = 5_000_000


class Disagreement(NamedTuple):
    process: Process
    weight: int
    count_: int
    is_exact: bool


def typical_period(bins: list[Bin]) -> float:
    """Returns the mean period, weighted by events, since sampling by frequency begins with tiny periods."""
    return sum(bin_.weight**2 / bin_.samples for bin_ in bins if bin_.samples) / (weight_of(bins) or 1)


def waits_add_up(weight_ns: int, count_ns: int) -> bool:
    return abs(weight_ns - count_ns) <= max(_LEAST_GAP * count_ns, _UNSEEN_WAITS_NS)


def longest_period(profile: Profile, event: str) -> float:
    """Returns the most that one sample can stand for. A longer wait is always recorded, and so is exact."""
    if not is_wait(profile, event):
        return inf
    # Waits are passed over only while a CPU takes about this many samples a second.
    return max(
        _UNSEEN_WAITS_NS, weight_of(bins_of(profile, event)) / (WAIT_FREQUENCY * profile.counts.seconds or 1)
    )


def disagreements(profile: Profile, event: str) -> list[Disagreement]:
    """Returns the processes whose weight is further from their count than noise explains, worst first."""
    counts, bins = profile.counts, bins_of(profile, event)
    if not bins or (profile.selection and profile.selection.code):
        return []
    positions = next(at for each, at, _ in counts.schema.layout.columns if each.name == event)
    process_of = {each.thread: each.process for each in counts.threads}
    own_bins = grouped(bins, lambda bin_: process_of.get(bin_.thread))

    period, total = typical_period(bins), weight_of(bins)
    if is_wait(profile, event):  # the light samples of a burst make the mean too low
        period = longest_period(profile, event)
    found = []
    for process, threads in grouped(counts.threads, lambda each: each.process).items():
        usage = sum_usage(counts.schema.empty, (each.usage for each in threads))
        own = own_bins.get(process, [])
        count, weight = count_at(usage, positions), weight_of(own)
        if count is None:
            continue
        larger = max(count, weight)
        noise = DEVIATIONS * sqrt(larger * max(period, typical_period(own)))
        if abs(weight - count) > max(noise, _LEAST_GAP * larger, _LEAST_SHARE * total):
            is_exact = coverage_at(usage, positions) == 1.0
            found.append(Disagreement(counts.processes[process], weight, count, is_exact))
    return sorted(found, key=lambda each: -abs(each.weight - each.count_))
