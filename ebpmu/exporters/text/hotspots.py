"""Writes the table of an event's hottest functions, with their hottest lines and their main callers."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import islice

from ebpmu.analysis.callers import LEFT_OUT, main_callers
from ebpmu.analysis.functions import Functions
from ebpmu.analysis.hotspots import (
    Hotspot,
    Ranking,
    hottest_places,
    ranked_functions,
    ranked_python_functions,
)
from ebpmu.analysis.switches import has_switches, is_wait, ranked_scheduler_callers, ranked_user_functions
from ebpmu.exporters.text import layout
from ebpmu.exporters.text.formatting import counted, full_number, percent, printable, rows_to_show
from ebpmu.exporters.text.view import in_order_of_names
from ebpmu.exporters.text.weights import estimated_total
from ebpmu.model.waits import RUN_QUEUE_EVENT
from ebpmu.results.columns import Quantity
from ebpmu.results.profile import Profile

_MOST_PLACES = 3
_MOST_CALLERS = 3
_LEAST_PART = 0.1
"""A line or a caller after the first needs this much of its function's weight."""
_LEAST_SHARE = 0.01
"""A module, or a function for its callers to be listed, needs this much of the event's weight."""
_MOST_MODULES = 4
_NUMBERS_AND_GAPS, _ONE_PLACE = 21, 14
_IN_USER_CODE = "function outside the kernel and libc", ranked_user_functions
_IN_PYTHON = "Python function, with the native code that it calls", ranked_python_functions


def event_lines(
    profile: Profile, functions: Functions, event: str, most_rows: int, width: int, sort: str | None = None
) -> list[str]:
    (title, ranking), *others = _rankings(profile, event)
    if not (ranked := ranking(profile, event, functions)):
        return []
    heading = _heading(profile, event, title, ranked)
    lines = [*layout.wrapped(heading, width), *_ranking(profile, functions, ranked, most_rows, width, sort)]
    lines += [] if has_switches(profile, event) else _modules(ranked, width)
    for title, ranking in others:
        further = ranking(profile, event, functions)
        if (share := sum(hotspot.share for hotspot in further)) >= _LEAST_SHARE:
            lines += ["", *layout.wrapped(f"{event} by {title}: {percent(share)} of the above", width)]
            lines += _ranking(profile, functions, further, most_rows, width, sort)
    return lines


def _rankings(profile: Profile, event: str) -> list[tuple[str, Ranking]]:
    if not has_switches(profile, event):
        return [("function", ranked_functions), _IN_PYTHON]
    if event == RUN_QUEUE_EVENT:  # the kernel's function says nothing of why no CPU was free
        return [(_IN_USER_CODE[0], partial(ranked_user_functions, keeps_others=True)), _IN_PYTHON]
    return [("the function that called the scheduler", ranked_scheduler_callers), _IN_USER_CODE, _IN_PYTHON]


def _heading(profile: Profile, event: str, title: str, ranked: list[Hotspot]) -> str:
    samples = counted(sum(hotspot.samples for hotspot in ranked), "sample")
    total = estimated_total(profile, event, sum(hotspot.weight for hotspot in ranked))
    if is_wait(profile, event):
        return f"{event} by {title}: {total}"
    return f"{event} by {title}: {samples}, {total}"


def _modules(ranked: list[Hotspot], width: int) -> list[str]:
    """Sums by module, since one without symbols is scattered over many small rows."""
    weights = Counter[str]()
    for hotspot in ranked:
        weights[hotspot.module] += hotspot.weight
    shares = ((name, weight / (weights.total() or 1)) for name, weight in weights.most_common(_MOST_MODULES))
    parts = [f"{name} {percent(share)}" for name, share in shares if share >= _LEAST_SHARE]
    return layout.wrapped(f"by module: {', '.join(parts)}", width) if parts and len(weights) > 1 else []


def _ranking(
    profile: Profile,
    functions: Functions,
    ranked: list[Hotspot],
    most_rows: int,
    width: int,
    sort: str | None,
) -> Iterator[str]:
    cut = rows_to_show(len(ranked), most_rows)
    ranked = in_order_of_names(ranked[:cut], sort, lambda each: (each.label, each.module)) + ranked[cut:]
    # A sample of a wait can weigh microseconds or hours, so their number says little.
    as_time = is_wait(profile, ranked[0].bins[0].event)

    def amount(hotspots: list[Hotspot]) -> str:
        if as_time:
            return full_number(sum(each.weight for each in hotspots), Quantity.TIME)
        return f"{sum(each.samples for each in hotspots):,}"

    lines = [["SHARE", "TIME" if as_time else "SAMPLES", "FUNCTION", "MODULE", "HOTTEST"]]
    # What the names leave goes to the modules, and then to further places.
    spare = width - _NUMBERS_AND_GAPS - max(len(each.label) for each in ranked[:cut])
    spare -= max(len(amount(ranked)) - len("SAMPLES"), 0) if as_time else 0
    module_room = min(max(spare - _ONE_PLACE, width // 6), width // 4)
    modules = [layout.fit_module(each.module, module_room) for each in ranked[:cut]]
    spare -= max(map(len, modules))
    for hotspot, module in zip(ranked, modules, strict=False):
        where = [module, _places(profile, hotspot, width // 4, spare)]
        lines.append([percent(hotspot.share), amount([hotspot]), hotspot.label, *where])
    if rest := ranked[cut:]:
        lines.append(
            [percent(sum(each.share for each in rest)), amount(rest), f"[{len(rest):,} more]", "", ""]
        )
    title, *rows = layout.function_table(lines, 2, width)
    yield title
    for hotspot, row in zip(ranked[:cut], rows, strict=False):
        yield row
        if profile.has_stacks and (hotspot.share >= _LEAST_SHARE or not most_rows):
            yield from _caller_lines(functions, hotspot, title.index("FUNCTION"), width)
    yield from rows[cut:]


def _places(profile: Profile, hotspot: Hotspot, room: int, spare: int) -> str:
    shares, longest = defaultdict[str, float](float), room - len(" 100%")
    places = hottest_places(profile, hotspot)
    # The names of inlined functions may take whatever the table has to spare.
    room = spare if any(place.inlined for place, _ in places[:_MOST_PLACES]) else min(room, spare)
    for place, share in places:
        if place.inlined and len(str(place)) > max(longest, room - len(" 100%")):
            shares[layout.fit_function(place.inlined, longest)] += share
        else:
            shares[printable(str(place)) if place.inlined else layout.fit(place.where, longest)] += share
    cells: list[str] = []
    for label, share in sorted(shares.items(), key=lambda item: -item[1])[:_MOST_PLACES]:
        cell = f"{label} {share:.0%}"
        if cells and (share < _LEAST_PART or len(", ".join([*cells, cell])) > room):
            break
        cells.append(cell)
    return ", ".join(cells)


def _caller_lines(functions: Functions, hotspot: Hotspot, indent: int, width: int) -> Iterator[str]:
    for rank, (chain, share) in enumerate(islice(main_callers(functions, hotspot), _MOST_CALLERS)):
        # Most of the weight may have no callers, which leaves even the first chain next to none.
        if share < (_LEAST_PART if rank else _LEAST_SHARE):
            break
        line = f"{'':{indent}}{share:5.0%}"
        if chain[0] == LEFT_OUT:
            line += layout.ARROW + chain.pop(0)
        room = width - len(line) - len(layout.ARROW)
        line += layout.ARROW + layout.fit_function(chain[0], room)
        for caller in chain[1:]:
            longer = line + layout.ARROW + layout.fit_function(caller, room // 2)
            if len(longer) > width:
                break
            line = longer
        yield line.removesuffix(layout.ARROW + LEFT_OUT)
