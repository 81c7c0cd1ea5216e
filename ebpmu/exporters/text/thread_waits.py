"""Tabulates each thread's time on and off the CPU, for the text and the page."""

from collections.abc import Iterator

from ebpmu.analysis.functions import Functions
from ebpmu.analysis.hotspots import sampled_events
from ebpmu.analysis.switches import is_wait
from ebpmu.analysis.thread_waits import Place, ThreadWaits, thread_waits
from ebpmu.exporters.section_report import Table
from ebpmu.exporters.text import layout
from ebpmu.exporters.text.formatting import GAP, full_number, rows_to_show
from ebpmu.model.waits import OFF_CPU_EVENT
from ebpmu.results.columns import Quantity
from ebpmu.results.profile import Profile, shared_length

_TITLE = "off-cpu by thread, the busiest first, with idle namesakes together"
_TITLES = ["CPU", "RUN-QUEUE", "OFF-CPU", "THREAD, AND WHERE IT WAS BLOCKED"]
_MOST_PLACES, _LEAST_PART = 3, 0.05
_INDENT, _LEAST_ROOM = "  ", 24


def thread_table(profile: Profile, functions: Functions, most_rows: int, width: int) -> Table | None:
    if OFF_CPU_EVENT not in sampled_events(profile) or not is_wait(profile, OFF_CPU_EVENT):
        return None
    if not (ranked := thread_waits(profile, functions)):
        return None
    cut = rows_to_show(len(ranked), most_rows)
    sums = [_times(ranked[at : at + 1]) for at in range(cut)] + [_times(ranked[cut:])]
    taken = sum(max(map(len, cells)) + len(GAP) for cells in zip(_TITLES, *sums, strict=False))
    rows, room = [_TITLES], max(width - taken, _LEAST_ROOM)
    for each, times in zip(ranked[:cut], sums, strict=False):
        rows += [[*times, layout.fit(_name(each), room)], *_place_rows(each, functions, room)]
    if rest := sum(len(each.threads) for each in ranked[cut:]):
        rows.append([*sums[-1], f"[{rest:,} more; --rows 0 shows all]"])
    return Table(_TITLE, rows, len(_TITLES) - 1)


def thread_lines(profile: Profile, functions: Functions, most_rows: int, width: int) -> list[str]:
    if not (table := thread_table(profile, functions, most_rows, width)):
        return []
    rows = [list(map(str, row)) for row in table.rows]
    return [*layout.wrapped(table.title, width), *layout.aligned(rows, table.numbers)]


def _times(groups: list[ThreadWaits]) -> list[str]:
    fields = "cpu_ns", "run_queue_ns", "blocked_ns"
    return [full_number(sum(getattr(each, field) for each in groups), Quantity.TIME) for field in fields]


def _name(group: ThreadWaits) -> str:
    first, *others = group.threads
    if not others:
        return f"{first.comm} (TID {first.tid})" if first.tid else first.comm
    least, *_, most = sorted(each.comm for each in group.threads)
    return f"{least[: shared_length(least, most)]}{'*' * (least != most)} ({len(group.threads):,} threads)"


def _place_rows(group: ThreadWaits, functions: Functions, room: int) -> Iterator[list[str]]:
    for place, weight in group.places.most_common(_MOST_PLACES):
        if weight >= _LEAST_PART * group.places.total():
            chain = _chain(place, functions, room - len(_INDENT))
            yield ["", "", full_number(weight, Quantity.TIME), _INDENT + chain]


def _chain(place: Place, functions: Functions, room: int) -> str:
    line = ""
    for number in place:
        name = layout.fit_function(functions.all[number].label, room // 2)
        longer = line + layout.ARROW + name if line else name
        if line and len(longer) > room:
            break
        line = longer
    return line
