"""Defines the options with which `report` chooses its tables and their order."""

import argparse
import re

from ebpmu.analysis.function_ratios import FunctionRatios
from ebpmu.analysis.functions import Functions
from ebpmu.cli.output import tell
from ebpmu.cli.sources import require_samples
from ebpmu.errors import UsageError
from ebpmu.exporters.text.view import BY_FUNCTION, BY_MODULE, BY_SHARE, BY_TOTAL, View
from ebpmu.results.columns import fold_name
from ebpmu.results.profile import Profile

_KEYS = (BY_SHARE, BY_TOTAL, BY_FUNCTION, BY_MODULE)
_NEEDS_RATIOS = "the table of ratios needs both events of a ratio sampled, as in -e cycles,instructions"
# These are the table's other titles, and perf's words.
_SYNONYMS = {
    **dict.fromkeys(("share", "overhead"), BY_SHARE),
    "children": BY_TOTAL,
    **dict.fromkeys(("name", "symbol", "sym"), BY_FUNCTION),
    "dso": BY_MODULE,
}
# perf sums the samples by its keys, and orders the sums by their share.
_PERFS_KEYS = {"comm", "pid", "tid", "cpu", "socket", "cgroup", "parent", "srcline", "srcfile", "dso", "sym"}
_UNLIKE_PERF = (
    "unlike perf's, this --sort only orders the rows, which are functions; "
    "--comm, --pid and --module choose among the samples, and --by groups the exact totals"
)


def add_view_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("tables of the text").add_argument
    add("--children", action="store_true", help="each function's share with its callees")
    add("--tree", action="store_true", help="the calls, from the outermost inwards")
    add("--callers", metavar="FUNCTION", help="who calls this function, and their callers")
    add("--sort", metavar="KEY", help="self, total, function, module; or a column of the ratios, such as ipc")


def check_view_options(options: argparse.Namespace, form: str) -> None:
    given = {
        "--tree": options.tree,
        "--callers": options.callers is not None,
        "--sort": options.sort is not None,
        "--children": options.children and form != "json",
    }
    if options.processes and form not in ("text", "json"):
        raise UsageError(f"--processes adds a table to the text, and does not go with {form}")
    if form != "text" and (flag := next(filter(given.get, given), None)):
        raise UsageError(f"{flag} shapes the text, and {form} has all the stacks; leave one of the two out")


def view_of(options: argparse.Namespace, profile: Profile) -> View:
    sort = None if options.sort is None else _sort_key(options.sort, profile)
    view = View(
        options.children or sort == BY_TOTAL,
        options.tree,
        options.callers,
        sort,
        options.verbose,
        options.processes,
    )
    if (view.children or view.tree or view.callers is not None) and not profile.has_stacks:
        require_samples(profile)
        raise UsageError("the capture has no callers; record it again with -g")
    return view


def _sort_key(typed: str, profile: Profile) -> str:
    ratios = FunctionRatios(profile, Functions(profile.frames))
    keys = {key: key for key in (*_KEYS, *ratios.events, *(column.key for column in ratios.columns))}
    spellings = _SYNONYMS | {column.title: column.key for column in ratios.columns} | keys
    folded = {fold_name(spelling): key for spelling, key in spellings.items()}
    perfs = set(typed.lower().replace("symbol", "sym").replace(",", " ").split())
    if len(perfs) > 1 and perfs - {"dso", "overhead"} == {"sym"}:
        return BY_SHARE
    if not (key := spellings.get(typed) or folded.get(fold_name(typed))):
        is_event = fold_name(typed) in {fold_name(each.name) for each in profile.counts.events}
        is_ratio = not ratios.columns and re.search("ipc|mpki|miss", fold_name(typed))
        hint = f"; {_NEEDS_RATIOS}" if is_event or is_ratio else ""
        hint = hint or (f"; {_UNLIKE_PERF}" if perfs & _PERFS_KEYS else "")
        raise UsageError(f"cannot sort by {typed!r}; choose from {', '.join(keys)}{hint}")
    if perfs & _PERFS_KEYS:
        tell(f"the order is by the {key}'s name: {_UNLIKE_PERF}")
    return key
