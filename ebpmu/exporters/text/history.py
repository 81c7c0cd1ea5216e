"""Says which stretch of a history a report has, and what it lacks."""

from collections.abc import Iterator

from ebpmu.exporters.text.formatting import counted
from ebpmu.results.recorded import Gap, Recorded, stretch_text

_MOST_GAPS = 3


def history_lines(history: Recorded, seconds: float) -> Iterator[str]:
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
