"""Writes a comparison of two profiles, as text and as JSON."""

from collections.abc import Iterator
from dataclasses import replace

from ebpmu.analysis.comparison import Comparison, EventChange, Total
from ebpmu.analysis.function_changes import FunctionChange
from ebpmu.analysis.variation import relative_change
from ebpmu.exporters.json import Document, timestamp
from ebpmu.exporters.section_report import section_reports
from ebpmu.exporters.text import layout
from ebpmu.exporters.text.clocks import recorded_clocks
from ebpmu.exporters.text.formatting import NOT_AVAILABLE, counted, full_number, percent, printable
from ebpmu.exporters.text.warnings import caveats
from ebpmu.exporters.text.weights import kind_of
from ebpmu.results.columns import Quantity
from ebpmu.results.profile import Profile
from ebpmu.results.recorded import stretch_text


def diff_text(comparison: Comparison, most_rows: int, width: int, is_verbose: bool = False) -> str:
    width = max(width, layout.LEAST_WIDTH)
    sides = (("old", comparison.old), ("new", comparison.new))
    headings = (f"{side}: {_when(each)}, {each.target}" for side, each in sides)
    sections = [
        [layout.fit(heading, width) for heading in headings],
        list(_totals(comparison)),
        *(list(_functions(comparison, event, most_rows, width)) for event in comparison.events),
        layout.paragraph(diff_remarks(comparison, is_verbose), width),
    ]
    return layout.joined(sections)


def _when(profile: Profile) -> str:
    history = profile.history
    return (
        stretch_text(history.start, history.end) if history else f"{profile.counts.time.astimezone():%F %T}"
    )


def diff_remarks(comparison: Comparison, is_verbose: bool = True) -> list[str]:
    # A history's first line has its stretch, as the heading does.
    old, new = (
        caveats(replace(each, notes=()), is_verbose)[bool(each.history) :]
        for each in (comparison.old, comparison.new)
    )
    machines = [
        f"the captures come from different {what}s: {before} and {after}"
        for field, what in (("cpu", "processor"), ("kernel", "kernel"))
        if (before := comparison.old.machine.get(field)) != (after := comparison.new.machine.get(field))
    ]
    verdicts = [
        f"{side}: {report.verdict}"
        for side, each in (("old", comparison.old), ("new", comparison.new))
        for report in section_reports(each).values()
        if report.verdict
    ]
    is_comparable = comparison.events or len(verdicts) == 2
    return [
        *verdicts,
        *comparison.notes,
        *([] if is_comparable else ["no event was sampled in both, so functions cannot be compared"]),
        *machines,
        *(f"{before} is compared with {after}" for before, after in comparison.renamed),
        *(f"{'both' if line in new else 'old'}: {line}" for line in old),
        *(f"new: {line}" for line in new if line not in old),
    ]


def _relative(change: float | None) -> str:
    return NOT_AVAILABLE if change is None else f"{change:+z,.1%}"


def _total(total: Total, kind: Quantity) -> str:
    if total.value is None:
        return NOT_AVAILABLE
    return ("" if total.is_exact else "~") + full_number(total.value, kind)


def _totals(comparison: Comparison) -> Iterator[str]:
    seconds = comparison.old.counts.seconds, comparison.new.counts.seconds
    lines = [
        ["OLD", "NEW", "CHANGE", "PER SECOND", "TOTAL"],
        [*(f"{each:.3f}" for each in seconds), _relative(relative_change(*seconds)), "", "seconds"],
    ]
    has_estimates = False
    clocks = {*recorded_clocks(comparison.old), *recorded_clocks(comparison.new)}
    repeated = [id(each) for each in comparison.totals if each.column.key in clocks][1:]
    for column, old, new, *changes in (each for each in comparison.totals if id(each) not in repeated):
        cells = [_total(old, column.kind), _total(new, column.kind)]
        mark = "~" if any(cell.startswith("~") for cell in cells) else ""
        has_estimates = has_estimates or bool(mark)
        cells.append(NOT_AVAILABLE if changes[0] is None else mark + _relative(changes[0]))
        cells.append("" if changes[1] is None else mark + _relative(changes[1]))
        lines.append([*cells, printable(column.title)])
    numbers = 4 if comparison.is_per_second else 3
    yield from layout.aligned([[*line[:numbers], line[-1]] for line in lines], numbers)
    if has_estimates:
        yield "~ estimated from part of the time"


def _functions(comparison: Comparison, event: EventChange, most_rows: int, width: int) -> Iterator[str]:
    yield from _table(comparison, event, event.functions, "function", most_rows, width)
    if event.python_functions:
        yield ""
        yield from _table(comparison, event, event.python_functions, "Python function", most_rows, width)


def function_heading(
    comparison: Comparison, event: EventChange, functions: list[FunctionChange], noun: str
) -> str:
    """Returns what follows the event's name above a table of functions."""
    changed = [each for each in functions if each.has_moved]
    unit = " in ms" if kind_of(comparison.new, event.column.key) == Quantity.TIME else ""
    basis = " per second" if comparison.is_per_second else ""
    with_total = sum(each.follows_total for each in changed)
    verdict = f"{len(changed) - with_total:,} of {len(functions):,}" if len(changed) > with_total else "none"
    noise = "sampling noise" if event.is_repeatable else "sampling noise and 10%"
    heading = f"{unit}{basis} by {noun}: {verdict} changed beyond {noise}"
    if with_total:
        heading += f", apart from {with_total:,} (*) that moved with all the code, as on a busier machine"
    return heading


def _table(
    comparison: Comparison,
    event: EventChange,
    functions: list[FunctionChange],
    noun: str,
    most_rows: int,
    width: int,
) -> Iterator[str]:
    changed = [each for each in functions if each.has_moved]
    steady = sorted(functions[len(changed) :], key=lambda each: -max(each.old.share, each.new.share))
    heading = event.column.title + function_heading(comparison, event, functions, noun)
    yield from layout.wrapped(heading, width)
    shown = (changed + steady)[: most_rows or None]
    if shown:
        lines = [["OLD", "NEW", "CHANGE", "SHARE", "FUNCTION", "MODULE"]]
        lines += (
            [
                *function_amounts(comparison, event, each),
                each.label,
                layout.fit_module(each.module, width // 6),
            ]
            for each in shown
        )
        yield from layout.function_table(lines, 4, width)
    if rest := len(functions) - len(shown):
        hidden = max(len(changed) - len(shown), 0)
        yield f"[{counted(rest, 'more function')}, {hidden or 'none'} of them changed; --rows 0 shows all]"


def function_amounts(comparison: Comparison, event: EventChange, function: FunctionChange) -> list[str]:
    scale = 1e6 if kind_of(comparison.new, event.column.key) == Quantity.TIME else 1
    old, new = (
        side.weight / scale / (profile.counts.seconds if comparison.is_per_second else 1)
        for side, profile in ((function.old, comparison.old), (function.new, comparison.new))
    )
    change = _short(function.difference / scale, "+")
    if function.follows_total:
        change += "*"
    elif not function.is_change:
        change = "noise" if function.difference else "0"
    shares = f"{percent(function.old.share)} → {percent(function.new.share):>5}"
    return [_short(old), _short(new), change, shares]


def _short(amount: float, sign: str = "") -> str:
    """Rounds to about three digits, since samples do not support more."""
    for prefix, size in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if abs(amount) >= 10 * size:
            return f"{amount / size:{sign},.{int(abs(amount) < 100 * size)}f}{prefix}"
    decimals = 0 if abs(amount) >= 10 or amount == int(amount) else 1 if abs(amount) >= 1 else 2
    return f"{amount:{sign},.{decimals}f}"


def diff_document(comparison: Comparison) -> Document:
    return {
        "old": _run(comparison.old),
        "new": _run(comparison.new),
        "per": "second" if comparison.is_per_second else "run",
        "totals": [
            {
                "name": total.column.key,
                "old": total.old.value,
                "new": total.new.value,
                "exact": all(side.is_exact or side.value is None for side in (total.old, total.new)),
                "change": total.change,
                "change_per_second": total.change_per_second,
            }
            for total in comparison.totals
        ],
        "functions": [_fields(event, each) for event in comparison.events for each in event.functions],
        "python_functions": [
            _fields(event, each) for event in comparison.events for each in event.python_functions
        ],
        "warnings": diff_remarks(comparison),
    }


def _run(profile: Profile) -> Document:
    run = {"target": profile.target, "time": timestamp(profile.counts), "seconds": profile.counts.seconds}
    return run | ({"history": profile.history.fields} if profile.history else {})


def _fields(event: EventChange, function: FunctionChange) -> Document:
    return {
        "event": event.column.key,
        "label": function.label,
        "module": function.module,
        "old": function.old._asdict(),
        "new": function.new._asdict(),
        "difference": function.difference,
        "changed": function.is_change,
        "share_changed": function.is_share_change,
        "follows_total": function.follows_total,
    }
