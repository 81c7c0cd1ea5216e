"""Warns of counts that cannot be taken at their word."""

from collections.abc import Iterator

from ebpmu.results.row import RowData

_LEAST_CPU_NS = 5_000_000
# Per nanosecond on a CPU, and so wide that no working processor is outside them.
_POSSIBLE_RATES = {"cycles": (0.02, 10), "ref-cycles": (0.01, 10), "instructions": (0.001, 100)}
# Interrupts alone cause some of these. One that a hypervisor filters opens, runs and stays at 0.
_NEVER_ZERO = ("branches", "L1-dcache-loads", "cache-references", "LLC_REFERENCES")
_LEAST_CPU_NS_FOR_ZERO = 200_000_000


def warnings_about(busy: RowData, total: RowData) -> Iterator[str]:
    """Yields the warnings. `busy` is the total without idle, where a core may halt."""
    counts, coverage, total_coverage = busy.counts, busy.coverage, total.coverage
    for event, positions, _ in busy.layout.columns:
        if total_coverage[event.name] == 0:
            # The readings of a core type that lacks the event look like those of one without a free counter.
            on_hybrid = "perhaps only another core type has it; if not, " if len(positions) > 1 else ""
            yield (
                f"{event.name} was never on a counter where the target ran; {on_hybrid}"
                "count fewer events, or stop other profilers"
            )
        count = counts[event.name]
        seen_ns = busy.cpu_ns * (coverage[event.name] or 0)
        if event.canonical in _POSSIBLE_RATES and count is not None and seen_ns >= _LEAST_CPU_NS:
            least, most = _POSSIBLE_RATES[event.canonical]
            if not least * seen_ns <= count <= most * busy.cpu_ns:
                yield (
                    f"{count:,} {event.name} in {busy.cpu_ns / 1e6:,.0f} ms of CPU time is implausible; "
                    "trust no hardware count here, and check the hypervisor's vPMU"
                )
        if event.canonical in _NEVER_ZERO and count == 0 and seen_ns >= _LEAST_CPU_NS_FOR_ZERO:
            yield (
                f"{event.name} stayed at 0 through {seen_ns / 1e6:,.0f} ms of CPU time; "
                "a hypervisor probably filters it, so distrust it and its misses"
            )
