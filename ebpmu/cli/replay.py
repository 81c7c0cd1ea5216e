"""Runs `top --replay`, which reads files only."""

import argparse
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice

from ebpmu.analysis.filters.tasks import KINDS
from ebpmu.analysis.filters.time_range import TimeRange
from ebpmu.capture.history.index import Entry
from ebpmu.cli.filter_options import name_list
from ebpmu.cli.options import command_of
from ebpmu.cli.output import STDIN, STDOUT, Output, can_draw_screen, tell, write_all
from ebpmu.cli.signals import signals
from ebpmu.cli.sources import is_history
from ebpmu.errors import UsageError
from ebpmu.exporters.json import gap_fields, interval_document, json_line
from ebpmu.host.polling import wait_readable
from ebpmu.model.grouping import Grouping
from ebpmu.results.columns import WAIT_COLUMNS, columns_of, is_wait_column, sort_column, sorted_rows
from ebpmu.results.counts import Counts
from ebpmu.ui import seeking
from ebpmu.ui.drawing import plain_frame
from ebpmu.ui.live import SCREEN_SIGNALS, LiveScreen
from ebpmu.ui.past import Summary
from ebpmu.ui.replay.row_samples import RowSamples
from ebpmu.ui.replay.store import HistoryStore, Store
from ebpmu.ui.replay.stored_past import StoredPast
from ebpmu.ui.state import View, why_no_rows

_LOOK_SECONDS = 0.5
_AS_RECORDED = "it shows the events that were recorded, and --sort chooses among them"
_NOT_FOR_REPLAY = {
    "events": ("-e", _AS_RECORDED),
    "event_files": ("--event-files", _AS_RECORDED),
    "topdown": ("--topdown", "top-down shares appear by themselves if their events were recorded"),
    "sockets": ("--sockets", "a history has no events of whole sockets"),
    "interval": ("-i", "the intervals are those that were recorded, and `ebpmu report --time` sums several"),
    "user": ("-u", "users are not recorded; filter with -p, --comm or --cgroup"),
    "cpu": ("-C", "tasks are not kept by CPU; --by cpu shows each CPU's totals"),
    "all_cpus": ("-a", "without a filter it shows all that was recorded"),
    "no_inherit": ("--no-inherit", "-p takes in no descendants there anyway"),
    "as_root": ("--as-root", "it runs no COMMAND"),
    "max_threads": ("--max-threads", "it counts nothing"),
}


def replay(options: argparse.Namespace, by: Grouping) -> int:
    _refuse_measuring(options)
    tasks = {kind: _choices(kind, given) for kind in KINDS if (given := getattr(options, kind)) is not None}
    wanted = None if options.time is None else TimeRange.parse(options.time)
    store = _open(options.replay)
    if options.sort and is_wait_column(options.sort) and not isinstance(store, HistoryStore):
        raise UsageError(
            f"cannot sort by {options.sort!r}, since a trace's steps have no waits; "
            "leave out --sort, or replay a history of `ebpmu export --record`"
        )
    past = StoredPast(store, tasks, wanted and store.stretch(wanted))
    note = past.stretch and past.stretch.note
    if os.isatty(STDIN) and can_draw_screen() and not (options.json or options.batch):
        if options.frames:
            raise UsageError("-n counts printed frames; add -b or --json")
        next(past.entries())  # which refuses a stretch that has none
        view = _view(options, by, past, past.opening())
        view.message = note or ""
        _browse(view, past)
        return 0
    with Output() as output:
        texts = _documents(options, by, past) if options.json else _frames(options, by, past, output.width)
        for text in islice(texts, options.frames):
            output.write(text)
    for line in filter(None, (note, *store.notes)):
        tell(line)
    return 0


def _refuse_measuring(options: argparse.Namespace) -> None:
    if command := command_of(options):
        raise UsageError(
            f"--replay takes one folder or capture and runs no COMMAND, but {command[0]!r} follows it; "
            "`ebpmu export --record FOLDER -- COMMAND` records one"
        )
    for name, (flag, reason) in _NOT_FOR_REPLAY.items():
        if getattr(options, name) not in (None, False):
            raise UsageError(f"{flag} does not apply to --replay: {reason}")


def _choices(kind: str, given: str | list[int]) -> list[str]:
    try:
        return name_list(given) if isinstance(given, str) else list(map(str, given))
    except argparse.ArgumentTypeError as error:
        raise UsageError(f"--{kind}: {error}") from None


def _open(path: str) -> Store:
    if is_history(path):
        return HistoryStore(path)
    from ebpmu.ui.replay.trace_store import TraceStore

    return TraceStore(path)


def _view(options: argparse.Namespace, by: Grouping, past: StoredPast, first: Summary | None) -> View:
    if not first:
        raise UsageError("; ".join(["no interval can be read", *past.store.notes[-1:]]))
    counts = past.counts(first)
    _require_rows(counts, by)
    if options.waits and not counts.schema.has_waits:
        raise UsageError("--waits needs a history of `ebpmu export --record`, and this is a trace's capture")
    view = View("", (), counts.schema, options.sort, 0, past)
    view.by, view.shows_waits, view.paused = by, options.waits or view.sort in WAIT_COLUMNS, True
    view.show(first)
    return view


def _require_rows(counts: Counts, by: Grouping) -> None:
    if reason := why_no_rows(counts, by):
        raise UsageError(reason)


def _documents(options: argparse.Namespace, by: Grouping, past: StoredPast) -> Iterator[str]:
    is_first, has_tasks = True, False
    for entry in _entries(past):
        if counts := past.counts_at(entry):
            _require_rows(counts, by)
            columns = columns_of(counts.schema)
            try:
                column = sort_column(columns, options.sort)
            except UsageError:
                if is_first:
                    raise
                column = sort_column(columns, None)  # a later run has other events
            rows, gap = sorted_rows(counts.rows(str(by)), column), past.gap_beside(entry, -1)
            yield json_line(interval_document(counts, rows, by=by) | {"gap": gap and gap_fields(*gap)})
            is_first, has_tasks = False, has_tasks or _has_tasks(counts)
    _tell_if_none_matched(past, has_tasks)


def _frames(options: argparse.Namespace, by: Grouping, past: StoredPast, width: int | None) -> Iterator[str]:
    view, has_tasks = None, False
    for entry in _entries(past):
        if not (interval := past.summary_at(entry)):
            continue
        if is_first := view is None:
            view = _view(options, by, past, interval)
        assert view
        with suppress(UsageError):  # the notes tell of a capture that has just been deleted
            if not is_first:
                view.show(interval)
            yield ("" if is_first else "\n") + plain_frame(view, width)
            has_tasks = has_tasks or _has_tasks(view.counts)
    _tell_if_none_matched(past, has_tasks)


def _entries(past: StoredPast) -> Iterator[Entry]:
    past.store.last()  # which refuses a folder that holds no history
    return past.entries()


def _has_tasks(counts: Counts | None) -> bool:
    """Rows do not tell that, since a socket has one even if nothing ran there."""
    return bool(counts and (counts.threads or counts.sleepers))


def _tell_if_none_matched(past: StoredPast, has_tasks: bool) -> None:
    if past.tasks and not has_tasks:
        tell(f"no task in these intervals has the {past.chosen}")


def _browse(view: View, past: StoredPast) -> None:
    signals.protect_result()
    signals.wake_on(SCREEN_SIGNALS)
    write, samples_of = partial(write_all, STDOUT), partial(RowSamples, view, past)
    with LiveScreen(view, samples_of, write, lambda: signals.received) as screen:
        while True:
            descriptors = *signals.descriptors, *screen.descriptors
            ready = wait_readable(descriptors, 0 if view.search else _LOOK_SECONDS)
            if not all(each.on_wake(not ready.isdisjoint(each.descriptors)) for each in (signals, screen)):
                break
            if view.search:
                seeking.search_on(view)
                screen.draw()
            elif view.follow():
                screen.draw()
    for line in screen.saved:
        tell(line)
