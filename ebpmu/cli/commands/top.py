"""Shows live which process, thread or cgroup causes which events. Press ? in it for the keys."""

import argparse
import os
import shutil
import tempfile
from contextlib import ExitStack, suppress
from functools import partial
from itertools import islice

from ebpmu.cli.options import add_measuring_arguments, add_waits_argument, command_of, duration, whole_number
from ebpmu.cli.output import STDERR, STDIN, STDOUT, Output, can_draw_screen, tell, write_all
from ebpmu.cli.run import Run
from ebpmu.cli.signals import signals
from ebpmu.cli.target import describe_target, open_collector
from ebpmu.counting.collector import Collector
from ebpmu.errors import UsageError
from ebpmu.exporters.json import interval_document, json_line
from ebpmu.features.sockets.option import add_socket_events, add_sockets_argument
from ebpmu.host.descriptors import owned
from ebpmu.model.counts import unavailable_lines
from ebpmu.model.grouping import Grouping
from ebpmu.results.columns import sorted_rows
from ebpmu.ui.drawing import plain_frame
from ebpmu.ui.live import SCREEN_SIGNALS, LiveScreen, row_tracer
from ebpmu.ui.recent import KEPT_BYTES
from ebpmu.ui.state import View

EXAMPLES = """examples:
  ebpmu top                         the whole machine
  ebpmu top --event LLC_MISSES      who misses the last-level cache
  ebpmu top -H -p 812 --waits       a server's threads, and whom they wait for
  ebpmu top --topdown=2             what holds each process back
  ebpmu top --sockets               with each socket's memory bandwidth and power
  ebpmu top --by cgroup --json      one JSON line a second, until stopped
  ebpmu top --replay /var/lib/ebpmu --time 14:02    what `export --record` has kept"""

_DEFAULT_SECONDS = 1.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_measuring_arguments(parser)
    add_waits_argument(parser)
    add_sockets_argument(parser)
    add = parser.add_argument
    help_ = "between frames (default: 1)"
    add("-i", "-d", "--interval", type=duration("s"), metavar="SECONDS", help=help_)
    add("-n", "--frames", type=whole_number(1), help="end after this many frames")
    add("-H", "--threads", action="store_true", help="the same as --by thread")
    add("-b", "--batch", action="store_true", help="print plain frames until stopped")
    add("--json", action="store_true", help="print one JSON object a frame until stopped")
    add = parser.add_argument_group(
        "replay (the targets -p, -t, --comm, --cgroup, --pod and --container filter it)"
    ).add_argument
    help_ = "show a capture, or a folder of `export --record`; needs no root"
    add("--replay", metavar="CAPTURE|FOLDER", help=help_)
    help_ = "the stretch to open at, to search for a peak and to print, such as 14:02, 14:02..14:05 or -5m.."
    add("--time", metavar="FROM..TO", help=help_)


def run(options: argparse.Namespace) -> int:
    by = Grouping.parse(options.by or ("thread" if options.threads else "process"))
    if options.threads and by.task_key != "thread":
        raise UsageError(f"-H shows threads, which contradicts --by {by}")
    if options.replay is not None:
        from ebpmu.cli.replay import replay

        return replay(options, by)
    if options.time is not None:
        raise UsageError("--time chooses a stretch of a history; name its folder with --replay")
    if (command := command_of(options)) and os.path.isdir(command[0]) and not shutil.which(command[0]):
        raise UsageError(f"{command[0]!r} is a folder and no COMMAND; --replay FOLDER shows a history")
    notes = add_socket_events(options)
    is_live = not (options.batch or options.json) and can_draw_screen()

    with ExitStack() as resources:
        output = resources.enter_context(Output())
        redirections = {STDOUT: STDERR} if options.json else {}
        if is_live and command_of(options):
            redirections = _keep_off_the_screen(resources)
        current = Run(options, redirections, resources)
        current.may_tell = not is_live
        collector = resources.enter_context(
            open_collector(options, by, may_merge_rows=not options.json, regroup=is_live)
        )
        view = View(
            describe_target(options),
            notes + collector.notes,
            collector.schema,
            options.sort,
            KEPT_BYTES if is_live else 0,
        )
        signals.protect_result()
        show = _show_live if is_live else _print_frames
        show(view, collector, current, options, output)
    return current.status


def _show_live(
    view: View, collector: Collector, current: Run, options: argparse.Namespace, output: Output
) -> None:
    signals.wake_on(SCREEN_SIGNALS)
    tracer = row_tracer(view, collector.plan, lambda: current.command_pid)
    with LiveScreen(view, tracer, partial(write_all, STDOUT), lambda: signals.received) as screen:
        intervals = current.intervals(collector, options.interval or _DEFAULT_SECONDS, None, screen)
        for interval in islice(intervals, options.frames):
            screen.show(interval)
    for line in screen.saved:
        tell(line)
    if not (screen.closed_by_user or signals.stops):
        output.write(plain_frame(view, *screen.size))


def _print_frames(
    view: View, collector: Collector, current: Run, options: argparse.Namespace, output: Output
) -> None:
    if options.json:
        for line in (*view.notes, *unavailable_lines(collector.schema.all_events)):
            tell(line)
    tell(f"measuring {view.target}")
    frames = options.frames or (None if options.batch or options.json else 1)
    intervals = current.intervals(collector, options.interval or _DEFAULT_SECONDS, None)
    for index, interval in enumerate(islice(intervals, frames)):
        if options.json:
            output.write(json_line(interval_document(interval, sorted_rows(interval.rows(), view.sort))))
        else:
            view.add(interval)
            output.write(("\n" if index else "") + plain_frame(view, output.width))


def _keep_off_the_screen(resources: ExitStack) -> dict[int, int]:
    """Returns redirections that hold the COMMAND's output back until the view has closed."""
    held = resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115

    def print_held() -> None:
        held.seek(0)
        with suppress(OSError):
            while piece := held.read1():
                write_all(STDOUT, piece)

    resources.callback(print_held)
    redirections = {stream: held.fileno() for stream in (STDOUT, STDERR) if os.isatty(stream)}
    if os.isatty(STDIN):
        redirections[STDIN] = owned(os.open(os.devnull, os.O_RDONLY), resources)
    return redirections
