"""Holds the choice of tables that `report` prints for each event, and of their order."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

_Item = TypeVar("_Item")

BY_SHARE, BY_TOTAL, BY_FUNCTION, BY_MODULE = "self", "total", "function", "module"


class View(NamedTuple):
    children: bool = False
    """Each function has its share with callees too."""
    tree: bool = False
    callers: str | None = None
    """It names the function whose callers are shown, as it was typed."""
    sort: str | None = None
    """It is one of the four keys above, or for the table of ratios an event's name or a ratio's key."""
    is_verbose: bool = False
    """Whether to print the notes that are too small to change a conclusion too."""
    processes: bool = False
    """Whether to add the table of processes."""


def in_order_of_names(
    shown: list[_Item], sort: str | None, names_of: Callable[[_Item], tuple[str, str]]
) -> list[_Item]:
    """Sorts by function or module if that is asked for. `names_of` gives an item's function and module."""
    if sort not in (BY_FUNCTION, BY_MODULE):
        return shown
    return sorted(shown, key=lambda item: names_of(item)[sort == BY_MODULE].casefold())
