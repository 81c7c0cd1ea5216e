"""Holds all that happened between two reads, and groups it into rows. `Interval` documents the members."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from operator import attrgetter

from ebpmu.errors import UnavailableError, UsageError
from ebpmu.model.counts import (
    MERGED_MARK,
    SYSTEM_TIME,
    USER_TIME,
    CpuTotals,
    Delays,
    EventInfo,
    Process,
    ProcessFacts,
    ThreadUsage,
    Usage,
    is_tracepoint,
    latest_by_thread,
    sum_usage,
)
from ebpmu.model.grouping import CGROUP_KEYS, Grouping, TopologyScope, grouped
from ebpmu.model.losses import Loss, lacks_waits
from ebpmu.results.plausibility import warnings_about
from ebpmu.results.row import Layout, RowData
from ebpmu.results.row_keys import names_in, row_key, scope_fields
from ebpmu.results.series import Series
from ebpmu.results.waits_by_row import Waited, WaitsByRow


@dataclass(frozen=True)
class Schema:
    """Holds what stays the same through a session."""

    layout: Layout
    empty: Usage
    whole_machine: bool
    by: Grouping
    regroup: bool = True
    why_no_cgroups: str | None = None
    has_waits: bool = False
    has_io_waits: bool = False
    has_quotas: bool = True
    """It is false if the CPU quotas cannot be read, so that throttling looks like any other wait."""
    times_are_of_lives: bool = False
    """An interval that has a user_time holds the whole life of each of its processes."""

    @property
    def events(self) -> tuple[EventInfo, ...]:
        return tuple(column.event for column in self.layout.columns)

    @property
    def all_events(self) -> tuple[EventInfo, ...]:
        """Gives the events of the rows, and then those of whole sockets."""
        return self.events + self.layout.socket_events

    @property
    def has_task_rows(self) -> bool:
        return self.regroup or self.by.task_key in ("process", "thread")

    def lacks_scopes_of(self, by: Grouping) -> bool:
        return bool(by.task_key) and not (self.by if self.by.task_key else Grouping()).has_scopes_of(by)

    def require(self, by: Grouping) -> None:
        if by.task_key in CGROUP_KEYS and self.why_no_cgroups:
            raise UnavailableError(self.why_no_cgroups)
        is_counted = by.task_key == self.by.task_key or {by.task_key, self.by.task_key} == set(CGROUP_KEYS)
        if by.task_key and not is_counted and not self.regroup:
            raise UsageError(f"this session counts by {self.by}; open it without `by`, or with regroup=True")
        if self.lacks_scopes_of(by):
            raise UsageError(f"rows by {by} need a session that was opened with by={str(by)!r}")


@dataclass(frozen=True)
class Counts:
    """Holds the raw sums of one interval, by thread and by CPU."""

    time: datetime
    seconds: float
    lost: Mapping[str, int]
    schema: Schema = field(repr=False)
    threads: list[ThreadUsage] = field(repr=False)
    processes: dict[int, Process] = field(repr=False)
    cpus: dict[TopologyScope, CpuTotals] = field(repr=False)
    cpu_steps: Mapping[TopologyScope, Series] = field(repr=False, default_factory=dict)
    """In a trace it has the three usages of `cpus` in each step, by socket unless the rows need more."""
    missed_switch_ns: int = 0
    """The slices in which the kernel hid a switch were this long, so no more time is in a wrong row."""
    unfiltered_cpu_ns: int = 0
    """If a replay has left out some tasks, it is the CPU time with them, since the losses are of all."""
    unfiltered_threads: Sequence[ThreadUsage] = field(repr=False, default=())
    """It then has all the threads, to name those that held a CPU."""
    delays: Delays = field(repr=False, default_factory=dict)
    sleepers: Sequence[ThreadUsage] = field(repr=False, default=())
    """These threads have not run, and were blocked for `slept_ns`. Their `usage` is ignored."""
    slept_ns: int = 0
    io_waits: Mapping[int, int] = field(repr=False, default_factory=dict)
    """It has the nanoseconds that each thread waited for a disk, if the kernel could be asked."""
    times: Mapping[str, int] | None = field(repr=False, default=None)
    """It has the whole target's tool events, as far as they are known."""

    @property
    def events(self) -> tuple[EventInfo, ...]:
        return self.schema.events

    @property
    def total(self) -> RowData:
        total = self.sum_of("targets", "overflow", *(["others"] if self.schema.whole_machine else []))
        return replace(total, times=self.times) if self.times else total

    @property
    def totals(self) -> dict[str, int | None]:
        return self.total.counts

    @property
    def idle(self) -> RowData | None:
        return self._unscoped("others") if self.schema.whole_machine else None

    @property
    def socket_events(self) -> tuple[EventInfo, ...]:
        return self.schema.layout.socket_events

    @property
    def warnings(self) -> tuple[str, ...]:
        busy, metrics = self.sum_of("targets", "overflow"), self.schema.layout.metrics.values()
        of_metrics = (line for metric in metrics for line in metric.warnings(busy.usage, self.cpus))
        return *warnings_about(busy, self.total), *of_metrics, *self._skipped_hits, *self.merge_notes

    @property
    def _skipped_hits(self) -> list[str]:
        is_short = Loss.SKIPPED_HOOKS in self.lost and any(
            is_tracepoint(each.canonical) for each in self.events
        )
        warning = "the kernel skipped runs of our programs, so counts of tracepoints may be too low"
        return [warning] if is_short else []

    @property
    def merge_notes(self) -> list[str]:
        merged = sum(each.sequence for each in self.threads if not each.tid and each.is_merged)
        note = (
            f"{merged:,} small threads that had ended are merged by name and cgroup, to bound memory; "
            "their rows are marked [merged], and all totals stay exact"
        )
        return [note] if merged and self.schema.has_task_rows else []

    def rows(self, by: str | None = None) -> list[RowData]:
        grouping = self.schema.by if by is None else Grouping.parse(by)
        self.schema.require(grouping)
        task_key, level = grouping
        rows = list(self._task_rows(task_key, level) if task_key else self._scope_rows(level))
        if any(self.sum_of("overflow").usage):
            rows.append(replace(self._unscoped("overflow"), key="overflow", comm="[overflow]", overflow=True))
        return sorted(rows, key=attrgetter("cpu_ns"), reverse=True)

    def facts_of(self, row: RowData) -> ProcessFacts | None:
        """Returns the facts of the process that a row by process or thread belongs to."""
        process = None if row.process is None else self.processes.get(row.process)
        return process.facts if process else None

    def sum_of(self, *parts: str) -> RowData:
        usages = (getattr(totals, part) for totals in self.cpus.values() for part in parts)
        return RowData(self._layout, sum_usage(self.schema.empty, usages))

    @cached_property
    def _layout(self) -> Layout:
        return self.schema.layout.with_losses(self.lost, self.seconds)

    def _unscoped(self, part: str) -> RowData:
        return RowData(self._layout, self.schema.layout.seen_at(None, self.sum_of(part).usage))

    def _waits_by_row(self, by: Grouping) -> WaitsByRow | None:
        if not self.schema.has_waits or not self.schema.by.has_scopes_of(by):
            return None
        # On a whole machine a thread that has slept throughout has no row, and is in no other's.
        sleepers = () if by.task_key == "thread" and self.schema.whole_machine else self.sleepers
        io_waits = self.io_waits if self.schema.has_io_waits else None
        threads = self.unfiltered_threads or self.threads
        times = threads, self.processes, self.delays, sleepers, self.slept_ns, io_waits
        return WaitsByRow(Waited(*times, lacks_waits(self.lost), self.schema.has_quotas), by)

    def _scope_rows(self, level: str | None) -> Iterator[RowData]:
        waits = self._waits_by_row(Grouping(None, level))
        threads = grouped(self.threads if waits else (), row_key(Grouping(None, level)))
        for where, places in grouped(self.cpus, lambda place: scope_fields(place, level)).items():
            usages = (self.cpus[place].targets for place in places)
            usage = self.schema.layout.seen_at(level, sum_usage(self.schema.empty, usages))
            own = waits.of((None, where), threads.get((None, where), [])) if waits else None
            yield RowData(self._layout, usage, where, waits=own, **dict(where))

    def _task_rows(self, task_key: str, level: str | None) -> Iterator[RowData]:
        by = Grouping(task_key, level)
        groups, layout, waits = grouped(self.threads, row_key(by)), self._layout, self._waits_by_row(by)
        latest = latest_by_thread(self.threads) if task_key == "thread" else {}
        # On a whole machine most tasks sleep, and a row for each would cost more than all the rest.
        if waits and not self.schema.whole_machine:
            for key, sleeper in waits.sleepers.items():
                if key not in groups:
                    latest[sleeper.thread] = sleeper
                    groups[key] = [sleeper._replace(usage=self.schema.empty, waits=())]
        for key, threads in groups.items():
            (first, *rest), fields = threads, dict(key[1])
            usage = sum_usage(first.usage, (each.usage for each in rest)) if rest else first.usage
            if waits:
                fields["waits"] = waits.of(key, threads)
            # There can be tens of thousands of threads or processes, and keyword arguments are slow.
            if task_key == "thread":
                last = latest[first.thread]
                comm = MERGED_MARK + last.comm if last.is_merged else last.comm
                ids = (last.pid, last.tid, comm, last.cgroup)
                yield RowData(layout, usage, key, first.process, *ids, exited=last.exited, **fields)
            elif task_key == "process":
                pid, comm, cgroup, exited, facts = self.processes[first.process]
                if self.schema.times_are_of_lives and self.times and USER_TIME in self.times and not level:
                    fields["times"] = _times_of(facts)
                yield RowData(
                    layout, usage, key, first.process, pid, None, comm, cgroup, exited=exited, **fields
                )
            else:
                yield RowData(layout, usage, key, **fields, **names_in(key, task_key))


def _times_of(facts: ProcessFacts | None) -> dict[str, int] | None:
    if not facts or facts.user_ns is None or facts.system_ns is None:
        return None
    return {USER_TIME: facts.user_ns, SYSTEM_TIME: facts.system_ns}
