"""Parses `[EVENT=]PERCENT`, and finds the events that it means."""

import re
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from ebpmu.errors import UsageError
from ebpmu.events.generic import generic_events
from ebpmu.events.pmus import Pmus
from ebpmu.events.syntax import folded, without_modifiers
from ebpmu.features.gate.runs import identity
from ebpmu.host.machine import Machine
from ebpmu.model.counts import EventInfo

_PERCENT = re.compile(r"\+?([0-9]{1,9}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})\s*%?")
_OTHER_NAMES = {"seconds": "elapsed", "duration-time": "elapsed", "cpu-ns": "cpu"}


class Limit(NamedTuple):
    event: str | None
    """It is None for every event that has no limit of its own."""
    rise: Fraction
    """It is a part of the old value, and exact, so that a rise of just so much passes."""

    @classmethod
    def parse(cls, text: str) -> "Limit":
        event, equals, amount = (part.strip() for part in text.rpartition("="))
        if re.search(r"%\s*[,; ]\s*\S", text):
            raise UsageError(f"{text!r} has several limits; repeat --fail-above for each")
        if re.fullmatch(r"[0-9]+,[0-9]+\s*%?", amount):
            raise UsageError(f"{amount!r} has a comma; write decimals with a point, as in 1.5%")
        if not (number := _PERCENT.fullmatch(amount)) or (equals and not event):
            raise UsageError(f"{text!r} is no limit; write instructions=1%, or 1% for every event")
        return cls(event or None, Fraction(number[1]) / 100)


def named_by(typed: str, events: Sequence[EventInfo]) -> list[EventInfo]:
    """Returns the events of this name or alias. A name without modifiers also finds those with some."""
    aliases = {folded(name): names[0] for names, _ in generic_events(Pmus(Machine())) for name in names}

    def spelling(name: str) -> tuple[str, set[str]]:
        base = without_modifiers(name)
        word = (aliases | _OTHER_NAMES).get(folded(base), base)
        return folded(identity(word)), set(name[len(base) :]) - {":"}

    wanted = spelling(typed)
    known = [(event, [spelling(event.name), spelling(event.canonical)]) for event in events]
    return [event for event, own in known if wanted in own or folded(typed) == folded(event.name)] or [
        event for event, own in known if not wanted[1] and wanted[0] in (base for base, _ in own)
    ]
