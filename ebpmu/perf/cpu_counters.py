"""Opens the events of a session on each CPU."""

import os
from collections.abc import Iterable
from contextlib import ExitStack

from ebpmu.events.event import Event, why_not_served
from ebpmu.events.perf_metrics import leaders_first
from ebpmu.perf import perf_event
from ebpmu.perf.online_pmus import current_encoding_on
from ebpmu.perf.perf_event import ANY, EventRefusedError, Reading


class CpuCounters:
    """Holds one descriptor for each event and CPU, however many tasks there are."""

    def __init__(self, events: Iterable[Event], cpus: frozenset[int], resources: ExitStack) -> None:
        self.events: list[Event] = []
        """These opened on every CPU that has them. An event's index here is its slot."""
        self.refusals: dict[str, str] = {}
        self._descriptors: dict[int, dict[int, int]] = {cpu: {} for cpu in cpus}
        self._owner = os.getpid()
        self._opener = perf_event.RetryingOpener()
        resources.callback(self._close_all)
        for event in leaders_first(list(events)):
            self.events.append(event)
            try:
                self._open_everywhere(len(self.events) - 1)
            except EventRefusedError as refusal:
                self.refusals[event.name] = str(refusal)
                self.events.pop()
                for opened in self._descriptors.values():
                    if len(self.events) in opened:
                        os.close(opened.pop(len(self.events)))

    @property
    def cpus(self) -> list[int]:
        return sorted(self._descriptors)

    def _open_everywhere(self, slot: int) -> None:
        if not [cpu for cpu in self._descriptors if self._open(slot, cpu)]:
            raise EventRefusedError(why_not_served(self.events[slot].resolved.encodings))

    def _open(self, slot: int, cpu: int) -> bool:
        event, opened = self.events[slot], self._descriptors[cpu]
        is_grouped = event.group is not None
        mates = (fd for other, fd in opened.items() if is_grouped and self.events[other].group == event.group)
        if encoding := current_encoding_on(cpu, event.resolved.encodings):
            opened[slot] = self._opener.open(event, encoding, ANY, cpu, next(mates, ANY))
        return encoding is not None

    def enable(self, cpu: int) -> dict[int, int]:
        """Returns the CPU's descriptors by slot."""
        for descriptor in self._descriptors[cpu].values():
            perf_event.enable(descriptor)
        return self._descriptors[cpu]

    def reopen(self, cpu: int) -> None:
        self.close(cpu)
        self._descriptors[cpu] = {}
        for slot in range(len(self.events)):
            self._open(slot, cpu)

    def read(self, cpu: int) -> dict[int, Reading]:
        return {slot: perf_event.read(descriptor) for slot, descriptor in self._descriptors[cpu].items()}

    def frozen(self, cpu: int) -> bool:
        first = next(iter(self._descriptors[cpu].values()), None)
        return first is not None and perf_event.is_frozen(first)

    def close(self, cpu: int) -> None:
        for descriptor in reversed(self._descriptors.pop(cpu, {}).values()):
            perf_event.close(descriptor, self._owner)

    def _close_all(self) -> None:
        for cpu in list(self._descriptors):
            self.close(cpu)
