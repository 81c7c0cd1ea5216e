"""Shows a function's instructions with each event's share. It needs neither root nor the traced programs."""

import argparse
import os
from contextlib import suppress
from dataclasses import replace

from ebpmu.analysis.annotation.annotator import Annotation, Annotator
from ebpmu.analysis.annotation.choice import chosen_function
from ebpmu.capture.header import is_capture
from ebpmu.capture.history.files import history_files
from ebpmu.capture.reading import newest_capture
from ebpmu.capture.schema import SUFFIX
from ebpmu.cli.filter_options import add_filter_arguments, filter_of
from ebpmu.cli.options import add_event_argument, add_verbose_argument, whole_number
from ebpmu.cli.output import PIPED_WIDTH, Output, tell
from ebpmu.cli.sources import CAPTURE_HELP, read_filtered, require_samples
from ebpmu.errors import UsageError
from ebpmu.exporters.annotation_json import annotation_json
from ebpmu.exporters.text.annotation import annotation_text
from ebpmu.exporters.text.warnings import caveats
from ebpmu.model.waits import WAIT_EVENTS
from ebpmu.results.profile import Profile
from ebpmu.symbols.source_text import SourceText

EXAMPLES = """examples:
  ebpmu annotate                              the hottest function of the newest capture
  ebpmu annotate parse -n 0                   all of a function
  ebpmu annotate run.ebpmu parse -e cycles    one event of one capture
  ebpmu annotate --module libc --time 2s..4s  the hottest function that the filters leave
  ebpmu annotate /var/lib/ebpmu --time 14:02  that of a minute of a history"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("capture", nargs="?", metavar="CAPTURE|FOLDER", help=CAPTURE_HELP)
    add("function", nargs="?", metavar="FUNCTION", help="a name or a part of one (default: the hottest)")
    add_event_argument(parser, "show these events only (default: all)", of_capture=True)
    help_ = "fold a long function around each event's N hottest instructions; 0 shows all (default: 15)"
    add("-n", "--rows", type=whole_number(0), default=15, metavar="N", help=help_)
    add("--json", action="store_true", help="print JSON, with every instruction")
    add_verbose_argument(parser)
    add_filter_arguments(parser)


def run(options: argparse.Namespace) -> int:
    named, typed = options.capture, options.function
    if named is not None and typed is None and not _is_meant_as_capture(named):
        named, typed = None, named
    elif typed is not None and _can_be_read(typed) and not _can_be_read(named):
        named, typed = typed, named
    path = newest_capture() if named is None else named
    if named is None:
        tell(f"reading {path}")
    profile = read_filtered(path, filter_of(options))
    require_samples(profile)
    profile = profile if options.events else _without_waits(profile)
    annotator = Annotator(profile)
    _require_functions(profile, annotator)
    number, notes = chosen_function(profile, annotator, typed)
    annotation, on_code = _completed(annotator, number)
    notes += on_code
    places = ((row.file, row.line) for row in annotation.instructions if row.file and row.line)
    source = SourceText(places, profile.start.timestamp() - _cut_off_seconds(profile))
    if source.newer:
        more = f" and {len(source.newer) - 1:,} more" if source.newer[1:] else ""
        notes.append(f"source text that is newer than the capture is left out: {source.newer[0]}{more}")
    notes += caveats(profile, options.verbose or options.json)
    content = profile, annotation, annotator.totals, source.lines, notes
    with Output() as output:
        width = output.width or PIPED_WIDTH
        output.write(
            annotation_json(*content) if options.json else annotation_text(*content, options.rows, width)
        )
    return 0


def _without_waits(profile: Profile) -> Profile:
    """A thread waits only in the kernel, so those events would add empty columns to any other code."""
    bins = [bin_ for bin_ in profile.bins if bin_.event not in WAIT_EVENTS]
    if not bins or len(bins) == len(profile.bins):
        return profile
    sampling = [each for each in profile.sampling if each.event not in WAIT_EVENTS]
    return replace(profile, sampling=sampling, bins=bins)


def _cut_off_seconds(profile: Profile) -> float:
    """The program of a trace was built before the run began, whatever stretch is shown."""
    return profile.selection.time.start_seconds if profile.selection and profile.selection.time else 0


def _can_be_read(word: str) -> bool:
    with suppress(OSError):
        return is_capture(word) or bool(history_files(word))
    return False


def _is_meant_as_capture(word: str) -> bool:
    """A function may have the name of a file here, as `main` does, and Go's and Python's may have slashes."""
    if word.lower().endswith(SUFFIX) or word.startswith(("/", "./", "../")) or _can_be_read(word):
        return True
    return os.path.isfile(word) and not os.access(word, os.X_OK)


def _require_functions(profile: Profile, annotator: Annotator) -> None:
    if profile.has_only_sections:
        maker = next(iter(profile.sections))
        raise UsageError(f"a capture of `ebpmu {maker}` without -g has no samples by function to annotate")
    if not annotator.ranked:
        reasons = "".join(f"; {each.event}: {each.reason}" for each in profile.sampling if each.reason)
        raise UsageError(f"there are no samples to annotate{reasons}")


def _completed(annotator: Annotator, number: int) -> tuple[Annotation, list[str]]:
    """Takes what the capture lacks from the function's file, if that is here and of the same build.

    Returns the annotation, and a note if its code comes from that file.
    """
    annotation = annotator.annotation(number)
    frame = annotation.function.frame
    if annotation.has_all_lines or frame.kind != "native" or not frame.module.path.startswith("/"):
        return annotation, []
    from ebpmu.symbols.code_on_disk import code_on_disk

    code = code_on_disk(frame)
    if not annotation.why_no_code:
        adds_something = code.code == annotator.code(number) and (code.lines or code.callees)
        return annotator.annotation(number, code) if adds_something else annotation, []
    if not code.code:
        return annotation._replace(why_no_code=f"{annotation.why_no_code}, and {code.why_missing}"), []
    note = f"the code is from {frame.module.path}, which has the same build id: {annotation.why_no_code}"
    return annotator.annotation(number, code), [note]
