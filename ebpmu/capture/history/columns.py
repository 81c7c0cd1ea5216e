"""Lays out the usages of a stretch, whose captures may have other events, or the same in another order."""

from collections.abc import Callable, Hashable, Set
from operator import itemgetter

from ebpmu.model.counts import FIRST_READING, READING_FIELDS, EventColumn, EventInfo, Usage
from ebpmu.model.waits import RUN_QUEUE_EVENT
from ebpmu.results.row import Layout

_RUN_QUEUE = EventInfo(RUN_QUEUE_EVENT, RUN_QUEUE_EVENT, RUN_QUEUE_EVENT, None, None, "ns")


def identity(column: EventColumn) -> Hashable:
    """Returns a key that is equal where two captures have counted the same event, however it was spelt."""
    shape = tuple(min(position, FIRST_READING) for position in column.positions)
    return column.event.canonical, column.event.counted_as, shape, column.shared_by


class StretchColumns:
    """Has the events of the stretch's first capture, since no other can be in all, and the run queue."""

    def __init__(self, first: Layout, has_run_queue: bool) -> None:
        self._columns, self.width = list[EventColumn](), FIRST_READING
        for column in first.counted:
            self._columns.append(column._replace(positions=tuple(map(self._placed, column.positions))))
        self._width_of_events = self.width
        self._own = [EventColumn(_RUN_QUEUE, (self._placed(FIRST_READING),))] if has_run_queue else []

    def _placed(self, position: int) -> int:
        if position < FIRST_READING:
            return position
        self.width += READING_FIELDS
        return self.width - READING_FIELDS

    def converter(self, layout: Layout) -> Callable[[Usage], Usage]:
        """Returns a function that lays out a capture's usage, followed by its run-queue time, 1 and 0."""
        theirs = {identity(column): column.positions for column in layout.counted}
        indexes = [*range(FIRST_READING), *[-1] * (self._width_of_events - FIRST_READING)]
        for column in self._columns:
            for own, other in zip(column.positions, theirs.get(identity(column), ()), strict=False):
                if own >= FIRST_READING:
                    indexes[own : own + READING_FIELDS] = range(other, other + READING_FIELDS)
        # Equal enabled and running times make the count exact.
        return itemgetter(*indexes, *((-3, -2, -2) if self._own else ()))

    def names(self, layout: Layout) -> dict[str, str]:
        """Gives a capture's events the names that they have in the stretch."""
        own = {identity(column): column.event.name for column in self._columns}
        return {each.event.name: own[identity(each)] for each in layout.counted if identity(each) in own}

    def layout(self, complete: Set[Hashable]) -> Layout:
        """Keeps the events that all the captures have."""
        return Layout([*(each for each in self._columns if identity(each) in complete), *self._own])
