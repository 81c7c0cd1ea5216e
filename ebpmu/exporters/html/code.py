"""Gives the instructions of the hottest functions. The page adds up their shares, for any stretch."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ebpmu.analysis.annotation.annotator import Annotation, Annotator, Instruction
from ebpmu.analysis.annotation.folding import Fold, folded
from ebpmu.exporters.html.boxes import SHORT_ROOM
from ebpmu.exporters.html.samples import SampledFrames
from ebpmu.exporters.json import Document
from ebpmu.exporters.text.formatting import counted, printable
from ebpmu.exporters.text.layout import fit_function
from ebpmu.model.frames import Frame, file_and_line
from ebpmu.model.grouping import grouped
from ebpmu.results.profile import Profile

MOST_FUNCTIONS = 50
MOST_CODE_BYTES = 1 << 19
"""Decoding so much takes about a second."""


class _Row(NamedTuple):
    frames: list[int]
    """They are numbered by `SampledFrames`."""
    text: str
    address: str = ""
    source: str = ""
    is_target: bool = False
    is_fold: bool = False


def annotated_code(profile: Profile, annotator: Annotator, frames: SampledFrames) -> dict[int, Document]:
    """Returns the rows of each function by its box, with the reason if they lack the instructions."""
    code, bytes_left = {}, MOST_CODE_BYTES
    for number in annotator.ranked[:MOST_FUNCTIONS]:
        if (size := len(annotator.code(number))) <= bytes_left:
            bytes_left -= size
            annotation = annotator.annotation(number)
            own = {frames.numbers[index]: profile.frames[index] for index in frames.by_function[number]}
            reason = annotation.why_no_code and printable(annotation.why_no_code)
            code[number] = {"rows": list(_rows(annotation, own)), "whyNoCode": reason}
    return code


def _rows(annotation: Annotation, frames: dict[int, Frame]) -> Iterator[_Row]:
    # A watched access is at the last byte of its instruction.
    starts = sorted(each.address for each in annotation.instructions if each.address is not None) or [0]
    by_address = grouped(frames, lambda number: starts[bisect_right(starts, frames[number].offset) - 1])
    by_line = grouped(frames, lambda number: (frames[number].file or "", frames[number].line or 0))

    def sampled_at(instructions: Sequence[Instruction]) -> list[int]:
        return [
            number
            for each in instructions
            if each.samples
            for number in (
                by_line[each.file or "", each.line or 0] if each.address is None else by_address[each.address]
            )
        ]

    for row in folded(annotation.instructions):
        if isinstance(row, Fold):
            noun = "more sampled place" if annotation.why_no_code else "instruction"
            yield _Row(sampled_at(row.instructions), counted(len(row.instructions), noun), is_fold=True)
        elif row.address is None:
            yield _Row(sampled_at([row]), _source_of(row) or "no line")
        elif not row.text:
            yield _Row(sampled_at([row]), _source_of(row), f"{row.address:x}")
        else:
            target = f" <{fit_function(row.target_name, SHORT_ROOM)}>" if row.target_name else ""
            yield _Row(
                sampled_at([row]), row.text + target, f"{row.address:x}", _source_of(row), row.is_target
            )


def _source_of(row: Instruction) -> str:
    line = file_and_line(row.file, row.line)
    inlined = f"in {fit_function(row.inlined[0].symbol, SHORT_ROOM)}" if row.inlined else ""
    return printable(f"{line} {inlined}".strip())
