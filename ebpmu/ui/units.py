"""Formats rates in few characters."""

from ebpmu.exporters.text.formatting import NOT_AVAILABLE, full_number, inexact_mark
from ebpmu.results.columns import Column, Quantity
from ebpmu.results.row import RowData


def short_number(value: float) -> str:
    """Returns at most three digits and a prefix. Only zero reads as 0."""
    if 0 < value < 0.01:
        return "<0.01"
    for prefix in ("", "k", "M", "G", "T", "P"):
        if value < 999.5 or prefix == "P":
            break
        value /= 1000
    # Without a prefix, more digits would show only the jitter of the frame's length.
    no_decimals_from, one_decimal_from = (99.95, 9.995) if prefix else (9.95, 0.995)
    digits = f"{value:.{0 if value >= no_decimals_from else 1 if value >= one_decimal_from else 2}f}"
    return digits + prefix if prefix or "." not in digits else digits.rstrip("0").removesuffix(".")


def rate_text(per_second: float, kind: Quantity) -> str:
    """Formats a rate. Time is shown as a percentage of one CPU."""
    if kind == Quantity.COUNT:
        return short_number(per_second)
    # A pool of sleeping threads is blocked for many times 100%.
    is_long = kind == Quantity.WAIT and per_second >= 999.95e7
    return short_number(per_second / 1e7) if is_long else f"{per_second / 1e7:.1f}"


def cell_text(column: Column, row: RowData, seconds: float) -> str:
    value = column.value(row)
    if value is None:
        return NOT_AVAILABLE
    mark = "" if column.is_exact(row) else inexact_mark(column)
    if column.kind == Quantity.RATIO:
        return mark + (f"{value:.2f}" if value < 100 else short_number(value))
    if column.kind == Quantity.LATENCY:
        return mark + full_number(value, column.kind).replace(" ", "")
    if column.kind == Quantity.SHARE:
        return f"{mark}{100 * value:.1f}"
    return mark + rate_text(value / seconds, column.kind)
