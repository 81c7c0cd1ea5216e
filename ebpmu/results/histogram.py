"""Sums samples by event, thread and stack, and holds each frame once."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from itertools import chain, count
from operator import itemgetter

from ebpmu.model.frames import Frame
from ebpmu.results.profile import Bin, renumbered_stack
from ebpmu.results.series import OF_SAMPLES, Series, added, one_row

_text_of = lru_cache(1024, typed=True)(str)
_Stack = tuple[int, ...]
_Amounts = tuple[int, int, Series]
_Sums = dict[_Stack, _Amounts]


def _place_in_code(frame: Frame) -> tuple[object, ...]:
    address, module, offset, symbol, symbol_offset, file, line, inlined = frame
    source = file or "", line or 0, _text_of(inlined) if inlined else ""
    return _text_of(module), address - offset, offset, symbol or "", symbol_offset, *source


@lru_cache(256)
def _shared(amounts: _Amounts) -> _Amounts:
    """Most stacks have one sample of a usual weight, and can do with one object between them."""
    return amounts


def _add(sums: _Sums, stack: _Stack, samples: int, weight: int, steps: Series) -> None:
    if earlier := sums.get(stack):
        sums[stack] = earlier[0] + samples, earlier[1] + weight, added(earlier[2], steps, OF_SAMPLES)
    else:
        sums[stack] = _shared((samples, weight, steps))


class Histogram:
    def __init__(self) -> None:
        self._numbers = defaultdict[Frame, int](count().__next__)
        self._series = defaultdict[tuple[str, int, str], _Sums](dict)
        """It goes by event, thread and the reason for a cut, which is empty for whole stacks."""

    def __len__(self) -> int:
        return sum(map(len, self._series.values()))

    def add(
        self,
        event: str,
        thread: int,
        stack: Iterable[Frame],
        cut: str | None,
        step: int,
        samples: int,
        weight: int,
    ) -> None:
        self.add_steps(event, thread, stack, cut, samples, weight, one_row(step, (samples, weight)))

    def add_steps(
        self,
        event: str,
        thread: int,
        stack: Iterable[Frame],
        cut: str | None,
        samples: int,
        weight: int,
        steps: Series,
    ) -> None:
        numbers = tuple(map(self._numbers.__getitem__, stack))
        _add(self._series[event, thread, cut or ""], numbers, samples, weight, steps)

    def merge(
        self, frames: Sequence[Frame], bins: Iterable[Bin], moved: Callable[[Series], Series] = bytes
    ) -> None:
        """`moved` gives a bin's steps the numbers that they have here."""
        own = list(map(self._numbers.__getitem__, frames))
        for event, thread, stack, cut, samples, weight, steps in bins:
            _add(
                self._series[event, thread, cut or ""],
                renumbered_stack(stack, own),
                samples,
                weight,
                moved(steps),
            )

    def all_steps(self) -> Iterator[Series]:
        return (amounts[2] for sums in self._series.values() for amounts in sums.values())

    def change_steps(self, change: Callable[[Series], Series]) -> None:
        for sums in self._series.values():
            for stack, (samples, weight, steps) in sums.items():
                sums[stack] = _shared((samples, weight, change(steps)))

    def merge_threads(self, moved: Mapping[int, int]) -> None:
        """Gives these threads' samples to others, and drops the frames that were only theirs."""
        frames = {number: frame for frame, number in self._numbers.items()}
        anywhere = cache(lambda number: self._numbers[frames[number].in_any_process()])
        for event, thread, cut in [key for key in self._series if key[1] in moved]:
            for stack, amounts in self._series.pop((event, thread, cut)).items():
                _add(self._series[event, moved[thread], cut], tuple(map(anywhere, stack)), *amounts)
        stacks = chain.from_iterable(self._series.values())
        for number in frames.keys() - set(chain.from_iterable(stacks)):
            del self._numbers[frames[number]]

    def take(self) -> tuple[list[Frame], list[Bin]]:
        """Empties the histogram. The order of the result depends only on the sums, and packs well."""
        frames = sorted(self._numbers, key=_place_in_code)
        rank = dict(zip(map(self._numbers.__getitem__, frames), count()))
        self._numbers.clear()
        bins = []
        for key in sorted(self._series):
            # Each entry is converted as it is removed, so that no stack is ever held twice.
            (event, thread, cut), sums, rows = key, self._series.pop(key), []
            while sums:
                stack, amounts = sums.popitem()
                rows.append((renumbered_stack(stack[::-1], rank), amounts))
            rows.sort(reverse=True, key=itemgetter(0))
            while rows:
                callers_first, amounts = rows.pop()
                bins.append(Bin(event, thread, callers_first[::-1], cut or None, *amounts))
        return frames, bins
