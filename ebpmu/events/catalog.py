"""Turns what users type into events of this machine."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, cast

from ebpmu.errors import UsageError
from ebpmu.events.breakpoints import parse_breakpoint
from ebpmu.events.cpus.core_checks import CoreChecks
from ebpmu.events.cpus.portable import portable_events
from ebpmu.events.event import Event, ResolvedEvent
from ebpmu.events.generic import generic_events, raw_event
from ebpmu.events.modifiers import checked_modifiers, looks_like_modifiers, split_precision
from ebpmu.events.pmu_sets import event_named, event_on, instances_of, on_one_core_type
from ebpmu.events.pmus import Pmu, Pmus
from ebpmu.events.syntax import Spec, folded, parse_list, parse_number
from ebpmu.events.tool_events import tool_events
from ebpmu.events.tracepoints import Tracepoints
from ebpmu.model.features import SOCKET_EVENT_NAMES, feature_module
from ebpmu.model.wording import close_matches

if TYPE_CHECKING:
    from ebpmu.events.vendor.names import VendorEvents

MAX_EVENTS, MAX_TRACEPOINTS = 32, 1024
HARDWARE_DEFAULTS = "cycles,instructions,LLC_REFERENCES,LLC_MISSES"
SOFTWARE_DEFAULTS = "task-clock,context-switches,cpu-migrations,page-faults"
_CLOCK_HAS_NO_MODES = "a clock can be sampled in one mode, but counts both"
_COUNTS_ONLY_WHEN_PRECISE = "it counts only on the counter that samples it"
_SOCKET_EVENTS = {folded(name): name for name in SOCKET_EVENT_NAMES}

_Terms = dict[str, str | None]


class Catalog:
    def __init__(self, pmus: Pmus, tracepoints: Tracepoints) -> None:
        self.pmus, self.tracepoints = pmus, tracepoints

    @cached_property
    def _built_in(self) -> dict[str, ResolvedEvent]:
        tables = (*portable_events(self.pmus), *generic_events(self.pmus), *tool_events())
        return {folded(name): resolved for names, resolved in tables for name in names}

    @cached_property
    def core_checks(self) -> CoreChecks:
        """`resolve` applies these checks. A caller of `named_events` or `vendor.search` must do so."""
        return CoreChecks(self.pmus)

    @cached_property
    def vendor(self) -> "VendorEvents":
        """Loads libpfm4, so it is asked only about names that nothing else knows."""
        from ebpmu.events.vendor.names import VendorEvents

        return VendorEvents(self.pmus, self._is_taken)

    def named_events(self) -> Iterator[ResolvedEvent]:
        """Yields every event that has a name, except tracepoints and the vendors' names."""
        yield from dict.fromkeys(self._built_in.values())
        yield from map(self._resolve_socket_event, SOCKET_EVENT_NAMES)
        for pmu in self.pmus.by_name.values():
            for name in pmu.named_events:
                try:
                    yield pmu.resolve({name: None})
                except UsageError as error:
                    description = f"event of the {pmu.name} PMU"
                    yield ResolvedEvent(f"{pmu.name}/{name}/", "pmu", description, reason=str(error))

    def _resolve_socket_event(self, name: str) -> ResolvedEvent:
        return cast(ResolvedEvent, feature_module("sockets", "events").resolve_socket_event(self.pmus, name))

    def _is_taken(self, vendor_name: str) -> bool:
        owners = (pmu for pmu in self.pmus.by_name.values() if vendor_name.lower() in pmu.named_events)
        return self._is_built_in(vendor_name) or any(owners)

    def resolve(
        self, lists: str | Iterable[str], for_sampling: bool = False, has_programs: bool = False
    ) -> list[Event]:
        """With `has_programs`, BPF programs can count tracepoints, which then need none of the counters."""
        texts = [lists] if isinstance(lists, str) else list(lists)
        if not all(isinstance(text, str) for text in texts):
            raise UsageError(f"events are named by strings such as 'cycles:u'; got {texts!r}")
        events: dict[str, Event] = {}
        hooked = 0
        for spec in self._parsed(",".join(texts)):
            for event in self._events(spec, for_sampling):
                earlier = events.setdefault(event.name, event)
                if (earlier.resolved, earlier.modifiers) != (event.resolved, event.modifiers):
                    raise UsageError(f"two different events are named {event.name!r}")
                hooked += earlier is event and event.resolved.hook is not None
                _check_number(len(events), hooked, has_programs)
        if not events:
            raise UsageError("the event list is empty; `ebpmu list` shows what this machine can count")
        return list(events.values())

    def _parsed(self, text: str) -> list[Spec]:
        # The patterns take a millisecond to compile, which a list of built-in names need not pay.
        if not all(folded(name) in self._built_in for name in text.split(",")):
            from ebpmu.events.foreign import refuse_foreign_forms

            refuse_foreign_forms(text)
        return parse_list(text)

    def _events(self, spec: Spec, for_sampling: bool) -> Iterator[Event]:
        terms = dict(spec.terms or {})
        label = terms.pop("name", None)
        if not label and "name" in (spec.terms or {}):
            raise UsageError(f"name= needs a value in {spec.text!r}")
        period, frequency = (_take_rate(terms, term) if for_sampling else None for term in ("period", "freq"))
        resolved_events, own_modifiers = self._resolve_head(spec.head, None if spec.terms is None else terms)
        own_modifiers += spec.tail
        typed = own_modifiers + spec.group_modifiers
        levels, precision = split_precision(typed) if for_sampling else (typed, None)
        for resolved in resolved_events:
            if for_sampling and resolved.kind == "socket":
                raise UsageError(
                    f"{resolved.canonical} belongs to a whole socket, so no code can be blamed for it; "
                    "count it with `ebpmu stat` or `ebpmu top`"
                )
            if for_sampling and resolved.kind == "tool":
                raise UsageError(f"{resolved.canonical} cannot be sampled; trace cpu-clock, or add --off-cpu")
            why_only_sampled = None
            if for_sampling and levels and resolved.unit == "ns":
                resolved, why_only_sampled = replace(resolved, scheduler_field=None), _CLOCK_HAS_NO_MODES
            modifiers = checked_modifiers(levels, resolved)
            if resolved.kind == "tracepoint" and _has_wildcard(spec.head):
                name = resolved.canonical
            elif spec.group_modifiers:
                is_open = spec.terms is not None or (own_modifiers and spec.text.endswith(own_modifiers))
                name = spec.text + ("" if is_open else ":") + spec.group_modifiers
            else:
                name = spec.text
            checked = self.core_checks.applied_to(resolved, for_sampling)
            if for_sampling and checked != self.core_checks.applied_to(resolved, for_sampling=False):
                why_only_sampled = _COUNTS_ONLY_WHEN_PRECISE
            yield Event(
                label or name,
                checked,
                modifiers,
                spec.group,
                precision,
                period,
                frequency,
                why_only_sampled,
                is_traced=for_sampling,
            )

    def _resolve_head(self, head: str, terms: _Terms | None) -> tuple[list[ResolvedEvent], str]:
        """Returns the events that a head and its terms name, and the modifiers that stand in the head."""
        if terms is not None and not self._is_built_in(head):
            if members := instances_of(self.pmus, head):
                return self._pmu_event(members, terms)
            if head.lower() == "tool" and list(terms.values()) == [None]:
                return self._plain_event(next(iter(terms)), None)
            if head.lower() == "cpu" and not self.pmus.cores:
                return [self._event_of_absent_pmu(terms)], ""
            # Arm and hybrid CPUs have no PMU of this name, but a generic name needs none.
            if head.lower() == "cpu" and (everywhere := self._lone_core_event(terms)):
                return [everywhere], ""
        return self._plain_event(head, terms)

    def _is_built_in(self, name: str) -> bool:
        key = folded(name)
        return key in self._built_in or key in _SOCKET_EVENTS or _raw_code(name) is not None

    def _plain_event(self, text: str, terms: _Terms | None) -> tuple[list[ResolvedEvent], str]:
        name, *rest = text.split(":")
        has_suffix = bool(name and rest) and not looks_like_modifiers(rest[0])
        resolved_events, modifiers = [], "".join(rest)
        if name.lower() == "mem" and rest:
            resolved, modifiers = parse_breakpoint(text)
            resolved_events = [resolved]
        elif named := self._named(name):
            # ITLB_MISSES is a portable name, and ITLB_MISSES:WALK_COMPLETED is Intel's.
            has_mask = has_suffix and self.vendor.has_mask(name.upper(), rest[0].upper())
            if has_mask and (found := self.vendor.resolve(text, terms or {})):
                return [found[0]], found[1]
            resolved_events = [named]
        elif has_suffix and "." not in name and self.tracepoints.names:
            resolved_events, modifiers = self.tracepoints.matching(f"{name}:{rest[0]}"), "".join(rest[1:])
        if not resolved_events:
            if found := self.vendor.resolve(text, terms or {}):
                return [found[0]], found[1]
            resolved_events, modifiers = [self._unverifiable_tracepoint(text, terms)], "".join(rest[1:])
        if terms:
            raise UsageError(f"{text} takes only the term name=, not {', '.join(terms)}")
        return resolved_events, modifiers

    def _unverifiable_tracepoint(self, text: str, terms: _Terms | None) -> ResolvedEvent:
        """Returns SUBSYSTEM:NAME as unavailable if tracefs is not readable. Any other text is unknown."""
        from ebpmu.events.foreign import why_no_probe

        name, *rest = text.split(":")
        if "::" in text or not (name and rest) or looks_like_modifiers(rest[0]):
            raise self._unknown_name(text if "::" in text else name, has_terms=terms is not None)
        pair = f"{name}:{rest[0]}"
        if self.tracepoints.names and (missing := why_no_probe(pair)):
            raise UsageError(missing)
        if self.tracepoints.names and _has_wildcard(pair):
            raise UsageError(f"no tracepoint matches {pair!r}; `ebpmu list tracepoint` shows all")
        if any(known.lower().startswith(f"{name.lower()}:") for known in self.tracepoints.names):
            raise _unknown(pair, self.tracepoints.names)
        may_be_subsystem = not self.tracepoints.names and name.islower() and "_" not in name
        if "." in name or (self.vendor.knows_event_in(text) and not may_be_subsystem):
            raise self._unknown_name(text)
        if not (unverified := self.tracepoints.matching(pair)):
            no_subsystem = f"this kernel has no tracepoints of {name}, whose module may not be loaded"
            # A subsystem begins most of its tracepoints' names, and no vendor's mask repeats its event's.
            if rest[0].lower().startswith(name.lower()[:3]) or (name.islower() and "_" not in name):
                raise _unknown(pair, self.tracepoints.names, no_subsystem)
            raise self._unknown_name(pair, self.tracepoints.names)
        if self.vendor.sources.is_installed or why_no_probe(pair) or rest[0].startswith((name[:3], "*")):
            return unverified[0]
        return replace(unverified[0], reason=f"{unverified[0].reason}; {self.vendor.sources.why_incomplete}")

    def _unknown_name(
        self, name: str, tracepoints: Iterable[str] = (), has_terms: bool = False
    ) -> UsageError:
        sources = self.vendor.sources
        if has_terms and not re.search("[.:]", name):
            pmus = close_matches(name.lower(), self.pmus.by_name)
            if pmus or not close_matches(name.upper(), self.vendor.nearby_names(name)):
                known = ", ".join(pmus or self.pmus.by_name)
                hint = "" if pmus or sources.is_installed else f"; {sources.why_incomplete}"
                return UsageError(f"this machine has no PMU {name!r}; it has {known}{hint}")
        candidates = [*tracepoints, *(resolved.canonical for resolved in self.named_events())]
        looks_like_vendors = re.search("[._]|::", name) or name.isupper()
        endings = f":{name}", f":{name.replace('.', ':', 1)}"
        if owners := [known for known in self.tracepoints.names if f":{known}".endswith(endings)]:
            return UsageError(f"unknown event {name!r}; did you mean {', '.join(owners)}?")
        lack = sources.advice_on_unknown_name if looks_like_vendors else None
        return _unknown(name, candidates + self.vendor.nearby_names(name), lack)

    def _named(self, name: str) -> ResolvedEvent | None:
        if resolved := self._built_in.get(folded(name)):
            return resolved
        if socket_event := _SOCKET_EVENTS.get(folded(name)):
            return self._resolve_socket_event(socket_event)
        if (config := _raw_code(name)) is not None:
            return raw_event(self.pmus, config)
        return event_named(self.pmus, name.lower())

    def _pmu_event(self, members: list[Pmu], terms: _Terms) -> tuple[list[ResolvedEvent], str]:
        pmu = members[0]
        bare = [term for term, value in terms.items() if value is None and not pmu.has_term(term)]
        if pmu.is_core and (lone := self._lone_core_event(terms)):
            return [lone if len(self.pmus.cores) == 1 else on_one_core_type(self.pmus, pmu, lone)], ""
        if pmu.is_core and len(bare) == 1:
            settings = {term: value for term, value in terms.items() if term not in bare}
            if (code := self._code_on(pmu, bare[0])) is not None:
                if "config" in settings:
                    raise UsageError(f"{bare[0]} and config= both choose the event; leave one out")
                return [event_on(self.pmus, members, {"config": hex(code), **settings})], ""
            if found := self.vendor.resolve(bare[0], settings, only=pmu):
                return [found[0]], found[1]
            if "." in bare[0]:
                raise self._unknown_name(bare[0])
        resolved = event_on(self.pmus, members, terms)
        if pmu.name not in ("software", "tracepoint", "breakpoint"):
            return [resolved], ""
        # These obey the same modifiers, and are counted the same way, however they are spelt.
        twins = (known for known in self._built_in.values() if known.encodings == resolved.encodings)
        return [next(twins, replace(resolved, kind=pmu.name))], ""

    def _built_in_core_event(self, name: str) -> ResolvedEvent | None:
        resolved = self._named(name) if self._is_built_in(name) else None
        return resolved if resolved and resolved.kind == "hardware" else None

    def _lone_core_event(self, terms: _Terms) -> ResolvedEvent | None:
        """Resolves terms that are only a built-in name, as in cpu/cycles/ and cpu_core/r412e/."""
        return self._built_in_core_event(next(iter(terms))) if list(terms.values()) == [None] else None

    def _code_on(self, pmu: Pmu, name: str) -> int | None:
        """Returns the code of a built-in name, for further terms to be added to, as in cpu/cycles,any/."""
        if not (resolved := self._built_in_core_event(name)):
            return None
        codes = [each.config for each in resolved.encodings if (each.pmu, each.type) == (pmu.name, pmu.type)]
        aliases = (listed for listed in pmu.named_configs if self._built_in.get(folded(listed)) == resolved)
        codes += (pmu.named_configs[alias] for alias in aliases)
        if not codes:
            raise UsageError(f"the {pmu.name} PMU has no code for {name} to add terms to; write event=CODE")
        return codes[0]

    def _event_of_absent_pmu(self, terms: _Terms) -> ResolvedEvent:
        spelt = ",".join(f"{term}={value}" if value else term for term, value in sorted(terms.items()))
        reason = self.pmus.why_no_hardware
        return ResolvedEvent(f"cpu/{spelt.lower()}/", "hardware", "event of the cpu PMU", reason=reason)


def _check_number(events: int, hooked: int, has_programs: bool) -> None:
    if has_programs and hooked > MAX_TRACEPOINTS:
        raise UsageError(f"more than {MAX_TRACEPOINTS:,} tracepoints; narrow the pattern")
    if events - hooked * has_programs > MAX_EVENTS:
        remedy = "count the rest in another run"
        if hooked and not has_programs:
            remedy = (
                f"only `stat` as root, `top` and `Session` take more, up to {MAX_TRACEPOINTS:,} tracepoints"
            )
        raise UsageError(f"more than {MAX_EVENTS} events; {remedy}")


def _take_rate(terms: _Terms, term: str) -> int | None:
    return parse_number(terms.pop(term) or "", f"the term {term}=") if term in terms else None


def _has_wildcard(text: str) -> bool:
    return bool(re.search(r"[*?\[]", text))


def _raw_code(name: str) -> int | None:
    code = re.fullmatch(r"r(?:0x)?([0-9a-f]{1,16})", name.lower())
    return int(code[1], 16) if code else None


def _unknown(name: str, candidates: list[str], lack: str | None = None) -> UsageError:
    spellings = {folded(candidate): candidate for candidate in candidates}
    nearest = [spellings[match] for match in close_matches(folded(name), spellings)]
    advice = f"did you mean {', '.join(nearest)}? " if nearest else ""
    remedy = lack or "`ebpmu list` shows what this machine can count"
    return UsageError(f"unknown event {name!r}; {advice}{remedy}")
