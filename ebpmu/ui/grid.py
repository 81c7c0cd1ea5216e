"""Decides which columns of the live view's table fit, and draws its lines."""

from collections.abc import Iterator
from itertools import chain

from ebpmu.exporters.text import formatting
from ebpmu.exporters.text.layout import fit_path
from ebpmu.model.counts import is_tracepoint
from ebpmu.model.grouping import CGROUP_KEYS
from ebpmu.results.columns import (
    BLOCKED,
    BY_ID,
    BY_NAME,
    IO_WAIT,
    P50,
    P99,
    RUN_QUEUE,
    THROTTLED,
    WAIT_COLUMNS,
    Column,
    Quantity,
    is_clock,
    row_name,
)
from ebpmu.results.row import RowData
from ebpmu.ui.state import View
from ebpmu.ui.units import cell_text

# Each part of a line is a text and its style, as rich names it.
Line = list[tuple[str, str]]

LONGEST_TITLE = 24
_LONGEST_ARGUMENTS = 200
_ID_WIDTH = 7
_LEAST_NUMBER_WIDTH, _LATENCY_WIDTH = 5, len("~990ms")
_LEAST_NAME_WIDTH, _LEAST_PATH_WIDTH = 11, 24
# These serve where the full titles do not fit. The totals above the table spell the events out.
_SHORT_TITLES = {
    "instructions": "instr",
    "context-switches": "switches",
    "cpu-migrations": "migrations",
    "LLC_REFERENCES": "LLCref",
    "LLC_MISSES": "LLCmiss",
    "LLC-MISS%": "MISS%",
    "BLOCKED": "BLOCK",
    "THROTTLED": "THROT",
    "RUNQ-P50": "P50",
    "RUNQ-P99": "P99",
}


def headings(columns: list[Column], short: bool = False) -> dict[Column, str]:
    return {
        column: _heading(column, short).rjust(
            _LATENCY_WIDTH if column.kind == Quantity.LATENCY else _LEAST_NUMBER_WIDTH
        )
        for column in columns
    }


def _heading(column: Column, short: bool) -> str:
    if column.kind == Quantity.TIME:
        return "CPU%" if is_clock(column) else f"{column.title}%"
    title = column.title
    if short and is_tracepoint(title):
        title = title.partition(":")[2].removeprefix("sys_enter_")
    name, colon, modifiers = title.partition(":")
    title = (_SHORT_TITLES.get(name, name) if short else name) + colon + modifiers
    if len(title) > LONGEST_TITLE:
        title = "…" + title[1 - LONGEST_TITLE :]
    return title + {Quantity.COUNT: "/s", Quantity.WAIT: "%"}.get(column.kind, "")


def fitting_headings(view: View, width: int) -> dict[Column, str]:
    """Returns as many as fit, scrolled so that the sorted column is among them. Empty ones give way first."""
    name_width = _LEAST_PATH_WIDTH if view.shown_by.task_key in CGROUP_KEYS else _LEAST_NAME_WIDTH
    room = width - len("▼") - name_width - (_ID_WIDTH + 1) * len(view.shown_by.id_fields)
    room -= view.topdown.label_width + 1 if view.topdown else 0

    def fits(titles: dict[Column, str]) -> bool:
        return len(titles) == 1 or sum(len(title) + 1 for title in titles.values()) <= room

    if fits(full := headings(view.columns)):
        return full
    shown = list(view.columns)
    while not fits(headings(shown, short=True)):
        spare = (each for each in _first_to_go(view) if each in shown and each is not view.sort)
        shown.remove(next(spare, shown[0 if shown[-1] is view.sort else -1]))
    return headings(shown, short=True)


def _first_to_go(view: View) -> Iterator[Column]:
    """Yields the empty columns. The waits come last but were asked for, so most others go before them."""
    yield from (each for each in reversed(view.columns) if each.event and not each.event.available)
    if view.schema.has_waits:
        yield from [] if view.schema.has_io_waits else [IO_WAIT]
        others = [each for each in view.columns if each.kind != Quantity.TIME and each not in WAIT_COLUMNS]
        yield from (*reversed(others[1:]), P50, *others[:1], IO_WAIT, THROTTLED, BLOCKED, P99, RUN_QUEUE)


def grid_lines(
    view: View,
    seconds: float,
    rows: list[RowData],
    titles: dict[Column, str],
    cursor: int | None,
    width: int | None,
) -> Iterator[Line]:
    id_titles = formatting.id_titles(view.shown_by)
    numbers = [[cell_text(column, row, seconds) for column in titles] for row in rows]

    def marked(title: str, column: Column | None) -> str:
        ascends = view.reverse != (column in (BY_ID, BY_NAME))
        return title + ("" if column is not view.sort else "▲" if ascends else "▼")

    def heading(title: str, column: Column | None, width: int) -> Line:
        style = "bold reverse cyan" if column is view.sort else "bold underline"
        return [(marked(title, column).rjust(width), style), (" ", "underline")]

    marked_titles = map(marked, titles.values(), titles)
    widths = [max(map(len, cells)) for cells in zip(marked_titles, *numbers, strict=True)]
    own_id = next((title for title in ("TID", "PID", *reversed(id_titles)) if title in id_titles), None)
    topdown, hidden = view.topdown, len(view.columns) - len(titles)
    yield [
        *chain(*(heading(title, BY_ID if title == own_id else None, _ID_WIDTH) for title in id_titles)),
        *chain(*map(heading, titles.values(), titles, widths)),
        *(heading("BOTTLENECK".ljust(topdown.label_width), None, 0) if topdown else []),
        *heading(formatting.name_title(view.shown_by), BY_NAME, 0),
        (f"+{hidden}" if hidden else "", "dim"),
    ]
    for index, row in enumerate(rows):
        ids = formatting.id_cells(row, view.shown_by)
        cells = [
            *(id_.rjust(_ID_WIDTH) for id_ in ids),
            *map(str.rjust, numbers[index], widths),
            *([topdown.label(row).ljust(topdown.label_width)] if topdown else []),
        ]
        is_path = view.shown_by.task_key in CGROUP_KEYS
        taken = sum(len(cell) + 1 for cell in cells)
        cells.append(fit_path(row_name(row), width - taken) if width and is_path else row_name(row))
        style = "reverse" if index == cursor else "bold red" if row.overflow else "dim" if row.exited else ""
        detail = "(exited)" if row.exited else view.arguments_of(row)[:_LONGEST_ARGUMENTS]
        yield [(" ".join(cells) + " ", style), (detail, style or "dim")]
    if not rows:
        why = "No row matches the filter." if view.filter else "Nothing of this ran in this interval."
        if view.replay and view.replay.tasks and not view.filter:
            why = f"Nothing here with the {view.replay.chosen} ran in this interval."
        yield [(why, "dim")]
