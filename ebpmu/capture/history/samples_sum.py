"""Adds up the samples of a stretch, with their code and what their captures say of them."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import chain, count
from typing import Any

from ebpmu.model.code import FunctionCode, in_order
from ebpmu.model.frames import Frame, Module
from ebpmu.results.histogram import Histogram
from ebpmu.results.profile import Bin, Profile, renumbered_stack

MOST_NOTES = 100
_MOST_WAITING_THREADS = 100_000
_FIGURE = re.compile(r"(?<!process )(?<![^ ])<?[0-9][0-9,.]*%? ")
_SOURCE = Frame._fields.index("file")


class SamplesSum:
    def __init__(self) -> None:
        self._histogram, self._merged_stacks = Histogram(), 0
        self._moved: dict[int, int] = {}
        self._code: dict[tuple[Module, int], FunctionCode] = {}
        self._sources: dict[tuple[Module, int, str | None], tuple[Any, ...] | None] = {}
        self._notes: dict[str, str] = {}

    def __len__(self) -> int:
        return len(self._histogram)

    def add(self, capture: Profile, bins: Sequence[Bin], start: datetime) -> None:
        """Adds these of a capture's samples."""
        used = sorted(set(chain.from_iterable(each.stack for each in bins)))
        frames, numbers = (
            self._with_lines([capture.frames[index] for index in used]),
            dict(zip(used, count())),
        )
        self._histogram.merge(
            frames, (each._replace(stack=renumbered_stack(each.stack, numbers)) for each in bins)
        )
        for function in capture.code:
            if function.code or (function.module, function.start) not in self._code:
                self._code[function.module, function.start] = function
        for note in capture.notes:
            # Each capture repeats a note with figures of its own, and the latest is kept.
            self._notes.pop(kind := _FIGURE.sub("", note), None)
            when = f" (in the capture from {start.astimezone():%F %T})"
            self._notes[kind] = note if kind == note else note + when
        self._notes = dict(list(self._notes.items())[-MOST_NOTES:])

    def _with_lines(self, frames: list[Frame]) -> list[Frame]:
        """Gives the frames of the open capture, which has no lines yet, those that earlier ones have."""
        for frame in frames:
            if frame.file and frame.kind == "native":
                # An address has two lines if it is both sampled and returned to.
                key, source = (frame.module, frame.offset, frame.symbol), frame[_SOURCE:]
                self._sources[key] = source if self._sources.get(key, source) == source else None
        return [
            Frame._make(each[:_SOURCE] + known)
            if not each.file and (known := self._sources.get((each.module, each.offset, each.symbol)))
            else each
            for each in frames
        ]

    def merge_threads(self, moved: Mapping[int, int]) -> None:
        """Notes which threads were merged. Moving their stacks is slow, so it waits until those double."""
        self._moved |= moved
        if len(self._histogram) > 2 * self._merged_stacks or len(self._moved) > _MOST_WAITING_THREADS:
            self._merge_now()

    def _merge_now(self) -> None:
        def last_home(thread: int) -> int:
            while thread in self._moved:
                thread = self._moved[thread]
            return thread

        if self._moved:
            self._histogram.merge_threads({thread: last_home(thread) for thread in self._moved})
        self._moved, self._merged_stacks = {}, len(self._histogram)

    def take(self) -> tuple[list[Frame], list[Bin], Sequence[FunctionCode], list[str]]:
        self._merge_now()
        return *self._histogram.take(), in_order(self._code.values()), list(self._notes.values())
