"""Finds what a reader has to know before trusting a profile."""

import re
from collections.abc import Iterable, Iterator

from ebpmu.analysis.hotspots import bins_of, sampled_events, samples_in, weight_of
from ebpmu.analysis.sampling_error import disagreements, waits_add_up
from ebpmu.analysis.switches import is_wait
from ebpmu.exporters.text.cut_stacks import cut_notes
from ebpmu.exporters.text.formatting import counted, full_number
from ebpmu.exporters.text.missing_names import missing_name_notes
from ebpmu.exporters.text.notes import Note, loss_notes, saved_note, texts_of
from ebpmu.exporters.text.selection import selection_lines
from ebpmu.exporters.text.weights import kind_of
from ebpmu.model.counts import refusal_lines, unavailable_lines
from ebpmu.results.profile import Profile

FEW_SAMPLES = 100
_MOST_PROCESSES = 3
_FIGURE = re.compile(r"(?<!process )(?<![^ ])<?[0-9][0-9,.]*%? ")

_INCOMPLETE = "the capture is incomplete: the run ended before it was all saved"


def sampling_lines(profile: Profile) -> Iterator[str]:
    events: dict[str, list[str]] = {}
    for event, reason, rate, precision in profile.sampling:
        if not reason and (how := "; ".join(filter(None, (rate, precision)))):
            events.setdefault(how, []).append(event)
    return (f"sampling of {', '.join(names)}: {how}" for how, names in events.items())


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
        on_names = list(missing_name_notes(profile, bins, prefix))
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
    for process, weight, count, is_exact in found[:_MOST_PROCESSES]:
        who = process.comm if process.pid is None else f"{process.comm} (PID {process.pid})"
        truth = f"{'exact' if is_exact else 'estimated'} count is {full_number(count, kind)}"
        yield f"{event}: the samples of {who} estimate {full_number(weight, kind)}, but its {truth}"
    if rest := found[_MOST_PROCESSES:]:
        yield f"{event}: samples and counts disagree for {len(rest):,} more"
