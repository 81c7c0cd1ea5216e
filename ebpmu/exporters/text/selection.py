"""Says which part of a run or of a history a report has, and which gaps that part has."""

from collections.abc import Iterator

from ebpmu.analysis.filters.time_range import time_of_day
from ebpmu.analysis.hotspots import sampled_events
from ebpmu.exporters.text.formatting import counted, percent
from ebpmu.results.profile import Profile
from ebpmu.results.recorded import Gap, Recorded, stretch_text

_MOST_GAPS = 3


def selection_lines(profile: Profile) -> Iterator[str]:
    """Says what the totals and shares of a filtered profile are of."""
    if not (selection := profile.selection):
        return
    if selection.history:
        yield from _history_lines(selection.history, profile.counts.seconds)
    elif selection.time:
        (start, end), ended = selection.time, profile.counts.time
        clock = f"{time_of_day(ended, start - end)}..{time_of_day(ended, 0)}"
        yield f"filtered to {start:.2f}s..{end:.2f}s ({clock}): totals and shares are of that stretch alone"
    if selection.tasks:
        yield f"filtered to {' and '.join(selection.tasks)}: totals and shares are of those tasks alone"
    if selection.code:
        events = [event for event in sampled_events(profile) if event in selection.kept_shares]
        parts = ", ".join(f"{percent(selection.kept_shares[event])} of {event}" for event in events)
        shares = f"shares are of those samples{f', which have {parts}' if parts else ''}"
        yield f"filtered to {' and '.join(selection.code)}: {shares}; exact totals are of all the code"


def _history_lines(history: Recorded, seconds: float) -> Iterator[str]:
    """`seconds` is the time that was recorded."""
    stretch = f"history of {stretch_text(history.start, history.end)} {history.end.astimezone():%Z}"
    rates = "; totals and rates are of the recorded time" if history.gaps else ""
    yield f"{stretch}: {_length(seconds)} recorded{rates}"
    by_length = sorted(history.gaps, key=lambda gap: -abs(gap.seconds))
    yield from (_gap_line(gap) for gap in history.gaps if gap in by_length[:_MOST_GAPS])
    if rest := by_length[_MOST_GAPS:]:
        missing = sum(max(gap.seconds, 0) for gap in rest)
        yield f"{counted(len(rest), 'more gap')} of {_length(missing)} in all"
    yield from history.notes


def _gap_line(gap: Gap) -> str:
    if gap.seconds < 0:
        return f"the clock was set back, so {stretch_text(gap.end, gap.start)} came twice; both are included"
    return f"gap of {_length(gap.seconds)}: the history has nothing of {stretch_text(gap.start, gap.end)}"


def _length(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"
