"""Keeps counters that never fall, in tables of bounded size. Times are seconds on the monotonic clock."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ebpmu.model.counts import CPU_NS, ENABLED_NS, FIRST_READING, Positions, SocketColumn, Usage, add_usage
from ebpmu.results.scaling import count_at, was_missed

Labels = tuple[str, ...]
Values = tuple[int | None, ...]
"""These are CPU nanoseconds and each event's count, which is None until the event has seen the row."""

REMAINDER, OVERFLOW = "[remainder]", "[overflow]"
# Multiplexing hides milliseconds. To make up for a longer gap would put a guess into one scrape as a spike.
_LONGEST_MADE_UP_NS = 1_000_000_000
_SWEEPS_IN_A_LIFE = 10


class Increment(NamedTuple):
    labels: Labels
    usage: Usage
    source: str | int | None = None
    """The row stays while this cgroup, given by its path, or this task exists."""


class SocketSeries(NamedTuple):
    column: SocketColumn
    metric: str
    help: str
    totals: list[tuple[Labels, float]]
    coverage: float
    """It is the least of any socket since the previous drain."""


class Shape(NamedTuple):
    """Gives the name and the label names of one group's metrics."""

    name: str
    task_labels: Labels = ()
    scope_labels: Labels = ()

    def special(self, name: str, scope: Labels = ()) -> Labels:
        """Returns the labels of a row that stands for no single container, cgroup or task."""
        if not self.task_labels:
            return (name,) * len(self.scope_labels)
        return (*[""] * (len(self.task_labels) - 1), name, *(scope or [""] * len(self.scope_labels)))


class _Row:
    __slots__ = ("born", "fresh", "last_added", "last_alive", "missed", "source", "values")

    def __init__(self, born: float, values: Values) -> None:
        self.born = self.last_added = self.last_alive = born
        self.values = values
        self.fresh: Usage | None = None
        """This is not yet in the values. Scaling only when asked costs less, and rests on more time."""
        self.missed: dict[int, int] | None = None
        """By position, it holds the time that an event has missed since it last saw this row."""
        self.source: str | int | None = None

    def add(self, increment: Increment, now: float) -> None:
        self.fresh = add_usage(self.fresh, increment.usage) if self.fresh else increment.usage
        self.last_added = self.last_alive = now
        self.source = increment.source

    def settle(self, events: Sequence[Positions]) -> Values:
        if self.fresh is None:
            return self.values
        usage, self.fresh = self.fresh, None
        if self.missed:
            usage = tuple(field + self.missed.get(at - ENABLED_NS, 0) for at, field in enumerate(usage))
        counts = (usage[CPU_NS], *(count_at(usage, positions) for positions in events))
        self.values = tuple(
            old if new is None else (old or 0) + new for old, new in zip(self.values, counts, strict=True)
        )
        self.missed = {
            at: usage[at + ENABLED_NS]
            for positions in events
            for at in positions
            if at >= FIRST_READING and was_missed(usage, at) and usage[at + ENABLED_NS] <= _LONGEST_MADE_UP_NS
        } or None
        return self.values


class SeriesTable:
    def __init__(self, shape: Shape, events: Sequence[Positions], most_rows: int | None = None) -> None:
        self.shape, self.most_rows, self._events = shape, most_rows, events
        self._blank: Values = (0, *[None] * len(events))
        self._rows: dict[Labels, _Row] = {}
        self._special: dict[Labels, _Row] = {}
        """These are outside the limit, and never expire."""
        self._swept = 0.0

    def __contains__(self, labels: object) -> bool:
        return labels in self._rows

    def has_row(self, labels: Labels) -> bool:
        """Unlike `in`, it is also true of the remainder."""
        return labels in self._rows or labels in self._special

    def admit(self, labels: Labels, now: float) -> Labels:
        """Returns the labels of the row that counts for these, which is the remainder if there is no room."""
        self._row_for(labels, now)
        scope = labels[len(self.shape.task_labels) :]
        return labels if self.has_row(labels) else self.shape.special(REMAINDER, scope)

    def add(self, increments: Iterable[Increment], now: float) -> None:
        newcomers = []
        for increment in increments:
            if row := self._rows.get(increment.labels):
                row.add(increment, now)
            else:
                newcomers.append(increment)
        for increment in sorted(newcomers, key=lambda increment: -increment.usage[CPU_NS]):
            self._row_for(increment.labels, now).add(increment, now)

    def add_overflow(self, usage: Usage, now: float) -> None:
        labels = self.shape.special(OVERFLOW)
        self._special_row(labels, now).add(Increment(labels, usage), now)

    def _row_for(self, labels: Labels, now: float) -> _Row:
        if labels in self._rows:
            return self._rows[labels]
        scope = labels[len(self.shape.task_labels) :]
        # A task can take the name of a special row, and must not double its series.
        if labels in (self.shape.special(REMAINDER, scope), self.shape.special(OVERFLOW)):
            return self._special_row(labels, now)
        if self.most_rows is not None and len(self._rows) >= self.most_rows:
            return self._special_row(self.shape.special(REMAINDER, scope), now)
        return self._rows.setdefault(labels, _Row(now, self._blank))

    def _special_row(self, labels: Labels, now: float) -> _Row:
        return self._special.get(labels) or self._special.setdefault(labels, _Row(now, self._blank))

    def expire(self, now: float, seconds: float, lives: Callable[[str | int], bool]) -> bool:
        """Drops the rows that have been idle for `seconds` and whose source is gone or has another name.

        It looks for them only now and then, and returns whether it has.
        """
        if now - self._swept < seconds / _SWEEPS_IN_A_LIFE:
            return False
        self._swept = now
        of_tasks = slice(len(self.shape.task_labels))
        oldest_first = sorted(self._rows.items(), key=lambda item: item[1].last_added)
        present_names = {row.source: labels[of_tasks] for labels, row in oldest_first}
        for labels, row in oldest_first:
            is_due = now - row.last_alive > seconds and present_names[row.source] == labels[of_tasks]
            if is_due and row.source is not None and lives(row.source):
                row.last_alive = now
        # A new dictionary, since an old one never gives its memory back.
        self._rows = {labels: row for labels, row in self._rows.items() if now - row.last_alive <= seconds}
        return True

    def snapshot(self, zeros: Values, zero_from: float, now: float) -> list[tuple[Labels, Values]]:
        """Returns all rows. Those born since `zero_from` have `zeros`, as they had at birth."""
        counted = (zero if at else None for zero, at in zip(zeros[1:], self._events, strict=True))
        zeros = (zeros[0], *counted)

        def shown(row: _Row) -> Values:
            if row.born < zero_from:
                return row.settle(self._events)
            row.last_alive = now  # it must not expire before its counts have been scraped
            return zeros

        return [(labels, shown(row)) for rows in (self._rows, self._special) for labels, row in rows.items()]
