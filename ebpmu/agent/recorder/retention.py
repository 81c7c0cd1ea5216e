"""Says how much of a history is kept."""

from typing import NamedTuple

SHARES = 8
"""A capture has at most 1/SHARES of the time and of the size, so that deleting one loses little."""


class Retention(NamedTuple):
    seconds: float = 7 * 86400
    bytes: int = 1 << 30
