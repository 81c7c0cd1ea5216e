"""Shows the events that this machine can count, and why it cannot count the others."""

import argparse
import textwrap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase

from ebpmu.cli.options import add_event_argument, keyword
from ebpmu.cli.output import Output, tell
from ebpmu.errors import PrivilegeError, UsageError
from ebpmu.events.catalog import Catalog
from ebpmu.events.event import EVENT_NUMBER, Encoding, Event, ResolvedEvent
from ebpmu.events.syntax import check_name_length, folded
from ebpmu.events.tracepoints import NO_TRACEFS
from ebpmu.exporters.json import Document, json_line
from ebpmu.exporters.text.formatting import event_note, printable
from ebpmu.model.counts import EventInfo
from ebpmu.perf.probing import open_catalog, refusals_of

EXAMPLES = """examples:
  ebpmu list                        all but tracepoints and vendor names
  ebpmu list 'sched:*'              names or descriptions that match, tracepoints too
  ebpmu list l3_miss                the vendor's names too
  ebpmu list -e LLC_MISSES --json   what a name resolves to here"""

_OTHER_FORMS = """Also:
  EVENT.MASK                      a vendor's name; `ebpmu list PATTERN` searches them
  SUBSYSTEM:NAME                  a tracepoint; `ebpmu list tracepoint` shows all
  mem:ADDRESS[/LENGTH][:rwx]      accesses to an address
  rCODE, PMU/TERM=VALUE,.../      an event by its code"""
_KINDS, _SHORT_KINDS = ("hardware", "software", "tracepoint"), {"hw": "hardware", "sw": "software"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("pattern", nargs="?", metavar="PATTERN", help="text, a shell pattern, or hw, sw or tracepoint")
    add_event_argument(parser, "resolve these events instead")
    add("--json", action="store_true", help="print JSON, with encodings")


def run(options: argparse.Namespace) -> int:
    if options.pattern is not None and options.events:
        raise UsageError("give either a PATTERN or -e, not both")
    with open_catalog() as catalog:
        if options.events:
            events = catalog.resolve(options.events, has_programs=True)
        else:
            events = [
                Event(resolved.canonical, catalog.core_checks.applied_to(resolved, for_sampling=False))
                for resolved in _search(catalog, options.pattern)
            ]
        if options.pattern and not catalog.tracepoints.names:
            tell(NO_TRACEFS)
        origins = {event.name: catalog.vendor.origins_of(event.resolved) for event in events}
    # duration_time, user_time and system_time need no counter, so they are always available.
    events = [
        replace(each, resolved=replace(each.resolved, reason=None)) if each.resolved.kind == "tool" else each
        for each in events
    ]
    refusals = map(_refusals, events) if options.events else _refusals_by_sample(events)
    events = [
        replace(event, resolved=event.resolved.without(own))
        for event, own in zip(events, refusals, strict=True)
    ]
    checked = [(event, event.info()) for event in events]
    if not events:
        tell(f"no event matches {options.pattern!r}")
    with Output() as output:
        if options.json:
            documents = [_document(event, info, origins[event.name]) for event, info in checked]
            output.write(json_line({"events": documents}))
        else:
            lines = list(_lines(checked, origins if options.events else {}))
            if not (options.events or options.pattern):
                lines += ["", *_OTHER_FORMS.split("\n")]
            output.write("".join(f"{printable(line)}\n" for line in lines))
    return 0


def _matcher(pattern: str) -> Callable[..., bool]:
    check_name_length(pattern)
    wanted = folded(f"*{pattern.strip()}*")
    return lambda *texts: any(fnmatchcase(folded(text), wanted) for text in texts)


def _search(catalog: Catalog, pattern: str | None) -> list[ResolvedEvent]:
    word = keyword(pattern or "")
    if (kind := _SHORT_KINDS.get(word, word)) in _KINDS:
        tracepoints = catalog.tracepoints.names if kind == "tracepoint" else []
        everything = (*catalog.named_events(), *map(catalog.tracepoints.resolve, tracepoints))
        return [resolved for resolved in everything if resolved.kind == kind]
    matches = _matcher(pattern or "")
    resolved_events = [each for each in catalog.named_events() if matches(each.canonical, each.description)]
    if pattern:
        tracepoints = list(filter(matches, catalog.tracepoints.names))
        if not (tracepoints and ":" in pattern):
            resolved_events += _vendor_events(catalog, pattern)
        resolved_events += map(catalog.tracepoints.resolve, tracepoints)
    return resolved_events


def _vendor_events(catalog: Catalog, pattern: str) -> Iterator[ResolvedEvent]:
    model, _, rest = pattern.strip().rpartition("::")
    if not model and (lack := catalog.vendor.sources.why_incomplete):
        tell(f"vendor names are left out: {lack}")
    if rest != ":":
        yield from catalog.vendor.search(model.lower() or None, _matcher(rest.replace(":", ".")))


def _refusals_by_sample(events: list[Event]) -> Iterator[dict[str, str]]:
    """Yields each event's refusals. It tries each event number once, since the kernel ignores the mask."""
    verdicts: dict[object, dict[str, str]] = {}
    for event in events:
        resolved = event.resolved
        if resolved.reason or not resolved.counted_as:
            yield _refusals(event)
            continue
        # Event number 0 stands for a fixed counter, which the mask chooses.
        numbers = [
            (each.type, each.config & EVENT_NUMBER or each.config, bool(each.config1))
            for each in resolved.encodings
        ]
        kind = (resolved.shared_by, *numbers)
        if kind not in verdicts:
            verdicts[kind] = _refusals(event)
        yield verdicts[kind]


def _refusals(event: Event) -> dict[str, str]:
    # Closing a tracepoint takes the kernel tens of milliseconds, and having an id is proof enough.
    if event.resolved.kind in ("tracepoint", "tool"):
        return {}
    try:
        return refusals_of(event)
    except PrivilegeError as error:
        return {encoding.pmu: str(error) for encoding in event.resolved.encodings}


def _encoding_document(encoding: Encoding, origins: Mapping[str, str]) -> Document:
    cpus = None if encoding.cpus is None else sorted(encoding.cpus)
    return encoding._asdict() | {"cpus": cpus, "source": origins.get(encoding.pmu)}


def _document(event: Event, info: EventInfo, origins: Mapping[str, str]) -> Document:
    return {
        "name": info.name,
        "available": info.available,
        "reason": info.reason,
        "description": event.resolved.description,
        "kind": event.resolved.kind,
        "counted_as": info.counted_as,
        "note": info.note,
        "encodings": [_encoding_document(encoding, origins) for encoding in event.resolved.encodings],
    }


def _origin_text(event: Event, origins: Mapping[str, str]) -> str | None:
    used = dict.fromkeys(origins[each.pmu] for each in event.resolved.encodings if each.pmu in origins)
    return f"from {' and '.join(used)}" if used else None


def _lines(checked: list[tuple[Event, EventInfo]], origins: Mapping[str, Mapping[str, str]]) -> Iterator[str]:
    unavailable: dict[str, list[str]] = {}
    width = max((len(info.name) for _, info in checked if info.available), default=0)
    for event, info in checked:
        if info.reason:
            unavailable.setdefault(info.reason, []).append(info.name)
        else:
            origin = _origin_text(event, origins.get(event.name, {}))
            texts = filter(None, (event.resolved.description, event_note(info), origin))
            yield f"{info.name:{width}}  {'; '.join(texts)}"
    for reason, names in unavailable.items():
        yield from ("", f"Unavailable: {reason}")
        yield from textwrap.wrap(
            ", ".join(names), 80, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False
        )
