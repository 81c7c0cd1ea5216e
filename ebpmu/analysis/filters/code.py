"""Keeps the samples in some modules, or in and below some functions. The exact counts stay as they are."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from ebpmu.analysis.call_tree import total_weights
from ebpmu.analysis.filters.names import heaviest, matches
from ebpmu.analysis.functions import Functions
from ebpmu.analysis.hotspots import bins_of, sampled_events, weight_of
from ebpmu.analysis.switches import has_switches
from ebpmu.model.frames import Module
from ebpmu.results.profile import Bin, Profile, Selection


def in_modules(profile: Profile, patterns: Sequence[str]) -> Profile:
    modules = {frame.module for frame in profile.frames}
    chosen = {module for module in modules if any(is_module(module, pattern) for pattern in patterns)}
    inside = {index for index, frame in enumerate(profile.frames) if frame.module in chosen}
    switches = {event for event in sampled_events(profile) if has_switches(profile, event)}
    bins = [
        bin_
        for bin_ in profile.bins
        if not inside.isdisjoint(bin_.stack[: None if bin_.event in switches else 1])
    ]
    return _with_bins(profile, bins, f"module {' or '.join(patterns)}")


@lru_cache(1024)
def is_module(module: Module, pattern: str) -> bool:
    """Takes libc for libc.so.6, and kernel for [kernel]."""
    names = module.path, module.name, module.name.strip("[]"), module.name.partition(".so")[0]
    return any(matches(name, pattern) for name in names)


def under_functions(profile: Profile, patterns: Sequence[re.Pattern[str]]) -> Profile:
    functions = Functions(profile.frames)
    chosen = {
        number
        for number, function in enumerate(functions.all)
        # A name that is copied from a table is full of brackets, which are not meant as a pattern.
        if any(each.search(function.label) or each.pattern in function.label for each in patterns)
    }
    frames = {index for index, calls in enumerate(functions.calls_of_frame) if not chosen.isdisjoint(calls)}
    bins = [bin_ for bin_ in profile.bins if not frames.isdisjoint(bin_.stack)]
    return _with_bins(profile, bins, f"function {' or '.join(each.pattern for each in patterns)}")


def _with_bins(profile: Profile, bins: list[Bin], words: str) -> Profile:
    earlier, cut = profile.selection or Selection(), replace(profile, bins=bins)
    before = earlier.kept_shares if earlier.code else dict.fromkeys(sampled_events(profile), 1.0)
    shares = {
        event: share * weight_of(bins_of(cut, event)) / (weight_of(bins_of(profile, event)) or 1)
        for event, share in before.items()
    }
    return replace(cut, selection=earlier._replace(code=(*earlier.code, words), kept_shares=shares))


def why_no_samples(profile: Profile) -> str:
    """Says why a stretch of a history has no samples. For any other profile it returns an empty string."""
    notes = profile.history.notes if profile.history and not profile.sampling else ()
    return "; ".join(note for note in notes if " sample" in note)


def modules_held(profile: Profile) -> str:
    samples = Counter[str]()
    for bin_ in profile.bins:
        samples[profile.frames[bin_.stack[0]].module.name] += bin_.samples
    return heaviest(samples)


def functions_held(profile: Profile) -> str:
    functions, weights = Functions(profile.frames), Counter[str]()
    for number, weight in total_weights(functions, profile.bins).items():
        weights[functions.all[number].label] += weight
    return heaviest(weights)
