"""Takes the exact totals of a capture as a side with one run."""

from ebpmu.features.gate.runs import (
    CPU,
    ELAPSED,
    INCOMPLETE,
    Ending,
    Reading,
    Run,
    Side,
    first_process,
    with_times,
)
from ebpmu.model.counts import ProcessFacts
from ebpmu.results.profile import Profile


def side_of_capture(path: str, profile: Profile, unfiltered: Profile, with_idle: bool) -> Side:
    """`unfiltered` tells how the command has ended, whose own process a filter may have left out."""
    counts = profile.counts
    total = counts.total if with_idle else counts.sum_of("targets", "overflow")
    readings = {ELAPSED.name: Reading(counts.seconds * 1e9), CPU.name: Reading(total.cpu_ns)}
    coverage = total.coverage
    readings |= {name: Reading(count, coverage[name] or 0) for name, count in total.counts.items()}
    is_whole, failure = None, None
    if unfiltered.command and not unfiltered.selection:
        ending = first_process(
            Ending(each.pid, facts.parent_pid, each.exited, facts.exit_code, facts.signal)
            for each in unfiltered.counts.processes.values()
            for facts in [each.facts or ProcessFacts()]
        )
        is_whole, failure = (ending.exited, ending.failure) if ending else (True, None)
    return Side(
        path,
        with_times(list(counts.events)),
        [Run(counts.time.timestamp(), readings)],
        False if profile.selection and profile.selection.time else is_whole,
        counts.lost,
        list(counts.warnings),
        failure if profile.is_complete else INCOMPLETE,
    )
