"""Tells how much two runs of the same program differ, for `diff` and its gate."""

import math
import re

from ebpmu.model.counts import EventInfo

BETWEEN_RUNS = 0.1
"""A function's time or misses differ by so much from one run of a program to the next."""
BUSY_MACHINE = 1.5
"""Other work on the machine can raise them by this factor."""
_SAME_LENGTH = 0.01
_REPEATABLE = re.compile(r"(instructions|branches|(page|minor|major)-faults|mem)(:|/|$)")


def is_repeatable(event: EventInfo | None) -> bool:
    """Tells whether the same work causes the same count, however fast the machine is."""
    return bool(event and _REPEATABLE.match(event.canonical))


def are_equally_long(old_seconds: float, new_seconds: float) -> bool:
    return math.isclose(old_seconds, new_seconds, rel_tol=_SAME_LENGTH)


def relative_change(old: float, new: float) -> float | None:
    return new / old - 1 if old else None if new else 0.0
