"""Finds what a reader has to know before trusting a profile."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from ebpmu.analysis.filters.time_range import time_of_day
from ebpmu.analysis.hotspots import bins_of, sampled_events, samples_in, weight_of
from ebpmu.analysis.sampling_error import disagreements, waits_add_up
from ebpmu.analysis.switches import is_wait
from ebpmu.exporters.text.cut_stacks import cut_notes
from ebpmu.exporters.text.formatting import counted, full_number, percent
from ebpmu.exporters.text.history import history_lines
from ebpmu.exporters.text.notes import NOTABLE_SHARE, Note, loss_notes, saved_note, texts_of
from ebpmu.model.counts import refusal_lines, unavailable_lines
from ebpmu.model.frames import JIT_MODULE, UNKNOWN_MODULE, VDSO_MODULE, Frame, is_kernel_address
from ebpmu.results.columns import Quantity
from ebpmu.results.profile import Bin, Profile

FEW_SAMPLES = 100
_MOST_NAMED = 3
_WORTH_A_REMEDY = 0.01
_FIGURE = re.compile(r"(?<!process )(?<![^ ])<?[0-9][0-9,.]*%? ")

_INCOMPLETE = "the capture is incomplete: the run ended before it was all saved"
_FOR_FILES = "install debug symbols or add --debuginfod if the file is stripped, or build without stripping"
_FOR_KERNEL = "the kernel's names need root and kernel.kptr_restrict below 2"
_FOR_KERNEL_GAPS = "BPF programs and other code that the kernel generates have none"
_FOR_JITS = (
    "a JIT must write its names: run node with --perf-basic-prof or --perf-prof; a JVM needs --jvm-map"
)
_IN_A_HISTORY = {
    _FOR_FILES: _FOR_FILES.replace(" or add --debuginfod", ""),
    _FOR_JITS: _FOR_JITS.replace("--jvm-map", "`ebpmu trace --jvm-map`"),
}
"""The exporter lacks these options of `trace`."""


def kind_of(profile: Profile, event: str) -> Quantity:
    """Tells whether an event's counts and weights are nanoseconds or occurrences."""
    unit = next(each.unit for each in profile.counts.events if each.name == event)
    return Quantity.TIME if unit == "ns" else Quantity.COUNT


def sampling_lines(profile: Profile) -> Iterator[str]:
    events: dict[str, list[str]] = {}
    for event, reason, rate, precision in profile.sampling:
        if not reason and (how := "; ".join(filter(None, (rate, precision)))):
            events.setdefault(how, []).append(event)
    return (f"sampling of {', '.join(names)}: {how}" for how, names in events.items())


def selection_lines(profile: Profile) -> Iterator[str]:
    """Says what the totals and shares of a filtered profile are of."""
    if not (selection := profile.selection):
        return
    if selection.history:
        yield from history_lines(selection.history, profile.counts.seconds)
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


def caveats(profile: Profile, is_verbose: bool = True) -> list[str]:
    """Returns a line for each, the gravest first. Names in them are not yet escaped."""
    return [*selection_lines(profile), *texts_of(_notes(profile), is_verbose)]


def split_caveats(profile: Profile) -> tuple[list[str], list[str]]:
    """Returns those that could change a conclusion, and the others."""
    notes = _notes(profile)
    grave = [*selection_lines(profile), *texts_of(notes, False)]
    return grave, [line for line in texts_of(notes, True) if line not in grave]


def closing_lines(profile: Profile, is_verbose: bool) -> list[str]:
    """Returns the notes at the end of the text."""
    notes, sampling = _notes(profile), list(sampling_lines(profile))
    if is_verbose:
        return [*sampling, *texts_of(notes, True)]
    shown = texts_of(notes, False)
    hidden = len(sampling) + len(texts_of(notes, True)) - len(shown)
    skidding = ", ".join(each.event for each in profile.sampling if "may skid" in each.precision)
    skid = f"addresses of {skidding} may skid; " if skidding else ""
    return [*shown, f"{skid}-v shows {counted(hidden, 'more note')}"] if hidden else shown


def _notes(profile: Profile) -> list[Note]:
    events, counts = sampled_events(profile), profile.counts
    lines = [*([] if profile.is_complete else [_INCOMPLETE]), *refusal_lines(profile.sampling)]
    lines += (*unavailable_lines(each for each in counts.events if each.name in events), *counts.warnings)
    if profile.selection:  # the run's own note has the right number
        lines = [line for line in lines if line not in counts.merge_notes]
    losses = loss_notes([counts], samples_in(profile.bins), profile.selection)
    notes = [*map(Note, lines), *_of_the_run(profile, losses)]
    for event in events:
        notes += map(Note, (*_scarcity_lines(profile, event), *_disagreement_lines(profile, event)))
    # Each event apart, or one with many samples would hide what another lacks.
    lacks_names = not events
    for event in events:
        bins, prefix = bins_of(profile, event), f"{event}: " if len(events) > 1 else ""
        on_names = list(_naming_notes(profile, bins, prefix))
        lacks_names = lacks_names or any(note.matters for note in on_names)
        notes += (*on_names, *cut_notes(profile, bins, prefix))
    notes += _of_the_run(profile, (saved_note(text, lacks_names) for text in profile.notes))
    rates = [each.rate for each in profile.sampling if each.rate]
    if rates and not any(rate.endswith("Hz") for rate in rates):  # there is no frequency to lower
        return [Note(text.replace("lower -F or raise -c", "raise -c"), matters) for text, matters in notes]
    return notes


def _of_the_run(profile: Profile, notes: Iterable[Note]) -> Iterator[Note]:
    """Marks the figures that a filter of time, tasks or code has not changed."""
    is_cut = profile.selection and (
        profile.selection.time or profile.selection.tasks or profile.selection.code
    )
    whole = "before the filters" if profile.history else "in the whole run"
    for text, matters in notes:
        yield Note(f"{whole}, {text}" if is_cut and _FIGURE.search(text) else text, matters)


def _scarcity_lines(profile: Profile, event: str) -> Iterator[str]:
    bins, count = bins_of(profile, event), profile.counts.totals[event]
    samples = samples_in(bins)
    is_of_some_code = profile.selection and profile.selection.code
    each_was_sampled = samples == weight_of(bins) and (samples == count or (is_of_some_code and samples))
    if is_wait(profile, event):
        # Few waits are all samples. With a filter of code, nothing tells whether they were.
        each_was_sampled = is_of_some_code or waits_add_up(weight_of(bins), count or 0)
    if samples < FEW_SAMPLES and (samples or count != 0) and not each_was_sampled:
        amount = f"only {counted(samples, 'sample')}, so its shares are rough" if samples else "no samples"
        remedy = "choose a longer --time" if profile.history else "trace for longer, raise -F or lower -c"
        yield f"{event} has {amount}; {remedy}"


def _disagreement_lines(profile: Profile, event: str) -> Iterator[str]:
    found, kind = disagreements(profile, event), kind_of(profile, event)
    for process, weight, count, is_exact in found[:_MOST_NAMED]:
        who = process.comm if process.pid is None else f"{process.comm} (PID {process.pid})"
        truth = f"{'exact' if is_exact else 'estimated'} count is {full_number(count, kind)}"
        yield f"{event}: the samples of {who} estimate {full_number(weight, kind)}, but its {truth}"
    if rest := found[_MOST_NAMED:]:
        yield f"{event}: samples and counts disagree for {len(rest):,} more"


def _naming_notes(profile: Profile, bins: list[Bin], prefix: str) -> Iterator[Note]:
    unnamed, remedies = Counter[str](), Counter[str]()
    kernel_has_names = any(frame.symbol and is_kernel_address(frame.address) for frame in profile.frames)
    for bin_ in bins:
        if not (frame := profile.frames[bin_.stack[0]]).symbol:
            unnamed[frame.module.name] += bin_.samples
            remedies[_remedy_for(frame, kernel_has_names)] += bin_.samples
    if total := unnamed.total() and samples_in(bins):
        least = _WORTH_A_REMEDY * total
        where = ", ".join(
            f"{module} {percent(samples / total)}"
            for module, samples in unnamed.most_common(_MOST_NAMED)
            if samples >= least
        )
        fact = f"{prefix}{percent(unnamed.total() / total)} of samples have no function name"
        if any(" runs code in " in note for note in profile.notes):  # that names the runtime and its option
            del remedies[_FOR_JITS]
        advice = (remedy for remedy, samples in remedies.most_common() if remedy and samples >= least)
        advice = (_IN_A_HISTORY.get(each, each) if profile.history else each for each in advice)
        text = "; ".join([f"{fact} ({where})" if where else fact, *advice])
        yield Note(text, unnamed.total() >= NOTABLE_SHARE * total)


def _remedy_for(frame: Frame, kernel_has_names: bool) -> str:
    """Returns how to get a frame's name, or "" where only the symbolizer knows, which says so in a note."""
    if is_kernel_address(frame.address):
        return _FOR_KERNEL_GAPS if kernel_has_names else _FOR_KERNEL
    return {JIT_MODULE: _FOR_JITS, UNKNOWN_MODULE: "", VDSO_MODULE: ""}.get(frame.module.path, _FOR_FILES)
