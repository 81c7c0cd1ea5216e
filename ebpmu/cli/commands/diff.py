"""Compares two captures, stretches of a history or files of `stat --json`: totals, and then functions."""

import argparse
import os
from typing import TYPE_CHECKING

from ebpmu.analysis.comparison import compare
from ebpmu.analysis.filters.filter import Filter
from ebpmu.capture.header import is_capture
from ebpmu.cli.filter_options import add_filter_arguments, filter_of, time_range
from ebpmu.cli.options import add_rows_argument, add_verbose_argument, duration, keyword
from ebpmu.cli.output import PIPED_WIDTH, Output
from ebpmu.cli.sources import is_history, is_stat_file, read_filtered
from ebpmu.errors import UsageError
from ebpmu.exporters.diff import diff_document, diff_text
from ebpmu.exporters.json import json_line
from ebpmu.results.profile import Profile

if TYPE_CHECKING:
    from ebpmu.features.gate.limits import Limit

EXAMPLES = """examples:
  ebpmu diff before.ebpmu after.ebpmu               what a change to the code did
  ebpmu diff --per second quiet.ebpmu busy.ebpmu    rates in place of amounts
  ebpmu diff old.json new.json --fail-above instructions=1%    a gate for CI
  ebpmu diff /var/lib/ebpmu --pod shop/web --time 14:02 --before 10m"""

_DEFAULT_BEFORE_SECONDS = 600.0


def _limit(text: str) -> "Limit":
    from ebpmu.features.gate.limits import Limit

    try:
        return Limit.parse(text)
    except UsageError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("old", metavar="OLD", help="a capture, a file of `stat --json`, or a folder of `export --record`")
    add("new", nargs="?", metavar="NEW", help="another, perhaps of a rebuilt program (default: OLD again)")
    old = parser.add_mutually_exclusive_group().add_argument
    help_ = "in one history, compare --time with so long a stretch just before it (default: 10m)"
    old("--before", type=duration("s"), metavar="TIME", help=help_)
    old("--old-time", type=time_range, metavar="FROM..TO", help="the stretch of OLD, if it is not --time")
    help_ = "exit with status 3 if EVENT, or any event, rose beyond both this limit and the noise; repeatable"
    add("--fail-above", action="append", default=[], type=_limit, metavar="[EVENT=]PERCENT", help=help_)
    form = parser.add_mutually_exclusive_group().add_argument
    form("--json", action="store_true", help="print JSON, with every function")
    form("--markdown", action="store_true", help="print Markdown, for a pull request")
    default = "run for whole runs of a command or for equal durations, or else second"
    add("--per", type=keyword, choices=("run", "second"), help=f"default: {default}")
    add_rows_argument(parser)
    add_verbose_argument(parser)
    add_filter_arguments(parser)


def _profiles(options: argparse.Namespace) -> tuple[Profile, Profile]:
    """A function or a module may be new or have gone, so only one side has to have samples in it."""
    new = filter_of(options)
    old = new._replace(time=options.old_time or new.time)
    if options.new is None:
        return _stretches(options, new)
    if options.before:
        raise UsageError("--before compares two stretches of one history; name only its folder")
    before = _filtered(options.old, old, may_lack_code=True)
    return before, _filtered(options.new, new, may_lack_code=bool(before.bins))


def _filtered(path: str, chosen: Filter, may_lack_code: bool) -> Profile:
    try:
        return read_filtered(path, chosen, may_lack_code=may_lack_code)
    except UsageError as error:
        raise UsageError(str(error) if repr(path)[:-1] in str(error) else f"in {path!r}, {error}") from None


def _stretches(options: argparse.Namespace, chosen: Filter) -> tuple[Profile, Profile]:
    """Compares two stretches of one capture or history."""
    path = options.old
    if not is_history(path):
        if not (options.old_time and chosen.time):
            read_filtered(path, Filter())  # it may be a folder's name with a slip in it
            raise UsageError(
                "name a second capture, or give two stretches of this one: --old-time and --time"
            )
        old = _filtered(path, chosen._replace(time=options.old_time), may_lack_code=True)
        return old, _filtered(path, chosen, may_lack_code=bool(old.bins))
    if not chosen.time:
        other = "that of --old-time" if options.old_time else "the time before it"
        raise UsageError(f"say which stretch of the history to compare with {other}: --time 14:02")
    from ebpmu.cli.history_reading import read_two_stretches

    return read_two_stretches(path, chosen, options.old_time or options.before or _DEFAULT_BEFORE_SECONDS)


def _are_stat_files(options: argparse.Namespace) -> bool:
    paths = [path for path in (options.old, options.new) if path is not None]
    are_captures = [is_capture(path) or os.path.isdir(path) for path in paths]
    if all(are_captures) or not any(map(is_stat_file, paths)):
        return False
    if options.new is None:
        raise UsageError("name a second file of `stat --json`")
    if any(are_captures):
        raise UsageError(
            "a capture cannot be compared with a file of `stat --json`, since sampling adds to the counts"
        )
    if any(filter_of(options)) or options.old_time or options.before:
        raise UsageError("filters need captures; a file of `stat --json` is compared by its totals")
    return True


def run(options: argparse.Namespace) -> int:
    per_second = None if options.per is None else options.per == "second"
    comparison = None if _are_stat_files(options) else compare(*_profiles(options), per_second)
    with Output() as output:
        if comparison is None or options.fail_above or options.markdown:
            from ebpmu.cli.gate import run_gate

            return run_gate(options, comparison, per_second, output)
        if options.json:
            output.write(json_line(diff_document(comparison) | {"gate": None}))
        else:
            output.write(diff_text(comparison, options.rows, output.width or PIPED_WIDTH, options.verbose))
    return 0
