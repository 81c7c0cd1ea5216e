"""Scales what was counted in an interval's windows up to the whole interval."""

from dataclasses import replace

from ebpmu.model.counts import CPU_NS, READING_FIELDS, CpuTotals, Usage
from ebpmu.results.counts import Counts


def counted_share(counts: Counts) -> float:
    """Returns the share of the interval that was counted, by the time that the CPUs have charged."""
    charged = [ns for totals in counts.cpus.values() if (ns := sum(usage[CPU_NS] for usage in totals))]
    return min(1.0, sum(charged) / len(charged) / 1e9 / counts.seconds) if charged else 0.0


def scaled_up(counts: Counts, share: float) -> Counts:
    """Divides the counts by `share`, and their enabled and running times too, so that intervals can be added.

    If the pauses were recorded as multiplexing, a sum of intervals would be scaled as a whole. Its rate would
    then come mostly from the exact intervals, which had a lighter load.
    """
    layout, factors = counts.schema.layout, [1 / share] * len(counts.schema.empty)
    # The counters of a whole core or socket are read without our programs, and miss nothing.
    shared = [at for column in layout.counted if column.shared_by for at in column.positions]
    for at in shared + [at for column in layout.socket_columns for at, _ in column.scales]:
        factors[at : at + READING_FIELDS] = [1] * READING_FIELDS

    def scaled(usage: Usage) -> Usage:
        return tuple([round(field * factor) for field, factor in zip(usage, factors, strict=True)])

    threads = [each._replace(usage=scaled(each.usage)) for each in counts.threads]
    cpus = {place: CpuTotals(*map(scaled, totals)) for place, totals in counts.cpus.items()}
    return replace(
        counts, threads=threads, cpus=cpus, missed_switch_ns=round(counts.missed_switch_ns / share)
    )
