"""Takes out of a thread's amounts what its other amounts predict, so that most columns pack to nothing."""

from collections.abc import Iterator
from operator import add, sub

from ebpmu.capture.intervals.columns import Column
from ebpmu.capture.intervals.delays import KINDS
from ebpmu.model import waits
from ebpmu.model.counts import CPU_NS, ENABLED_NS, FIRST_READING, READING_FIELDS, RUNNING_NS


def _steps(width: int) -> Iterator[tuple[int, bool, int]]:
    """Yields a column, whether to add or to subtract, and the other column. A usage has `width` columns."""
    for at in range(FIRST_READING, width, READING_FIELDS):
        yield at + RUNNING_NS, False, at + ENABLED_NS
        yield at + ENABLED_NS, False, CPU_NS
    run_queue, small_delays = width + waits.RUN_QUEUE_NS, width + len(waits.NO_WAITS)
    yield width + waits.ENDED_NS, False, run_queue
    # With these it is the length of the interval.
    yield from ((width + waits.BLOCKED_NS, True, other) for other in (CPU_NS, run_queue))
    # With the other causes it is the whole wait.
    for other in (width + waits.OWN_NS, *range(small_delays, small_delays + KINDS)):
        yield width + waits.IDLE_NS, True, other
    yield width + waits.IDLE_NS, False, run_queue


def take_out(columns: list[Column], width: int) -> None:
    """The columns are those of a usage, of the waits and of the small delays."""
    for own, adds, other in _steps(width):
        columns[own] = list(map(add if adds else sub, columns[own], columns[other]))


def put_back(columns: list[Column], width: int) -> None:
    """The columns may end after the time on a run queue."""
    for own, adds, other in reversed(list(_steps(width))):
        if own < len(columns):
            columns[own] = list(map(sub if adds else add, columns[own], columns[other]))
