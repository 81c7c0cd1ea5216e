"""Gives the weights of an event's samples their unit."""

from ebpmu.exporters.text.formatting import full_number
from ebpmu.results.columns import Quantity
from ebpmu.results.profile import Profile


def kind_of(profile: Profile, event: str) -> Quantity:
    """Tells whether an event's counts and weights are nanoseconds or occurrences."""
    unit = next(each.unit for each in profile.counts.events if each.name == event)
    return Quantity.TIME if unit == "ns" else Quantity.COUNT


def estimated_total(profile: Profile, event: str, weight: int) -> str:
    return f"estimated total {full_number(weight, kind_of(profile, event))}"
