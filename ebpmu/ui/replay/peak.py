"""Searches a replay for the peak of a column, a little at a time, so that the keys stay alive."""

import time
from collections.abc import Iterator
from datetime import datetime
from itertools import chain, takewhile, zip_longest

from ebpmu.capture.history.index import Entry
from ebpmu.results.columns import BLOCKED, RUN_QUEUE, WAIT_COLUMNS, Column
from ebpmu.results.recorded import stretch_text
from ebpmu.results.row import RowData
from ebpmu.results.waits import RowWaits
from ebpmu.ui.past import Summary
from ebpmu.ui.replay.store import Run
from ebpmu.ui.replay.stored_past import StoredPast, entry_of, is_too_short
from ebpmu.ui.row_tasks import TaskTest, TaskTests


class PeakSearch:
    """Goes by the stored totals where it can. Otherwise it unpacks intervals, from the shown one outwards."""

    def __init__(self, past: StoredPast, shown: Summary, column: Column, rows: TaskTests | None) -> None:
        self._past, self._column, self._rows = past, column, rows
        self._whose = "these rows'" if rows or past.tasks else "the total"
        self.best: Entry | None = None
        self._highest: float | None = None
        self._covered: tuple[datetime, datetime] | None = None
        self.is_done = False
        # The stored totals lack the threads that slept throughout.
        needs_rows = rows or past.tasks or column is BLOCKED
        self._rates = self._of_rows(entry_of(shown)) if needs_rows else self._of_heads()

    def advance(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for entry, rate in self._rates:
            start, end = self._covered or (entry.start, entry.end)
            self._covered = min(start, entry.start), max(end, entry.end)
            if rate is not None and (not self.best or (rate, *entry[:2]) > (self._highest, *self.best[:2])):
                self.best, self._highest = entry, rate
            if time.monotonic() > deadline:
                return
        self.is_done = True

    @property
    def has_peak(self) -> bool:
        return bool(self._highest)

    @property
    def progress(self) -> str:
        return f"Searching {self._stretch()}; any key stops"

    @property
    def outcome(self) -> str:
        if self.has_peak:
            return f"Peak of {self._whose} {self._column.title} in {self._stretch()}"
        value = "0" if self.best else "n/a"
        return f"{self._whose.capitalize()} {self._column.title} is {value} in {self._stretch()}"

    def _stretch(self) -> str:
        if not self._covered or (self.is_done and not self._past.stretch):
            return "all that is stored"
        return stretch_text(*self._covered)

    def _of_heads(self) -> Iterator[tuple[Entry, float | None]]:
        store, previous = self._past.store, None
        run: Run | None = None
        for entry in self._past.entries():
            # The events change only with the run, so that most captures need not be read whole.
            if not (run and previous) or (not entry.position and store.gap(previous, entry)):
                run = store.run(entry)
                columns = self._past.columns_of(run.schema) if run else {}
            previous, head = entry, entry.head
            if run and not is_too_short(entry, run):
                waits = RowWaits(head.waits, has_quotas=run.schema.has_quotas)
                total = RowData(run.schema.layout, head.usage, waits=waits)
                yield entry, Summary(0, head.time, head.seconds, total, 0, (), (), columns).rate(self._column)

    def _of_rows(self, shown: Entry) -> Iterator[tuple[Entry, float | None]]:
        past, tests = self._past, dict[str, TaskTest]()
        needs_waits = self._column in WAIT_COLUMNS and self._column is not RUN_QUEUE
        for entry in past.entries() if past.stretch else self._outwards(shown):
            if (run := past.store.run(entry)) and not is_too_short(entry, run):
                if self._rows and run.name not in tests:
                    tests = dict(list(tests.items())[-1:]) | {run.name: self._rows(run.name)}
                found = (past.summary_with_waits if needs_waits else past.summary)(entry, tests.get(run.name))
                yield entry, found and found.rate(self._column)

    def _outwards(self, shown: Entry) -> Iterator[Entry]:
        def beyond(entry: Entry, step: int) -> Iterator[Entry]:
            while other := self._past.store.neighbour(entry, step):
                yield (entry := other)

        last = self._past.store.last()  # or a quick recorder would keep the search going
        later = takewhile(lambda each: each[:2] <= last[:2], beyond(shown, 1))
        return filter(None, chain([shown], chain.from_iterable(zip_longest(beyond(shown, -1), later))))
