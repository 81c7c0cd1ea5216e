"""Defines the options that several commands share."""

import argparse
import re
from collections.abc import Callable

from ebpmu.bpf.loaders import BACKENDS

EVENT_SYNTAX = "in perf's syntax; repeatable or comma-separated"
_SHORTEST_SECONDS = 0.01
_LONGEST_SECONDS = 366 * 86400
_UNIT_SECONDS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}


def duration(default_unit: str) -> Callable[[str], float]:
    def seconds(text: str) -> float:
        parts = re.fullmatch(r"([0-9]+\.?[0-9]*|\.[0-9]+)\s*(ms|s|m|h|d|)", text.strip().lower())
        if not parts:
            raise argparse.ArgumentTypeError(
                f"{text!r} is not a time; write it as 2, 0.5 ({default_unit}), 100ms or 5m"
            )
        value = float(parts[1]) * _UNIT_SECONDS[parts[2] or default_unit]
        if not _SHORTEST_SECONDS <= value <= _LONGEST_SECONDS:
            raise argparse.ArgumentTypeError(
                f"{text!r} is not between 10 ms and a year (a bare number is {default_unit})"
            )
        return value

    return seconds


def whole_number(least: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if re.fullmatch(r"[0-9]{11,}", text.strip()):
            raise argparse.ArgumentTypeError(f"{text!r} is too large")
        if not re.fullmatch(r"[0-9]+", text.strip()) or int(text) < least:
            hint = "; write only digits" if re.fullmatch(r"[0-9]+[ ,_a-zA-Z].*", text.strip()) else ""
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} up{hint}")
        return int(text)

    return number


def keyword(text: str) -> str:
    return text.strip().lower()


def _topdown_level(text: str) -> int:
    if text.strip() not in ("1", "2"):
        hint = "" if text.strip().isdigit() else ", and put -- before a COMMAND"
        raise argparse.ArgumentTypeError(f"{text!r} is no level; choose 1 or 2{hint}")
    return int(text)


def add_topdown_argument(parser: argparse.ArgumentParser) -> None:
    help_ = "name each row's bottleneck, from how its pipeline slots were spent; level 1 (default) or 2"
    parser.add_argument("--topdown", nargs="?", const=1, type=_topdown_level, metavar="LEVEL", help=help_)


def id_list(text: str) -> list[int]:
    words = text.replace(",", " ").split()
    if not words:
        raise argparse.ArgumentTypeError("no id is given; if it came from pgrep or pidof, nothing matched")
    if words[0].isalpha():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number; for a name use --comm")
    return [whole_number(1)(word) for word in words]


def add_event_argument(parser: argparse.ArgumentParser, help_: str, of_capture: bool = False) -> None:
    """Adds -e, and --event-files unless the events are a capture's, which go by name alone."""
    parser.add_argument("-e", "--event", dest="events", action="append", metavar="EVENTS", help=help_)
    if of_capture:
        return
    parser.add_argument(
        "--event-files",
        metavar="FOLDER",
        help="take vendor names from a checkout of intel/perfmon, or from Linux's "
        "tools/perf/pmu-events/arch/x86 (default: $EBPMU_EVENT_FILES)",
    )


def add_measuring_arguments(parser: argparse.ArgumentParser) -> None:
    defaults = "cycles, instructions, LLC_REFERENCES and LLC_MISSES, or without a PMU software events"
    add_event_argument(parser, f"{EVENT_SYNTAX} (default: {defaults})")
    add = parser.add_argument
    help_ = "process (default), thread, comm, cgroup, container; cpu, core, socket; or one of each"
    add("--by", metavar="GROUP", help=help_)
    add(
        "--sort",
        metavar="COLUMN",
        help="a column, such as an event, a ratio, cpu, pid or name (default: first event)",
    )
    add_topdown_argument(parser)
    add_target_arguments(parser)


def add_waits_argument(parser: argparse.ArgumentParser) -> None:
    help_ = "add the time spent waiting for a CPU or blocked, and who held the CPU meanwhile"
    parser.add_argument("--waits", action="store_true", help=help_)


def add_sampling_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-d", "--duration", type=duration("s"), metavar="SECONDS", help="end after this time")
    rate = parser.add_mutually_exclusive_group().add_argument
    rate("-F", "--frequency", type=whole_number(1), metavar="HZ", help="samples a second on a busy CPU")
    rate("-c", "--period", type=whole_number(1), help="events a sample; nanoseconds for a clock")


def add_capture_arguments(parser: argparse.ArgumentParser) -> None:
    capture = parser.add_mutually_exclusive_group().add_argument
    capture("-o", "--output", metavar="CAPTURE", help="where to save (default: ebpmu-DATE-TIME.ebpmu)")
    capture("--no-capture", action="store_true", help="save nothing")
    parser.add_argument("--force", action="store_true", help="replace CAPTURE if it exists")


def add_verbose_argument(parser: argparse.ArgumentParser) -> None:
    help_ = "also print the notes that are too small to change a conclusion"
    parser.add_argument("-v", "--verbose", action="store_true", help=help_)


def add_rows_argument(parser: argparse.ArgumentParser) -> None:
    help_ = "rows in each table; 0 for all (default: 15)"
    parser.add_argument("-n", "--rows", type=whole_number(0), default=15, metavar="N", help=help_)


def add_process_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("processes").add_argument
    help_ = "add a table of each one's parent, exit status, peak memory, times and command line"
    add("--processes", action="store_true", help=help_)
    help_ = "keep all command lines, which may hold secrets, out of the output and the capture"
    add("--no-command-lines", action="store_true", help=help_)


def add_target_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("target (default: COMMAND, or else the whole machine)").add_argument
    help_ = "processes, with threads and descendants"
    add("-p", "--pid", action="extend", type=id_list, metavar="PID[,PID]", help=help_)
    add("-t", "--tid", action="extend", type=id_list, metavar="TID[,TID]", help="single threads")
    add("--comm", metavar="PATTERN", help="processes or threads whose name matches a shell pattern")
    add("-u", "--user", help="the tasks of a user")
    add("--cgroup", metavar="PATH", help="a cgroup and those below it")
    add("--pod", metavar="NAMESPACE/NAME", help="a Kubernetes pod on this node")
    add("--container", metavar="NAME|ID", help="the containers of this name, or one by the start of its id")
    add("-C", "--cpu", action="append", metavar="CPULIST", help="only what runs on these CPUs, as in 0-3,8")
    add("-a", "--all-cpus", action="store_true", help="the whole machine, also beside a COMMAND")
    add("--no-inherit", action="store_true", help="leave out the descendants of -p or COMMAND")
    add("--as-root", action="store_true", help="under sudo, run COMMAND as root and not as the caller")
    help_ = "beside another target it only sets the duration"
    add("command", nargs=argparse.REMAINDER, metavar="[-- COMMAND...]", help=help_)
    _add_kernel_arguments(parser)


def _add_kernel_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("kernel side").add_argument
    add("--backend", type=keyword, choices=BACKENDS, default="auto", help="the BPF loader")
    help_ = "threads that may run between two reads of the counts"
    add("--max-threads", type=whole_number(1), metavar="N", help=help_)


def command_of(options: argparse.Namespace) -> list[str]:
    command: list[str] = options.command
    return command[1:] if command[:1] == ["--"] else command
