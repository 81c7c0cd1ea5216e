"""Adds the names, source lines and code that are too costly, or not yet known, while sampling goes on."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial

from ebpmu.model.frames import Frame
from ebpmu.results.profile import Profile
from ebpmu.results.resymbolize import hottest_functions, resymbolized
from ebpmu.results.section import with_frames
from ebpmu.symbols.lines import Extents
from ebpmu.symbols.symbolizer import Symbolizer

AroundLookup = Callable[[], AbstractContextManager[None]]
_NO_LINES = "source lines are missing, since a signal interrupted their lookup"


def finished(whole: Profile, symbolizer: Symbolizer, around_lookup: AroundLookup = nullcontext) -> Profile:
    """Returns the complete profile. The symbolizer names no more samples afterwards.

    A KeyboardInterrupt in the lookup of lines, which `around_lookup` may allow, costs only the lines.
    """
    lacks: set[str] = set()

    def with_lines(frames: Sequence[Frame], are_callers: Sequence[bool], functions: Extents) -> list[Frame]:
        try:
            with around_lookup():
                return symbolizer.with_lines(frames, are_callers, functions)
        except KeyboardInterrupt:
            lacks.add(_NO_LINES)
            return list(frames)

    late_names, sections = symbolizer.late_names(), {}
    for name, section in whole.sections.items():
        frames = section.frames()
        final = with_lines([late_names.get(each, each) for each in frames], [False] * len(frames), {})
        sections[name] = with_frames(section, dict(zip(frames, final, strict=True)))
    code = symbolizer.code
    hottest = hottest_functions(whole) if code else []
    functions = code.wanting_lines(hottest) if code else {}
    whole = replace(whole, sections=sections)
    whole = resymbolized(whole, late_names, partial(with_lines, functions=functions))
    if code:
        hottest = hottest_functions(whole) if code.has_new_symbols else hottest
        whole = replace(whole, code=code.read(hottest))
    return replace(whole, notes=[*whole.notes, *lacks, *symbolizer.notes], is_complete=True)
