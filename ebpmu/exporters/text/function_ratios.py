"""Writes the table that sets each function's shares of the events and its ratios side by side."""

from ebpmu.analysis.function_ratios import ROUGH_ERROR, Estimate, FunctionRatios
from ebpmu.exporters.text import layout
from ebpmu.exporters.text.formatting import NOT_AVAILABLE, percent, printable
from ebpmu.exporters.text.view import in_order_of_names
from ebpmu.results.metric import DerivedColumn

_MARKS = f"~ may be off by more than {ROUGH_ERROR:.0%}; {NOT_AVAILABLE} rests on too few samples"


def ratio_lines(ratios: FunctionRatios, most_rows: int, width: int, sort: str | None) -> list[str]:
    if not (ranked := ratios.functions()):
        return []
    if sort in ratios.events:
        ranked.sort(key=lambda function: -ratios.share(function, sort))
    if column := next((each for each in ratios.columns if each.key == sort), None):
        values = {function: ratios.estimate(function, column).value for function in ranked}
        ranked.sort(key=lambda function: -(values[function] or 0))
    shown = in_order_of_names(ranked[: most_rows or None], sort, lambda function: (function[0], function[1]))
    titles = [*map(printable, ratios.events), *(column.title for column in ratios.columns)]
    lines, has_marks = [[*titles, "FUNCTION", "MODULE"]], False
    for function in shown:
        estimates = [ratios.estimate(function, column) for column in ratios.columns]
        has_marks = has_marks or any(each.is_rough for each in estimates)
        shares = (percent(ratios.share(function, event)) for event in ratios.events)
        names = function[0], layout.fit_module(function[1], width // 6)
        lines.append([*shares, *map(_cell, estimates, ratios.columns), *names])
    if len(ranked) > len(shown):
        lines.append([*[""] * len(titles), f"[{len(ranked) - len(shown):,} more]", ""])
    table = layout.function_table(lines, len(titles), width)
    return ["shares and ratios by function, without callees", *table, *[_MARKS] * has_marks]


def _cell(estimate: Estimate, column: DerivedColumn) -> str:
    if estimate.value is None:
        return NOT_AVAILABLE
    return "~" * estimate.is_rough + (
        f"{estimate.value:.1%}" if column.is_share else f"{estimate.value:,.2f}"
    )
