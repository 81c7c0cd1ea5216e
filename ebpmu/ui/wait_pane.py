"""Shows whom the selected row waits for and whom it delays, under the table."""

from heapq import nlargest
from operator import itemgetter
from typing import NamedTuple

from ebpmu.exporters.text import formatting
from ebpmu.exporters.text.waits import blame_mark, label_of, names_of, share_texts
from ebpmu.results.columns import Column, Quantity
from ebpmu.results.counts import Counts
from ebpmu.results.row import RowData
from ebpmu.ui.grid import Line
from ebpmu.ui.state import View
from ebpmu.ui.units import cell_text, rate_text

_LLC_MISSES = ("LLC_MISSES", "LLC-load-misses", "cache-misses")
_SHARE_WIDTH = len("~100.0")
_MISSES_TITLE = "LLCmiss/s"
_MOST_ROWS = 5


class _Other(NamedTuple):
    """Holds a row that delays the selected one or is delayed by it. Only a target has a `row`."""

    names: dict[str, object]
    row: RowData | None
    ns: int
    mark: str


def pane_height(height: int) -> int:
    """Returns the lines to set aside. A small terminal gets only the causes."""
    rows = min(_MOST_ROWS, height // 8)
    return 2 + rows if rows > 1 else int(height >= 8)


def pane_lines(view: View, counts: Counts, width: int, height: int) -> list[Line]:
    """Returns exactly `height` lines, so that the table keeps its length."""
    row = view.selected
    lines = [[(_causes(view, row, counts, width), "bold")]] if row else []
    if row and row.waits and view.shown_by.task_key and height > 2:
        # The waits of the tasks that a filter leaves out are not read.
        delays = "DELAYS, WITHIN THE FILTER" if view.replay and view.replay.tasks else "DELAYS"
        sides = {"WAITS FOR": _holders(view, row, height - 2), delays: _delayed(view, row, height - 2)}
        left, right = (_side(view, counts, *side, width // 2 - 1) for side in sides.items())
        lines += [[*one, (" ", ""), *other] for one, other in zip(left, right, strict=True)]
    return (lines + [[]] * height)[:height]


def _causes(view: View, row: RowData, counts: Counts, width: int) -> str:
    if row.overflow:
        return "[overflow] has no waits"
    if not (waits := row.waits):
        if view.replay:
            return f"Waits were not recorded by {view.shown_by}"
        return f"Waits by {view.shown_by} need `top --waits --by {view.shown_by}`"
    text = " did not wait for a CPU"
    if waits.run_queue_ns:
        share = (">" if waits.has_losses else "") + rate_text(
            waits.run_queue_ns / counts.seconds, Quantity.WAIT
        )
        causes = sorted(waits.causes.items(), key=itemgetter(1), reverse=True)
        text = f" waits {share}% for a CPU: {', '.join(share_texts(waits, causes))}"
    return label_of(names_of(row, view.shown_by), max(width - len(text), width // 4)) + text


def _holders(view: View, row: RowData, most: int) -> list[_Other]:
    assert row.waits
    holders = row.waits.holders[:most]
    keys = {holder.key for holder, _ in holders}
    rows = {each.key: each for each in view.all_rows if each.key in keys}
    return [_Other(dict(each.names), rows.get(each.key), ns, blame_mark(row.waits)) for each, ns in holders]


def _delayed(view: View, row: RowData, most: int) -> list[_Other]:
    found = (
        (sum(ns for holder, _, ns in waits.delays if holder and holder.key == row.key), each, waits)
        for each in view.all_rows
        if (waits := each.waits) and waits.delays
    )
    return [
        _Other(names_of(each, view.shown_by), each, ns, blame_mark(waits))
        for ns, each, waits in nlargest(most, found, key=itemgetter(0))
        if ns
    ]


def _misses_column(view: View) -> Column | None:
    counted = {
        each.event.canonical.partition(":")[0]: each
        for each in view.columns
        if each.event and each.event.available
    }
    return next((counted[name] for name in _LLC_MISSES if name in counted), None)


def _side(view: View, counts: Counts, title: str, others: list[_Other], width: int) -> list[Line]:
    """Returns one of the two lists, padded so that they can stand side by side."""
    misses = _misses_column(view)

    def numbers(share: str, missed: str) -> str:
        return f"{share:>{_SHARE_WIDTH}} " + (f"{missed:>{len(_MISSES_TITLE)}} " if misses else "")

    texts = []
    for names, row, ns, mark in others:
        missed = cell_text(misses, row, counts.seconds) if misses and row else formatting.NOT_AVAILABLE
        start = numbers(mark + rate_text(ns / counts.seconds, Quantity.WAIT), missed)
        texts.append(start + label_of(names, width - len(start)))
    texts = texts or [numbers("", "") + "no other row"]
    lines: list[Line] = [[((numbers("RUNQ%", _MISSES_TITLE) + title).ljust(width), "underline")]]
    lines += ([(text.ljust(width), "" if others else "dim")] for text in texts)
    return lines + [[(" " * width, "")]] * (_MOST_ROWS + 1 - len(lines))
