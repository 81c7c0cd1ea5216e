"""Counts a command, a target or the whole machine, and prints who caused what."""

import argparse
import os
from contextlib import ExitStack

from ebpmu.analysis.repeats import all_warnings
from ebpmu.cli.options import (
    add_measuring_arguments,
    add_process_arguments,
    add_verbose_argument,
    add_waits_argument,
    command_of,
    duration,
    whole_number,
)
from ebpmu.cli.output import PIPED_WIDTH, STDERR, STDOUT, Output, tell
from ebpmu.cli.run import AnyCollector, Run
from ebpmu.cli.signals import signals
from ebpmu.cli.target import (
    announce,
    counted_command,
    counts_the_command,
    goes_without_bpf,
    open_collector,
    tell_if_none_matched,
)
from ebpmu.errors import UsageError
from ebpmu.exporters.text.formatting import event_note_lines
from ebpmu.exporters.text.notes import loss_notes, texts_of
from ebpmu.exporters.text.stat import stat_table
from ebpmu.features.sockets.option import add_socket_events, add_sockets_argument
from ebpmu.model.counts import require_any_available, unavailable_lines
from ebpmu.model.grouping import Grouping
from ebpmu.results.columns import columns_of, sort_column, sorted_rows
from ebpmu.results.counts import Counts

EXAMPLES = """examples:
  ebpmu stat -- make -j8                    each process of a build
  ebpmu stat --processes -- make            with status, memory and command line
  ebpmu stat -p 812 --by thread -d 10       a server's threads for ten seconds
  ebpmu stat -e page-faults -I 1000 --json  the machine, one JSON line a second
  ebpmu stat -r 10 -- ./benchmark           the mean and spread of ten runs
  ebpmu stat --waits -p 812 -d 10           why a server was not running, and who had its CPU
  ebpmu stat --topdown -- ./program         what holds a program back
  ebpmu stat --sockets -- ./program         with each socket's memory traffic and energy"""

_KEYS_WITH_IDS = ("process", "thread")
_FLAGS_BY_SUFFIX = {".json": "--json", ".jsonl": "--json", ".csv": "--csv"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_measuring_arguments(parser)
    add_waits_argument(parser)
    add_sockets_argument(parser)
    add_process_arguments(parser)
    add = parser.add_argument
    add("-d", "--duration", type=duration("s"), metavar="SECONDS", help="end after this time")
    series = parser.add_mutually_exclusive_group().add_argument
    series("-I", "--interval", type=duration("ms"), metavar="MS", help="print each interval of this length")
    help_ = "repeat COMMAND; give the mean and spread"
    series("-r", "--repeat", type=whole_number(1), metavar="RUNS", help=help_)
    form = parser.add_mutually_exclusive_group().add_argument
    form("--json", action="store_true", help="print JSON, with every row")
    form("--csv", action="store_true", help="print CSV, with every row")
    help_ = "rows in the table; 0 for all (default: 30)"
    add("-n", "--rows", type=whole_number(0), default=30, metavar="N", help=help_)
    add("-o", "--output", metavar="FILE", help="write the result there")
    add_verbose_argument(parser)


def run(options: argparse.Namespace) -> int:
    by = Grouping.parse(options.by or ("comm" if options.repeat else "process"))
    if options.repeat and not command_of(options):
        raise UsageError("-r repeats a COMMAND; give one after --")
    if options.repeat and by.task_key in _KEYS_WITH_IDS:
        raise UsageError(
            f"each run of -r has new ids, so rows cannot be by {by}; use comm, cgroup, container or cpu"
        )
    if options.processes and (options.csv or by.task_key not in _KEYS_WITH_IDS):
        raise UsageError("--processes needs rows by process or thread, and goes with neither --csv nor -r")
    notes = (*add_socket_events(options), *_suffix_notes(options))

    with ExitStack() as resources:
        output = resources.enter_context(Output(options.output))
        printer = _Printer(options, output)
        redirections = {STDOUT: STDERR} if output.is_stdout and (options.json or options.csv) else {}
        status, runs = 0, list[Counts]()
        for _ in range(options.repeat or 1):
            with ExitStack() as run_resources:
                current = Run(options, redirections, run_resources)
                collector = _open(options, by, run_resources)
                if runs and signals.stops:
                    break
                if not runs:
                    _announce(collector, options, notes)
                for interval in current.intervals(collector, options.interval, options.duration):
                    if not options.repeat:
                        printer.print([interval], current.command_status)
                    elif not (signals.stops and runs):  # an interrupted run would spoil the mean
                        runs.append(interval)
            status = status or current.status
            if signals.stops:
                break
        if runs:
            printer.print(runs, status or current.command_status)
        return status


def _suffix_notes(options: argparse.Namespace) -> list[str]:
    """Warns of a table in a file that is named as JSON or CSV. Here the name has never chosen the format."""
    flag = _FLAGS_BY_SUFFIX.get(os.path.splitext(options.output or "")[1].lower())
    if not flag or options.json or options.csv:
        return []
    return [f"{options.output!r} gets the table, whatever its name; you may want {flag}"]


def _open(options: argparse.Namespace, by: Grouping, resources: ExitStack) -> AnyCollector:
    if goes_without_bpf(options):
        from ebpmu.cli.without_bpf import open_inherited_collector

        return resources.enter_context(open_inherited_collector(options, by))
    is_table = not (options.json or options.csv)
    collector = resources.enter_context(open_collector(options, by, may_merge_rows=is_table))
    if by.task_key in _KEYS_WITH_IDS and not options.csv:
        from ebpmu.features.processes.finder import find_process_facts

        find_process_facts(collector, not options.no_command_lines, may_pause=not options.processes)
    return collector


def _announce(collector: AnyCollector, options: argparse.Namespace, notes: tuple[str, ...]) -> None:
    events = collector.schema.all_events
    if not options.topdown:
        require_any_available(events)
    sort_column(columns_of(collector.schema), options.sort)
    event_notes = event_note_lines(events) if options.csv else []
    for line in (*notes, *collector.notes, *unavailable_lines(events), *event_notes):
        tell(line)
    announce(options)


class _Printer:
    def __init__(self, options: argparse.Namespace, output: Output) -> None:
        self._options, self._output = options, output
        self._is_first = True

    def print(self, runs: list[Counts], status: int | None) -> None:
        options, command = self._options, counted_command(self._options)
        if options.json or options.csv:
            self._output.write(self._json_or_csv(runs, status))
        else:
            # On a terminal the line may still hold a ^C, or the command's last words.
            width = self._output.width
            gap = "" if self._is_first and width is None else "\n"
            table = stat_table(
                runs, options.sort, options.rows, width, command, with_event_notes=self._is_first
            )
            self._output.write(gap + table)
            if options.processes:
                from ebpmu.exporters.text.processes import process_lines

                lines = process_lines(runs[0], options.sort, options.rows, width or PIPED_WIDTH)
                self._output.write("\n".join(["", *lines, ""]))
        self._is_first = False
        if not options.interval:
            tell_if_none_matched(options, runs)
        losses = [] if options.json else texts_of(loss_notes(runs), options.verbose)
        for line in (*all_warnings(runs), *losses):
            tell(line)

    def _json_or_csv(self, runs: list[Counts], status: int | None) -> str:
        from ebpmu.exporters.csv import csv_text
        from ebpmu.exporters.json import interval_document, json_line, repeated_document

        options, command = self._options, counted_command(self._options)
        if options.repeat:
            document = repeated_document(runs, command, options.sort)
        else:
            rows = sorted_rows(runs[0].rows(), sort_column(columns_of(runs[0].schema), options.sort))
            document = interval_document(runs[0], rows, command)
        if counts_the_command(options):
            document |= {"exit_status": status, "interrupted": bool(signals.stops)}
        return json_line(document) if options.json else csv_text(document, self._is_first)
