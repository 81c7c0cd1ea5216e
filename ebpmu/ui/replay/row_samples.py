"""Finds the stored samples of one row, around the shown interval."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ebpmu.analysis.filters.code import why_no_samples
from ebpmu.analysis.filters.leftovers import without_leftovers
from ebpmu.analysis.filters.tasks import TaskChoice
from ebpmu.analysis.hotspots import bins_of, sampled_events, samples_in
from ebpmu.capture.history.index import Entry
from ebpmu.errors import Error, UsageError, as_our_errors
from ebpmu.exporters.text.formatting import counted
from ebpmu.model.grouping import SCOPES
from ebpmu.results.columns import row_name
from ebpmu.results.profile import Profile
from ebpmu.results.row import RowData
from ebpmu.ui.replay.stored_past import StoredPast, entry_of
from ebpmu.ui.row_tasks import tasks_of
from ebpmu.ui.saving import save_profile
from ebpmu.ui.state import WIDENINGS_SECONDS, TraceStatus, View


class RowSamples:
    """It takes the place of a live row's trace."""

    def __init__(self, view: View, past: StoredPast, row: RowData) -> None:
        assert view.shown
        self._is_saved, label = False, row_name(row) + (f" ({own})" if (own := row.tid or row.pid) else "")
        entry, reach = entry_of(view.shown), WIDENINGS_SECONDS[view.widening]
        entries = [*reversed(list(_beside(past, entry, -1, reach))), entry, *_beside(past, entry, 1, reach)]
        try:
            profile = _profile_of(view, past, row, entries)
        except UsageError as error:
            heading = f"No functions of {label or 'this row'}"
            self.findings = TraceStatus(label, None, str(error), is_running=False, heading=heading)
            return
        events = sampled_events(profile)
        event = view.sort.key if view.sort.key in events else events[0]
        samples = counted(samples_in(bins_of(profile, event)), "sample")
        start, end = entries[0].start.astimezone(), entries[-1].end.astimezone()
        heading = f"{label}: {samples} in the {profile.counts.seconds:.1f} s of {start:%T}..{end:%T}"
        self.findings = TraceStatus(label, profile, is_running=False, heading=heading, event=event)

    def save(self) -> None:
        if self.findings.profile and not self._is_saved:
            try:
                with as_our_errors():
                    self._is_saved, outcome = True, save_profile(without_leftovers(self.findings.profile))
            except Error as error:
                outcome = str(error)
            self.findings = self.findings._replace(saving=outcome)

    def close(self) -> None:
        """Nothing runs, so there is nothing to end."""


def _beside(past: StoredPast, entry: Entry, step: int, seconds: float) -> Iterator[Entry]:
    """Stops at a gap, since a serial number may be another task's beyond it."""
    while seconds > 0 and not past.gap_beside(entry, step) and (other := past.store.neighbour(entry, step)):
        yield (entry := other)
        seconds -= round(other.head.seconds, 1) or other.head.seconds


def _profile_of(view: View, past: StoredPast, row: RowData, entries: Sequence[Entry]) -> Profile:
    assert view.shown
    if row.overflow or any(getattr(row, level) is not None for level in SCOPES):
        raise UsageError("samples are kept by thread, and not for such a row; press g and choose a process")
    is_of_row = tasks_of(row, view.traced_key, view.traced_run == view.shown.run)
    profile = past.store.profile(entries, lambda *task: is_of_row(*task) and past.fits(*task))
    if not sampled_events(profile):
        raise UsageError(why_no_samples(profile) or "this capture has no samples; `ebpmu trace` takes them")
    cut = TaskChoice({**past.tasks, **_filter_for(row)}).narrowed(profile)
    return replace(cut, command=())


def _filter_for(row: RowData) -> Mapping[str, Sequence[str]]:
    """Names the row as the filter of `report` would."""
    if row.tid or row.pid:
        return {"tid" if row.tid else "pid": [str(row.tid or row.pid)]}
    return {"comm" if row.comm is not None else "container" if row.container else "cgroup": [row_name(row)]}
