"""Writes what `annotate` prints: a function's instructions with their shares, between its source lines."""

from collections.abc import Iterator, Mapping, Sequence

from ebpmu.analysis.annotation.annotator import Annotation, Instruction
from ebpmu.analysis.annotation.folding import Fold, folded
from ebpmu.analysis.switches import is_wait
from ebpmu.exporters.text import layout
from ebpmu.exporters.text.formatting import GAP, counted, percent, printable
from ebpmu.exporters.text.selection import selection_lines
from ebpmu.exporters.text.warnings import FEW_SAMPLES
from ebpmu.exporters.text.weights import estimated_total, kind_of
from ebpmu.model.counts import Sampling
from ebpmu.model.frames import file_and_line
from ebpmu.model.grouping import grouped
from ebpmu.results.columns import Quantity
from ebpmu.results.profile import Profile

_SHARE_WIDTH, _MNEMONIC_WIDTH, _LEAST_ROOM = len("100.0%"), 7, 24
_AT_A_TIMER = (
    "about one instruction, since the timer interrupt waits for a slow one to end; "
    "time with interrupts off goes to later code"
)
_Source = Mapping[tuple[str, int], str]


def annotation_text(
    profile: Profile,
    annotation: Annotation,
    totals: Mapping[str, int],
    source: _Source,
    notes: Sequence[str],
    most_rows: int,
    width: int,
) -> str:
    """`totals` has each event's weight in the profile, and `source` the text of lines."""
    width, function = max(width, layout.LEAST_WIDTH), annotation.function
    selection = list(selection_lines(profile))
    rows = folded(annotation.instructions, most_rows)
    name = layout.fit_function(function.label, max(width - len(f" in {function.module}"), width // 2))
    heading = [f"{name} in {function.module}", *_sum_lines(profile, annotation, totals)]
    remarks = [*_reading_lines(profile, annotation), *(note for note in notes if note not in selection)]
    if any(isinstance(row, Fold) for row in rows):
        remarks.append(f"{layout.ELLIPSIS} stands for colder rows, and has their share; -n 0 shows all")
    table = list(_Table(annotation, source, width).lines(rows))
    return layout.joined(
        [layout.paragraph([*selection, *heading], width), table, layout.paragraph(remarks, width)]
    )


def _sum_lines(profile: Profile, annotation: Annotation, totals: Mapping[str, int]) -> Iterator[str]:
    for event, weight in annotation.weights.items():
        samples, is_a_wait = annotation.samples[event], is_wait(profile, event)
        if not (samples or weight):
            yield f"{event}: no samples in this function"
            continue
        total = estimated_total(profile, event, weight)
        rough = (
            ", too few for more than rough shares"
            if samples < FEW_SAMPLES and samples != weight and not is_a_wait
            else ""
        )
        share = percent(weight / (totals[event] or 1))
        yield f"{event}: {share} of all, {total}, {counted(samples, 'sample')}{rough}"


def _reading_lines(profile: Profile, annotation: Annotation) -> Iterator[str]:
    if annotation.function.frame.kind == "python":
        yield "shares are of this function, and a line's includes the native code that it calls"
        return
    yield "shares are of this function, without its callees"
    sampled = (each for each in profile.sampling if annotation.samples.get(each.event))
    for skid, events in grouped(sampled, lambda each: _skid(profile, each)).items():
        yield f"skid of {', '.join(each.event for each in events)}: {skid}"
    if annotation.why_no_code:
        yield f"there are no instructions: {annotation.why_no_code}"


def _skid(profile: Profile, sampling: Sampling) -> str:
    """Says what an event's precision means for the reader of instructions."""
    if is_wait(profile, sampling.event):
        return "none; the address follows the call in which the thread waited"
    # Older captures call a clock's addresses exact.
    if kind_of(profile, sampling.event) == Quantity.TIME:
        return _AT_A_TIMER
    precision = sampling.precision
    if precision.startswith(("exact", "precise")):
        return f"none; {precision}"
    return f"{precision}; look above a hot instruction for the cause" if precision else "not recorded"


class _Table:
    def __init__(self, annotation: Annotation, source: _Source, width: int) -> None:
        self._annotation, self._source = annotation, source
        self._widths = {event: max(len(printable(event)), _SHARE_WIDTH) for event in annotation.weights}
        self._addresses = {row.address for row in annotation.instructions if row.address is not None}
        self._address_width = max(len("ADDRESS"), len(f"{max(self._addresses, default=0):#x}"))
        # A JIT's function has many starts, and one that has neither a name nor an unwind range has none.
        frame = annotation.function.frame
        self._has_offsets = frame.kind != "jit" and bool(frame.symbol or frame.symbol_offset)
        self._room = max(width - len(self._shares({})) - len(GAP), 2 * _LEAST_ROOM)

    def lines(self, rows: Sequence[Instruction | Fold]) -> Iterator[str]:
        titles = GAP.join(printable(event).rjust(width) for event, width in self._widths.items())
        last = "OFFSET" * self._has_offsets if self._annotation.why_no_code else "INSTRUCTION"
        columns = f"  {'ADDRESS':{self._address_width}}{GAP}{last}" if self._addresses else "LINE"
        yield (titles + GAP + columns).rstrip()
        place: object = None
        for row in rows:
            if isinstance(row, Fold):
                noun = "instruction" if row.instructions[0].text else "more row"
                yield self._line(row.weights, f"  {layout.ELLIPSIS} {counted(len(row.instructions), noun)}")
                place = None
            elif row.address is None:
                yield self._line(row.weights, self._place(row, self._room))
            else:
                if self._annotation.has_all_lines and place != (place := (row.file, row.line, row.inlined)):
                    yield self._line({}, self._place(row, self._room))
                yield self._line(row.weights, self._instruction(row, row.address))

    def _line(self, weights: Mapping[str, int], text: str) -> str:
        return (self._shares(weights) + GAP + text).rstrip()

    def _shares(self, weights: Mapping[str, int]) -> str:
        totals = self._annotation.weights
        return GAP.join(
            (percent(weights[event] / totals[event]) if weights.get(event) else "").rjust(width)
            for event, width in self._widths.items()
        )

    def _instruction(self, row: Instruction, address: int) -> str:
        mnemonic, _, operands = row.text.partition(" ")
        text = f"{mnemonic:{_MNEMONIC_WIDTH}} {operands}".rstrip() or self._offset(address)
        text = f"{'>' if row.is_target else ' '} {address:<#{self._address_width}x}{GAP}{text}"
        room = max(self._room - len(text) - len(GAP), _LEAST_ROOM)
        if row.target_name:
            text += f" <{layout.fit_function(row.target_name, room - 1)}>"
        if row.target is not None and row.target in self._addresses:
            text += " ↓" if row.target > address else " ↑"
        # A line above would seem to hold for the instructions that follow, too.
        if row.line and not self._annotation.has_all_lines:
            text += GAP + self._place(row, max(self._room - len(text) - len(GAP), _LEAST_ROOM))
        return text

    def _offset(self, address: int) -> str:
        frame = self._annotation.function.frame
        return f"+{address - frame.offset + frame.symbol_offset:#x}" if self._has_offsets else ""

    def _place(self, row: Instruction, room: int) -> str:
        """Returns the file and line, the inlined function with its outermost call, and the line's text."""
        place = layout.fit(file_and_line(row.file, row.line), room) or "[no source line]"
        if row.inlined:
            called = printable(file_and_line(*row.inlined[-1][1:]))
            name = layout.fit_function(row.inlined[0].symbol, max(room // 3, _LEAST_ROOM))
            place += f" ({name}, inlined{f' at {called}' if called else ''})"
        text, left = printable(self._source.get((row.file or "", row.line or 0), "")), room - len(place + GAP)
        if text and left > 1:
            place += GAP + (text if len(text) <= left else text[: left - 1] + layout.ELLIPSIS)
        return place
