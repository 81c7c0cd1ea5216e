"""Sums samples with their callees: for each function, and along the paths of calls."""

from collections import Counter
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby

from ebpmu.analysis.functions import Functions
from ebpmu.analysis.matching import original_of
from ebpmu.results.profile import Bin

CUT_ROOT = -1
"""In a path it stands for the callers that a cut stack lacks. Other steps index `Functions.all`."""


@dataclass(slots=True)
class Node:
    """Holds the weight of all the stacks through one call, and a child for each function that comes next."""

    weight: int = 0
    children: dict[int, "Node"] = field(default_factory=dict)


@lru_cache(1)
def originals(functions: Functions) -> list[int]:
    """Gives each function a number that it shares with its clones and inlined copies."""
    numbers: dict[tuple[str, str], int] = {}
    return [numbers.setdefault(original_of(each), len(numbers)) for each in functions.all]


def total_weights(functions: Functions, bins: Iterable[Bin]) -> Counter[int]:
    """Returns each function's weight with its callees. A sample counts once, however deep the recursion."""
    weights = Counter[int]()
    for bin_ in bins:
        for number in set(functions.calls(bin_.stack)):
            weights[number] += bin_.weight
    return weights


def callee_tree(functions: Functions, bins: Iterable[Bin], least_weight: float) -> Node:
    """Returns the calls from the outermost frames inwards."""
    return _tree([(_path(functions, bin_)[::-1], bin_.weight) for bin_ in bins], least_weight)


def caller_tree(functions: Functions, bins: Iterable[Bin], targets: Set[int], least_share: float) -> Node:
    """Returns the calls from these functions outwards. Of a recursion only the outermost call counts."""
    paths = list(_paths_from(functions, bins, targets))
    return _tree(paths, least_share * sum(weight for _, weight in paths))


def _paths_from(
    functions: Functions, bins: Iterable[Bin], targets: Set[int]
) -> Iterator[tuple[list[int], int]]:
    for bin_ in bins:
        if not targets.isdisjoint(functions.calls(bin_.stack)):
            path = _path(functions, bin_)
            yield path[max(at for at, number in enumerate(path) if number in targets) + 1 :], bin_.weight


def _path(functions: Functions, bin_: Bin) -> list[int]:
    """Returns the functions from the innermost. Of one that calls itself it has only the outermost call."""
    runs = groupby(reversed(list(functions.calls(bin_.stack))), originals(functions).__getitem__)
    return [next(calls) for _, calls in runs][::-1] + [CUT_ROOT] * bool(bin_.cut)


def _tree(paths: list[tuple[list[int], int]], least_weight: float) -> Node:
    """Goes no further down from a node that is too light to be shown, since most nodes are."""
    root = Node(sum(weight for _, weight in paths))
    waiting = [(root, paths, 0)]
    while waiting:
        node, own, depth = waiting.pop()
        by_step: dict[int, list[tuple[list[int], int]]] = {}
        for each in own:
            if depth < len(each[0]):
                by_step.setdefault(each[0][depth], []).append(each)
        for step, further in by_step.items():
            child = node.children[step] = Node(sum(weight for _, weight in further))
            if child.weight >= least_weight:
                waiting.append((child, further, depth + 1))
    return root
