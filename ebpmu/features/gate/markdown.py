"""Writes a comparison in GitHub's Markdown. Untrusted text stands only in code, where nothing is markup."""

import re
from collections.abc import Iterator

from ebpmu.analysis.comparison import Comparison
from ebpmu.exporters.diff import function_amounts, function_heading
from ebpmu.exporters.text import layout
from ebpmu.exporters.text.formatting import counted, printable
from ebpmu.features.gate.report import legend, remarks, runs_text, summary, table
from ebpmu.features.gate.verdict import Judgement

# GitHub refuses a comment of more than 65,536 characters.
_LONGEST_NAME, _LONGEST_REMARK = 120, 400


def _code(text: str, longest: int = _LONGEST_NAME) -> str:
    shown = layout.fit(printable(text), longest)
    ticks = "`" * (max(map(len, re.findall("`+", shown)), default=0) + 1)
    return f"{ticks} {shown} {ticks}" if "`" in shown or not shown else f"`{shown}`"


def _table(lines: list[list[str]], names: int) -> list[str]:
    """The last `names` columns are untrusted. A table is split into cells before its code is parsed."""
    titles, *rows = lines
    numbers = len(titles) - names
    cells = [
        [title.capitalize() for title in titles],
        ["--:"] * numbers + [":--"] * names,
        *(
            [
                *(
                    cell.replace("~", r"\~").replace("*", r"\*").replace("<", "&lt;")
                    for cell in row[:numbers]
                ),
                *(_code(cell).replace("|", r"\|") for cell in row[numbers:]),
            ]
            for row in rows
        ),
    ]
    return [f"| {' | '.join(row[numbers:] + row[:numbers])} |" for row in cells]


def _functions(comparison: Comparison, most_rows: int) -> Iterator[list[str]]:
    for event in comparison.events:
        for noun, functions in (("function", event.functions), ("Python function", event.python_functions)):
            if not functions:
                continue
            yield [_code(event.column.title) + function_heading(comparison, event, functions, noun)]
            changed = [each for each in functions if each.has_moved]
            if shown := changed[: most_rows or None]:
                rows = [
                    [*function_amounts(comparison, event, each), each.label, each.module] for each in shown
                ]
                yield _table([["old", "new", "change", "share", "function", "module"], *rows], 2)
            if len(shown) < len(changed):
                yield [f"{counted(len(changed) - len(shown), 'more function')} changed."]


def markdown(judgement: Judgement, comparison: Comparison | None, warnings: list[str], most_rows: int) -> str:
    """`warnings` are those of the comparison of captures."""
    old, new = (f"{_code(side.source)} ({runs_text(side)})" for side in (judgement.old, judgement.new))
    lines = dict.fromkeys([*remarks(judgement), *warnings])
    return layout.joined(
        [
            [f"### ebpmu {summary(judgement) or 'diff'}"],
            [f"Old: {old}. New: {new}."],
            _table(table(judgement, judgement.checks), 1),
            *([f"{line[0].upper()}{line[1:]}."] for line in legend(judgement.checks)),
            *(_functions(comparison, most_rows) if comparison else ()),
            [f"- {_code(line, _LONGEST_REMARK)}" for line in lines],
        ]
    )
