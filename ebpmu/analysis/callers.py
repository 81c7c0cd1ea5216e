"""Finds a function's main chains of callers, without those that would tell a reader little."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice

from ebpmu.analysis.call_tree import CUT_ROOT, originals
from ebpmu.analysis.functions import Functions
from ebpmu.analysis.hotspots import Hotspot
from ebpmu.analysis.stacks import CUT
from ebpmu.results.profile import Bin

LEFT_OUT = "…"
_LONGEST_CHAIN = 6
# A chain of callers is followed for as long as it keeps this much of the direct caller's weight.
_CHAIN_KEEPS = 0.9
THREAD_START = re.compile(r"_start|__libc_start_(call_)?main|start_thread|_*clone3?|thread_start")
_INTERPRETER = re.compile(r"(lib)?python[0-9]")

_Chain = tuple[int, ...]
"""It has indexes into `Functions.all` from the nearest caller outwards, and may end in CUT_ROOT."""


def main_callers(functions: Functions, hotspot: Hotspot) -> Iterator[tuple[list[str], float]]:
    """Yields chains of labels from the nearest caller out, each with its share of the weight.

    Recursion is one call. A chain has LEFT_OUT where it skips callers, and CUT where its stacks are cut.
    """
    by_caller: dict[_Chain, Counter[_Chain]] = {}
    after_gaps: set[_Chain] = set()
    for bin_ in hotspot.bins:
        if steps := list(islice(_steps(functions, bin_), _LONGEST_CHAIN)):
            callers = tuple(number for number, _ in steps)
            after_gaps.update(callers[: at + 1] for at, (_, has_gap) in enumerate(steps) if has_gap)
            # Native code that many Python functions use gets a chain for each of them.
            is_helper = len(callers) > 1 and not _is_python(functions, callers[0])
            nearest = callers[: 2 if is_helper and _is_python(functions, callers[1]) else 1]
            by_caller.setdefault(nearest, Counter())[callers] += bin_.weight
    for chains in sorted(by_caller.values(), key=Counter.total, reverse=True):
        callers, weight = _common_start(chains)
        labels = []
        for at, number in enumerate(callers):
            labels += [LEFT_OUT] if callers[: at + 1] in after_gaps else []
            labels.append(CUT if number == CUT_ROOT else functions.all[number].label)
        yield labels, weight / (hotspot.weight or 1)


def _is_python(functions: Functions, number: int) -> bool:
    return number != CUT_ROOT and functions.all[number].frame.kind == "python"


def _steps(functions: Functions, bin_: Bin) -> Iterator[tuple[int, bool]]:
    """Yields the callers to show, each with whether others are left out before it."""
    calls = [functions.calls_of_frame[index] for index in bin_.stack[1:]]
    callers, previous = list(chain.from_iterable(calls)), functions.of_frame[bin_.stack[0]]
    if is_python := _is_python(functions, previous) or any(_is_python(functions, own[-1]) for own in calls):
        shown, has_start = _in_python(functions, previous, callers), False
    else:
        shown, has_start = _in_native_code(functions, calls)
    has_gap, same = False, originals(functions)
    for number, is_shown in zip(callers, shown, strict=False):
        if same[number] == same[previous]:
            has_gap = False
        elif is_shown:
            yield number, has_gap and not (is_python and _is_python(functions, previous))
            previous, has_gap = number, False
        else:
            has_gap = True
    if bin_.cut and not has_start:
        yield CUT_ROOT, False


def _in_python(functions: Functions, sampled: int, callers: list[int]) -> list[bool]:
    """Chooses the Python functions, and before them the nearest named caller outside the interpreter."""
    shown, is_near = [], not _is_python(functions, sampled)
    for number in callers:
        frame = functions.all[number].frame
        is_telling = is_near and number != sampled and not _INTERPRETER.match(frame.module.name)
        shown.append(frame.kind == "python" or (is_telling and bool(frame.symbol)))
        is_near = is_near and not shown[-1]
    return shown


def _in_native_code(functions: Functions, calls: list[tuple[int, ...]]) -> tuple[list[bool], bool]:
    """Chooses among the callers up to `main` or the thread's start, and tells whether it came to either."""
    symbols = [functions.all[own[-1]].frame.symbol for own in calls]
    end = next(
        (at for at, name in enumerate(symbols) if name and (name == "main" or THREAD_START.fullmatch(name))),
        len(symbols),
    )
    last_named = max((at for at in range(end) if symbols[at]), default=-1)
    shown = []
    for at, own in enumerate(calls[: end + (symbols[end : end + 1] == ["main"])]):
        # A library's templates are inlined many deep, so only the innermost and the outermost are shown.
        shown += [depth in (0, len(own) - 2) for depth in range(len(own) - 1)]
        shown.append(bool(symbols[at]) or at > last_named)
    return shown, end < len(symbols)


def _common_start(chains: Counter[_Chain]) -> tuple[_Chain, int]:
    starts = Counter[_Chain]()
    for callers, weight in chains.items():
        for length in range(1, len(callers) + 1):
            starts[callers[:length]] += weight
    least = _CHAIN_KEEPS * chains.total()
    return max((item for item in starts.items() if item[1] >= least), key=lambda item: len(item[0]))
