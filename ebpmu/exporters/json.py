"""Writes results as JSON, schema 1."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, fields
from datetime import UTC
from functools import partial
from typing import Any

from ebpmu.analysis.repeats import all_warnings, matched_rows, sorted_by_mean, spread_of, total_lost
from ebpmu.analysis.wait_totals import summed_waits, total_with_waits
from ebpmu.exporters.metric_report import Matched, MetricReport, reports_of
from ebpmu.model.counts import ProcessFacts
from ebpmu.model.frames import Frame
from ebpmu.model.grouping import Grouping
from ebpmu.results.columns import columns_of, sort_column
from ebpmu.results.counts import Counts
from ebpmu.results.public_waits import Waits, public_waits
from ebpmu.results.recorded import Gap
from ebpmu.results.row import RowData

SCHEMA = 1
Document = dict[str, Any]
_WAIT_FIELDS = [each.name for each in fields(Waits)]
WAIT_NUMBERS = [name for name in _WAIT_FIELDS if name.endswith(("_ns", "_count"))]


def json_line(document: Document) -> str:
    return json.dumps({"schema": SCHEMA, **document}) + "\n"


def timestamp(counts: Counts) -> str:
    return counts.time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def frame_fields(frame: Frame) -> Document:
    return {
        "ip": f"{frame.address:#x}",
        "symbol": frame.symbol,
        "symbol_offset": frame.symbol_offset if frame.symbol else None,
        "module": frame.module.name,
        "path": frame.module.path,
        "build_id": frame.module.build_id,
        "module_address": f"{frame.offset:#x}",
        "file": frame.file,
        "line": frame.line,
        "kind": frame.kind,
    }


def _numbers(row: RowData) -> Document:
    return {
        "cpu_ns": row.cpu_ns,
        "switches": row.switches,
        "counts": row.counts,
        "coverage": row.coverage,
        "metrics": row.metrics,
    }


def _waits(row: RowData) -> Document | None:
    if not row.waits:
        return None
    public = public_waits(row.waits)
    return {name: getattr(public, name) for name in _WAIT_FIELDS}


def _mean_waits(rows: list[RowData]) -> Document | None:
    runs, together = [waits for row in rows if (waits := _waits(row))], summed_waits(rows)
    if not together:
        return None
    spreads = {name: spread_of(run[name] for run in runs) for name in WAIT_NUMBERS}
    return {name: spread and spread.mean for name, spread in spreads.items()} | {
        "complete": all(run["complete"] for run in runs),
        "delayed_by": [{**holder.names, "ns": ns / len(runs)} for holder, ns in together.holders],
        "causes": {cause: _mean(run["causes"][cause] for run in runs) for cause in runs[0]["causes"]},
        "spread": {name: spread and spread._asdict() for name, spread in spreads.items()},
    }


def _identity(row: RowData, by: Grouping) -> Document:
    return {field: getattr(row, field) for field in by.fields} | {"overflow": row.overflow}


def _process_fields(facts: ProcessFacts) -> Document:
    line = facts.command_line
    return facts._asdict() | {
        "command_line": line.arguments if line else None,
        "command_line_truncated": line.is_truncated if line else None,
    }


def _row_fields(
    reports: list[MetricReport], counts: Counts, command: Sequence[str], rows: Matched
) -> Document:
    return {key: value for each in reports for key, value in each.row_fields(rows, counts, command).items()}


def _total_fields(runs: list[Counts], command: Sequence[str], as_means: bool) -> Document:
    parts = (report.total_fields(runs, command, as_means) for report in reports_of(runs[0]))
    return {key: value for part in parts for key, value in part.items()}


def gap_fields(gap: Gap, is_restart: bool) -> Document:
    start, end = (
        each.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z") for each in gap
    )
    return {"start": start, "end": end, "seconds": gap.seconds, "restart": is_restart}


def interval_document(
    counts: Counts, rows: Sequence[RowData], command: Sequence[str] = (), by: Grouping | None = None
) -> Document:
    """Returns the JSON of one interval, whose rows are grouped `by`. `command` was what was counted."""
    by = by or counts.schema.by
    # Rows by CPU have no waits unless those were kept by CPU, but their sum is still known.
    lacks_waits = counts.schema.has_waits and not counts.schema.by.has_scopes_of(by)
    total, idle = total_with_waits(counts, counts.rows("process") if lacks_waits else rows), counts.idle
    coverage, more = total.coverage, partial(_row_fields, reports_of(counts), counts, command)

    def waits(row: RowData) -> Document:
        return {"waits": _waits(row)} if counts.schema.has_waits else {}

    def process(row: RowData) -> Document:
        facts = counts.facts_of(row)
        return {"process": facts and _process_fields(facts)} if by.task_key in ("process", "thread") else {}

    return {
        "time": timestamp(counts),
        "seconds": counts.seconds,
        "by": str(by),
        "lost": dict(counts.lost),
        "missed_switch_ns": counts.missed_switch_ns,
        "warnings": list(counts.warnings),
        "events": [
            {"name": event.name, "available": event.available, "coverage": coverage[event.name]}
            | asdict(event)
            for event in counts.events
        ],
        "totals": total.counts,
        "metrics": total.metrics,
        **waits(total),
        **_total_fields([counts], command, as_means=False),
        "idle": idle and _numbers(idle) | more([idle]),
        "rows": [
            _identity(row, by) | _numbers(row) | waits(row) | process(row) | more([row]) for row in rows
        ],
    }


def repeated_document(runs: list[Counts], command: Sequence[str] = (), sort: str | None = None) -> Document:
    """Returns a document like that of one run, with means for numbers, and each run under `runs`."""
    documents = [interval_document(run, run.rows(), command) for run in runs]
    total = _means([run.total for run in runs])
    more = partial(_row_fields, reports_of(runs[0]), runs[0], command)
    idle = [row for run in runs if (row := run.idle)]

    def waits(rows: list[RowData]) -> Document:
        return {"waits": _mean_waits(rows)} if runs[0].schema.has_waits else {}

    by = runs[0].schema.by
    matched = sorted_by_mean(matched_rows(runs), sort_column(columns_of(runs[0].schema), sort))
    rows = [_identity(rows[0], by) | _means(rows) | waits(rows) | more(rows) for rows in matched]
    return documents[-1] | {
        "seconds": _mean(run.seconds for run in runs),
        "lost": dict(total_lost(runs)),
        "missed_switch_ns": sum(run.missed_switch_ns for run in runs),
        "warnings": all_warnings(runs),
        "events": [each | {"coverage": total["coverage"][each["name"]]} for each in documents[-1]["events"]],
        "totals": total["counts"],
        "spread": total["spread"],
        "metrics": total["metrics"],
        **waits([total_with_waits(run, (rows[at] for rows in matched)) for at, run in enumerate(runs)]),
        **_total_fields(runs, command, as_means=True),
        "idle": _means(idle) | more(idle) if idle else None,
        "rows": rows,
        "runs": documents,
    }


def _mean(values: Iterable[float | None]) -> float | None:
    spread = spread_of(values)
    return spread.mean if spread else None


def _means(rows: list[RowData]) -> Document:
    runs = [_numbers(row) for row in rows]
    means: Document = {field: _mean(run[field] for run in runs) for field in ("cpu_ns", "switches")}
    return means | means_by_name(runs, ("counts", "coverage", "metrics"))


def means_by_name(runs: list[Document], keys: tuple[str, ...]) -> Document:
    """Returns the means of these fields, and the spread of the counts."""
    means: Document = {
        field: {name: _mean(run[field][name] for run in runs) for name in runs[0][field]} for field in keys
    }
    spreads = {name: spread_of(run["counts"][name] for run in runs) for name in runs[0]["counts"]}
    return means | {"spread": {name: spread and spread._asdict() for name, spread in spreads.items()}}
