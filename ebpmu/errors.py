"""Defines the failures that users can meet. Each message says what failed, why, and what to do."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

_NO_MEMORY = ("failed to map segment", "cannot map zero-fill pages", "Cannot allocate memory")


class Error(Exception):
    """The base of everything that ebpmu raises."""


class UsageError(Error):
    """The call is wrong: an unknown event, a target that does not exist, a value past a limit."""


class UnavailableError(Error):
    """The call is right, but measuring is impossible here."""


class PrivilegeError(UnavailableError):
    """The kernel refuses this user or this container."""


class NoPythonError(OSError):
    """A child's Python cannot be run. It is an OSError, since most callers go on without the child."""


@contextmanager
def as_our_errors() -> Iterator[None]:
    """Turns the system's errors into ours at the edge of the API and the commands. Bugs pass through."""
    try:
        yield
    except (OSError, ImportError, MemoryError, RuntimeError) as error:
        if shortage := shortage_behind(error):
            raise UnavailableError(shortage) from error
        if isinstance(error, NoPythonError):
            raise UnavailableError(str(error)) from error
        if isinstance(error, OSError):
            raise UnavailableError(f"system call failed: {error}") from error
        raise


def shortage_behind(error: Exception) -> str | None:
    """Returns a message if the error means that descriptors, memory or threads have run out."""
    # The dynamic linker and `threading` give no errno, only words.
    code, words = getattr(error, "errno", None), str(error)
    if code == errno.EMFILE or "Too many open files" in words:
        return "too many open files: counting needs one for each event and CPU; raise `ulimit -Hn`"
    if isinstance(error, MemoryError) or code == errno.ENOMEM or any(sign in words for sign in _NO_MEMORY):
        return "out of memory; raise `ulimit -v` or the container's limit, or lower --max-threads"
    if "can't start new thread" in words:
        return "cannot start a thread; raise `ulimit -v`, `ulimit -u` or the container's limits"
    return None
