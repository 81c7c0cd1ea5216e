"""Applies all the filters of a report."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ebpmu.analysis.filters.code import functions_held, in_modules, is_module, modules_held, under_functions
from ebpmu.analysis.filters.events import of_events
from ebpmu.analysis.filters.leftovers import without_leftovers
from ebpmu.analysis.filters.names import holder_of
from ebpmu.analysis.filters.stretch import in_time
from ebpmu.analysis.filters.tasks import of_tasks
from ebpmu.analysis.filters.time_range import TimeRange
from ebpmu.analysis.hotspots import samples_in
from ebpmu.errors import UsageError
from ebpmu.model.counts import ThreadUsage
from ebpmu.model.frames import Frame
from ebpmu.results.profile import Profile, Selection


class Filter(NamedTuple):
    """A sample has to fit one choice of every kind that is given."""

    tasks: Mapping[str, Sequence[str]] = {}
    """It has the choices by their kind, a key of `tasks.KINDS`."""
    modules: Sequence[str] = ()
    functions: Sequence[re.Pattern[str]] = ()
    time: TimeRange | None = None
    events: Sequence[str] = ()
    """Each is a list of events, as it was typed."""


def filtered(profile: Profile, chosen: Filter, may_lack_code: bool = False) -> Profile:
    """Raises UsageError if nothing is left. With `may_lack_code`, modules and functions need not match."""
    if not any(chosen):
        return profile
    if not profile.selection:
        busy = profile.counts.sum_of("targets", "overflow")
        profile = replace(
            profile, selection=Selection(run_cpu_ns=busy.cpu_ns, run_samples=samples_in(profile.bins))
        )
    if chosen.events:
        profile = of_events(profile, chosen.events)
    if not any(chosen._replace(events=())):
        return without_leftovers(profile)
    if profile.has_only_sections:
        raise UsageError(f"a capture of `ebpmu {next(iter(profile.sections))}` without -g cannot be filtered")
    threads = profile.counts.threads
    if chosen.time:
        profile = in_time(profile, chosen.time)
    for kind, choices in chosen.tasks.items():
        profile = of_tasks(profile, kind, choices)
    if chosen.modules:
        whole, profile = profile, in_modules(profile, chosen.modules)
        if not (profile.bins or may_lack_code):
            raise UsageError(_nothing_left(profile, modules_held(whole)))
    if chosen.functions:
        whole, profile = profile, under_functions(profile, chosen.functions)
        if not (profile.bins or may_lack_code):
            raise UsageError(_nothing_left(profile, functions_held(whole)))
    return without_leftovers(_with_sections_narrowed(profile, threads, chosen))


def _with_sections_narrowed(cut: Profile, all_threads: Sequence[ThreadUsage], chosen: Filter) -> Profile:
    """Sections tell processes and instructions apart, but neither threads, times nor callers."""
    pids, kept = {each.pid for each in cut.counts.threads}, {each.thread for each in cut.counts.threads}
    are_whole = None not in pids and all(each.thread in kept for each in all_threads if each.pid in pids)

    def fits(pid: int, frame: Frame) -> bool:
        is_in_module = not chosen.modules or any(is_module(frame.module, each) for each in chosen.modules)
        return is_in_module and (not chosen.tasks or pid in pids)

    sections = {}
    if not (chosen.time or chosen.functions) and (are_whole or not chosen.tasks):
        sections = {name: own for name, each in cut.sections.items() if (own := each.narrowed(fits))}
    left_out = sorted(cut.sections.keys() - sections.keys())
    notes = (f"the section on {name} is left out, since these filters cannot cut it" for name in left_out)
    return replace(cut, sections=sections, notes=[*cut.notes, *notes])


def _nothing_left(cut: Profile, held: str) -> str:
    assert cut.selection
    *others, last = cut.selection.code
    return f"no sample is in {last}; {' with '.join([holder_of(cut), *others])} has samples in {held}"
