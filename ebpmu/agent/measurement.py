"""Gives the exporter its intervals."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Protocol

from ebpmu.counting.collector import Collector
from ebpmu.counting.loop import Watcher
from ebpmu.counting.plan import Plan
from ebpmu.host.facts import machine_facts
from ebpmu.host.machine import Machine
from ebpmu.model.counts import unavailable_lines
from ebpmu.results.counts import Counts
from ebpmu.results.profile import Profile


class Measurement(Protocol):
    collector: Collector
    watchers: Sequence[Watcher]
    notes: Sequence[str]
    """They are for a person to see at the start."""

    def take(self) -> Profile:
        """Drains, and returns all that has happened since the last call."""

    def exported(self, counts: Counts) -> Counts:
        """Returns an interval's counts with only the events that the metrics have."""


class Counting:
    """It is the `Measurement` that takes no samples."""

    def __init__(self, plan: Plan, label: str, is_recorded: bool, resources: ExitStack) -> None:
        self.collector = resources.enter_context(Collector(plan))
        self.watchers: Sequence[Watcher] = ()
        self.notes: Sequence[str] = self.collector.notes
        self._label, self._machine = label, machine_facts(Machine()) if is_recorded else {}
        self._notes = [*self.collector.notes, *unavailable_lines(self.collector.schema.events)]

    def take(self) -> Profile:
        return Profile(self._label, self._machine, self.collector.read(), (), notes=self._notes)

    def exported(self, counts: Counts) -> Counts:
        return counts
