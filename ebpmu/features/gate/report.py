"""Writes a judgement as text and as JSON."""

from ebpmu.exporters.json import Document
from ebpmu.exporters.text import layout
from ebpmu.exporters.text.formatting import NOT_AVAILABLE, counted, full_number, printable
from ebpmu.features.gate.runs import ALWAYS_MEASURED, Side
from ebpmu.features.gate.verdict import Check, Judgement
from ebpmu.results.columns import Quantity

_SUMMARIES = {
    "pass": "passed: no rise is beyond both its limit and the noise",
    "fail": "failed: a rise is beyond both its limit and the noise",
    "error": "has no verdict: the two sides cannot be compared",
}


def summary(judgement: Judgement) -> str | None:
    if judgement.verdict == "pass" and not all(check.sees_limit for check in judgement.gated):
        return "gate passed, but the noise is larger than a limit"
    return judgement.verdict and f"gate {_SUMMARIES[judgement.verdict]}"


def remarks(judgement: Judgement) -> list[str]:
    """Returns the errors and the warnings. Without a limit, the first are only warnings too."""
    return [
        *(f"error: {line}" if judgement.gated else line for line in judgement.errors),
        *judgement.warnings,
    ]


def failure_lines(judgement: Judgement) -> list[str]:
    return [
        f"{check.event.name} rose from {_amount(check, check.old)} to {_amount(check, check.new)}, "
        f"beyond both the limit of {_limit(check)} and the noise"
        for check in judgement.checks
        if check.verdict == "fail"
    ]


def _limit(check: Check) -> str:
    return "" if check.limit is None else f"{float(check.limit * 100):g}%"


def runs_text(side: Side) -> str:
    return counted(len(side.runs), "run")


def _amount(check: Check, value: float | None) -> str:
    if value is None:
        return NOT_AVAILABLE
    kind = Quantity.TIME if check.event.unit == "ns" else Quantity.COUNT
    return ("" if check.is_exact else "~") + full_number(value, kind)


def _outcome(check: Check) -> str:
    if check.verdict == "pass" and not check.sees_limit:
        return "in noise" if check.is_above_limit else "pass?"
    return "FAIL" if check.verdict == "fail" else check.verdict or ""


def table(judgement: Judgement, checks: list[Check]) -> list[list[str]]:
    """Returns the titles and a line for each check. The last column, the event's name, is untrusted."""
    lines = [["OLD", "NEW", "CHANGE", "NOISE", "LIMIT", "VERDICT"]]
    for check in checks:
        change = "from 0" if check.old == 0 and not check.error else NOT_AVAILABLE
        noise = NOT_AVAILABLE if check.noise is None else check.noise_text
        lines.append(
            [
                _amount(check, check.old),
                _amount(check, check.new),
                change if check.change is None else f"{check.change:+z,.2%}",
                noise if check.relative_noise is None else f"{check.relative_noise:,.2%}",
                _limit(check),
                _outcome(check),
            ]
        )
    names = ["PER SECOND" if judgement.is_per_second else "TOTAL", *(each.event.name for each in checks)]
    return [[*line[: None if judgement.gated else 4], name] for line, name in zip(lines, names, strict=True)]


def legend(checks: list[Check]) -> list[str]:
    has_time_without_limit = any(each.limit is None and each.event in ALWAYS_MEASURED for each in checks)
    is_gate = any(each.limit is not None for each in checks)
    marks = {
        "~ estimated from part of the time": not all(each.is_exact for each in checks),
        "the noise is assumed, since each side has one run": any(each.is_noise_assumed for each in checks),
        "a limit on elapsed or cpu has to name it, as in cpu=5%": is_gate and has_time_without_limit,
    }
    return [line for line, applies in marks.items() if applies]


def judgement_text(judgement: Judgement, width: int, only_gated: bool) -> str:
    """`only_gated` is for the end of a comparison of captures, which has shown the rest."""
    checks, width = judgement.gated if only_gated else judgement.checks, max(width, layout.LEAST_WIDTH)
    sides = () if only_gated else (("old", judgement.old), ("new", judgement.new))
    lines = [[*line[:-1], printable(line[-1])] for line in table(judgement, checks)]
    return layout.joined(
        [
            [f"{name}: {printable(side.source)}, {runs_text(side)}" for name, side in sides],
            [*layout.aligned(lines, len(lines[0]) - 1), *legend(checks)],
            layout.paragraph(
                map(printable, [*remarks(judgement), *filter(None, [summary(judgement)])]), width
            ),
        ]
    )


def _numbers(check: Check) -> Document:
    return {
        "name": check.event.name,
        "old": check.old,
        "new": check.new,
        "exact": check.is_exact,
        "change": check.change,
        "noise": check.noise,
        "noise_assumed": check.is_noise_assumed,
    }


def gate_fields(judgement: Judgement) -> Document:
    if not judgement.gated:
        return {"gate": None}
    checks = [
        _numbers(check)
        | {
            "limit": float(check.limit or 0),
            "above_limit": check.is_above_limit and not check.error,
            "sees_limit": check.sees_limit,
            "verdict": check.verdict,
            "error": check.error,
        }
        for check in judgement.gated
    ]
    lists = {"checks": checks, "errors": judgement.errors, "warnings": judgement.warnings}
    return {"gate": {"verdict": judgement.verdict, "per": _per(judgement), **lists}}


def _per(judgement: Judgement) -> str:
    return "second" if judgement.is_per_second else "run"


def stat_diff_document(judgement: Judgement) -> Document:
    """Returns the JSON of a diff of two stat files, with the keys of a diff of captures."""
    old, new = (
        {"file": side.source, "runs": len(side.runs), "seconds": side.seconds}
        for side in (judgement.old, judgement.new)
    )
    return {
        "old": old,
        "new": new,
        "per": _per(judgement),
        "totals": list(map(_numbers, judgement.checks)),
        "functions": [],
        "python_functions": [],
        "warnings": [*judgement.errors, *judgement.warnings],
    }
