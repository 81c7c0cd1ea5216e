"""Joins a precise sample to the stack that the kernel walked at its interrupt, some instructions later.

By then the sampled function may have called another, or returned. Putting the sample in place of the stack's
first frame would then give it a false caller.
"""

from collections.abc import Sequence

from ebpmu.host.uapi import PERF_CONTEXT_MAX
from ebpmu.model.frames import Frame, Module

Stack = tuple[Frame, ...]
_Function = tuple[Module, str | None]

# After a return, the caller is running, or the next function that it has called.
_FRAMES_ABOVE_A_RETURN = 2


def without_context_marks(callchain: Sequence[int]) -> list[int]:
    return [address for address in callchain if address < PERF_CONTEXT_MAX]


def _function(frame: Frame) -> _Function:
    """Identifies the frame's function. All the unnamed code of a module passes for one."""
    return frame.module, frame.symbol


class PreciseStacks:
    """Remembers the calls that stacks have shown, so that no call is ever made up."""

    def __init__(self) -> None:
        self._call_sites: dict[tuple[_Function, _Function], Frame] = {}

    def forget(self) -> None:
        self._call_sites.clear()

    def learn(self, interrupted: Stack) -> None:
        if len(interrupted) > 1:
            self._call_sites[_function(interrupted[0]), _function(interrupted[1])] = interrupted[1]

    def joined(self, sampled: Frame, interrupted: Stack) -> Stack | None:
        """Returns the sample with its callers, or None if they are unknown."""
        function, functions = _function(sampled), list(map(_function, interrupted))
        if function in functions[:1]:
            return sampled, *interrupted[1:]
        # An unnamed frame further out is too likely to be another function.
        if sampled.symbol and function in functions:
            return sampled, *interrupted[functions.index(function) + 1 :]
        for depth, caller in enumerate(functions[:_FRAMES_ABOVE_A_RETURN]):
            if call_site := self._call_sites.get((function, caller)):
                return sampled, call_site, *interrupted[depth + 1 :]
        return None
