"""Chooses the function to annotate."""

from collections import Counter

from ebpmu.analysis.annotation.annotator import Annotator
from ebpmu.analysis.call_tree import total_weights
from ebpmu.analysis.function_search import find_function, heavier_match
from ebpmu.errors import UsageError
from ebpmu.model.wording import first_few
from ebpmu.results.profile import Profile

_MOST_NAMED = 3


def chosen_function(profile: Profile, annotator: Annotator, typed: str | None) -> tuple[int, list[str]]:
    """Returns the function that was named, or else the hottest, with notes on others that were meant too."""
    functions = annotator.functions
    if typed is None:
        # Like the first table of a report, it goes by the first event and the function with the instruction.
        weights = {
            number: list(annotator.weights(number).values())
            for number in annotator.ranked
            if functions.all[number].frame.kind != "python"
        }
        return max(weights, key=weights.__getitem__, default=annotator.ranked[0]), []
    totals = total_weights(functions, profile.bins)
    found = find_function(functions, totals, typed)
    remarks = heavier_match(functions, totals, found, typed)
    name, titles = functions.all[min(found)].label, functions.titles()
    own = [number for number in annotator.ranked if number in found]
    holders = Counter[int]()
    for bin_ in profile.bins:
        *inlined, holder = functions.calls_of_frame[bin_.stack[0]]
        if not found.isdisjoint(inlined) and holder not in found:
            holders[holder] += bin_.samples
    if not (numbers := own + [number for number, _ in holders.most_common()]):
        problem = f"{name!r} has no samples of its own, only in what it calls"
        raise UsageError("; ".join([problem, *(remarks or ["`ebpmu report --tree` shows that"])]))
    notes = [] if own else [f"{name} is inlined, so this is the function that has most of its samples"]
    if others := numbers[1:]:
        notes.append(
            f"{name} also has samples in {first_few([titles[each] for each in others], _MOST_NAMED)}"
        )
    return numbers[0], notes + remarks
