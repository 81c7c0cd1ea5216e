"""Shows CPU time once in a history, where `--profile` records cpu-clock beside task-clock."""

from dataclasses import replace

from ebpmu.model.counts import CPU_NS
from ebpmu.results.counts import Counts
from ebpmu.results.profile import Profile
from ebpmu.results.row import Layout


def recorded_clocks(profile: Profile) -> list[str]:
    """Names a history's events that are all CPU time. Those of a trace were asked for, and all stay."""
    columns = profile.counts.schema.layout.columns if profile.history else ()
    return [each.event.name for each in columns if each.positions == (CPU_NS,)]


def with_one_clock(profile: Profile) -> Counts:
    """Returns the counts for a table of totals."""
    counts, layout = profile.counts, profile.counts.schema.layout
    if not (repeated := recorded_clocks(profile)[1:]):
        return counts
    kept = [each for each in layout.counted if each.event.name not in repeated]
    return replace(counts, schema=replace(counts.schema, layout=Layout(kept)))
