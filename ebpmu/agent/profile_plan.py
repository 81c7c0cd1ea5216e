"""Chooses the events that `--profile` samples, and has them counted too, as a trace does."""

from dataclasses import replace
from typing import NamedTuple

from ebpmu.counting.plan import Plan
from ebpmu.errors import UsageError, as_our_errors
from ebpmu.events.event import Event
from ebpmu.perf.probing import resolve_events
from ebpmu.sampling.sampled_events import SAMPLING

CLOCK, MISSES = "cpu-clock", "LLC_MISSES"


class ProfilePlan(NamedTuple):
    counting: Plan
    sampled: list[Event]
    unexported: frozenset[str]
    """These events are counted only because they are sampled."""


def profile_plan(plan: Plan, names: str | None) -> ProfilePlan:
    """An event that the plan already counts keeps its name there, and takes no second counter."""
    with as_our_errors():
        events, _ = resolve_events(f"{CLOCK},{MISSES}" if names is None else names, SAMPLING)
        if names is None:
            events = [event for event in events if event.name == CLOCK or not SAMPLING.why_not(event)]
    counted = {event.name: event.info().canonical for event in plan.events}
    sampled: dict[str, Event] = {}
    for event in events:
        same = (name for name, canonical in counted.items() if canonical == event.info().canonical)
        if (name := next(same, None)) is None and event.name in counted:
            raise UsageError(f"-e and --profile name two different events {event.name!r}; change one name=")
        sampled.setdefault(name or event.name, replace(event, name=name or event.name, group=None))
    added = [event for name, event in sampled.items() if name not in counted]
    counting = plan._replace(events=[*plan.events, *added])
    return ProfilePlan(counting, list(sampled.values()), frozenset(event.name for event in added))
