"""Writes a JSON document's rows as CSV, so that the two never disagree."""

import csv
import io
import sys
from collections.abc import Iterator

from ebpmu.exporters.json import WAIT_NUMBERS, Document
from ebpmu.exporters.metric_report import MetricReport, metric_reports
from ebpmu.exporters.text.formatting import NOT_AVAILABLE, printable
from ebpmu.model.counts import TOOL_EVENTS
from ebpmu.model.grouping import Grouping

_FORMULA_STARTS = ("=", "+", "-", "@")


def csv_text(document: Document, with_header: bool) -> str:
    reports = metric_reports(document)
    when = {"time": document["time"], "seconds": document["seconds"]}
    lines = [when | line for report in reports for line in report.csv_lines(document)]
    # The rows do not add up to these, as they do to every other total.
    times = [each["name"] for each in document["events"] if each["canonical"] in TOOL_EVENTS]
    lines += [when | {"kind": "total"} | {name: document["totals"][name] for name in times}] if times else []
    any_row = document | {"counts": document["totals"], "coverage": document["totals"]}
    titles = [title for title, _ in _fields(document, "", any_row, reports)]
    further = [title for title in lines[0] if title not in titles] if lines else []
    rows = [("overflow" if row["overflow"] else document["by"], row) for row in document["rows"]]
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    if with_header:
        writer.writerow(map(_cell, titles + further))
    for kind, row in rows + ([("idle", document["idle"])] if document["idle"] else []):
        cells = [_cell(value) for _, value in _fields(document, kind, row, reports)]
        writer.writerow(cells + [""] * len(further))
    writer.writerows([_cell(line.get(title, "")) for title in titles + further] for line in lines)
    return buffer.getvalue()


def _fields(
    document: Document, kind: str, row: Document, reports: list[MetricReport]
) -> Iterator[tuple[str, object]]:
    yield from (("time", document["time"]), ("seconds", document["seconds"]), ("kind", kind))
    for field in Grouping.parse(document["by"]).fields:
        yield field, "" if row.get(field) is None else row[field]
    yield from (("cpu_ns", row.get("cpu_ns")), ("switches", row.get("switches")))
    yield from row["counts"].items()
    yield from row["metrics"].items()
    for report in reports:
        yield from report.csv_cells(row).items()
    yield from ((f"{name} coverage", coverage) for name, coverage in row["coverage"].items())
    for name, spread in row.get("spread", {}).items():
        yield f"{name} stddev", spread and spread["stddev"]
    if "waits" in document:
        yield from _wait_fields(document, row)


def _wait_fields(document: Document, row: Document) -> Iterator[tuple[str, object]]:
    """Yields the same titles for every row. Of the rows that delayed it, there is room for the first."""
    from ebpmu.exporters.text.waits import label_of

    waits = row.get("waits") or document["waits"]
    holder = next(iter(waits["delayed_by"]), None)
    cells = {name: waits[name] for name in WAIT_NUMBERS}
    cells |= {f"run_queue_{cause}_ns": ns for cause, ns in waits["causes"].items()}
    cells["delayed_by"] = label_of(holder, sys.maxsize) if holder else ""
    cells["delayed_by_ns"] = holder["ns"] if holder else ""
    cells["waits_complete"] = waits["complete"]
    cells |= {f"{name} stddev": each and each["stddev"] for name, each in waits.get("spread", {}).items()}
    # Idle CPUs do not wait, and the waits of [overflow] are not known.
    yield from (cells if row.get("waits") else dict.fromkeys(cells, None if "waits" in row else "")).items()


def _cell(value: object) -> str:
    if value is None:
        return NOT_AVAILABLE
    if isinstance(value, bool):
        return str(value).lower()
    cell = printable(str(value))
    # A spreadsheet would run such a name as a formula.
    return f"'{cell}" if cell.lstrip().startswith(_FORMULA_STARTS) else cell
