"""Chooses the parts of an interval in which to count."""

import math
from collections.abc import Iterator
from random import Random

# More windows would give a smaller error, but each costs two interrupts of every CPU, and an attachment.
_LONGEST_SLOT_SECONDS = 1.0


def windows_in(seconds: float, share: float, random: Random) -> Iterator[tuple[float, float]]:
    """Yields the start and the length of each window, in order.

    Each slot of the interval has one at a random place. What would pass the slot's end goes to its start, so
    that every moment is counted with the same probability, whatever the period of a load.
    """
    slots = math.ceil(seconds / _LONGEST_SLOT_SECONDS)
    slot = seconds / slots
    for number in range(slots):
        start, length = random.uniform(0, slot), share * slot
        if (beyond := start + length - slot) > 0:
            yield number * slot, beyond
            length -= beyond
        yield number * slot + start, length
