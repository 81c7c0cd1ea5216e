"""Finds the reasons why a side's totals must not pass a gate."""

from collections.abc import Iterator

from ebpmu.features.gate.runs import Side
from ebpmu.model.counts import EventInfo
from ebpmu.model.losses import Loss, loss_lines

_LEAST_COVERAGE = 0.3
# These concern names, rows, waits or what is dropped by design. Any other cause, also a new one, is an error.
_HARMLESS = {
    Loss.MAP_FULL,
    Loss.MISSED_SWITCHES,
    Loss.SKIPPED_HOOKS,
    Loss.NESTED_IDS,
    Loss.WAITS_MAP_FULL,
    Loss.DELAYS_MAP_FULL,
    Loss.MISSED_WAKEUPS,
    Loss.UNOWNED_SAMPLES,
    Loss.BYPASSED_SAMPLES,
    Loss.SKIPPED_SAMPLES,
    Loss.COLD_SAMPLES,
    Loss.MAPPING_RECORDS,
    Loss.UNREAD_THREADS,
    Loss.TASK_RECORDS,
}


def side_errors(name: str, side: Side) -> Iterator[str]:
    if side.failure:
        yield f"{name}: {side.failure}, so its counts are not those of the whole work"
    harmful = {cause: times for cause, times in side.lost.items() if cause not in _HARMLESS}
    yield from (f"{name}: {line}" for line in loss_lines(harmful))


def side_warnings(name: str, side: Side) -> Iterator[str]:
    harmless = {cause: times for cause, times in side.lost.items() if cause in _HARMLESS}
    return (f"{name}: {line}" for line in (*side.warnings, *loss_lines(harmless)))


def why_uncounted(side: Side, event: EventInfo) -> str | None:
    if event.reason:
        return f"{event.name} could not be counted: {event.reason}"
    readings = [run.readings[event.name] for run in side.runs]
    if any(each.value is None for each in readings):
        return f"{event.name} has no count{' in some of the runs' if len(readings) > 1 else ''}"
    coverage = min(each.coverage for each in readings)
    # Only the spread of several runs shows the error of an estimate.
    if coverage < (_LEAST_COVERAGE if len(readings) > 1 else 1):
        remedy = "count fewer events" + (", or use `stat -r`" if coverage >= _LEAST_COVERAGE else "")
        return f"{event.name} was on a counter for only {min(coverage, 0.999):.1%} of a run; {remedy}"
    # These are the words of results/plausibility.py, which a file has only as text.
    for line in side.warnings:
        if line.startswith(f"{event.name} stayed at 0") or (
            f" {event.name} in " in line and "is implausible" in line
        ):
            return line
    return None
