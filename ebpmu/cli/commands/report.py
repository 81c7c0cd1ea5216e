"""Shows a capture, or a stretch of a history. It needs neither root nor the traced programs."""

import argparse
import os
from contextlib import ExitStack
from dataclasses import replace

from ebpmu.analysis.filters.filter import Filter, filtered
from ebpmu.analysis.hotspots import sampled_events
from ebpmu.capture.header import is_capture
from ebpmu.capture.reading import newest_capture
from ebpmu.capture.writing import CaptureWriter
from ebpmu.cli.filter_options import add_filter_arguments, filter_of
from ebpmu.cli.options import (
    add_event_argument,
    add_process_arguments,
    add_rows_argument,
    add_verbose_argument,
    keyword,
)
from ebpmu.cli.output import PIPED_WIDTH, Output, tell
from ebpmu.cli.sources import CAPTURE_HELP, is_history, read_filtered, require_samples
from ebpmu.cli.view_options import add_view_arguments, check_view_options, view_of
from ebpmu.errors import UsageError
from ebpmu.exporters.folded import folded_text
from ebpmu.exporters.html.page import html_page
from ebpmu.exporters.pprof import pprof_bytes
from ebpmu.exporters.profile_json import profile_json
from ebpmu.exporters.text.profile import profile_text
from ebpmu.exporters.text.warnings import caveats
from ebpmu.results.profile import Profile

EXAMPLES = """examples:
  ebpmu report                                   the newest capture in this folder
  ebpmu report --children                        functions with their callees
  ebpmu report --callers malloc                  who calls a function
  ebpmu report --time 2s..4s                     a stretch of the run
  ebpmu report --comm cc1 --module libc          a part of it; -o cut.ebpmu saves that
  ebpmu report /var/lib/ebpmu --time 14:02       a minute of a history
  ebpmu report run.ebpmu -o flame.html           a page with a flame graph
  ebpmu report run.ebpmu -o run.pb.gz            for `go tool pprof`
  ebpmu report --format folded -e page-faults    one event's stacks"""

_SUFFIXES = {
    "text": (".txt",),
    "json": (".json",),
    "folded": (".folded", ".collapsed"),
    "pprof": (".pb.gz", ".pprof", ".pprof.gz", ".prof"),
    "html": (".html", ".htm"),
    "capture": (".ebpmu",),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("capture", nargs="?", metavar="CAPTURE|FOLDER", help=CAPTURE_HELP)
    form = parser.add_mutually_exclusive_group().add_argument
    form("--format", type=keyword, choices=_SUFFIXES, help="default: by the suffix of FILE, or else text")
    form("--json", dest="format", action="store_const", const="json", help="the same as --format json")
    add("-o", "--output", metavar="FILE", help="write the report there")
    add("--force", action="store_true", help="replace FILE if it exists, unless it is a capture")
    add("--by", metavar="GROUP", help="the rows of the exact totals: thread, process, comm, cgroup and so on")
    help_ = "show the samples of these events only (default: all; folded: the first)"
    add_event_argument(parser, help_, of_capture=True)
    add_rows_argument(parser)
    add_verbose_argument(parser)
    add_view_arguments(parser)
    add("--no-code", action="store_true", help="keep machine code out of a saved capture or a page")
    add_process_arguments(parser)
    add_filter_arguments(parser)


def run(options: argparse.Namespace) -> int:
    form = options.format or _format_of(options.output or "")
    check_view_options(options, form)
    path = newest_capture() if options.capture is None else options.capture
    if options.processes and is_history(path):
        raise UsageError("a history has no command lines or exit statuses, so it takes no --processes")
    if form == "capture":
        _save(path, options)
        return 0
    # A report holds addresses, as its capture does.
    with Output(options.output, may_replace=options.force, mode=0o600) as output:
        if form == "pprof" and output.width is not None:
            raise UsageError("pprof's format is binary and would garble the terminal; add -o profile.pb.gz")
        output.write(_rendered(_chosen(path, options), path, form, options, output.width or PIPED_WIDTH))
    return 0


def _chosen(path: str, options: argparse.Namespace) -> Profile:
    if options.capture is None:
        tell(f"reading {path}")
    profile = read_filtered(path, filter_of(options), options.by)
    if options.no_code:
        profile = replace(profile, code=())
    if options.no_command_lines:
        from ebpmu.features.processes.secrets import without_command_lines

        profile = without_command_lines(profile)
    return profile


def _save(path: str, options: argparse.Namespace) -> None:
    if options.output is None:
        raise UsageError("a capture is a file; add -o CUT.ebpmu")
    if os.path.isfile(options.output) and is_capture(options.output):
        raise UsageError(
            f"{options.output!r} is a capture, which a report never replaces; choose another name"
        )
    with ExitStack() as resources:
        writer = CaptureWriter(options.output, options.force, resources)
        writer.begin(profile := _chosen(path, options))
    has_lines = profile.command or any(
        each.facts and each.facts.command_line for each in profile.counts.processes.values()
    )
    held = {
        "command lines (--no-command-lines)": has_lines,
        "machine code (--no-code)": any(each.code for each in profile.code),
    }
    private = " and ".join(what for what, is_held in held.items() if is_held)
    tell(f"saved {options.output}" + (f"; before you share it, mind its {private}" if private else ""))


def _format_of(path: str) -> str:
    name = os.path.basename(path).lower()
    if name.endswith((".svg", ".csv", ".pdf", ".png")):
        known = ", ".join(suffixes[0] for suffixes in _SUFFIXES.values())
        raise UsageError(f"no format suits the name {path!r}; end it in one of {known}, or give --format")
    return next((form for form, suffixes in _SUFFIXES.items() if name.endswith(suffixes)), "text")


def _rendered(profile: Profile, path: str, form: str, options: argparse.Namespace, width: int) -> str | bytes:
    view = view_of(options, profile)
    if form == "text":
        return profile_text(profile, options.rows, width, view)
    if form == "json":
        return "".join(profile_json(profile, with_callers=view.children))
    if form == "html":
        return html_page(profile, options.rows, capture=path)

    if profile.has_only_sections:
        maker = next(iter(profile.sections))
        raise UsageError(f"a capture of `ebpmu {maker}` has no stacks for {form}; choose text, json or html")
    require_samples(profile)
    events = sampled_events(profile)
    if not events:
        reasons = "".join(f"; {each.event}: {each.reason}" for each in profile.sampling)
        raise UsageError(f"there are no samples to write{reasons}")
    if form == "folded" and len(events) > 1:
        if options.events:
            raise UsageError("folded stacks hold one event; give -e only one")
        tell(f"folded stacks hold one event, here {events[0]}; -e chooses {' or '.join(events[1:])}")
        profile = filtered(profile, Filter(events=events[:1]))
    for line in caveats(profile, options.verbose):
        tell(line)
    return folded_text(profile, events[0]) if form == "folded" else pprof_bytes(profile)
