"""Gives the samples that were passed over for a copy the callers of those that were picked in their place.

A sample keeps all that BPF saw of it: its instruction, its kernel and Python frames, and the callers that
frame pointers vouch for. Only the rest comes from a copy, which must have been in the same function there.
"""

from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterator
from itertools import accumulate
from typing import NamedTuple

from ebpmu.model.grouping import grouped
from ebpmu.sampling.sample_tables import SampleEntry
from ebpmu.sampling.unwind.walk import UserStack

# An instruction with this many periods' worth of samples all but surely has a copy of its own.
_PERIODS_TO_STAND_ALONE = 4


class Share(NamedTuple):
    """Holds some or all of an entry's samples. Without `user` their callers come from frame pointers."""

    entry: SampleEntry
    interrupts_late: bool
    user: UserStack | None
    samples: int
    weight: int

    @property
    def addresses(self) -> tuple[int, ...]:
        return self.user.addresses if self.user else ()


class Copy(NamedTuple):
    seen: Share
    """It is the sample as it would have been without its copy."""
    rest: UserStack
    """These are the callers that the copy has added."""


def estimated(
    passed_over: list[Share], copies: list[Copy], last_function: Callable[[Share], Hashable]
) -> Iterator[Share]:
    """Keeps each entry's sums exact. `last_function` identifies the outermost function that a share has."""

    def place(share: Share) -> Hashable:
        return share.entry.event, share.entry.thread, share.entry.further[1:], last_function(share)

    picked = grouped((copy for copy in copies if copy.seen.entry.copy_period > 1), lambda c: place(c.seen))
    alike = {_top_of_stack(copy.seen): copy for copy in copies if any(copy.seen.entry.further[:1])}
    for key, shares in grouped(passed_over, place).items():
        if key in picked:
            yield from _in_one_function(shares, picked[key])
            continue
        for share in shares:
            copy = alike.get(_top_of_stack(share))
            yield _completed(share, copy) if copy else share


def _top_of_stack(share: Share) -> Hashable:
    return share.entry.thread, share.addresses, share.entry.further[:1]


def _in_one_function(passed_over: list[Share], picked: list[Copy]) -> Iterator[Share]:
    """An instruction with enough samples has callers of its own, and the others have theirs in common."""
    places = grouped(passed_over, lambda share: share.addresses[-1])
    picks = grouped(picked, lambda copy: copy.seen.addresses[-1])
    few = _PERIODS_TO_STAND_ALONE * max(copy.seen.entry.copy_period for copy in picked)
    rare: list[Share] = []
    for address, shares in places.items():
        if address in picks and sum(share.samples for share in shares) >= few:
            yield from _divided(shares, picks.pop(address))
        else:
            rare += shares
    yield from _divided(rare, [copy for copies in picks.values() for copy in copies] or picked)


def _divided(passed_over: list[Share], picked: list[Copy]) -> Iterator[Share]:
    """Lines both up and pairs them off, without a remainder. A copy that was one in N stands for N - 1."""
    others = list(accumulate(copy.seen.entry.copy_period - 1 for copy in picked))
    total = sum(share.samples for share in passed_over)
    ends, first = [total * end // others[-1] for end in others], 0
    for share in passed_over:
        done = 0
        while done < share.samples:
            index = bisect_right(ends, first + done)
            until = min(ends[index] - first, share.samples)
            weight = share.weight * until // share.samples - share.weight * done // share.samples
            yield _completed(share, picked[index])._replace(samples=until - done, weight=weight)
            done = until
        first += share.samples


def _completed(share: Share, copy: Copy) -> Share:
    return share._replace(user=UserStack(share.addresses + copy.rest.addresses, copy.rest.cut))
