"""Defines perf's tool events, which are times that no counter gives."""

from collections.abc import Iterator

from ebpmu.events.event import ResolvedEvent
from ebpmu.model.counts import DURATION_TIME, SYSTEM_TIME, USER_TIME

_DESCRIPTIONS = {
    DURATION_TIME: "wall-clock time of the run, in nanoseconds",
    USER_TIME: "the target's CPU time in user mode, in nanoseconds",
    SYSTEM_TIME: "the target's CPU time in the kernel, in nanoseconds",
}
# A `Stopwatch` takes this reason away.
_NO_COUNTER = "it is no counter, and only `stat`, `top` and `Session` measure it"


def tool_events() -> Iterator[tuple[list[str], ResolvedEvent]]:
    for name, description in _DESCRIPTIONS.items():
        yield [name], ResolvedEvent(name, "tool", description, reason=_NO_COUNTER, unit="ns")
