"""Finds the functions, instructions and callers that cause the events, and saves a capture."""

import argparse
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack

from ebpmu.cli.options import (
    EVENT_SYNTAX,
    add_capture_arguments,
    add_event_argument,
    add_process_arguments,
    add_rows_argument,
    add_sampling_arguments,
    add_target_arguments,
    add_topdown_argument,
    add_verbose_argument,
    keyword,
    whole_number,
)
from ebpmu.cli.output import STDERR, STDOUT, Output, tell
from ebpmu.cli.run import Run
from ebpmu.cli.stack_options import add_naming_arguments, add_stack_arguments, request_of
from ebpmu.cli.target import announce, counting_options, goes_without_bpf, target_of
from ebpmu.errors import UsageError
from ebpmu.exporters.jsonl import lost_lines, sample_lines, stack_sample_lines
from ebpmu.features.branches.hardware import DEFAULT_PERIOD, SHORTEST_PERIOD, find_hardware
from ebpmu.host.sample_rate import lowered_rate_notes, max_sample_rate
from ebpmu.model.counts import is_of_scheduler
from ebpmu.model.waits import WAIT_EVENTS
from ebpmu.sampling.config import LONGEST_PERIOD, Request
from ebpmu.sampling.stream import sample_streamer, stream_plan
from ebpmu.sampling.streamer import Record, Streamer

EXAMPLES = """examples:
  ebpmu trace -p 812 -d 10 -g               a server's hot functions and their callers
  ebpmu trace -p 812 -d 10 --off-cpu        where it waits, too
  ebpmu trace -e LLC_MISSES -- ./program    where a program misses the cache
  ebpmu trace -e page-faults -c 1 --stream -p 812    each fault, as a line of JSON
  ebpmu trace --branches -p 812 -d 10       its hot, mispredicted and indirect branches
  ebpmu trace --branches=all --stream -- ./program   every branch in order (Intel)
  ebpmu trace --topdown -p 812 -d 10        each thread's bottleneck too
  ebpmu report --format html -o flame.html  the newest capture as a flame graph"""

_WAITS = frozenset(WAIT_EVENTS)
_NOT_FOR_STREAMS = {
    "output": "-o",
    "by": "--by",
    "force": "--force",
    "topdown": "--topdown",
    "debuginfod": "--debuginfod",
    "processes": "--processes",
    "off_cpu": "--off-cpu",
}
_NOT_FOR_BRANCH_STREAMS = {
    "events": "-e",
    "frequency": "-F",
    "period": "-c",
    "stacks": "-g",
    "call_graph": "--call-graph",
}


def _branch_mode(text: str) -> str:
    if keyword(text) not in ("sampled", "all"):
        raise argparse.ArgumentTypeError(
            f"{text!r} is no mode: write --branches or --branches=all, and -- before a COMMAND"
        )
    return keyword(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_event_argument(parser, f"{EVENT_SYNTAX} (default: cycles, or cpu-clock)")
    add = parser.add_argument
    add_sampling_arguments(parser)
    add_stack_arguments(parser)
    help_ = "also record where threads are blocked or wait for a CPU; implies -g"
    add("--off-cpu", action="store_true", help=help_)
    help_ = "sample the CPU's branch records too; =all records every branch, slowly, on Intel"
    add("--branches", nargs="?", const="sampled", type=_branch_mode, metavar="all", help=help_)
    help_ = f"branches from one sample of --branches to the next (default: {DEFAULT_PERIOD})"
    add("--branch-period", type=whole_number(SHORTEST_PERIOD), metavar="N", help=help_)
    add_topdown_argument(parser)
    add("--by", metavar="GROUP", help="the rows of the exact totals, as in stat (default: thread)")
    add_naming_arguments(parser)
    add_rows_argument(parser)
    add_verbose_argument(parser)
    form = parser.add_mutually_exclusive_group().add_argument
    form("--json", action="store_true", help="print JSON, with every hotspot")
    form("--stream", action="store_true", help="print each sample as it comes, and save no capture")
    add_capture_arguments(parser)
    add_process_arguments(parser)
    add_target_arguments(parser)


def run(options: argparse.Namespace) -> int:
    request = request_of(options)
    for name, flag in _NOT_FOR_STREAMS.items():
        if options.stream and getattr(options, name):
            raise UsageError(f"--stream prints single samples and saves nothing, so it takes no {flag}")
    if options.stream and options.jvm_map and not request.stacks:
        raise UsageError("--stream names code only with -g, so --jvm-map needs that too")
    _check_branch_options(options)
    if waits := _WAITS.intersection(
        keyword(name) for text in options.events or () for name in text.split(",")
    ):
        raise UsageError(f"{min(waits)} is no event for -e; --off-cpu adds it")
    with ExitStack() as resources:
        output = resources.enter_context(Output())
        redirections = {STDOUT: STDERR} if options.json or options.stream else {}
        current = Run(options, redirections, resources)
        is_saved = True
        if goes_without_bpf(options):
            from ebpmu.cli.record import record_with
            from ebpmu.cli.without_bpf import tracer_opener

            is_saved = record_with(tracer_opener(options, request), current, options, output)
        elif options.stream:
            _stream(request, current, options, output)
        else:
            is_saved = _record(request, current, options, output)
    return current.status or int(not is_saved)


def _check_branch_options(options: argparse.Namespace) -> None:
    if options.branch_period and options.branches != "sampled":
        raise UsageError("--branch-period goes only with a plain --branches")
    if (options.branch_period or 0) > LONGEST_PERIOD:
        raise UsageError(f"--branch-period can be at most {LONGEST_PERIOD:,}")
    if options.stream and options.branches == "sampled":
        raise UsageError("sampled branches are summed in the kernel; --stream needs --branches=all")
    for name, flag in _NOT_FOR_BRANCH_STREAMS.items():
        if options.stream and options.branches and getattr(options, name):
            raise UsageError(f"--branches=all --stream prints only branches, so it takes no {flag}")


def _record(request: Request, current: Run, options: argparse.Namespace, output: Output) -> bool:
    from ebpmu.cli.record import record
    from ebpmu.sampling.cpu_samples import cpu_samples, trace_plan

    sources = []
    if options.branches:
        from ebpmu.features.branches.source import all_branches, sampled_branches

        hardware = find_hardware(options.branches == "all", options.branch_period)
        sources.append(all_branches(hardware) if options.branches == "all" else sampled_branches(hardware))
    counting = counting_options(options, options.by or "thread")
    if options.off_cpu:
        from ebpmu.features.off_cpu.source import off_cpu_samples

        request, counting = request._replace(stacks=True), counting._replace(wait_events=True)
        sources.append(off_cpu_samples(request))
    plan = trace_plan(options.events, request, target_of(options), counting)
    if options.off_cpu and (taken := _WAITS.intersection(event.name for event in plan.events)):
        raise UsageError(f"--off-cpu adds an event named {min(taken)}; give yours another name")
    if any(is_of_scheduler(event.resolved.canonical) for event in plan.events):
        request = request._replace(stacks=True)
    return record(plan, [cpu_samples(request), *sources], current, options, output)


def _stream(request: Request, current: Run, options: argparse.Namespace, output: Output) -> None:
    counting = counting_options(options)
    if options.branches:
        from ebpmu.features.branches.stream import branch_lines, branch_streamer

        with branch_streamer(find_hardware(True, None), target_of(options), counting) as branches:
            _print_stream(branches, branch_lines, current, options, output)
        return
    plan = stream_plan(options.events, target_of(options), counting)
    if request.stacks:
        from ebpmu.sampling.stack_stream import stack_streamer
        from ebpmu.symbols.options import NamingOptions

        with stack_streamer(plan, request, NamingOptions(ask_jvms=options.jvm_map)) as stacks:
            _print_stream(stacks, stack_sample_lines, current, options, output)
    else:
        with sample_streamer(plan, request) as samples:
            _print_stream(samples, sample_lines, current, options, output)


def _print_stream(
    streamer: Streamer[Record],
    lines_of: Callable[[list[Record]], Iterable[str]],
    current: Run,
    options: argparse.Namespace,
    output: Output,
) -> None:
    for note in (first_notes := streamer.notes):
        tell(note)
    announce(options)
    rate_limit, told = max_sample_rate(), Counter[str]()
    loop = current.loop(streamer.collector, streamer.period, options.duration, *streamer.watchers)
    # The recording ends on time, though a slow reader may hold us in a write until long after.
    timer = threading.Timer(options.duration or 0, streamer.stop)
    if options.duration:
        timer.start()
    try:
        for goes_on in loop:
            for lines in lines_of(streamer.take() if goes_on else streamer.finish()):
                output.write(lines)
            if increases := Counter(streamer.lost) - told:
                told += increases
                output.write(lost_lines(increases))
    finally:
        timer.cancel()
    for note in (*streamer.notes, *lowered_rate_notes(rate_limit)):
        if note not in first_notes:
            tell(note)
