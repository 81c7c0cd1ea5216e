"""Reports each socket's usage as a table, as JSON and CSV, and in the live view."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import chain
from typing import NamedTuple

from ebpmu.analysis.repeats import spread_of
from ebpmu.events.syntax import folded
from ebpmu.exporters.json import Document, means_by_name
from ebpmu.exporters.metric_report import MetricReport
from ebpmu.exporters.text.formatting import NOT_AVAILABLE
from ebpmu.exporters.text.stat import coverage_text, deviation_text
from ebpmu.features.sockets.metric import Sockets, SocketUsage
from ebpmu.features.sockets.names import BYTES, JOULES, SOCKET_EVENTS
from ebpmu.model.counts import EventInfo
from ebpmu.model.grouping import grouped
from ebpmu.results.counts import Counts

SCOPE = "whole socket"
_SCOPE_LINE = "A whole socket's figures include all that ran on the machine, not only the target."
_SIZES = {BYTES: 1e9, JOULES: 1}
_AMOUNT_UNITS, _RATE_UNITS = {BYTES: "GB", JOULES: "J"}, {BYTES: "GB/s", JOULES: "W"}


class Figure(NamedTuple):
    """A figure is for one event on one socket, or on all of them."""

    amount: float
    rate: float
    is_estimate: bool


def figures_of(sockets: Sequence[SocketUsage], event: EventInfo) -> dict[str, Figure | None]:
    """Returns a figure, or None if unmeasured, by each socket's number, and `total` if there are several."""
    figures = {str(each.socket): _figure(each, event.name) for each in sockets}
    if len(figures) > 1:
        known = list(filter(None, figures.values()))
        figures["total"] = _sum(known) if len(known) == len(figures) else None
    return figures


def _figure(usage: SocketUsage, name: str) -> Figure | None:
    amount, rate = usage.counts[name], usage.rates[name]
    return None if amount is None or rate is None else Figure(amount, rate, name in usage.estimated)


def _sum(figures: list[Figure]) -> Figure:
    amounts, rates, estimates = zip(*figures, strict=True)
    return Figure(sum(amounts), sum(rates), any(estimates))


def rate_title(event: EventInfo) -> str:
    """Returns an event's heading. A name that the user gave with name= is kept."""
    is_own_name = folded(event.name) == folded(event.canonical)
    return SOCKET_EVENTS[event.canonical].title if is_own_name else event.name


def amount_text(event: EventInfo, amount: float, is_estimate: bool) -> str:
    return f"{_number(event, amount, is_estimate, decimals=3)} {_AMOUNT_UNITS[event.unit or '']}"


def rate_text(event: EventInfo, rate: float, is_estimate: bool) -> str:
    return f"{_number(event, rate, is_estimate, decimals=2)} {_RATE_UNITS[event.unit or '']}"


def _number(event: EventInfo, value: float, is_estimate: bool, decimals: int) -> str:
    """Formats a value so that only zero reads as zero."""
    shown, least = value / _SIZES[event.unit or ""], 10**-decimals
    return ("~" if is_estimate else "") + (f"<{least}" if 0 < shown < least else f"{shown:,.{decimals}f}")


def sockets_of(counts: Counts) -> list[SocketUsage]:
    return Sockets(counts.schema.layout.socket_columns).usages(counts.cpus)


def least_coverage(sockets: Sequence[SocketUsage], event: EventInfo) -> float:
    return min((each.coverage[event.name] or 0.0 for each in sockets), default=0.0)


class SocketReport(MetricReport):
    def table(self, runs: Sequence[Counts]) -> list[list[str]]:
        lines, sockets = [["SOCKET", "AMOUNT", "RATE", SCOPE.upper()]], list(map(sockets_of, runs))
        for event in runs[0].socket_events:
            by_run = [figures_of(own, event) for own in sockets]
            for label in by_run[0]:
                figures = [own.get(label) for own in by_run]
                is_estimate = any(figure and figure.is_estimate for figure in figures)
                amounts = spread_of(figure.amount if figure else None for figure in figures)
                rates = spread_of(figure.rate if figure else None for figure in figures)
                cells = (
                    show(event, each.mean, is_estimate) + deviation_text(each) if each else NOT_AVAILABLE
                    for show, each in ((amount_text, amounts), (rate_text, rates))
                )
                lines.append([label, *cells, event.name])
        return lines

    def footnotes(self, runs: Sequence[Counts], is_live: bool) -> Iterator[str]:
        """Leaves the codes to `ebpmu list`, since one name may add up eight events."""
        events = runs[0].socket_events
        yield from () if is_live else [_SCOPE_LINE]
        yield from (f"{event.name}: {event.note}" for event in events if event.available and event.note)
        sockets = [] if is_live else [usage for run in runs for usage in sockets_of(run)]
        for event in events:
            counted = [usage for usage in sockets if usage.counts[event.name] is not None]
            if 0 < (least := least_coverage(counted, event)) < 1:
                yield f"~ {event.name} is estimated from {coverage_text(least)} of the time"

    def total_fields(self, runs: Sequence[Counts], command: Sequence[str], as_means: bool) -> Document:
        by_run = [list(map(asdict, sockets_of(run))) for run in runs]
        events = [
            {"name": event.name, "available": event.available, "scope": SCOPE} | asdict(event)
            for event in runs[-1].socket_events
        ]
        return {"socket_events": events, "sockets": _means(by_run) if as_means else by_run[0]}

    def csv_lines(self, document: Document) -> list[Document]:
        sockets = document["sockets"]
        return [{"kind": SCOPE, "socket": each["socket"]} | dict(_cells(each)) for each in sockets]


REPORT = SocketReport()


def _means(by_run: list[list[Document]]) -> list[Document]:
    """Leaves out a socket that was offline through one of the runs."""
    by_socket = grouped(chain(*by_run), lambda usage: usage["socket"])
    return [
        {
            "socket": socket,
            **means_by_name(runs, ("counts", "rates", "coverage")),
            "estimated": list(dict.fromkeys(name for run in runs for name in run["estimated"])),
        }
        for socket, runs in by_socket.items()
        if len(runs) == len(by_run)
    ]


def _cells(socket: Document) -> Iterator[tuple[str, object]]:
    for name, count in socket["counts"].items():
        yield name, count
        yield f"{name} per second", socket["rates"][name]
        yield f"{name} coverage", socket["coverage"][name]
        yield f"{name} estimated", name in socket["estimated"]


def metric_name(event: EventInfo) -> str:
    return f"socket_{event.canonical.lower()}_{event.unit}"


def metric_help(event: EventInfo, is_approximate: bool) -> str:
    caveat = "An estimate on this CPU." if is_approximate else "An estimate while its coverage is below 1."
    return f"The {SOCKET_EVENTS[event.canonical].description.partition(':')[0]}. {caveat}"
