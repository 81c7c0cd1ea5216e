"""Runs the gate for `diff`. It is imported only for --fail-above, --markdown and files of `stat --json`."""

import argparse

from ebpmu.analysis.comparison import Comparison
from ebpmu.analysis.filters.filter import Filter
from ebpmu.cli.output import PIPED_WIDTH, Output, tell
from ebpmu.cli.sources import read_filtered
from ebpmu.errors import UsageError
from ebpmu.exporters.diff import diff_document, diff_remarks, diff_text
from ebpmu.exporters.json import json_line
from ebpmu.features.gate.capture import side_of_capture
from ebpmu.features.gate.markdown import markdown
from ebpmu.features.gate.report import failure_lines, gate_fields, judgement_text, remarks, stat_diff_document
from ebpmu.features.gate.stat_file import read_stat_file
from ebpmu.features.gate.verdict import Judgement, judge

_STATUSES = {"pass": 0, "error": 2, "fail": 3}


def run_gate(
    options: argparse.Namespace, comparison: Comparison | None, per_second: bool | None, output: Output
) -> int:
    """Prints the result, and returns the exit status. Files of `stat --json` have no `comparison`."""
    if comparison is None:
        old, new = read_stat_file(options.old), read_stat_file(options.new)
        judgement = judge(old, new, options.fail_above, per_second)
    else:
        judgement = _judge_captures(options, comparison)
    output.write(_rendered(judgement, comparison, options, output.width or PIPED_WIDTH))
    if not judgement.verdict:
        return 0
    # A job's log should say why it failed, also when the result went to a file.
    if options.json or options.markdown or judgement.errors:
        for line in (*remarks(judgement), *failure_lines(judgement)):
            tell(line)
    return _STATUSES[judgement.verdict]


def _judge_captures(options: argparse.Namespace, comparison: Comparison) -> Judgement:
    old, new = comparison.old, comparison.new
    if options.fail_above and any(each.selection and each.selection.code for each in (old, new)):
        raise UsageError("--fail-above judges the totals, which --module and --focus do not narrow")
    sides = []
    for path, profile in ((options.old, old), (options.new or options.old, new)):
        unfiltered = read_filtered(path, Filter()) if profile.selection and not profile.history else profile
        sides.append(side_of_capture(path, profile, unfiltered, with_idle=not (old.history or new.history)))
    # Rates would hide the regression of a command that does more work and takes longer.
    lets_gate_choose = options.per is None and any(side.is_whole for side in sides)
    per_second = None if lets_gate_choose else comparison.is_per_second
    return judge(sides[0], sides[1], options.fail_above, per_second)


def _rendered(
    judgement: Judgement, comparison: Comparison | None, options: argparse.Namespace, width: int
) -> str:
    if options.json:
        document = diff_document(comparison) if comparison else stat_diff_document(judgement)
        return json_line(document | gate_fields(judgement))
    if options.markdown:
        warnings = diff_remarks(comparison, options.verbose) if comparison else []
        return markdown(judgement, comparison, warnings, options.rows)
    if not comparison:
        return judgement_text(judgement, width, only_gated=False)
    text = diff_text(comparison, options.rows, width, options.verbose)
    return f"{text}\n{judgement_text(judgement, width, only_gated=True)}"
