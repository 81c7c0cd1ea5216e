"""Helps the messages of every layer to name things."""

from collections.abc import Iterable, Sequence


def first_few(names: Sequence[str], most: int) -> str:
    """Lists the first names, and says how many more there are."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def close_matches(typed: str, names: Iterable[str]) -> list[str]:
    """Returns up to three names that `typed` may be a misspelling of, the best first."""
    from difflib import get_close_matches  # only a mistake pays for it

    return get_close_matches(typed, names)
