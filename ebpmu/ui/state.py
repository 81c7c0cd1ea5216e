"""Holds what the live view shows, apart from how it is drawn."""

import os
import time
from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from enum import Enum, auto
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple, cast

from ebpmu.exporters.metric_report import metric_reports
from ebpmu.host.processes import command_line, task_stat
from ebpmu.model.grouping import CGROUP_KEYS, SCOPES, TASK_KEYS, Grouping
from ebpmu.results import columns
from ebpmu.results.columns import BY_ID, BY_NAME, RUN_QUEUE, Column, Quantity, row_name, sorted_rows
from ebpmu.results.counts import Counts, Schema
from ebpmu.results.profile import Profile
from ebpmu.results.row import RowData
from ebpmu.results.row_keys import task_key_of
from ebpmu.ui.past import EXIT_MEMORY_SECONDS, HISTORY_FRAMES, Past, Summary
from ebpmu.ui.recent import KEPT_BYTES, RecentIntervals

if TYPE_CHECKING:
    from ebpmu.features.topdown.report import TopdownReport

TRACE_SECONDS = 10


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


def _task_part(row: RowData) -> Hashable:
    """Returns the key of a row of tasks without its CPU, core or socket."""
    return cast("tuple[Hashable, Hashable]", row.key)[0]


class View:
    def __init__(
        self,
        target: str,
        notes: tuple[str, ...],
        schema: Schema,
        sort: str | None,
        kept_bytes: int = KEPT_BYTES,
    ) -> None:
        self._recent = RecentIntervals(kept_bytes)
        self.past: Past = self._recent
        self.shown: Summary | None = None
        self.target, self.notes, self.schema, self.by = target, notes, schema, schema.by
        self.columns, self.reports = columns.columns_of(schema), metric_reports(schema.layout.metrics)
        self.topdown: TopdownReport | None = None
        if "topdown" in schema.layout.metrics:
            from ebpmu.features.topdown.report import REPORT

            self.topdown = REPORT
        self.sort = columns.sort_column(self.columns, sort)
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
        self._recent.add(counts)
        self._follow()

    def toggle_pause(self) -> None:
        self.paused = not self.paused
        self._follow()

    def _follow(self) -> None:
        if not (self.paused and self.shown) and (newest := self.past.newest()):
            self.show(newest)

    def show(self, interval: Summary) -> None:
        self.shown, self.counts, self._arguments = interval, self.past.counts(interval), {}
        latest = list(islice(self.past.leading_to(interval), HISTORY_FRAMES))
        self.history = {column: [each.rate(column) for each in reversed(latest)] for column in self.totalled}
        names, seconds = dict[int, str](), 0.0
        for each in self.past.leading_to(interval):
            names.update(zip(each.exited, each.exited_names, strict=True))
            if (seconds := seconds + each.seconds) > EXIT_MEMORY_SECONDS:
                break
        self.just_exited = Counter(names.values())
        self.arrange()

    def arrange(self) -> None:
        self.all_rows = self.rows = []  # so that two frames' rows are never held at once
        self.all_rows = rows = self.counts.rows(str(self.shown_by)) if self.counts else []
        if self.opened and self.counts:
            members = self._members(self.counts)
            rows = [row for row in rows if not row.overflow and _task_part(row) in members]
        if wanted := self.filter.strip().casefold():
            rows = [row for row in rows if row.overflow or wanted in self._searched_text(row)]
        # What could not be charged concerns every row, so it must not scroll out of sight.
        self.rows = sorted(sorted_rows(rows, self.sort, self.reverse), key=lambda row: not row.overflow)
        followed = (index for index, row in enumerate(self.rows) if row.key == self._followed)
        self.cursor = 0 if self._followed is None else next(followed, max(0, min(self.cursor, len(rows) - 1)))

    def _members(self, counts: Counts) -> set[int]:
        """Returns the serial numbers of the processes or threads that are in all the opened rows."""
        tasks = [*counts.threads, *(() if self.schema.whole_machine else counts.sleepers)]
        for task_key, row in zip((self.by.task_key, "process"), self.opened, strict=False):
            key_of, wanted = task_key_of(task_key), _task_part(row)
            tasks = [task for task in tasks if key_of(task) == wanted]
        return set(map(task_key_of(self.shown_by.task_key), tasks))

    def _searched_text(self, row: RowData) -> str:
        fields = (row.pid, row.tid, row.cpu, row.cgroup, row_name(row), self.arguments_of(row))
        return " ".join(str(field) for field in fields if field is not None).casefold()

    def arguments_of(self, row: RowData) -> str:
        """Returns the command line, less a program name that repeats the row's. It is read on demand."""
        if row.pid is None or row.exited or (self.opened and row.tid) or not self.shows_arguments:
            return ""
        if row.pid not in self._arguments:
            self._arguments[row.pid] = "" if self._is_gone(row) else command_line(row.pid)
        program, _, rest = self._arguments[row.pid].partition(" ")
        return rest if os.path.basename(program) == row.comm else self._arguments[row.pid]

    def _is_gone(self, row: RowData) -> bool:
        """Tells whether the task of a past row has ended since. Its id may be another's by now."""
        if not (self.paused and self.shown and (task := row.tid or row.pid)):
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

    def regroup(self, by: Grouping) -> None:
        self.by, self.opened, self._followed = by, [], None

    def shift_group(self, step: int) -> None:
        # H can have turned a pair into one that is not in the list.
        index = self._groupings.index(self.by) if self.by in self._groupings else -1
        self.regroup(self._groupings[(index + step) % len(self._groupings)])

    def toggle_threads(self) -> None:
        level = self.by.scope if self.by.task_key else None
        self.regroup(Grouping("process" if self.shown_by.task_key == "thread" else "thread", level))

    def open_selected(self) -> None:
        if self.can_open and (row := self.selected) and not row.overflow:
            self.opened, self._followed, self.filter = [*self.opened, row], None, ""

    def trace(self) -> None:
        if self.mode == Mode.TABLE and (row := self.selected):
            self._traced, self.mode = replace(row, exited=row.exited or self._is_gone(row)), Mode.TRACE
        self.to_trace = self._traced if self.mode == Mode.TRACE else None

    def go_back(self) -> None:
        if self.filter:
            self.filter = ""
        elif self.opened:
            self._followed = self.opened.pop().key
