"""Writes the views of calls: shares with callees, the tree of callees, and a function's callers."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ebpmu.analysis.call_tree import CUT_ROOT, Node, callee_tree, caller_tree, total_weights
from ebpmu.analysis.function_search import find_function, heavier_match
from ebpmu.analysis.functions import Functions
from ebpmu.analysis.hotspots import bins_of, weight_of
from ebpmu.analysis.stacks import CUT
from ebpmu.analysis.switches import is_wait
from ebpmu.exporters.text import layout
from ebpmu.exporters.text.formatting import GAP, full_number, percent
from ebpmu.exporters.text.view import BY_SHARE, in_order_of_names
from ebpmu.exporters.text.weights import estimated_total
from ebpmu.results.columns import Quantity
from ebpmu.results.profile import Profile

_LEAST_SHARES = (0.01, 0.02, 0.05, 0.1, 0.2)
"""A tree is pruned at the first of these that makes it short enough."""
_TREE_ROWS_A_ROW = 4
_SHARE_ROOM, _LEAST_NAME_ROOM = 6, 24
_BRANCH, _LAST_BRANCH, _TRUNK, _NO_TRUNK = "├ ", "└ ", "│ ", "  "


class _Row(NamedTuple):
    indent: str
    step: int | str
    """It is a step of a path, or the text for several that are too light."""
    weight: int
    depth: int


def children_lines(
    profile: Profile, functions: Functions, event: str, most_rows: int, width: int, sort: str | None
) -> list[str]:
    bins, own = bins_of(profile, event), Counter[int]()
    totals, whole = total_weights(functions, bins), weight_of(bins) or 1
    for bin_ in bins:
        own[functions.of_frame[bin_.stack[0]]] += bin_.weight
    # Among equals the one with less of its own is the caller.
    ranked = sorted(totals, key=lambda number: (-totals[number], own[number], functions.all[number].label))
    if sort == BY_SHARE:
        ranked.sort(key=lambda number: -own[number])
    shown = in_order_of_names(
        ranked[: most_rows or None],
        sort,
        lambda number: (functions.all[number].label, functions.all[number].module),
    )
    lines = [["TOTAL", "SELF", "FUNCTION", "MODULE"]]
    for number in shown:
        shares = percent(totals[number] / whole), percent(own[number] / whole) if own[number] else "-"
        lines.append([*shares, functions.all[number].label, _module(functions, number, width)])
    if len(ranked) > len(shown):
        lines.append(["", "", f"[{len(ranked) - len(shown):,} more]", ""])
    heading = f"{event} by function, with callees: {estimated_total(profile, event, weight_of(bins))}"
    return [*layout.wrapped(heading, width), *layout.function_table(lines, 2, width)]


def tree_lines(profile: Profile, functions: Functions, event: str, most_rows: int, width: int) -> list[str]:
    bins, least = bins_of(profile, event), _LEAST_SHARES[0] if most_rows else 0
    root = callee_tree(functions, bins, least * weight_of(bins))
    table = _drawn(functions, root, *_heaviest(root, most_rows), width, is_wait(profile, event))
    heading = (
        f"{event} by call, from the outermost, with callees: {estimated_total(profile, event, root.weight)}"
    )
    return [*layout.wrapped(heading, width), *table]


def callers_finder(
    profile: Profile, functions: Functions, typed: str
) -> Callable[[str, int, int], list[str]]:
    """Looks the function up among all events' samples, and returns what writes one event's lines."""
    weights = total_weights(functions, profile.bins)
    targets = find_function(functions, weights, typed)
    remarks = heavier_match(functions, weights, targets, typed)
    label = " or ".join(sorted({functions.all[number].label for number in targets}))

    def lines(event: str, most_rows: int, width: int) -> list[str]:
        bins, least = bins_of(profile, event), _LEAST_SHARES[0] if most_rows else 0
        root = caller_tree(functions, bins, targets, least)
        if not root.weight:
            return layout.wrapped(f"{event} has no samples in or below {label}", width)
        part = (
            f"{percent(root.weight / weight_of(bins))} of all, {estimated_total(profile, event, root.weight)}"
        )
        heading = f"{event} in and below {label}: {part}; its callers, with their shares of that"
        table = _drawn(functions, root, *_nearest(root, most_rows), width, is_wait(profile, event))
        return [*layout.wrapped(heading, width), *table, *layout.paragraph(remarks, width)]

    return lines


def _module(functions: Functions, number: int, width: int) -> str:
    if number == CUT_ROOT:
        return ""
    function = functions.all[number]
    return layout.fit_module(function.module, width // 4) + " (inlined)" * function.is_inlined


def _heaviest(root: Node, most_rows: int) -> tuple[list[_Row], str]:
    """Returns the rows that fit, and what is left out for that."""
    for least in _LEAST_SHARES if most_rows else (0,):
        if len(rows := list(_rows(root, least * root.weight))) <= _TREE_ROWS_A_ROW * most_rows:
            break
    return rows, f"calls below {least:.0%}" if least > _LEAST_SHARES[0] else ""


def _nearest(root: Node, most_rows: int) -> tuple[list[_Row], str]:
    rows = list(_rows(root, _LEAST_SHARES[0] * root.weight if most_rows else 0))
    if not most_rows or len(rows) <= (room := _TREE_ROWS_A_ROW * most_rows):
        return rows, ""
    depth = max(sorted(row.depth for row in rows)[room] - 1, 1)
    return [row for row in rows if row.depth <= depth], f"callers beyond the nearest {depth:,}"


def _drawn(
    functions: Functions, root: Node, rows: list[_Row], left_out: str, width: int, with_times: bool
) -> Iterator[str]:
    modules = [_module(functions, step, width) if isinstance(step, int) else "" for _, step, *_ in rows]
    room = width - _SHARE_ROOM - 2 * len(GAP) - max(map(len, ["MODULE", *modules]))
    room -= len(GAP + full_number(root.weight, Quantity.TIME)) * with_times
    lines = [["SHARE", *["TIME"] * with_times, "FUNCTION", "MODULE"]]
    for (indent, step, weight, _), module in zip(rows, modules, strict=True):
        name = step if isinstance(step, str) else CUT if step == CUT_ROOT else functions.all[step].label
        # A tree too deep for the screen gets wider, since its shape is what it has to tell.
        fitted = layout.fit_function(name, max(room - len(indent), _LEAST_NAME_ROOM))
        times = [full_number(weight, Quantity.TIME)] * with_times
        lines.append([percent(weight / (root.weight or 1)), *times, indent + fitted, module])
    yield from layout.aligned(lines, 1 + with_times)
    if left_out:
        yield f"{left_out} are left out; a larger -n shows more"


def _rows(root: Node, least_weight: float) -> Iterator[_Row]:
    """Yields the rows from the top. An only child with nearly all the weight is not indented."""
    waiting: list[tuple[str, str, int, int | str | None, Node]] = [("", "", 0, None, root)]
    while waiting:
        first, further, depth, step, node = waiting.pop()
        if step is not None:
            yield _Row(first, step, node.weight, depth)
        ranked = sorted(node.children.items(), key=lambda item: -item[1].weight)
        shown: list[tuple[int | str, Node]] = [item for item in ranked if item[1].weight >= least_weight]
        rest = [child.weight for _, child in ranked[len(shown) :]]
        if shown and rest and sum(rest) >= least_weight:
            shown.append((f"[{len(rest):,} more]", Node(sum(rest))))
        if len(shown) == 1 and (step is None or node.weight - shown[0][1].weight <= least_weight):
            waiting.append((further, further, depth + 1, *shown[0]))
            continue
        for rank, child in enumerate(reversed(shown)):
            branch, trunk = (_BRANCH, _TRUNK) if rank else (_LAST_BRANCH, _NO_TRUNK)
            waiting.append((further + branch, further + trunk, depth + 1, *child))
