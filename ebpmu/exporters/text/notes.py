"""Tells the notes that could change a reader's conclusion from those that wait for -v."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ebpmu.analysis.repeats import total_lost
from ebpmu.exporters.text.formatting import full_number, percent
from ebpmu.model.losses import Loss, loss_lines
from ebpmu.results.columns import Quantity
from ebpmu.results.counts import Counts

if TYPE_CHECKING:
    from ebpmu.results.profile import Selection

NOTABLE_SHARE = 0.05
"""It holds for upper bounds, and for what the tables show anyway, such as missing names."""
_NOTABLE_LOSS = 0.01
_OF_SAMPLES = (Loss.DROPPED_SAMPLES, Loss.UNOWNED_SAMPLES, Loss.BYPASSED_SAMPLES, Loss.SKIPPED_SAMPLES)
# A capture has its notes as sentences, so these go by their words, which earlier releases had too.
_ON_STRIPPED_FILES = re.compile(r" is stripped; | names only its entry points; |more stripped files$")
_ON_MISSING_NAMES = re.compile(r" no (function )?names?\b| some sampled code\b")
_WITH_A_SHARE = re.compile(r"<?([0-9.]+)% of ")


class Note(NamedTuple):
    text: str
    matters: bool = True


def texts_of(notes: Iterable[Note], is_verbose: bool) -> list[str]:
    return list(dict.fromkeys(text for text, matters in notes if matters or is_verbose))


def loss_notes(runs: Sequence[Counts], samples: int = 0, cut: "Selection | None" = None) -> Iterator[Note]:
    """Gives each loss its size in the whole run, where that is known. `samples` is the number that are shown.

    All of a loss may have been in what a filter leaves, so whether it matters goes by that.
    """
    lost, cpu_ns = total_lost(list(runs)), sum(run.sum_of("targets", "overflow").cpu_ns for run in runs)
    all_samples, all_ns = (cut.run_samples, cut.run_cpu_ns) if cut else (samples, cpu_ns)
    all_ns = sum(run.unfiltered_cpu_ns for run in runs) or all_ns
    missed_ns = sum(run.missed_switch_ns for run in runs)
    for (cause, times), line in zip(lost.items(), loss_lines(lost), strict=True):
        if cause == Loss.MISSED_SWITCHES and missed_ns:
            share = percent(missed_ns / max(missed_ns, all_ns))
            size = f"at most {full_number(missed_ns, Quantity.TIME)}, {share} of all CPU time"
            yield Note(f"{line} ({size})", missed_ns >= NOTABLE_SHARE * cpu_ns)
        elif cause == Loss.MISSED_WAKEUPS:
            yield Note(line, times >= NOTABLE_SHARE * sum(run.sum_of("targets").switches for run in runs))
        elif cause in _OF_SAMPLES and all_samples:
            share = percent(times / (all_samples + times))
            yield Note(f"{line} ({share} of all samples)", times >= _NOTABLE_LOSS * (samples + times))
        else:
            # Only idle has followed hidden switches without a size, or the capture is of an older release.
            yield Note(line, cause != Loss.MISSED_SWITCHES)


def saved_note(text: str, lacks_names: bool) -> Note:
    """Judges a note of the tracer. `lacks_names` says whether a notable share of the samples has no name."""
    if _ON_STRIPPED_FILES.search(text):  # the line with that share has the same remedy
        return Note(text, False)
    if share := _WITH_A_SHARE.match(text):
        return Note(text, float(share[1]) >= 100 * NOTABLE_SHARE)
    return Note(text, lacks_names or not _ON_MISSING_NAMES.search(text))
