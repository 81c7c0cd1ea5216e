"""Finds the function that a person means by a name."""

import re
from collections.abc import Callable, Mapping

from ebpmu.analysis.functions import Function, Functions
from ebpmu.analysis.matching import original_of
from ebpmu.errors import UsageError
from ebpmu.model.wording import close_matches, first_few

_MOST_NAMED = 5
_FAR_HEAVIER = 10
_MOST_COMPARED = 2000
_ELLIPSIS = "…"


def find_function(functions: Functions, weights: Mapping[int, int], typed: str) -> set[int]:
    """Returns the function with its inlined copies and clones. It looks only among those with a weight."""
    name, ranked = typed.strip(), sorted(weights, key=lambda number: -weights[number])
    if not name.strip(_ELLIPSIS):
        raise UsageError("the function's name is empty")
    titles = functions.titles()
    # A table shortens long names, and people copy them from there.
    shortened, _, telling = _folded(name).partition(f"[{_ELLIPSIS}")
    parts = shortened.split(_ELLIPSIS), telling.removesuffix("]").split(_ELLIPSIS)
    tests: list[Callable[[Function, str], object]] = [
        lambda function, title: name in (function.label, title),
        lambda function, title: _folded(name) in (_folded(function.label), _folded(title)),
        lambda function, _: _folded(name) == _folded(_bare(function.label)),
        lambda function, _: all(_has_in_order(_folded(function.label), pieces) for pieces in parts),
    ]
    for test in tests:
        found = [number for number in ranked if test(functions.all[number], titles[number])]
        if len({original_of(functions.all[number]) for number in found}) > 1:
            names = list(dict.fromkeys(titles[number] for number in found))
            raise UsageError(f"{name!r} fits several functions; choose one of {_listed(names)}")
        if found:
            return set(found)
    names = list(dict.fromkeys(titles[number] for number in ranked[:_MOST_COMPARED]))
    if close := close_matches(name, names):
        raise UsageError(f"no sample is in or below a function {name!r}; did you mean {_listed(close)}?")
    held = f"the capture has {_listed(names)}" if names else "the capture has no samples"
    raise UsageError(f"no sample is in or below a function {name!r}; {held}")


def heavier_match(functions: Functions, weights: Mapping[int, int], found: set[int], typed: str) -> list[str]:
    """Returns a remark if a longer name has far more samples, as `__memmove_avx` beside `memmove`."""
    others = [
        each for each in weights if each not in found and _folded(typed) in _folded(functions.all[each].label)
    ]
    best = max(others, key=weights.__getitem__, default=None)
    if best is None or weights[best] < _FAR_HEAVIER * sum(weights[each] for each in found):
        return []
    return [f"{functions.all[best].label} has far more samples, if you meant that"]


def _folded(name: str) -> str:
    return "".join(name.casefold().split())


def _bare(label: str) -> str:
    """Drops C++'s parameters, a Python function's file, and the address that tells namesakes apart."""
    return re.split(r"(?<=[\w>]) ?\(|@0x", label, maxsplit=1)[0]


def _has_in_order(text: str, pieces: list[str]) -> bool:
    for piece in filter(None, pieces):
        _, found, text = text.partition(piece)
        if not found:
            return False
    return True


def _listed(names: list[str]) -> str:
    return first_few(list(map(repr, names)), _MOST_NAMED)
