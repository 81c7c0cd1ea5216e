"""Writes a profile as JSON, which is `stat`'s document with the samples added."""

import json
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice
from operator import attrgetter, itemgetter

from ebpmu.analysis.call_tree import total_weights
from ebpmu.analysis.function_ratios import FunctionRatios
from ebpmu.analysis.functions import Function, Functions
from ebpmu.analysis.hotspots import (
    Hotspot,
    bins_of,
    ranked_functions,
    ranked_python_functions,
    sampled_events,
    samples_in,
    weight_of,
)
from ebpmu.exporters.json import SCHEMA, Document, frame_fields, interval_document
from ebpmu.exporters.section_report import section_reports
from ebpmu.exporters.text.warnings import caveats
from ebpmu.model.counts import latest_by_thread
from ebpmu.model.frames import Frame
from ebpmu.model.grouping import grouped
from ebpmu.results.profile import Profile

_ITEMS_A_PIECE = 1000
_NO_THREAD = dict.fromkeys(("pid", "tid", "comm"))


def profile_json(profile: Profile, with_callers: bool = False) -> Iterator[str]:
    """Yields one line in pieces. As one value, a large profile's would take hundreds of megabytes.

    `with_callers` adds the functions that have samples only in their callees.
    """
    yield f'{{"schema": {SCHEMA}'
    for key, value in _fields(profile, with_callers).items():
        if not isinstance(value, Iterator):
            yield f", {json.dumps(key)}: {json.dumps(value)}"
            continue
        yield f", {json.dumps(key)}: ["
        separator = ""
        while items := list(islice(value, _ITEMS_A_PIECE)):
            yield separator + json.dumps(items, check_circular=False)[1:-1]
            separator = ", "
        yield "]"
    yield "}\n"


def _fields(profile: Profile, with_callers: bool) -> Document:
    """Returns the document with iterators for its long lists."""
    threads = {
        thread: {field: getattr(usage, field) for field in _NO_THREAD}
        for thread, usage in latest_by_thread(profile.counts.threads).items()
    }
    functions = Functions(profile.frames)
    document = interval_document(profile.counts, profile.counts.rows(), profile.command) | {
        "warnings": caveats(profile),
        "target": profile.target,
        "filter": profile.selection and profile.selection._replace(history=None).fields,
        **({"history": profile.history.fields} if profile.history else {}),
        "complete": profile.is_complete,
        "samples": samples_in(profile.bins),
        "sampling": [sampling._asdict() for sampling in profile.sampling],
        "hotspots": _hotspots(profile, threads),
        "functions": _functions(profile, functions, with_callers),
        "python_functions": _python_functions(profile, functions),
        "stacks": _stacks(profile, threads) if profile.has_stacks else [],
        "frames": _frames(profile.frames) if profile.has_stacks else [],
        "timeline": [tick._asdict() | {"counts": dict(tick.counts)} for tick in profile.timeline],
        "machine": dict(profile.machine),
    }
    for report in section_reports(profile).values():
        document |= report.fields()
    return document


def _hotspots(profile: Profile, threads: dict[int, Document]) -> Iterator[Document]:
    for event in sampled_events(profile):
        sums = [
            (thread, frame, samples_in(bins), weight_of(bins))
            for thread, own in grouped(bins_of(profile, event), attrgetter("thread")).items()
            for frame, bins in grouped(own, lambda bin_: profile.frames[bin_.stack[0]]).items()
        ]
        sums.sort(key=itemgetter(3), reverse=True)
        for thread, frame, samples, weight in sums:
            yield {
                "event": event,
                **threads.get(thread, _NO_THREAD),
                **frame_fields(frame),
                "inlined": [call.symbol for call in frame.inlined],
                "samples": samples,
                "weight": weight,
            }


def _functions(profile: Profile, functions: Functions, with_callers: bool) -> Iterator[Document]:
    ratios = FunctionRatios(profile, functions)
    for event in sampled_events(profile):
        totals, hotspots = _totals(profile, functions, event), ranked_functions(profile, event, functions)
        if with_callers:
            sampled = {each.function for each in hotspots}
            callers = sorted(totals.keys() - sampled, key=lambda each: (-totals[each], each[:2]))
            hotspots += (Hotspot(each.label, each.module, 0, 0, 0.0, each, []) for each in callers)
        for each in hotspots:
            columns = [] if each.function.is_inlined else ratios.columns
            estimates = {column.key: ratios.estimate((each.label, each.module), column) for column in columns}
            yield _function_fields(event, each, totals) | {
                "metrics": {key: estimate.value for key, estimate in estimates.items()},
                "metric_errors": {key: estimate.error for key, estimate in estimates.items()},
            }


def _python_functions(profile: Profile, functions: Functions) -> Iterator[Document]:
    for event in sampled_events(profile):
        if hotspots := ranked_python_functions(profile, event, functions):
            totals = _totals(profile, functions, event)
            yield from (_function_fields(event, each, totals) for each in hotspots)


def _totals(profile: Profile, functions: Functions, event: str) -> dict[Function, int]:
    """Returns each function's weight with its callees. Without stacks those are unknown, and it is empty."""
    weights = total_weights(functions, bins_of(profile, event) if profile.has_stacks else ())
    return {functions.all[number]: weight for number, weight in weights.items()}


def _function_fields(event: str, hotspot: Hotspot, totals: dict[Function, int]) -> Document:
    fields = {field: getattr(hotspot, field) for field in ("label", "module", "samples", "weight", "share")}
    kind = "inlined" if hotspot.function.is_inlined else hotspot.function.frame.kind
    return {"event": event, **fields, "kind": kind, "total_weight": totals.get(hotspot.function)}


def _stacks(profile: Profile, threads: dict[int, Document]) -> Iterator[Document]:
    # An inlined function has a number of its own, just before that of its holder.
    starts = [0, *accumulate(len(frame.inlined) + 1 for frame in profile.frames)]
    for event, thread, stack, cut, samples, weight, _ in sorted(profile.bins, key=lambda bin_: -bin_.samples):
        if starts[-1] > len(profile.frames):
            stack = tuple(number for index in stack for number in range(starts[index], starts[index + 1]))
        yield {
            "event": event,
            **threads.get(thread, _NO_THREAD),
            "frames": list(stack),
            "cut": cut is not None,
            "cut_reason": cut,
            "samples": samples,
            "weight": weight,
        }


def _frames(frames: Sequence[Frame]) -> Iterator[Document]:
    for frame in frames:
        *inlined, holder = frame.with_inlined()
        yield from (frame_fields(each) | {"symbol_offset": None, "kind": "inlined"} for each in inlined)
        yield frame_fields(holder)
