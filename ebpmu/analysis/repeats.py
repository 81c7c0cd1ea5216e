"""Computes means and spreads over the runs of a repeated command."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import NamedTuple

from ebpmu.analysis.wait_totals import no_waits
from ebpmu.results.columns import BY_ID, BY_NAME, Column, sorted_rows
from ebpmu.results.counts import Counts
from ebpmu.results.row import RowData


class Spread(NamedTuple):
    mean: float
    stddev: float | None
    """It is the sample standard deviation, and None for a single run."""
    min: float
    max: float


def spread_of(values: Iterable[float | None]) -> Spread | None:
    """Returns None if any run lacks the value, since the mean of the others would pass for that of all."""
    runs = list(values)
    known = [value for value in runs if value is not None]
    if len(known) < len(runs):
        return None
    if len(known) == 1:
        return Spread(float(known[0]), None, known[0], known[0])
    import statistics  # slow to import, and only -r needs it

    return Spread(statistics.fmean(known), statistics.stdev(known), min(known), max(known))


def total_lost(runs: list[Counts]) -> Counter[str]:
    return sum((Counter(run.lost) for run in runs), Counter())


def all_warnings(runs: list[Counts]) -> list[str]:
    return list(dict.fromkeys(warning for run in runs for warning in run.warnings))


def matched_rows(runs: list[Counts]) -> list[list[RowData]]:
    """Returns each row with its counterpart in every run; where it did not run, it used nothing."""
    by_run: list[dict[Hashable, RowData]] = [
        {(row.overflow, row.key): row for row in run.rows()} for run in runs
    ]
    everyone = {key: row for rows in by_run for key, row in rows.items()}
    empty, waits = runs[0].schema.empty, no_waits(runs[0].schema)
    return [
        [rows.get(key) or replace(row, usage=empty, waits=row.waits and waits) for rows in by_run]
        for key, row in everyone.items()
    ]


def sorted_by_mean(matched: list[list[RowData]], column: Column) -> list[list[RowData]]:
    """Sorts matched rows as `sorted_rows` does, by their mean over the runs."""
    by_first, value = {id(rows[0]): rows for rows in matched}, column.value
    if matched and matched[0][1:] and column not in (BY_ID, BY_NAME):
        column = column._replace(
            value=lambda row: (spread := spread_of(map(value, by_first[id(row)]))) and spread.mean
        )
    return [by_first[id(row)] for row in sorted_rows([rows[0] for rows in matched], column)]
