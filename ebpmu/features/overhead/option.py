"""Defines the option `--max-overhead`."""

import argparse
import re

from ebpmu.counting.plan import Plan
from ebpmu.errors import UsageError
from ebpmu.events.hooks import counted_by_programs

_LEAST_PERCENT = 0.001


def _share(text: str) -> float:
    parts = re.fullmatch(r"([0-9]+\.?[0-9]*|\.[0-9]+)\s*%?", text.strip())
    if not parts or not _LEAST_PERCENT <= float(parts[1]) <= 100:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a percentage from {_LEAST_PERCENT} to 100; write it as 1, 0.5 or 2%"
        )
    return float(parts[1]) / 100


def add_max_overhead_argument(parser: argparse.ArgumentParser) -> None:
    help_ = "past this share of all CPUs' time, pause the waits, and then count only part of the time"
    parser.add_argument("--max-overhead", type=_share, metavar="PERCENT", help=help_)


def check_can_limit(plan: Plan, is_profiled: bool) -> None:
    if is_profiled:
        raise UsageError(
            "--max-overhead cannot limit --profile, whose samples need their threads counted all the time; "
            "leave one of them out"
        )
    if hooked := counted_by_programs(plan.events):
        raise UsageError(
            f"--max-overhead cannot limit {len(hooked)} tracepoints, since so many are counted at each hit "
            "and not at switches; count fewer"
        )
