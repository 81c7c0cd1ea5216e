"""Finds the threads that fight over the same cache lines, and saves a capture."""

import argparse
from contextlib import ExitStack

from ebpmu.cli.options import (
    add_capture_arguments,
    add_event_argument,
    add_process_arguments,
    add_rows_argument,
    add_sampling_arguments,
    add_target_arguments,
    add_verbose_argument,
)
from ebpmu.cli.output import STDERR, STDOUT, Output
from ebpmu.cli.record import record
from ebpmu.cli.run import Run
from ebpmu.cli.stack_options import add_naming_arguments, add_stack_arguments, request_of
from ebpmu.cli.target import counting_options, counts_the_command, target_of
from ebpmu.features.sharing.source import data_accesses, sharing_plan

EXAMPLES = """examples:
  ebpmu sharing -p 812 -d 10                         sample loads and stores (Intel PEBS, AMD IBS)
  ebpmu sharing --watch counters -- ./program        every access to a variable, also in a VM
  ebpmu sharing --watch slots+0/8,slots+64/8 -p 812  two fields of a larger one
  ebpmu sharing -g --watch lock/8 -p 812 -d 1        and who called the code that uses it
  ebpmu sharing -e page-faults -p 812 -d 10          shared pages, not cache lines"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_event_argument(parser, "events that carry a data address (default: precise loads and stores)")
    parser.add_argument(
        "--watch",
        action="append",
        metavar="SYMBOL|ADDRESS",
        help="count accesses with breakpoints, then [+OFFSET][/LENGTH][:w]; repeatable or comma-separated. "
        "Four cover 16 bytes, or the writes to 32, and each access costs the target microseconds",
    )
    add_sampling_arguments(parser)
    add_stack_arguments(parser)
    add_naming_arguments(parser)
    add_rows_argument(parser)
    add_verbose_argument(parser)
    parser.add_argument("--json", action="store_true", help="print JSON, with every shared line")
    add_capture_arguments(parser)
    add_process_arguments(parser)
    add_target_arguments(parser)
    parser.set_defaults(by=None, topdown=None)


def run(options: argparse.Namespace) -> int:
    request = request_of(options)
    with ExitStack() as resources:
        output = resources.enter_context(Output())
        current = Run(options, {STDOUT: STDERR} if options.json else {}, resources)
        launch = current.start_held if counts_the_command(options) else None
        target = target_of(options)
        source = data_accesses(options.events, options.watch, request, target, launch)
        plan = sharing_plan(target, counting_options(options, "thread"), request.stacks)
        is_saved = record(plan, [source], current, options, output)
    return current.status or int(not is_saved)
