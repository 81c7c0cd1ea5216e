"""Sums one event's samples by process, and writes them as the pprof that continuous profilers scrape."""

import gzip
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from ebpmu.analysis.stacks import CUT
from ebpmu.exporters import pprof
from ebpmu.exporters.protobuf import varint
from ebpmu.model.counts import EventInfo
from ebpmu.model.frames import Frame
from ebpmu.results.profile import Bin, renumbered_stack

# Pyroscope refuses a profile with more, unless its limits are raised.
MOST_SAMPLES, MOST_BYTES = 16_000, 4 << 20
OTHER = "[other stacks]"
_MOST_HELD = 2 * MOST_SAMPLES


class Labels(NamedTuple):
    namespace: str | None
    pod: str | None
    container: str | None
    comm: str | None
    pid: int | None


class _Key(NamedTuple):
    labels: Labels
    stack: tuple[int, ...]
    """It is empty for the samples whose stacks have found no room."""
    is_cut: bool


class Scrape:
    """Stays within the limits by giving up the lightest stacks. Each container keeps its total."""

    def __init__(self, event: EventInfo) -> None:
        self._event, self._frames = event, dict[Frame, int]()
        self._samples, self._weights = Counter[_Key](), Counter[_Key]()
        self._start = self._seconds = 0.0
        self._frequency = 1

    def add(self, frames: Sequence[Frame], bins: Iterable[Bin], labels: Mapping[int, Labels]) -> None:
        """`labels` goes by thread."""
        own = [each for each in bins if each.event == self._event.name]
        numbers = {
            index: self._frames.setdefault(frames[index].in_any_process(), len(self._frames))
            for index in set(chain.from_iterable(each.stack for each in own))
        }
        for each in own:
            key = _Key(labels[each.thread], renumbered_stack(each.stack, numbers), bool(each.cut))
            self._samples[key] += each.samples
            self._weights[key] += each.weight
        if len(self._weights) > _MOST_HELD:
            self._keep(MOST_SAMPLES)

    def end(self, start: float, seconds: float, frequency: int) -> None:
        """`start` is counted from the epoch. The frequency gives the period of a profile without samples."""
        self._start, self._seconds, self._frequency = start, seconds, frequency

    def _keep(self, most: int) -> None:
        """Leaves `most` sums, or one for each container if those are more."""

        def other(key: _Key) -> _Key:
            return _Key(key.labels._replace(comm=None, pid=None), (), False)

        if len(self._weights) > most:
            ranked = [key for key, _ in self._weights.most_common() if key.stack]
            for key in ranked[max(0, most - len(set(map(other, self._weights)))) :]:
                for sums in (self._samples, self._weights):
                    amount = sums.pop(key)
                    sums[other(key)] += amount
            self._drop_unused_frames()

    def _drop_unused_frames(self) -> None:
        used = sorted(set(chain.from_iterable(key.stack for key in self._weights)))
        frames, numbers = list(self._frames), {old: new for new, old in enumerate(used)}
        self._frames = {frames[old]: new for old, new in numbers.items()}
        keys = {key: key._replace(stack=renumbered_stack(key.stack, numbers)) for key in self._weights}
        self._samples, self._weights = (
            Counter({keys[key]: amount for key, amount in sums.items()})
            for sums in (self._samples, self._weights)
        )

    def pprof_bytes(self) -> bytes:
        self._keep(MOST_SAMPLES)
        while len(message := b"".join(self._parts())) > MOST_BYTES and self._frames:
            self._keep(len(self._weights) * MOST_BYTES * 9 // (10 * len(message)))
        return gzip.compress(message, compresslevel=3, mtime=0)

    def _parts(self) -> Iterator[bytes]:
        strings, frames, event = pprof.Strings(), list(self._frames), self._event
        is_time, samples = event.unit == "ns", self._samples.total()
        # These are the names in Go's profiles, for which the servers' queries and dashboards are made.
        kind = ("cpu", "nanoseconds") if is_time else (event.name, "count")
        yield from pprof.sample_types([("samples", "count"), kind], kind[0], strings)
        usual_period = 10**9 // self._frequency if is_time else 1
        yield pprof.period(kind, round(self._weights.total() / samples) if samples else usual_period, strings)
        yield pprof.times(self._start, self._seconds)
        encoded = {
            each: pprof.labels(each._asdict(), strings) for each in {key.labels for key in self._weights}
        }
        *location_ids, cut, other = (varint(index + 1) for index in range(len(frames) + 2))
        hits = Counter[int]()
        for key, weight in self._weights.items():
            hits.update(dict.fromkeys(key.stack[:1], self._samples[key]))
            stack = b"".join(map(location_ids.__getitem__, key.stack)) + (cut if key.is_cut else b"")
            yield pprof.sample(
                stack or other, varint(self._samples[key]) + varint(weight), encoded[key.labels]
            )
        yield from pprof.code(frames, hits, [CUT, OTHER], strings)
        yield from strings.table()
