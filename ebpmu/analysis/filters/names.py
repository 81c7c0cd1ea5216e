"""Matches names as people type them, and lists what a capture holds when nothing matches."""

from collections import Counter
from fnmatch import fnmatchcase

from ebpmu.results.profile import Profile
from ebpmu.results.recorded import stretch_text

_MOST_LISTED = 8


def matches(name: str, pattern: str) -> bool:
    """Takes a shell pattern in any letter case. A name such as [kernel] also matches itself."""
    name, pattern = name.casefold(), pattern.casefold()
    return name == pattern or fnmatchcase(name, pattern)


def heaviest(weights: Counter[str], is_complete: bool = True) -> str:
    names = [name for name, _ in weights.most_common(_MOST_LISTED)]
    rest = f"{len(weights) - len(names):,}" if is_complete else "many"
    more = f" and {rest} more" if len(weights) > len(names) else ""
    return ", ".join(names) + more if names else "none"


def holder_of(profile: Profile) -> str:
    """Names the capture, with the time and the tasks that earlier filters have left of it."""
    time, tasks = (profile.selection.time, profile.selection.tasks) if profile.selection else (None, ())
    when = f" in {time.start_seconds:.2f}s..{time.end_seconds:.2f}s" if time else ""
    return " with ".join([history_holder(profile) or f"the capture{when}", *tasks])


def history_holder(profile: Profile) -> str | None:
    return profile.history and f"the history in {stretch_text(profile.history.start, profile.history.end)}"
