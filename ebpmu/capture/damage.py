"""Turns what goes wrong while a capture is decoded into one plain error."""

import sqlite3
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from ebpmu.errors import UsageError

# Damaged rows raise these while they are decoded.
_DECODING_ERRORS = (
    zlib.error,
    struct.error,
    ArithmeticError,
    AttributeError,
    LookupError,
    TypeError,
    ValueError,
)


@contextmanager
def decoding(path: str) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError:
        raise  # it is locked, or may not be read
    except (sqlite3.DatabaseError, UsageError, *_DECODING_ERRORS) as error:
        raise UsageError(f"{path!r} is damaged: {error}") from None
