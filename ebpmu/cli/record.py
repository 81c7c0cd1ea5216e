"""Runs a trace for `trace` and `sharing`: it drains often, saves every second, and prints the result."""

import argparse
import os
import shlex
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias

from ebpmu.capture.writing import CaptureWriter, unused_name
from ebpmu.cli.output import PIPED_WIDTH, STDERR, Output, status_line, tell
from ebpmu.cli.run import Run
from ebpmu.cli.signals import signals
from ebpmu.cli.stack_options import naming_of
from ebpmu.cli.target import announce, counted_command, describe_target, tell_if_none_matched
from ebpmu.counting.loop import DrainLoop
from ebpmu.counting.plan import Plan
from ebpmu.errors import UnavailableError
from ebpmu.exporters.profile_json import profile_json
from ebpmu.exporters.text.profile import profile_text
from ebpmu.exporters.text.view import View
from ebpmu.features.processes.finder import find_process_facts
from ebpmu.model.counts import refusal_lines
from ebpmu.results.profile import Profile
from ebpmu.results.profile_sum import ProfileSum
from ebpmu.sampling.source import SourceSetup
from ebpmu.sampling.tracer import DRAIN_SECONDS, Tracer
from ebpmu.symbols.options import NamingOptions

if TYPE_CHECKING:
    from ebpmu.features.unprivileged.tracer import InheritedTracer

_AnyTracer: TypeAlias = "Tracer | InheritedTracer"
TracerOpener = Callable[[str, Sequence[str], NamingOptions], _AnyTracer]
"""It takes the target in words, the COMMAND that may be shown, and how to name code."""

# A run that is killed early should leave something too, so its first parts are shorter.
_FIRST_SECONDS, _PART_SECONDS = 3.0, 0.95
_LONGEST_LABEL = 200


class _Saver:
    """Sums the parts and saves them. A full disk does not end the run, and what was saved stays whole."""

    def __init__(self, writer: CaptureWriter | None, first: Profile) -> None:
        self._writer, self.total = writer, ProfileSum(first)
        self._is_behind = False

    def add(self, part: Profile) -> None:
        self.total.add(part)
        if not self._writer or self._is_behind:
            return
        try:
            self._writer.append(part)
            if self._writer.is_bloated(self.total.stacks):
                self._writer.replace(self.total.whole())
        except UnavailableError as error:
            self._is_behind = True
            tell(f"{error}; tracing goes on, and saving is tried again at the end")

    def finish(self, whole: Profile, resources: ExitStack) -> bool:
        """Saves the result and returns whether that worked. It says so when `resources` is closed."""
        if not self._writer:
            return True
        try:
            self._writer.replace(whole)
        except UnavailableError as error:
            resources.callback(tell, f"{error}; it holds only the start of the run")
            return False
        path = self._writer.path
        # A bare `report` looks only in this folder, and might find another capture there.
        elsewhere = [path] if os.path.dirname(path) not in ("", ".") else []
        resources.callback(tell, f"saved {path}; `{shlex.join(['ebpmu', 'report', *elsewhere])}` opens it")
        return True


def record(
    plan: Plan, sources: list[SourceSetup], current: Run, options: argparse.Namespace, output: Output
) -> bool:
    """Traces until the run ends, saves and prints. Returns False if the capture could not be saved whole."""
    return record_with(
        lambda label, command, naming: Tracer(plan, label, sources, command, naming), current, options, output
    )


def record_with(open_tracer: TracerOpener, current: Run, options: argparse.Namespace, output: Output) -> bool:
    with ExitStack() as resources:
        path = unused_name() if options.output is None else options.output
        writer = None if options.no_capture else CaptureWriter(path, options.force, resources)
        command = counted_command(options)
        label = shlex.join(command) or describe_target(options)
        label = label if len(label) <= _LONGEST_LABEL else f"{label[: _LONGEST_LABEL - 1]}…"
        tracer, of_facts = open_tracer(label, command, naming_of(options)), ExitStack()
        resources.push(tracer)
        if isinstance(tracer, Tracer):
            of_facts = find_process_facts(
                tracer.collector, not options.no_command_lines, may_pause=not options.processes
            )
        first = tracer.start()
        signals.protect_result()
        saver = _Saver(writer, first)
        with writer.beginning(first) if writer else nullcontext():
            notes = tracer.notes if options.json else tracer.warnings
            for line in (*notes, *refusal_lines(first.sampling)):
                tell(line)
            announce(options)
            loop = current.loop(tracer.collector, DRAIN_SECONDS, options.duration, tracer)
        _follow(tracer, saver, loop)
        stops = len(signals.stops)
        tracer.stop()
        saver.total.add(tracer.take_part())
        of_facts.close()  # memory peaks in what follows
        profile = tracer.finished(
            saver.total.whole(), lambda: signals.interruptible(lambda: signals.stops[stops:])
        )
        profile = replace(profile, counts=current.with_command_ending(profile.counts))
        # Saving comes first, since a pager can hold the printing up for good.
        is_saved = saver.finish(profile, resources)
        if options.json:
            for piece in profile_json(profile):
                output.write(piece)
        else:
            # On a terminal the line may still hold a ^C, or the command's last words.
            gap = "\n" if output.width else ""
            view = View(is_verbose=options.verbose, processes=options.processes)
            output.write(gap + profile_text(profile, options.rows, output.width or PIPED_WIDTH, view))
        tell_if_none_matched(options, [profile.counts])
        return is_saved


def _follow(tracer: _AnyTracer, saver: _Saver, loop: DrainLoop) -> None:
    began = saved = time.monotonic()
    samples = 0
    while loop.wait():
        now = time.monotonic()
        if now - began > _FIRST_SECONDS and now - saved < _PART_SECONDS:
            tracer.collect()
            continue
        saved, part = now, tracer.take_part()
        saver.add(part)
        samples += sum(bin_.samples for bin_ in part.bins)
        samples += sum(section.samples for section in part.sections.values())
        if os.isatty(STDERR):
            status_line(f"{now - began:.0f} s, {samples:,} samples")
    if os.isatty(STDERR):
        status_line("")
