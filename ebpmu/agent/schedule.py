"""Chooses when the exporter counts and drains, and how it accounts for its own cost."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from ebpmu.agent.pacing import Pacer, can_skip_drains
from ebpmu.counting.collector import Collector
from ebpmu.counting.loop import DrainLoop, Watcher
from ebpmu.counting.plan import Plan
from ebpmu.errors import Error
from ebpmu.exporters.prometheus.exposition import Family
from ebpmu.features.overhead.meter import OverheadMeter
from ebpmu.features.overhead.switch_cost import FEW_ROUNDS, MANY_ROUNDS, SwitchCost, measure_switch_cost
from ebpmu.results.counts import Counts


class Schedule(NamedTuple):
    """By default the exporter counts all the time, drains at every tick and does not know its cost."""

    ticks: Callable[[DrainLoop, float], Iterable[bool]] = lambda loop, seconds: loop
    """It takes the loop and its period, and yields whenever a drain is due."""
    account: Callable[[Counts], Counts] = lambda counts: counts
    """It notes what an interval has cost, and returns its counts as they are to be shown."""
    overhead: Callable[[], Iterable[Family]] = list
    """It gives the metrics of that cost."""
    watchers: Sequence[Watcher] = ()
    freshen: Callable[[], None] | None = None
    """A scrape calls it first, if drains can be left out."""


def switch_cost_for(plan: Plan, max_overhead: float | None) -> tuple[SwitchCost | None, list[str]]:
    """Returns the cost, or else a note on why it is unknown. Only a budget cannot do without it.

    Whatever also keeps us from counting is reported when the collector fails to open.
    """
    try:
        return measure_switch_cost(plan, MANY_ROUNDS if max_overhead else FEW_ROUNDS), []
    except Error as error:
        if max_overhead:
            raise
        return None, [f"the metrics of overhead are left out, since no switch could be timed: {error}"]


def schedule_for(
    collector: Collector,
    cost: SwitchCost | None,
    max_overhead: float | None,
    tell: Callable[[str], None],
    resources: ExitStack,
) -> Schedule:
    schedule = Schedule()
    if cost:
        meter = OverheadMeter(cost, collector.programs, max_overhead)
        schedule = Schedule(account=meter.account, overhead=meter.families)
        if max_overhead:
            from ebpmu.features.overhead.budget import Budget
            from ebpmu.features.overhead.limiter import Limiter

            # A budget decides anew at each tick, so no drain is left out.
            limiter = Limiter(Budget(max_overhead, collector.plan.waits), collector, meter, tell)
            return schedule._replace(ticks=limiter.ticks, account=limiter.account)
    if not can_skip_drains(collector.plan):
        return schedule
    pacer = Pacer(collector, resources)
    return schedule._replace(ticks=pacer.ticks, watchers=[pacer], freshen=pacer.freshen)
