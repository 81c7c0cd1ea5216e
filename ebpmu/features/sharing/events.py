"""Chooses the events whose samples carry a data address."""

import re
from collections.abc import Sequence

from ebpmu.counting.plan import EventNames
from ebpmu.errors import UnavailableError, UsageError
from ebpmu.events.breakpoints import EXECUTES
from ebpmu.events.event import EVENT_AND_MASK, IBS, Encoding, Event, PerfType
from ebpmu.events.pmus import Pmus
from ebpmu.perf.fault_events import PAGE_FAULTS
from ebpmu.perf.probing import open_catalog, resolve_events
from ebpmu.sampling.sampled_events import SAMPLING

WHAT_ELSE_WORKS = (
    "--watch SYMBOL counts the accesses to a variable exactly, and -e page-faults shows the pages that "
    "threads share"
)
# These are page-faults, minor-faults and major-faults.
_FAULTS = {(PerfType.SOFTWARE, config) for config in PAGE_FAULTS}
_PRECISE_NAMES = re.compile(f"mem[-_](loads|stores)|{IBS}", re.IGNORECASE)
# Faster loads found their line in the core's own cache.
_LEAST_LOAD_CYCLES = 30


def precise_events(pmus: Pmus, cpus: frozenset[int]) -> list[str]:
    """Names the events of loads and stores in user mode, for each core type among `cpus`.

    IBS takes no modifier, so the reader leaves out the kernel's.
    """
    names = [
        f"{pmu.name}/{name}{terms}/u"
        for pmu in pmus.cores
        if pmu.cpus is None or pmu.cpus & cpus
        for name, terms in (("mem-loads", f",ldlat={_LEAST_LOAD_CYCLES}"), ("mem-stores", ""))
        if name in pmu.named_events
    ]
    if names or IBS in pmus.by_name:
        return names or [f"{IBS}/config=0/"]
    why = pmus.why_no_hardware or "this CPU has neither, or its hypervisor hides them"
    raise UnavailableError(
        f"sampling loads and stores needs Intel PEBS or AMD IBS: {why}. Without them, {WHAT_ELSE_WORKS}"
    )


def leader_for(pmus: Pmus, encoding: Encoding) -> Encoding | None:
    """Returns the group leader that a load event needs for its data source, from Sapphire Rapids on."""
    pmu = pmus.by_name.get(encoding.pmu.lower())
    codes = pmu.named_configs if pmu and pmu.is_core else {}
    if pmu and "mem-loads-aux" in codes and encoding.config & EVENT_AND_MASK == codes.get("mem-loads"):
        return pmu.encoding(codes["mem-loads-aux"])
    return None


def _kind_of(event: Event) -> str:
    resolved = event.resolved
    first = resolved.encodings[0] if resolved.encodings else None
    if resolved.kind == "hardware" or (first and first.pmu == IBS):
        return "precise"
    if first and resolved.kind == "breakpoint" and first.breakpoint_access != EXECUTES:
        return "watch"
    if first and (first.type, first.config) in _FAULTS:
        return "faults"
    raise UsageError(
        f"{event.name} carries no data address; those that do are precise load and store events, "
        "page-faults and mem:ADDRESS"
    )


def source_kind(events: Sequence[Event]) -> str:
    """Returns `precise`, `watch` or `faults`, and refuses a mix of them."""
    examples = {_kind_of(event): event.name for event in events}
    if len(examples) > 1:
        raise UsageError(
            f"{' and '.join(examples.values())} give different kinds of address; sample them in separate runs"
        )
    return next(iter(examples))


def address_events(names: EventNames, cpus: frozenset[int]) -> list[Event]:
    try:
        events = resolve_events(_precise_names(cpus) if names is None else names, SAMPLING)[0]
    except UsageError:
        # Only a machine that has PEBS or IBS knows these names.
        if _PRECISE_NAMES.search(str(names)):
            _precise_names(cpus)
        raise
    source_kind(events)
    return events


def _precise_names(cpus: frozenset[int]) -> list[str]:
    with open_catalog() as catalog:
        return precise_events(catalog.pmus, cpus)
