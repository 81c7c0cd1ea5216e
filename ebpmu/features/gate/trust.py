"""Finds the reasons why a side's totals must not pass a gate."""

from collections.abc import Callable, Iterator, Sequence

from ebpmu.analysis.variation import is_repeatable
from ebpmu.events.syntax import without_modifiers
from ebpmu.features.gate.runs import ELAPSED, Side, identity
from ebpmu.model.counts import TOOL_EVENTS, EventInfo, is_tracepoint
from ebpmu.model.losses import Loss, loss_lines
from ebpmu.model.waits import OFF_CPU_EVENT, RUN_QUEUE_EVENT

_LEAST_COVERAGE = 0.3


def _is_of_target(event: EventInfo) -> bool:
    return identity(event.canonical) != ELAPSED.canonical


def _is_counted_by_us(event: EventInfo) -> bool:
    """The kernel keeps user_time and system_time itself."""
    return _is_of_target(event) and event.canonical not in TOOL_EVENTS


def _is_wait(event: EventInfo) -> bool:
    return event.canonical in (OFF_CPU_EVENT, RUN_QUEUE_EVENT)


def _includes_sampling(event: EventInfo) -> bool:
    """Totals have counters of their own, but a sampler that does less of its work adds less to some."""
    if without_modifiers(event.canonical) in ("instructions", "branches"):
        return not event.canonical.endswith(":u")
    return not (is_repeatable(event) or is_tracepoint(event.canonical))


_HARMS: dict[str, Callable[[EventInfo], bool]] = {
    Loss.REPLACED_CGROUPS: _is_of_target,
    Loss.UNTRACKED_THREADS: _is_counted_by_us,
    Loss.JOINED_MID_SLICE: _is_counted_by_us,
    Loss.CPU_HOTPLUG: _is_counted_by_us,
    Loss.PAUSED_COUNTING: _is_counted_by_us,
    Loss.SETUID_PROGRAMS: _is_counted_by_us,
    Loss.SKIPPED_HOOKS: lambda event: is_tracepoint(event.canonical),
    Loss.SWITCH_RECORDS: lambda event: event.canonical in ("context-switches", "cpu-migrations"),
    Loss.WAITS_MAP_FULL: _is_wait,
    Loss.PAUSED_WAITS: _is_wait,
    Loss.DROPPED_SAMPLES: _includes_sampling,
    Loss.THROTTLED: _includes_sampling,
    Loss.BRANCH_RECORDS: _includes_sampling,
    Loss.BRANCH_BATCHES: _includes_sampling,
}
"""It tells whose totals each cause makes wrong."""
# These concern names, rows, single switches or what is dropped by design. An unknown cause harms every event.
_HARMLESS = {
    Loss.MAP_FULL,
    Loss.MISSED_SWITCHES,
    Loss.NESTED_IDS,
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


def _is_harmful(cause: str, gated: Sequence[EventInfo]) -> bool:
    return any(map(_HARMS[cause], gated)) if cause in _HARMS else cause not in _HARMLESS


def side_errors(name: str, side: Side, gated: Sequence[EventInfo]) -> Iterator[str]:
    if side.failure:
        yield f"{name}: {side.failure}, so its counts are not those of the whole work"
    harmful = {cause: times for cause, times in side.lost.items() if _is_harmful(cause, gated)}
    yield from (f"{name}: {line}" for line in loss_lines(harmful))


def side_warnings(name: str, side: Side, gated: Sequence[EventInfo]) -> Iterator[str]:
    harmless = {cause: times for cause, times in side.lost.items() if not _is_harmful(cause, gated)}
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
