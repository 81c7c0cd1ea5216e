"""Writes a profile in pprof's format, which its profile.proto defines."""

import gzip
from collections import Counter
from collections.abc import Iterator

from ebpmu.analysis.functions import Functions, is_executable
from ebpmu.analysis.hotspots import sampled_events
from ebpmu.analysis.stacks import CUT
from ebpmu.exporters.protobuf import field, message, varint
from ebpmu.exporters.text.formatting import printable
from ebpmu.exporters.text.warnings import caveats, kind_of, sampling_lines
from ebpmu.model.counts import ThreadUsage, latest_by_thread
from ebpmu.model.frames import Module
from ebpmu.results.columns import Quantity
from ebpmu.results.profile import Profile

# These are the tags of the message Profile, and then those of the messages within it.
_SAMPLE_TYPE, _SAMPLE, _MAPPING, _LOCATION, _FUNCTION, _STRING = range(1, 7)
_TIME_NS, _DURATION_NS, _COMMENT, _DEFAULT_SAMPLE_TYPE = 9, 10, 13, 14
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


class _Strings(dict[str, int]):
    def __missing__(self, text: str) -> int:
        return self.setdefault(text, len(self))


def pprof_bytes(profile: Profile) -> bytes:
    strings, counts = _Strings({"": 0}), profile.counts
    parts = [
        *_sample_types(profile, strings),
        *_samples(profile, strings),
        *_code(profile, strings),
        field(_TIME_NS, round(profile.start.timestamp() * 1e9)),
        field(_DURATION_NS, round(counts.seconds * 1e9)),
        *(field(_COMMENT, strings[line]) for line in (*sampling_lines(profile), *caveats(profile))),
    ]
    # pprof prints names as they are.
    parts += (field(_STRING, printable(text).encode()) for text in strings)
    return gzip.compress(b"".join(parts), compresslevel=6, mtime=0)


def _sample_types(profile: Profile, strings: _Strings) -> Iterator[bytes]:
    for rank, event in enumerate(sampled_events(profile)):
        unit = "nanoseconds" if kind_of(profile, event) == Quantity.TIME else "count"
        for name, its_unit in ((event, unit), (f"{event}_samples", "count")):
            yield field(_SAMPLE_TYPE, message(_VALUE_TYPE_TAGS, type=strings[name], unit=strings[its_unit]))
        if not rank:
            yield field(_DEFAULT_SAMPLE_TYPE, strings[event])


def _samples(profile: Profile, strings: _Strings) -> Iterator[bytes]:
    events = sampled_events(profile)
    location_ids = [varint(number + 1) for number in range(len(profile.frames))]
    threads = latest_by_thread(profile.counts.threads)
    labels = {thread: _labels(usage, strings) for thread, usage in threads.items()}
    nothing, cut_root = varint(0) * 2, varint(len(profile.frames) + 1) if profile.has_stacks else b""
    for bin_ in profile.bins:
        own = varint(bin_.weight) + varint(bin_.samples)
        values = b"".join(own if event == bin_.event else nothing for event in events)
        locations = b"".join(map(location_ids.__getitem__, bin_.stack)) + (cut_root if bin_.cut else b"")
        sample = message(_SAMPLE_TAGS, location_id=locations, value=values)
        yield field(_SAMPLE, sample + labels.get(bin_.thread, b""))


def _labels(usage: ThreadUsage, strings: _Strings) -> bytes:
    """Encodes a thread's labels. Ids are strings, or pprof would take them for sizes and draw each."""
    labels = {"comm": usage.comm, "pid": usage.pid, "tid": usage.tid, "cgroup": usage.cgroup}
    return b"".join(
        field(_SAMPLE_TAGS["label"], message(_LABEL_TAGS, key=strings[key], str=strings[str(value)]))
        for key, value in labels.items()
        if value
    )


def _code(profile: Profile, strings: _Strings) -> Iterator[bytes]:
    mapping_ids = {module: number for number, module in enumerate(_modules(profile), start=1)}
    with_lines = {frame.module for frame in profile.frames if frame.line}
    with_inlined = {frame.module for frame in profile.frames if frame.inlined}
    for module, number in mapping_ids.items():
        names = {"filename": strings[module.path], "build_id": strings[module.build_id or ""]}
        has_lines = module in with_lines
        flags = {"has_functions": True, "has_filenames": has_lines, "has_line_numbers": has_lines}
        flags["has_inline_frames"] = module in with_inlined
        yield field(_MAPPING, message(_MAPPING_TAGS, id=number, memory_limit=_LAST_ADDRESS, **names, **flags))

    functions = Functions(profile.frames)
    titles = functions.titles()
    # The file belongs to pprof's function, so code inlined from a header needs another.
    function_ids: dict[tuple[str, str], int] = {}

    def line(title: str, file: str | None = None, number: int | None = None) -> bytes:
        function_id = function_ids.setdefault((title, file or ""), len(function_ids) + 1)
        return field(_LOCATION_TAGS["line"], message(_LINE_TAGS, function_id=function_id, line=number or 0))

    for index, frame in enumerate(profile.frames):
        calls = zip(functions.calls_of_frame[index], frame.with_inlined(), strict=True)
        lines = b"".join(line(titles[function], own.file, own.line) for function, own in calls)
        place = {"mapping_id": mapping_ids[frame.module], "address": frame.offset}
        yield field(_LOCATION, message(_LOCATION_TAGS, id=index + 1, **place) + lines)
    if any(bin_.cut for bin_ in profile.bins):
        yield field(_LOCATION, message(_LOCATION_TAGS, id=len(profile.frames) + 1) + line(CUT))
    for (title, file), number in function_ids.items():
        # Without a system name pprof leaves the name alone.
        function = message(_FUNCTION_TAGS, id=number, name=strings[title], filename=strings[file])
        yield field(_FUNCTION, function)


def _modules(profile: Profile) -> list[Module]:
    """Returns the modules with the hottest executable first, which pprof takes for the main program."""
    samples = Counter(dict.fromkeys((frame.module for frame in profile.frames), 0))
    for bin_ in profile.bins:
        samples[profile.frames[bin_.stack[0]].module] += bin_.samples
    return sorted(samples, key=lambda module: (not is_executable(module), -samples[module]))
