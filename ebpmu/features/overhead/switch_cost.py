"""Measures what our programs add to a context switch, on this machine and with a plan's events.

No constant would do: a read of a counter takes tens of nanoseconds, or microseconds if a hypervisor traps it.
"""

import math
import os
import random
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from ebpmu.counting.collector import Collector
from ebpmu.counting.plan import Plan
from ebpmu.errors import as_our_errors
from ebpmu.features.overhead.median import median_with_interval
from ebpmu.features.overhead.ping_pong import PingPong
from ebpmu.host.machine import Machine
from ebpmu.model.grouping import Grouping
from ebpmu.model.target import Target

FEW_ROUNDS, MANY_ROUNDS = 1, 9
"""A round can take a tenth of a second. A confidence interval needs MANY_ROUNDS."""
_PAIRS, _FEW_BURSTS, _MANY_BURSTS = 15, 3, 40
_MOST_USUAL_CALL_NS, _LEAST_USUAL_WAITS_NS = 400, 500
_MAX_THREADS = 1024


class Estimate(NamedTuple):
    """Holds a median and its 95% confidence interval, in nanoseconds."""

    ns: float
    low_ns: float
    high_ns: float

    @classmethod
    def of(cls, rounds: Sequence[float]) -> "Estimate":
        # No program makes a switch cheaper.
        return cls(*(max(0.0, ns) for ns in median_with_interval(rounds)))

    def plus(self, other: "Estimate") -> "Estimate":
        """Adds the bounds too, which errs on the wide side."""
        return Estimate(*map(sum, zip(self, other, strict=True)))


class SwitchCost(NamedTuple):
    with_read: Estimate
    without_read: Estimate
    waits: Estimate | None
    """The programs of the waits add this to either kind of switch, with its wake-up."""
    events: tuple[str, ...]
    """These were counted."""


def measure_switch_cost(plan: Plan, rounds: int) -> SwitchCost:
    """Call it while no collector is open, or the two would share the PMU's counters."""
    # In a thread of its own, so that the caller and its later children keep their CPUs and their policy.
    with as_our_errors(), ThreadPoolExecutor(1) as thread:
        return thread.submit(_measure, plan, rounds).result()


def _measure(plan: Plan, rounds: int) -> SwitchCost:
    counted = plan.cpus & Machine().online_cpus()
    cpu = random.choice(sorted(counted & os.sched_getaffinity(0) or os.sched_getaffinity(0)))
    os.sched_setaffinity(0, {cpu})
    # Otherwise a wake-up preempts in some bursts and not in others, which changes their cost more than we do.
    # SCHED_IDLE does not preempt either, and to leave it takes a privilege.
    if os.sched_getscheduler(0) != os.SCHED_IDLE:
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    # By process, a switch to a thread of our own needs no read, and one to another process does.
    plan = plan._replace(
        target=Target(),
        by=Grouping("process"),
        regroup=False,
        names_tasks=False,
        max_threads=_MAX_THREADS,
        cpus=plan.cpus | {cpu},
    )
    with ExitStack() as resources:
        collector = resources.enter_context(Collector(plan._replace(waits=False)))
        programs, waits = collector.programs, None
        if plan.waits:
            from ebpmu.features.waits.programs import WaitPrograms

            waits = WaitPrograms(plan, programs, resources).links
        process, thread = PingPong(True, resources), PingPong(False, resources)
        stop, with_read, without_read = partial(programs.pause, detaches=False), [], []
        of_calls, of_waits = list[float](), list[float]()
        while len(of_calls) < rounds or _needs_another_round(of_calls, of_waits):
            programs.resume()
            if waits:
                waits.open()
                of_waits.append(_saved_ns(process, waits.close, _MANY_BURSTS))
            # The programs' work can be turned off and on at once, so it is timed often.
            for _ in range(math.ceil(_PAIRS / rounds)):
                programs.resume()
                with_read.append(_saved_ns(process, stop, _FEW_BURSTS))
                programs.resume()
                without_read.append(_saved_ns(thread, stop, _FEW_BURSTS))
            # The tracepoint's call ends only with detaching, after which the next round has to wait.
            of_calls.append(_saved_ns(thread, programs.pause, _MANY_BURSTS))
        events = tuple(event.name for event in collector.schema.events if event.available)
    call = Estimate.of(of_calls)
    return SwitchCost(
        call.plus(Estimate.of(with_read)),
        call.plus(Estimate.of(without_read)),
        Estimate.of(of_waits) if waits else None,
        events,
    )


def _needs_another_round(of_calls: list[float], of_waits: list[float]) -> bool:
    """Asks for three rounds after an unusual first one, which a jump in the machine's speed can cause."""
    is_usual = 0 < of_calls[0] < _MOST_USUAL_CALL_NS and (not of_waits or of_waits[0] > _LEAST_USUAL_WAITS_NS)
    return len(of_calls) < 3 and not is_usual


def _saved_ns(partner: PingPong, turn_off: Callable[[], None], bursts: int) -> float:
    """Returns how much `turn_off` takes off a switch. Both timings are close together, as speed drifts."""
    before_ns = partner.switch_ns(bursts)
    turn_off()
    return before_ns - partner.switch_ns(bursts)
