"""Lays out the samples as columns, from which the page can add up any stretch of time."""

from array import array
from collections import defaultdict

from ebpmu.analysis.functions import Functions
from ebpmu.analysis.hotspots import Place, places_of, sampled_frames
from ebpmu.analysis.stacks import stacks_of
from ebpmu.exporters.html.boxes import SHORT_ROOM, Boxes
from ebpmu.exporters.html.columns import Column, packed
from ebpmu.exporters.json import Document
from ebpmu.exporters.text.formatting import printable
from ebpmu.exporters.text.layout import fit_function
from ebpmu.model.grouping import grouped
from ebpmu.results.profile import Profile, shared_length
from ebpmu.results.series import OF_SAMPLES, Series, one_row, row_struct


class SampledFrames:
    """Numbers the frames that have samples of their own, with those of a function next to each other."""

    def __init__(self, profile: Profile, functions: Functions) -> None:
        self._frames, self._functions = profile.frames, functions
        self._of = sampled_frames(profile.frames)
        sampled = sorted({index for bin_ in profile.bins for index in self._of(bin_.stack)})
        self.by_function = dict(sorted(grouped(sampled, functions.of_frame.__getitem__).items()))
        """It has indexes into `Profile.frames`, by those into `Functions.all`."""
        in_order = (index for own in self.by_function.values() for index in own)
        self.numbers = {index: number for number, index in enumerate(in_order)}

    def numbers_in(self, stack: tuple[int, ...]) -> tuple[int, int]:
        """Returns the sampled instruction, and the innermost Python frame or else the instruction again."""
        instruction, python = self._of(stack)
        return self.numbers[instruction], self.numbers[python]

    def fields(self) -> Document:
        places: dict[Place, int] = {}
        of_frames = [
            places.setdefault(place, len(places))
            for own in self.by_function.values()
            for place in places_of([self._frames[index] for index in own])
        ]
        holders = map(self._functions.of_frame.__getitem__, self.numbers)
        return {
            "frames": {"box": packed(holders), "place": packed(of_frames)},
            "places": [
                printable(str(each._replace(inlined=fit_function(each.inlined, SHORT_ROOM))))
                for each in places
            ],
        }


def stack_columns(profile: Profile, event: str, boxes: Boxes, frames: SampledFrames) -> dict[str, Column]:
    """Sorts the stacks, so that those below any box of the graph are next to each other.

    A stack has `shared` boxes of the one before, `further` entries of `box`, its sampled `frame` and
    `python` frame, and `rows` entries of `step`, `samples` and `weight`.
    """
    series = defaultdict[tuple[tuple[int, ...], int, int], list[Series]](list)
    for (roots, calls), bin_ in stacks_of(profile, event, boxes.functions):
        groups = roots if profile.has_stacks else (*roots, boxes.functions.all[calls[0]].module)
        steps = bin_.steps or one_row(0, (bin_.samples, bin_.weight))
        series[(*map(boxes.group, groups), *calls), *frames.numbers_in(bin_.stack)].append(steps)

    columns = {name: array("Q") for name in ("shared", "further", "box", "frame", "python", "rows")}
    rows, row_bytes = bytearray(), row_struct(OF_SAMPLES).size
    previous: tuple[int, ...] = ()
    for (path, frame, python), parts in sorted(series.items()):
        shared, own = shared_length(previous, path), b"".join(parts)
        columns["shared"].append(shared)
        columns["further"].append(len(path) - shared)
        columns["box"].extend(path[shared:])
        columns["frame"].append(frame)
        columns["python"].append(python)
        columns["rows"].append(len(own) // row_bytes)
        rows += own
        previous = path
    words = array("Q", rows)
    columns |= {name: words[at :: 1 + OF_SAMPLES] for at, name in enumerate(("step", "samples", "weight"))}
    return {name: packed(numbers) for name, numbers in columns.items()}
