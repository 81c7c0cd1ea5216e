"""Lays the view out as lines of styled text. Only the rows on screen are formatted."""

import sys
import textwrap

from ebpmu.exporters.text import formatting
from ebpmu.exporters.text.layout import fit_path
from ebpmu.exporters.text.notes import loss_notes, texts_of
from ebpmu.model.counts import DURATION_TIME, is_tracepoint, unavailable_lines
from ebpmu.results.columns import Column, Quantity, row_name
from ebpmu.results.counts import Counts
from ebpmu.ui.grid import LONGEST_TITLE, Line, fitting_headings, grid_lines, headings
from ebpmu.ui.help import help_lines
from ebpmu.ui.past import EXIT_MEMORY_SECONDS, is_of_waits
from ebpmu.ui.state import Mode, View
from ebpmu.ui.units import rate_text

_PLAIN_WIDTH, _SENTENCE_WIDTH = 160, 80
_MOST_FINDINGS = 5
# Of a socket's rate, so that the columns stand still as the numbers change.
_RATE_WIDTH = len("~999.99 GB/s")
_FOOTERS = {
    Mode.TABLE: "q quit  ? help  ←→ sort  / filter  g group  t trace",
    Mode.FILTER: "Enter keeps it, Esc clears it",
    Mode.TIME: "such as 14:02, 14:02:30, -90s or +2m",
    Mode.TRACE: "Esc back  s save  t trace again  q quit",
}
_PAUSED_FOOTER = "q quit  ? help  [ ] step  @ time  P peak  Space resume"
_REPLAY_FOOTERS = {
    Mode.TABLE: "q quit  ? help  [ ] step  @ time  P peak  t functions",
    Mode.TRACE: "Esc back  + - widen, narrow  [ ] step  s save  q quit",
}


def screen_lines(view: View, width: int, height: int) -> list[Line]:
    """Returns exactly `height` lines, which the terminal crops to the width."""
    if view.mode == Mode.HELP:
        return help_lines(view, width, height)
    if view.mode == Mode.TRACE:
        from ebpmu.ui.hot_functions import findings_lines

        lines = [_title(view, width), *findings_lines(view.findings, width, height - 2)]
    elif view.counts:
        sockets = _sockets(view.counts, max(2, height // 4))
        waits = _wait_pane(view, view.counts, width, height - len(sockets))
        room = max(1, (height - len(sockets) - len(waits)) // 2 - 1)
        summary = _summary(view, view.counts, width, room)
        # Remarks come and go, and the table should not jump with them.
        view.summary_lines = min(room, max(view.summary_lines, len(summary)))
        lines = [_title(view, width), *sockets, *summary, *[Line()] * (view.summary_lines - len(summary) + 1)]
        verdict = [*waits, *_verdict(view, view.counts)]
        view.page_rows = max(1, height - len(lines) - len(verdict) - 2)
        first = view.cursor // view.page_rows * view.page_rows
        shown = view.rows[first : first + view.page_rows]
        titles = fitting_headings(view, width)
        lines += grid_lines(view, view.counts.seconds, shown, titles, view.cursor - first, width)
        lines += [*[Line()] * (height - 1 - len(lines) - len(verdict)), *verdict]
    else:
        lines = [_title(view, width), [], [("Measuring the first interval...", "dim")]]
    return [*(lines + [[]] * height)[: height - 1], _footer(view)]


def plain_frame(view: View, width: int | None = None, most_lines: int | None = None) -> str:
    """Returns a frame as text. With waits and a terminal's `width`, it has only the columns that fit."""
    if not view.counts:
        return ""
    lines = [_title(view, 0), *_sockets(view.counts, None)]
    lines += [*_summary(view, view.counts, _PLAIN_WIDTH, None), []]
    for report in view.reports:
        if findings := list(report.findings([[row] for row in view.rows[:_MOST_FINDINGS]], view.counts, ())):
            lines += [*([(line, "")] for line in findings), []]
    below: list[Line] = []
    if view.schema.has_waits:
        from ebpmu.exporters.text.waits import longest_waits_lines

        sentences = longest_waits_lines(([row] for row in view.rows), view.shown_by, width or _SENTENCE_WIDTH)
        below = [[(line, "")] for line in ["", *sentences]] if sentences else []
    shown = view.rows if most_lines is None else view.rows[: max(1, most_lines - len(lines + below) - 2)]
    titles = fitting_headings(view, width) if width and view.schema.has_waits else headings(view.columns)
    lines += [*grid_lines(view, view.counts.seconds, shown, titles, None, width), *below]
    return "".join("".join(formatting.printable(part) for part, _ in line).rstrip() + "\n" for line in lines)


def _wait_pane(view: View, counts: Counts, width: int, height: int) -> list[Line]:
    if not view.schema.has_waits:
        return []
    from ebpmu.ui.wait_pane import pane_height, pane_lines

    return pane_lines(view, counts, width, pane_height(height))


def _verdict(view: View, counts: Counts) -> list[Line]:
    """Describes the selected row, always in as many lines, so that the table keeps its length."""
    if not view.topdown:
        return []
    if not view.rows:
        return [[], []]
    sentence, locator = view.topdown.verdict_lines(view.rows[view.cursor], counts)
    return [[(sentence, "bold")], [(locator, "cyan")]]


def _title(view: View, width: int) -> Line:
    state, form = " PAUSED " if view.paused else "", "%T"
    if view.replay:
        state, form = " REPLAY " if view.paused else " REPLAY, following ", "%F %T"
    clock = f" {view.counts.seconds:.2f} s to {view.counts.time.astimezone():{form}}" if view.counts else ""
    room = max(0, width - len("ebpmu top") - len(state) - len(clock))
    subject = f"  {_subject(view, room - 3 if width else sys.maxsize)} "
    subject = f"{subject:{room}.{room}}" if width else subject
    return [("ebpmu top", "bold"), (subject, ""), (state, "reverse yellow"), (clock, "dim")]


def _subject(view: View, room: int) -> str:
    grouping = f"by {view.by}"
    if view.opened:
        row = view.opened[-1]
        grouping = "processes of " if view.shown_by.task_key == "process" else "threads of "
        own_id = "" if row.process is None else f" ({row.pid or '-'})"
        grouping += fit_path(row_name(row), room - len(grouping)) + own_id
    target = fit_path(view.target, room - len(grouping) - 2) if "/" in view.target else view.target
    return f"{grouping}, {target}"


def _sockets(counts: Counts, most_lines: int | None) -> list[Line]:
    """Returns a line for each socket under the titles. Where they do not all fit, their total stays."""
    if not (events := [event for event in counts.socket_events if event.available]):
        return []
    from ebpmu.features.sockets import report

    sockets, corner = report.sockets_of(counts), report.SCOPE.upper()
    table = {corner: [report.rate_title(event) for event in events]}
    for event in events:
        for label, figure in report.figures_of(sockets, event).items():
            cell = figure and report.rate_text(event, figure.rate, figure.is_estimate)
            table.setdefault(label, []).append(cell or formatting.NOT_AVAILABLE)
    widths = [max(_RATE_WIDTH, *map(len, cells)) for cells in zip(*table.values(), strict=True)]
    lines: list[Line] = [
        [
            (f"{label:>{len(corner)}} ", "bold"),
            (" ".join(map(str.rjust, cells, widths)), "bold" if label == corner else ""),
        ]
        for label, cells in table.items()
    ]
    return lines if most_lines is None or len(lines) <= most_lines else [*lines[: most_lines - 1], lines[-1]]


def _summary(view: View, counts: Counts, width: int, most_lines: int | None) -> list[Line]:
    """Returns totals with their history, then all that qualifies them. Warnings get their room first."""
    unavailable = unavailable_lines(counts.schema.all_events)
    warnings = [
        *(view.notes if view.replay else ()),
        *counts.warnings,
        *unavailable,
        *texts_of(loss_notes([counts]), is_verbose=False),
        *(() if view.replay else view.notes),
    ]
    remarks: list[Line] = [
        [(part, "yellow")] for warning in warnings for part in textwrap.wrap(warning, max(width, 1))
    ]
    remarks += [[(line, "dim")] for line in formatting.event_note_lines(counts.events)]
    for report in view.reports:
        remarks += [[(line, "dim")] for line in report.footnotes([counts], is_live=True)]
    if view.just_exited:
        commonest = view.just_exited.most_common(8)
        names = (name if times == 1 else f"{name} x{times}" for name, times in commonest)
        remarks.append([(f"exited within {EXIT_MEMORY_SECONDS} s: {', '.join(names)}", "dim")])
    totalled = view.totalled
    if most_lines is not None:
        if len(totalled) + len(remarks) > most_lines:  # a warning names the unavailable ones anyway
            totalled = [column for column in totalled if not column.event or column.event.available]
        room = max(1, most_lines - len(remarks), min(len(totalled), most_lines // 2))
        last = max(room, totalled.index(view.sort) + 1 if view.sort in totalled else 0)
        totalled = totalled[last - room : last]
    name_width = min(LONGEST_TITLE, max(len(column.title) for column in totalled))
    return [*(_total(view, counts, column, name_width, width) for column in totalled), *remarks][:most_lines]


def _total(view: View, counts: Counts, column: Column, name_width: int, width: int) -> Line:
    assert view.shown
    history, total = view.history[column], view.shown.total
    if history[-1] is None:
        value = f"{formatting.NOT_AVAILABLE}  "
    else:
        mark = "" if column.is_exact(total) else formatting.inexact_mark(column)
        value = mark + rate_text(history[-1], column.kind) + ("/s" if column.kind == Quantity.COUNT else "% ")
    remark = ""
    is_elapsed = column.event and column.event.canonical == DURATION_TIME
    if column.kind == Quantity.TIME and not is_of_waits(column) and not is_elapsed:
        cpus = view.replay.cpu_count if view.replay else len(counts.cpus)
        remark = f"of {100 * cpus}%" if cpus else ""
    elif column.event and column.event.available and not column.is_exact(total):
        remark = f"seen {min(total.coverage[column.key] or 0, 0.99):.0%}"
    # Tracepoints differ at their ends.
    title = fit_path(column.title, name_width) if is_tracepoint(column.title) else column.title
    label = f"{title:{name_width}.{name_width}} "
    numbers = f"{value:>9} {remark:9} "
    room = max(1, width - len(label) - len(numbers))
    return [
        (label, "bold"),
        (numbers, ""),
        (formatting.sparkline(history[-room:]) if len(history) > 1 else "", "cyan"),
    ]


def _footer(view: View) -> Line:
    if view.mode in (Mode.FILTER, Mode.TIME):
        prompt = f"Filter: {view.filter}" if view.mode == Mode.FILTER else f"Go to: {view.typed_time}"
        return [(prompt, "bold"), (" ", "reverse"), (f"  {_FOOTERS[view.mode]}", "dim")]
    if view.message:
        return [(view.message, "bold yellow")]
    if view.mode != Mode.TABLE:
        return [((_REPLAY_FOOTERS if view.replay else _FOOTERS)[view.mode], "dim")]
    place = f"{view.cursor + 1}/{len(view.rows)}  " if view.rows else ""
    hint = "  Enter opens" * view.can_open
    hint += "  Esc back" if view.filter or view.opened else "" if view.paused or view.replay else "  [ past"
    keys = _PAUSED_FOOTER if view.paused else _FOOTERS[view.mode]
    if view.replay:
        keys = _REPLAY_FOOTERS[view.mode]
        hint = "  Esc back" if view.filter or view.opened else "  w waits" if view.has_stored_waits else hint
    typed = f"Filter: {view.filter}  " if view.filter else ""
    return [(typed, "bold"), (place, ""), (keys + hint, "dim")]
