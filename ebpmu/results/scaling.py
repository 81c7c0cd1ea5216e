"""Turns raw sums into the numbers that are shown. Scaling happens here, once, and never per slice.

An event has one position in a Usage for each core type, and each is scaled alone.
"""

from ebpmu.model.counts import CPU_NS, ENABLED_NS, FIRST_READING, READING_FIELDS, RUNNING_NS, Positions, Usage


def coverage_at(usage: Usage, positions: Positions) -> float | None:
    """Returns the share of the time in which the event was on a counter."""
    if not positions:
        return None
    if positions[0] < FIRST_READING:
        return 1.0
    count = enabled_ns = running_ns = 0
    for at in positions:
        count += usage[at]
        enabled_ns += usage[at + ENABLED_NS]
        running_ns += usage[at + RUNNING_NS]
    if not enabled_ns:
        return 1.0 if count or not usage[CPU_NS] else 0.0
    return min(running_ns / enabled_ns, 1.0)


def count_at(usage: Usage, positions: Positions) -> int | None:
    """Returns the count: exact at full coverage, an estimate below it, and None if it was never counted."""
    if not positions:
        return None
    if positions[0] < FIRST_READING:
        return usage[positions[0]]
    total, was_seen = 0, False
    for position in positions:
        count, enabled_ns, running_ns = usage[position : position + READING_FIELDS]
        total += (
            (count * enabled_ns + running_ns // 2) // running_ns if 0 < running_ns < enabled_ns else count
        )
        was_seen = was_seen or running_ns > 0
    return total if was_seen or coverage_at(usage, positions) else None


def was_missed(usage: Usage, position: int) -> bool:
    """Tells whether there was time on this core type, and the event saw none of it."""
    return position >= FIRST_READING and usage[position + ENABLED_NS] > 0 and not usage[position + RUNNING_NS]
