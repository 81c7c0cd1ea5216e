"""Defines the filters of `report`, `annotate` and `diff`."""

import argparse
import re

from ebpmu.analysis.filters.filter import Filter
from ebpmu.analysis.filters.tasks import KINDS
from ebpmu.analysis.filters.time_range import TimeRange
from ebpmu.cli.options import id_list
from ebpmu.errors import UsageError


def _name(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("it is empty")
    return text.strip()


def name_list(text: str) -> list[str]:
    """Takes a list, as perf does. A name with a comma of its own needs [,] or ? there."""
    return [_name(each) for each in re.split(r",(?![^\[]*\])", text.strip().rstrip(","))]


def _regex(text: str) -> re.Pattern[str]:
    try:
        return re.compile(_name(text), re.IGNORECASE)
    except (re.error, OverflowError, RecursionError) as error:
        forms = r"write a part of a name, 'parse|render', '^std::.*sort' or 'operator\[\]'"
        raise argparse.ArgumentTypeError(f"{text!r} is no regular expression ({error}); {forms}") from None


def time_range(text: str) -> TimeRange:
    try:
        return TimeRange.parse(text)
    except UsageError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def add_filter_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("filters (one that is repeated takes any of its values)").add_argument
    help_ = "a stretch such as 2s..4.5s, -5m.. or 14:02..14:05, or a minute such as 14:02"
    add("--time", action="append", type=time_range, metavar="FROM..TO", help=help_)
    add("-p", "--pid", action="extend", type=id_list, metavar="PID[,PID]", help="processes")
    add("-t", "--tid", action="extend", type=id_list, metavar="TID[,TID]", help="threads")
    for flag, metavar, help_ in (
        ("--comm", "PATTERN", "processes or threads whose name matches a shell pattern"),
        ("--cgroup", "PATH", "a cgroup and those below it"),
        ("--pod", "[NAMESPACE/]NAME", "Kubernetes pods, by a shell pattern"),
        ("--container", "NAME|ID", "the containers of this name, or one by the start of its id"),
        ("--module", "PATTERN", "samples in a program or library, such as libc or kernel"),
    ):
        add(flag, action="extend", type=name_list, metavar=metavar, help=help_)
    add("--focus", action="append", type=_regex, metavar="REGEX", help="samples in or below such a function")


def filter_of(options: argparse.Namespace) -> Filter:
    tasks = {kind: list(map(str, given)) for kind in KINDS if (given := getattr(options, kind))}
    if len(options.time or ()) > 1:
        raise UsageError("--time takes one stretch; give it once")
    events = getattr(options, "events", None) or ()
    return Filter(tasks, options.module or (), options.focus or (), options.time and options.time[0], events)
