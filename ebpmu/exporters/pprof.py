"""Writes a profile in pprof's format, which its profile.proto defines."""

import gzip
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ebpmu.analysis.functions import Functions, is_executable
from ebpmu.analysis.hotspots import sampled_events
from ebpmu.analysis.stacks import CUT
from ebpmu.exporters.protobuf import field, message, varint
from ebpmu.exporters.text.formatting import printable
from ebpmu.exporters.text.warnings import caveats, sampling_lines
from ebpmu.exporters.text.weights import kind_of
from ebpmu.model.counts import latest_by_thread
from ebpmu.model.frames import Frame, Module
from ebpmu.results.columns import Quantity
from ebpmu.results.profile import Profile

# These are the tags of the message Profile, and then those of the messages within it.
_SAMPLE_TYPE, _SAMPLE, _MAPPING, _LOCATION, _FUNCTION, _STRING = range(1, 7)
_TIME_NS, _DURATION_NS, _PERIOD_TYPE, _PERIOD, _COMMENT, _DEFAULT_SAMPLE_TYPE = range(9, 15)
_VALUE_TYPE_TAGS = {"type": 1, "unit": 2}
_SAMPLE_TAGS = {"location_id": 1, "value": 2, "label": 3}
_LABEL_TAGS = {"key": 1, "str": 2}
_MAPPING_TAGS = {"id": 1, "memory_limit": 3, "filename": 5, "build_id": 6}
_MAPPING_TAGS |= {"has_functions": 7, "has_filenames": 8, "has_line_numbers": 9, "has_inline_frames": 10}
_LOCATION_TAGS = {"id": 1, "mapping_id": 2, "address": 3, "line": 4}
_LINE_TAGS = {"function_id": 1, "line": 2}
_FUNCTION_TAGS = {"id": 1, "name": 2, "filename": 4}
# A mapping of the whole address space tells pprof that addresses are the file's own. So processes that
# loaded a module at different places add up, and `-disasm` finds the instructions.
_LAST_ADDRESS = 2**64 - 1


class Strings(dict[str, int]):
    """Numbers the texts of a profile. `table` has to come after all that uses them."""

    def __init__(self) -> None:
        super().__init__({"": 0})

    def __missing__(self, text: str) -> int:
        return self.setdefault(text, len(self))

    def table(self) -> Iterator[bytes]:
        # pprof prints names as they are.
        return (field(_STRING, printable(text).encode()) for text in self)


def pprof_bytes(profile: Profile) -> bytes:
    strings, counts, events, hits = Strings(), profile.counts, sampled_events(profile), Counter[int]()
    kinds = []
    for event in events:
        unit = "nanoseconds" if kind_of(profile, event) == Quantity.TIME else "count"
        kinds += [(event, unit), (f"{event}_samples", "count")]
    for bin_ in profile.bins:
        hits[bin_.stack[0]] += bin_.samples
    parts = [
        *sample_types(kinds, events[0] if events else "", strings),
        *_samples(profile, strings),
        *code(profile.frames, hits, [CUT] if any(bin_.cut for bin_ in profile.bins) else [], strings),
        times(profile.start.timestamp(), counts.seconds),
        *(field(_COMMENT, strings[line]) for line in (*sampling_lines(profile), *caveats(profile))),
    ]
    return gzip.compress(b"".join([*parts, *strings.table()]), compresslevel=6, mtime=0)


def _samples(profile: Profile, strings: Strings) -> Iterator[bytes]:
    events = sampled_events(profile)
    location_ids = [varint(number + 1) for number in range(len(profile.frames))]
    encoded = {
        thread: labels({"comm": each.comm, "pid": each.pid, "tid": each.tid, "cgroup": each.cgroup}, strings)
        for thread, each in latest_by_thread(profile.counts.threads).items()
    }
    nothing, cut_root = varint(0) * 2, varint(len(profile.frames) + 1) if profile.has_stacks else b""
    for bin_ in profile.bins:
        own = varint(bin_.weight) + varint(bin_.samples)
        values = b"".join(own if event == bin_.event else nothing for event in events)
        locations = b"".join(map(location_ids.__getitem__, bin_.stack)) + (cut_root if bin_.cut else b"")
        yield sample(locations, values, encoded.get(bin_.thread, b""))


def _value_type(kind: tuple[str, str], strings: Strings) -> bytes:
    return message(_VALUE_TYPE_TAGS, type=strings[kind[0]], unit=strings[kind[1]])


def sample_types(kinds: Iterable[tuple[str, str]], default: str, strings: Strings) -> Iterator[bytes]:
    """Each kind is a name and a unit."""
    yield from (field(_SAMPLE_TYPE, _value_type(kind, strings)) for kind in kinds)
    yield field(_DEFAULT_SAMPLE_TYPE, strings[default])


def period(kind: tuple[str, str], amount: int, strings: Strings) -> bytes:
    return field(_PERIOD_TYPE, _value_type(kind, strings)) + field(_PERIOD, amount)


def times(start_seconds: float, seconds: float) -> bytes:
    return field(_TIME_NS, round(start_seconds * 1e9)) + field(_DURATION_NS, round(seconds * 1e9))


def sample(location_ids: bytes, values: bytes, encoded_labels: bytes) -> bytes:
    """The first two are packed numbers."""
    return field(_SAMPLE, message(_SAMPLE_TAGS, location_id=location_ids, value=values) + encoded_labels)


def labels(values: Mapping[str, object], strings: Strings) -> bytes:
    """Encodes a sample's labels. Ids are strings, or pprof would take them for sizes and draw each."""
    return b"".join(
        field(_SAMPLE_TAGS["label"], message(_LABEL_TAGS, key=strings[key], str=strings[str(value)]))
        for key, value in values.items()
        if value
    )


def code(
    frames: Sequence[Frame], hits: Mapping[int, int], marks: Sequence[str], strings: Strings
) -> Iterator[bytes]:
    """Makes locations, with ids from 1, of the frames and then of the marks, which are bare names.

    `hits` has the samples of the sampled frames, by their indexes.
    """
    mapping_ids = {module: number for number, module in enumerate(_modules(frames, hits), start=1)}
    with_lines = {frame.module for frame in frames if frame.line}
    with_inlined = {frame.module for frame in frames if frame.inlined}
    for module, number in mapping_ids.items():
        names = {"filename": strings[module.path], "build_id": strings[module.build_id or ""]}
        has_lines = module in with_lines
        flags = {"has_functions": True, "has_filenames": has_lines, "has_line_numbers": has_lines}
        flags["has_inline_frames"] = module in with_inlined
        yield field(_MAPPING, message(_MAPPING_TAGS, id=number, memory_limit=_LAST_ADDRESS, **names, **flags))

    functions = Functions(frames)
    titles = functions.titles()
    # The file belongs to pprof's function, so code inlined from a header needs another.
    function_ids: dict[tuple[str, str], int] = {}

    def line(title: str, file: str | None = None, number: int | None = None) -> bytes:
        function_id = function_ids.setdefault((title, file or ""), len(function_ids) + 1)
        return field(_LOCATION_TAGS["line"], message(_LINE_TAGS, function_id=function_id, line=number or 0))

    for index, frame in enumerate(frames):
        calls = zip(functions.calls_of_frame[index], frame.with_inlined(), strict=True)
        lines = b"".join(line(titles[function], own.file, own.line) for function, own in calls)
        place = {"mapping_id": mapping_ids[frame.module], "address": frame.offset}
        yield field(_LOCATION, message(_LOCATION_TAGS, id=index + 1, **place) + lines)
    for number, mark in enumerate(marks, len(frames) + 1):
        yield field(_LOCATION, message(_LOCATION_TAGS, id=number) + line(mark))
    for (title, file), number in function_ids.items():
        # Without a system name pprof leaves the name alone.
        function = message(_FUNCTION_TAGS, id=number, name=strings[title], filename=strings[file])
        yield field(_FUNCTION, function)


def _modules(frames: Sequence[Frame], hits: Mapping[int, int]) -> list[Module]:
    """Returns the modules with the hottest executable first, which pprof takes for the main program."""
    samples = Counter(dict.fromkeys((frame.module for frame in frames), 0))
    for index, count in hits.items():
        samples[frames[index].module] += count
    return sorted(samples, key=lambda module: (not is_executable(module), -samples[module]))
