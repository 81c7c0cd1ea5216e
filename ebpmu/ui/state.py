"""Holds what the live view shows, apart from how it is drawn."""

import os
import time
from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from enum import Enum, auto
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from ebpmu.exporters.metric_report import metric_reports
from ebpmu.host.processes import command_line, task_stat
from ebpmu.model.counts import Process, ProcessFacts, ThreadUsage
from ebpmu.model.grouping import CGROUP_KEYS, SCOPES, TASK_KEYS, Grouping
from ebpmu.results import columns
from ebpmu.results.columns import BY_ID, BY_NAME, RUN_QUEUE, Column, Quantity, row_name, sorted_rows
from ebpmu.results.counts import Counts, Schema
from ebpmu.results.profile import Profile
from ebpmu.results.row import RowData
from ebpmu.results.row_keys import task_key_of
from ebpmu.ui.past import EXIT_MEMORY_SECONDS, HISTORY_FRAMES, Past, Summary, is_of_waits
from ebpmu.ui.recent import KEPT_BYTES, RecentIntervals
from ebpmu.ui.row_tasks import TaskTest, TaskTests, searched_fields, task_part, tasks_of

if TYPE_CHECKING:
    from ebpmu.features.topdown.report import TopdownReport
    from ebpmu.ui.replay.peak import PeakSearch
    from ebpmu.ui.replay.stored_past import StoredPast

TRACE_SECONDS = 10
WIDENINGS_SECONDS = (0, 5, 15, 60, 300)
"""The hot functions of a replay take in so much on each side of the shown interval."""


class Mode(Enum):
    TABLE = auto()
    FILTER = auto()
    TIME = auto()
    HELP = auto()
    TRACE = auto()


class TraceStatus(NamedTuple):
    """Holds what the trace of a row has so far."""

    target: str
    profile: Profile | None = None
    problem: str | None = None
    is_running: bool = True
    saving: str | None = None
    """It says where the trace was saved, or why it was not."""
    heading: str | None = None
    event: str | None = None
    """These two are given for stored samples."""


def why_no_rows(counts: Counts, by: Grouping) -> str | None:
    """Says why a stored interval cannot be grouped so."""
    if by.task_key in CGROUP_KEYS and counts.schema.why_no_cgroups:
        return counts.schema.why_no_cgroups
    if counts.schema.lacks_scopes_of(by) or by.lacks_scope_in(counts.cpus):
        return f"rows by {by} need tasks that were recorded with --by process,{by.scope}"
    return None


def _stored_arguments(facts: ProcessFacts | None) -> str:
    return " ".join(facts.command_line.arguments) if facts and facts.command_line else ""


class View:
    def __init__(
        self,
        target: str,
        notes: tuple[str, ...],
        schema: Schema,
        sort: str | None,
        kept_bytes: int = KEPT_BYTES,
        replay: "StoredPast | None" = None,
    ) -> None:
        self.recent, self.replay = RecentIntervals(kept_bytes), replay
        self.past: Past = replay or self.recent
        self.shown: Summary | None = None
        self.target, self.notes, self.by = target, notes, schema.by
        self._take_columns(schema)
        self.sort = self._chosen_sort = columns.sort_column(self.columns, sort)
        self.shows_waits, self.has_stored_waits = schema.has_waits, False
        self.search: PeakSearch | None = None
        self.widening = 0
        """It is an index into `WIDENINGS_SECONDS`."""
        self.traced_key: str | None = None
        self.traced_run = ""
        self._opened_runs: list[str] = []
        by_task = (Grouping(key) for key in TASK_KEYS if key not in CGROUP_KEYS or not schema.why_no_cgroups)
        by_scope = (Grouping(scope=level) for level in SCOPES)
        self._groupings = list(dict.fromkeys([*by_task, *by_scope, schema.by]))
        self.reverse = False
        self.mode = Mode.TABLE
        self.filter = self.typed_time = ""
        self.message = ""
        """It answers the last key, and goes with the next."""
        self.shows_arguments = True
        self.opened: list[RowData] = []
        """Each of these rows was opened from the one before, and the members of the last are shown."""
        self.help_line = 0
        self.wants_saving = False
        self.to_trace: RowData | None = None
        """A key sets it, and the screen, which owns the tracer, takes it."""
        self.findings = TraceStatus("")
        self.counts: Counts | None = None
        self.all_rows: list[RowData] = []
        self.rows: list[RowData] = []
        """These are the rows that are shown, in their order."""
        self.cursor = 0
        self.page_rows = 1
        self.summary_lines = 0
        self.paused = False
        self.history: dict[Column, list[float | None]] = {}
        """It has each column's rates, oldest first."""
        self.just_exited: Counter[str] = Counter()
        self._followed: Hashable = None
        self._traced: RowData | None = None
        self._arguments: dict[int, str] = {}

    def _take_columns(self, schema: Schema) -> None:
        self.schema, self.columns = schema, columns.columns_of(schema)
        self._all_columns = self.columns
        self.reports = metric_reports(schema.layout.metrics)
        self.topdown: TopdownReport | None = None
        if "topdown" in schema.layout.metrics:
            from ebpmu.features.topdown.report import REPORT

            self.topdown = REPORT

    @property
    def totalled(self) -> list[Column]:
        kinds = (Quantity.TIME, Quantity.COUNT)
        return [column for column in self.columns if column.kind in kinds or column is RUN_QUEUE]

    @property
    def selected(self) -> RowData | None:
        return self.rows[self.cursor] if self.rows else None

    @property
    def shown_by(self) -> Grouping:
        if not self.opened:
            return self.by
        has_processes = self.by.task_key in CGROUP_KEYS and len(self.opened) == 1
        return self.by._replace(task_key="process" if has_processes else "thread")

    @property
    def can_open(self) -> bool:
        return self.shown_by.task_key not in (None, "thread")

    def add(self, counts: Counts) -> None:
        """Takes in a live interval. While the view is paused, it is kept unseen."""
        self.recent.add(counts)
        self.follow()

    def toggle_pause(self) -> None:
        self.paused = not self.paused
        self.follow()

    def follow(self) -> bool:
        """Shows the newest interval unless the view is paused, and returns whether that is another."""
        if (self.paused and self.shown) or not (newest := self.past.newest()) or newest is self.shown:
            return False
        self.show(newest)
        return True

    def toggle_waits(self) -> None:
        if self.has_stored_waits and self.shown and self.counts:
            self.shows_waits = not self.shows_waits
            # The capture may have gone since, so the counts are not read again.
            self._show(self.shown, replace(self.counts, schema=replace(self.schema, has_waits=True)))
        elif self.replay:
            self.message = "Only a history of `ebpmu export --record` has waits"

    def _take_stored(self, replay: "StoredPast", interval: Summary, counts: Counts) -> Counts:
        """Adapts the view to an interval whose run may have other events, scopes and serial numbers."""
        self.has_stored_waits = counts.schema.has_waits
        schema = replace(counts.schema, has_waits=self.has_stored_waits and self.shows_waits)
        self._take_columns(schema)
        # --profile records cpu-clock beside task-clock, and the two would be the same column.
        clocks = [each for each in self.columns if each.kind == Quantity.TIME and not is_of_waits(each)]
        self.columns = [each for each in self.columns if each not in clocks[1:]]
        by_key = {each.key: each for each in (*self.columns, BY_ID, BY_NAME)}
        by_key |= dict.fromkeys(("cpu", *(each.key for each in clocks)), clocks[0])
        self.sort = by_key.get(self._chosen_sort.key) or columns.sort_column(self.columns, None)
        self.target, self.notes = replay.target(interval), tuple(replay.remarks(interval))
        if reason := why_no_rows(counts, self.by):
            self.notes = (reason, *self.notes)
            self.regroup(Grouping("process"))
        is_other_run = self.shown and self.shown.run != interval.run
        if is_other_run and self.shown_by.task_key in ("process", "thread"):
            self._followed = None
        return replace(counts, schema=schema)

    def show(self, interval: Summary) -> None:
        self._show(interval, self.past.counts(interval))

    def _show(self, interval: Summary, counts: Counts) -> None:
        self.counts = self._take_stored(self.replay, interval, counts) if self.replay else counts
        self.shown, self._arguments = interval, {}
        latest = list(islice(self.past.leading_to(interval), HISTORY_FRAMES))
        self._keep_busiest_tracepoints(latest)
        self.history = {column: [each.rate(column) for each in reversed(latest)] for column in self.totalled}
        names, seconds = dict[int, str](), 0.0
        for each in self.past.leading_to(interval):
            names.update(zip(each.exited, each.exited_names, strict=True))
            if (seconds := seconds + each.seconds) > EXIT_MEMORY_SECONDS:
                break
        self.just_exited = Counter(names.values())
        self.arrange()

    def _keep_busiest_tracepoints(self, latest: list[Summary]) -> None:
        """Of hundreds, it shows the sorted one and those with the most hits lately, in a steady order."""
        every = self.columns if self.replay else self._all_columns
        if listed := columns.listed_columns(every):
            sums = {column: sum(each.rate(column) or 0 for each in latest) for column in listed}
            ranked = sorted(listed, key=lambda column: (column.key != self.sort.key, -sums[column]))
            hidden = set(ranked[columns.MOST_TRACEPOINT_COLUMNS :])
            self.columns = [column for column in every if column not in hidden]

    def arrange(self) -> None:
        self.all_rows = self.rows = []  # so that two frames' rows are never held at once
        self.all_rows = rows = self.counts.rows(str(self.shown_by)) if self.counts else []
        if self.opened and self.counts:
            members = self._members(self.counts)
            rows = [row for row in rows if not row.overflow and task_part(row) in members]
        if wanted := self.filter.strip().casefold():
            rows = [row for row in rows if row.overflow or wanted in self._searched_text(row)]
        # What could not be charged concerns every row, so it must not scroll out of sight.
        self.rows = sorted(sorted_rows(rows, self.sort, self.reverse), key=lambda row: not row.overflow)
        followed = (index for index, row in enumerate(self.rows) if row.key == self._followed)
        self.cursor = 0 if self._followed is None else next(followed, max(0, min(self.cursor, len(rows) - 1)))

    def _members(self, counts: Counts) -> set[int]:
        """Returns the serial numbers of the processes or threads that are in all the opened rows."""
        assert self.shown
        has_sleepers = self.schema.has_waits and not self.schema.whole_machine
        tasks, unknown = (
            [*counts.threads, *(counts.sleepers if has_sleepers else ())],
            Process(None, "", None, False),
        )
        for fits in self._opened_tests(self.shown.run):
            tasks = [task for task in tasks if fits(task, counts.processes.get(task.process, unknown))]
        return set(map(task_key_of(self.shown_by.task_key), tasks))

    def _opened_tests(self, run: str) -> list[TaskTest]:
        rows = zip(self.opened, (self.by.task_key, "process"), self._opened_runs, strict=False)
        return [tasks_of(row, task_key, own == run) for row, task_key, own in rows]

    def shown_tasks(self) -> TaskTests | None:
        """Returns what tells the tasks of the opened and filtered rows, unless the rows are not narrowed."""
        wanted, task_key = self.filter.strip().casefold(), self.shown_by.task_key
        if not task_key or not (wanted or self.opened):
            return None

        def has_text(thread: ThreadUsage, process: Process) -> bool:
            fields = searched_fields(thread, process, task_key)
            words = [*(str(each) for each in fields if each is not None), _stored_arguments(process.facts)]
            return wanted in " ".join(words).casefold()

        def test_for(run: str) -> TaskTest:
            tests = [*self._opened_tests(run), *([has_text] if wanted else [])]
            return lambda thread, process: all(fits(thread, process) for fits in tests)

        return test_for

    def _searched_text(self, row: RowData) -> str:
        fields = (row.pid, row.tid, row.cpu, row.cgroup, row_name(row), self.arguments_of(row))
        return " ".join(str(field) for field in fields if field is not None).casefold()

    def arguments_of(self, row: RowData) -> str:
        """Returns the command line, less a program name that repeats the row's. It is read on demand."""
        if row.pid is None or row.exited or (self.opened and row.tid) or not self.shows_arguments:
            return ""
        if self.replay:  # the id is another process's by now
            self._arguments[row.pid] = _stored_arguments(self.counts.facts_of(row) if self.counts else None)
        elif row.pid not in self._arguments:
            self._arguments[row.pid] = "" if self._is_gone(row) else command_line(row.pid)
        program, _, rest = self._arguments[row.pid].partition(" ")
        return rest if os.path.basename(program) == row.comm else self._arguments[row.pid]

    def _is_gone(self, row: RowData) -> bool:
        """Tells whether the task of a past row has ended since. Its id may be another's by now."""
        if self.replay or not (self.paused and self.shown and (task := row.tid or row.pid)):
            return False
        if not (stat := task_stat(task)):
            return True
        age = time.clock_gettime(time.CLOCK_BOOTTIME) - stat.start_ticks / os.sysconf("SC_CLK_TCK")
        return time.time() - age > self.shown.time.timestamp()

    def move(self, rows: int) -> None:
        """Moves the cursor, which from here on stays with its row unless it is back at the top."""
        self.cursor = max(0, min(self.cursor + rows, len(self.rows) - 1))
        self._followed = self.rows[self.cursor].key if self.cursor else None

    def shift_sort(self, step: int) -> None:
        order = [BY_ID] if self.shown_by.id_fields else []
        order += [*self.columns, BY_NAME]
        self.sort = order[((order.index(self.sort) if self.sort in order else 0) + step) % len(order)]
        self._chosen_sort = self.sort

    def regroup(self, by: Grouping) -> None:
        self.by, self.opened, self._followed = by, [], None

    def shift_group(self, step: int) -> None:
        stored = self.counts if self.replay else None
        known = [each for each in self._groupings if not (stored and why_no_rows(stored, each))]
        # H can have turned a pair into one that is not in the list.
        index = known.index(self.by) if self.by in known else -1
        self.regroup(known[(index + step) % len(known)])

    def toggle_threads(self) -> None:
        level = self.by.scope if self.by.task_key else None
        self.regroup(Grouping("process" if self.shown_by.task_key == "thread" else "thread", level))

    def open_selected(self) -> None:
        if self.can_open and self.shown and (row := self.selected) and not row.overflow:
            self._opened_runs[len(self.opened) :] = [self.shown.run]
            self.opened, self._followed, self.filter = [*self.opened, row], None, ""

    def trace(self) -> None:
        if self.mode == Mode.TABLE and self.shown and (row := self.selected):
            self.traced_key, self.traced_run, self.widening = self.shown_by.task_key, self.shown.run, 0
            self.paused |= bool(self.replay)
            self._traced, self.mode = replace(row, exited=row.exited or self._is_gone(row)), Mode.TRACE
        self.to_trace = self._traced if self.mode == Mode.TRACE else None

    def widen(self, step: int) -> None:
        self.widening = max(0, min(self.widening + step, len(WIDENINGS_SECONDS) - 1))
        self.trace()

    def go_back(self) -> None:
        if self.filter:
            self.filter = ""
        elif self.opened:
            self._followed = self.opened.pop().key
