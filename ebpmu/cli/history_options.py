"""Defines the options with which `export` keeps a history and takes samples."""

import argparse
import re

from ebpmu.agent.recorder.retention import Retention
from ebpmu.cli.options import duration
from ebpmu.errors import UsageError

_LEAST_BYTES = 128 << 10
_POWERS = "kmgt"


def _size(text: str) -> int:
    parts = re.fullmatch(r"([0-9]{1,15}\.?[0-9]{0,9}|\.[0-9]{1,9})\s*(?:([kmgt])i?)?b?", text.strip().lower())
    if not parts:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size; write it as 500M or 1.5G")
    size: int = round(float(parts[1]) * 1024 ** (_POWERS.index(parts[2]) + 1 if parts[2] else 0))
    if size < _LEAST_BYTES:
        raise argparse.ArgumentTypeError(f"{text!r} is less than 128K (a bare number is bytes)")
    return size


def _time_to_keep(text: str) -> float:
    # Seconds, as elsewhere, would wipe the history of one who meant days.
    if re.fullmatch(r"[0-9.]+", text.strip()):
        raise argparse.ArgumentTypeError(f"{text!r} needs a unit, as in 7d, 12h or 30m")
    return duration("s")(text)


def add_history_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("history").add_argument
    add("--record", metavar="FOLDER", help="keep every thread's counts and waits there; implies --waits")
    add("--keep", type=_time_to_keep, metavar="TIME", help="delete what is older (default: 7d)")
    add("--max-size", type=_size, metavar="SIZE", help="delete the oldest to stay below it (default: 1G)")


def add_profile_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("continuous profiling").add_argument
    help_ = "sample whole stacks at 19 Hz, for the history and /debug/pprof/profile"
    events = "(default: cpu-clock, and LLC_MISSES with a PMU)"
    add("--profile", nargs="?", const=True, metavar="EVENTS", help=f"{help_} {events}")
    add("--no-pprof", action="store_true", help="record the samples, but do not serve them")


def check_profile_options(options: argparse.Namespace) -> None:
    if options.no_pprof and (options.profile is None or options.record is None):
        raise UsageError(
            "--no-pprof leaves the samples to the history alone; it needs --profile and --record"
        )


def retention_of(options: argparse.Namespace) -> Retention:
    if options.record is None and (options.keep or options.max_size):
        raise UsageError("--keep and --max-size bound a history; add --record FOLDER")
    if options.record is not None and not options.record.strip():
        raise UsageError("--record needs the name of a folder")
    return Retention(options.keep or Retention().seconds, options.max_size or Retention().bytes)
