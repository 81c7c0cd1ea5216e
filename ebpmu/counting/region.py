"""Counts for a block of code, in the calling thread and on request in the tasks that it starts."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from typing import Self

from ebpmu.errors import UsageError, as_our_errors
from ebpmu.events.event import Event
from ebpmu.model.counts import FIRST_READING, READING_FIELDS, EventColumn, EventInfo, require_any_available
from ebpmu.perf.groups import arrange, try_on_thread
from ebpmu.perf.probing import resolve_events
from ebpmu.perf.thread_counters import ThreadCounters
from ebpmu.results.metric import partners_among
from ebpmu.results.row import Layout, RowData

_NOT_SCALED = (
    "it is not scaled, so it leaves out both the time on cores that lack it and any that multiplexing took"
)


@lru_cache
def _arranged(events: tuple[Event, ...]) -> list[Event]:
    """Groups the events, once, since trying groups out would disturb the regions around this one."""
    return arrange(list(events), partners_among(event.info() for event in events), try_on_thread)


def _noted_as_unscaled(info: EventInfo) -> EventInfo:
    return replace(info, note="; ".join(filter(None, (info.note, _NOT_SCALED))))


class Region:
    """Counts a block for `measure`. Its results are there once the `with` block has ended."""

    def __init__(self, events: str | Iterable[str] | None, inherit: bool = False) -> None:
        self._inherit = bool(inherit)
        with as_our_errors():
            self._events = _arranged(tuple(resolve_events(events)[0]))
        self._resources: ExitStack | None = None
        self._result: RowData | None = None

    def __enter__(self) -> Self:
        if self._resources is not None:
            raise UsageError("this region is already open; call measure() again to nest or share")
        with as_our_errors(), ExitStack() as resources:
            self._counters = ThreadCounters(self._events, resources, self._inherit)
            self._infos = [event.info(self._counters.refusals[event.name]) for event in self._events]
            require_any_available(self._infos)
            self._result, self._resources = None, resources.pop_all()
        self._start = self._counters.snapshot()
        return self

    def __exit__(self, *_: object) -> None:
        end = self._counters.snapshot()
        if self._resources is not None:
            self._resources.close()
            self._resources = None
        readings = self._counters.between(self._start, end)
        usage, positions = [0] * FIRST_READING, {}
        for name, parts in readings.items():
            positions[name] = tuple(len(usage) + READING_FIELDS * index for index in range(len(parts)))
            usage += chain(*parts)
        unscaled = {name for name, (_, left_out) in readings.items() if left_out.enabled_ns}
        infos = (_noted_as_unscaled(info) if info.name in unscaled else info for info in self._infos)
        layout = Layout(EventColumn(info, positions.get(info.name, ())) for info in infos)
        self._result = RowData(layout, tuple(usage))

    def __repr__(self) -> str:
        return f"Region({self._result.counts if self._result else [event.name for event in self._events]})"

    @property
    def _finished(self) -> RowData:
        if self._result is None:
            raise UsageError("a region has results only after its `with` block")
        return self._result

    @property
    def events(self) -> tuple[EventInfo, ...]:
        return tuple(column.event for column in self._finished.layout.columns)

    @property
    def counts(self) -> dict[str, int | None]:
        """A count is None where nothing was measured, and an estimate where `coverage` is below 1."""
        return self._finished.counts

    @property
    def coverage(self) -> dict[str, float | None]:
        return self._finished.coverage

    @property
    def metrics(self) -> dict[str, float | None]:
        return self._finished.metrics


def measure(*events: str | Iterable[str], inherit: bool = False) -> Region:
    """Counts the calling thread's events in a `with` block. Threads and nested blocks do not mix.

    With `inherit` it adds the threads and processes that the block starts, and theirs, until the block ends.
    """
    names: list[str] = []
    for given in events:
        names += [given] if isinstance(given, str) or not isinstance(given, Iterable) else given
    return Region(names if events else None, inherit)
