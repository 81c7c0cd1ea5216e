"""Writes `stat`'s result as a table of exact numbers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from ebpmu.analysis.repeats import Spread, matched_rows, sorted_by_mean, spread_of
from ebpmu.analysis.wait_totals import summed_waits, total_with_waits
from ebpmu.exporters.metric_report import reports_of
from ebpmu.exporters.text import formatting
from ebpmu.exporters.text.namesakes import described_names
from ebpmu.model.counts import Positions, Usage, sum_usage
from ebpmu.model.grouping import Grouping
from ebpmu.results.columns import (
    IO_WAIT,
    P50,
    RUN_QUEUE,
    Column,
    columns_of,
    listed_columns,
    row_name,
    sort_column,
)
from ebpmu.results.counts import Counts
from ebpmu.results.row import RowData
from ebpmu.results.scaling import coverage_at, was_missed

_NAME_ROOM, _PIPED_NAME_ROOM, _PIPED_TEXT_WIDTH = 15, 80, 100
_NamedRows = list[tuple[str, list[RowData]]]


def stat_table(
    runs: list[Counts],
    sort: str | None,
    most_rows: int,
    width: int | None = None,
    command: Sequence[str] = (),
    with_event_notes: bool = True,
) -> str:
    """Returns the result of `command`. Several runs give means, each with its deviation in percent."""
    ids = len(formatting.id_titles(runs[0].schema.by))
    matched = matched_rows(runs)
    named = list(_named_rows(runs, matched, sort, most_rows))
    names_in = partial(described_names, runs[0], [rows[0] for _, rows in named], [name for name, _ in named])
    columns = _columns(runs[0])
    if listed := listed_columns(columns):
        # One that the rows are sorted by stays in the table too.
        hidden = set(listed) - {sort_column(columns, sort)}
        columns = [each for each in columns if each not in hidden]
    breaks = [at for at, column in enumerate(columns, ids) if column in (RUN_QUEUE, P50)]
    body = list(_blocks(_cells_of(runs, named, columns), ids, width, names_in, breaks))
    body += _listed_lines(listed, named, runs[0].schema.by)
    if runs[0].schema.has_waits:
        from ebpmu.exporters.text.waits import longest_waits_lines

        if lines := longest_waits_lines(matched, runs[0].schema.by, width or _PIPED_TEXT_WIDTH):
            body += [*lines, ""]
    for report in reports_of(runs[0]):
        if findings := list(report.findings(shown_rows(runs, sort, most_rows), runs[0], command)):
            body = [*map(formatting.printable, findings), "", *body]
        if cells := report.table(runs):
            body += _blocks([list(map(formatting.printable, line)) for line in cells], 1, width)
    return "\n".join([*body, *map(formatting.printable, footer_lines(runs, with_event_notes))]) + "\n"


def shown_rows(runs: list[Counts], sort: str | None, most_rows: int) -> Iterator[list[RowData]]:
    """Yields the table's rows that are no sums, each with its counterpart in every run."""
    for _, rows in _named_rows(runs, matched_rows(runs), sort, most_rows):
        if rows[0].key is not None:
            yield rows


def table_cells(runs: list[Counts], sort: str | None, most_rows: int) -> list[list[str]]:
    """Returns the table's lines. The titles come first, and in each line the name comes last."""
    return _cells_of(runs, list(_named_rows(runs, matched_rows(runs), sort, most_rows)), _columns(runs[0]))


def _columns(counts: Counts) -> list[Column]:
    """Leaves out I/O delay where the kernel keeps none, as most do, so that the waits fit 80 columns."""
    return [each for each in columns_of(counts.schema) if each is not IO_WAIT or counts.schema.has_io_waits]


def _cells_of(runs: list[Counts], named: _NamedRows, columns: list[Column]) -> list[list[str]]:
    by = runs[0].schema.by
    id_titles = formatting.id_titles(by)
    titles = (formatting.printable(column.title) for column in columns)
    lines = [[*id_titles, *titles, formatting.name_title(by)]]
    for name, rows in named:
        id_cells = [""] * len(id_titles) if rows[0].key is None else formatting.id_cells(rows[0], by)
        lines.append([*id_cells, *(_cell(column, rows) for column in columns), name])
    return lines


def _listed_lines(columns: list[Column], named: _NamedRows, by: Grouping) -> Iterator[str]:
    """Yields for each row the events that are not 0 there, the largest first."""
    lists = []
    for name, rows in named:
        sums = {each: sum(each.value(row) or 0 for row in rows) for each in columns}
        if ranked := sorted(filter(sums.get, sums), key=sums.__getitem__, reverse=True):
            ids = (
                []
                if rows[0].key is None
                else zip(formatting.id_titles(by), formatting.id_cells(rows[0], by), strict=True)
            )
            heading = ", ".join(filter(None, [name, *map(" ".join, ids)]))
            lists.append(
                (heading, [(_cell(each, rows), formatting.printable(each.title)) for each in ranked])
            )
    room = max((len(cell) for _, lines in lists for cell, _ in lines), default=0) + len(formatting.GAP)
    for heading, lines in lists:
        yield from (heading, *(cell.rjust(room) + formatting.GAP + title for cell, title in lines), "")
    counted = [each for each in columns if each.event and each.event.available]
    if zeros := sum(not any(map(each.value, named[-1][1])) for each in counted):
        yield f"{zeros:,} of the {len(counted):,} tracepoints stayed at 0; --json and --csv have them all"


def _blocks(
    lines: list[list[str]],
    ids: int,
    width: int | None,
    names_in: Callable[[int], list[str]] | None = None,
    breaks: Sequence[int] = (),
) -> Iterator[str]:
    """Yields a table's lines. One too wide for the terminal goes on below, with the same ids and names.

    `names_in` gives longer names for the lines below the titles, which fit the room that the numbers leave.
    The columns from one of the `breaks` on begin a new block, unless they all fit the one before.
    """
    *widths, name_width = (max(map(len, cells)) for cells in zip(*lines, strict=True))

    def taken(columns: Iterable[int]) -> int:
        return sum(widths[index] + len(formatting.GAP) for index in columns)

    blocks: list[list[int]] = []
    for column in range(ids, len(widths)):
        coming = range(column, len(widths) if column in breaks else column + 1)
        if not blocks or (width and taken([*blocks[-1], *coming]) + min(name_width, _NAME_ROOM) > width):
            blocks.append(list(range(ids)))
        blocks[-1].append(column)
    for block in blocks:
        room = width - taken(block) if width else _PIPED_NAME_ROOM
        names = [lines[0][-1], *names_in(room)] if names_in else [line[-1] for line in lines]
        for line, name in zip(lines, names, strict=True):
            numbers = (line[index].rjust(widths[index]) for index in block)
            yield formatting.GAP.join([*numbers, name]).rstrip()
        yield ""


def _named_rows(
    runs: list[Counts], everyone: list[list[RowData]], sort_by: str | None, most_rows: int
) -> Iterator[tuple[str, list[RowData]]]:
    sort = sort_column(columns_of(runs[0].schema), sort_by)
    ranked = sorted_by_mean([rows for rows in everyone if not rows[0].overflow], sort)
    cut = formatting.rows_to_show(len(ranked), most_rows)
    for rows in ranked[:cut]:
        yield formatting.printable(row_name(rows[0])), rows
    if rest := ranked[cut:]:
        layout, empty = runs[0].schema.layout, runs[0].schema.empty
        by_run = zip(*rest, strict=True)
        sums = [
            RowData(layout, sum_usage(empty, (row.usage for row in run)), waits=summed_waits(run))
            for run in by_run
        ]
        yield f"[{len(rest):,} more; --rows 0 shows all]", sums
    for rows in everyone:
        if rows[0].overflow:
            yield row_name(rows[0]), [replace(each, key=None) for each in rows]
    if idle := [run.idle for run in runs if run.idle]:
        yield "[idle]", idle
    yield "[total]", [total_with_waits(run, (rows[at] for rows in everyone)) for at, run in enumerate(runs)]


def _cell(column: Column, rows: list[RowData]) -> str:
    spread = spread_of(map(column.value, rows))
    if not spread:
        return formatting.NOT_AVAILABLE
    mark = "" if all(map(column.is_exact, rows)) else formatting.inexact_mark(column)
    if spread.stddev is None:
        return mark + formatting.full_number(spread.min, column.kind)
    return mark + formatting.full_number(spread.mean, column.kind) + deviation_text(spread)


def deviation_text(spread: Spread) -> str:
    return "" if spread.stddev is None else f" ±{spread.stddev / (spread.mean or 1):5.1%}"


def footer_lines(runs: list[Counts], with_event_notes: bool = True) -> Iterator[str]:
    seconds = spread_of(run.seconds for run in runs)
    if seconds and seconds.stddev is not None:
        yield f"{seconds.mean:.3f} ±{seconds.stddev:.3f} seconds; mean ± stddev of {len(runs)} runs"
    else:
        yield f"{runs[0].seconds:.3f} seconds, until {runs[0].time.astimezone():%H:%M:%S}"
    if with_event_notes:
        yield from formatting.event_note_lines(runs[0].events)
    usages = [run.total.usage for run in runs]
    for event, positions, _ in runs[0].schema.layout.columns:
        least = min(usages, key=lambda usage: coverage_at(usage, positions) or 0.0)
        if 0 < (coverage_at(least, positions) or 0.0) < 1:
            yield f"~ {event.name} {_how_incomplete(least, positions)}"
    if runs[0].schema.has_waits:
        yield "waits are added over a row's threads; ~ marks an estimate, and > a lower bound"
    for report in reports_of(runs[0]):
        yield from report.footnotes(runs, is_live=False)


def _how_incomplete(usage: Usage, positions: Positions) -> str:
    """Says what a count lacks. Scaling makes up for multiplexing, but not for a core type that missed all."""
    seen = tuple(position for position in positions if not was_missed(usage, position))
    whole, where_seen = (coverage_at(usage, each) or 0.0 for each in (positions, seen))
    estimated = f"is estimated from {coverage_text(whole)} of the time"
    if seen == positions:
        return estimated
    unseen = coverage_text(1 - whole / where_seen)
    left_out = f"leaves out the {unseen} of the time on cores that did not count it"
    return f"{estimated}, and {left_out}" if where_seen < 1 else left_out


def coverage_text(share: float) -> str:
    """Formats a coverage so that it is never rounded to all or nothing."""
    return "under 0.1%" if share < 0.001 else f"{min(share, 0.999):.1%}"
