"""Keeps the samples of some events. The exact counts stay as they are."""

from collections.abc import Sequence
from dataclasses import replace

from ebpmu.errors import UsageError
from ebpmu.events.syntax import parse_list
from ebpmu.results.columns import bare_names, fold_name
from ebpmu.results.profile import Profile


def of_events(profile: Profile, lists: Sequence[str]) -> Profile:
    events = profile.counts.events
    spellings = {event.canonical: event.name for event in events}
    spellings |= {event.name: event.name for event in events}
    spellings = {fold_name(spelling): name for spelling, name in spellings.items()} | spellings
    spellings = bare_names(events) | spellings
    chosen = []
    for typed in [spec.text for text in lists for spec in parse_list(text)] or [""]:
        if not (name := spellings.get(typed) or spellings.get(fold_name(typed))):
            known = ", ".join(each.name for each in events)
            raise UsageError(f"the capture has no event {typed!r}; it has {known}")
        chosen.append(name)
    sampling = {each.event: each for each in profile.sampling}
    return replace(
        profile,
        sampling=[sampling[name] for name in dict.fromkeys(chosen) if name in sampling],
        bins=[bin_ for bin_ in profile.bins if bin_.event in chosen],
    )
