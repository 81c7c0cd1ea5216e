"""Defines the raw sums of a measurement, and the events and threads that they belong to."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import add
from typing import NamedTuple

from ebpmu.errors import UnavailableError
from ebpmu.model.grouping import TopologyScope, grouped
from ebpmu.model.waits import WaitSums

# Raw sums, flat because thousands are added for every frame: the three below, then
# (count, enabled_ns, running_ns) for each counter.
Usage = tuple[int, ...]
CPU_NS, SWITCHES, MIGRATIONS, FIRST_READING = range(4)
COUNT, ENABLED_NS, RUNNING_NS, READING_FIELDS = range(4)
# Where an event's count stands in a Usage: once for each core type, and nowhere if it is unavailable.
Positions = tuple[int, ...]

TOOL_EVENTS = DURATION_TIME, USER_TIME, SYSTEM_TIME = "duration_time", "user_time", "system_time"
"""These have no place in a Usage, since they are not measured by thread and do not add up."""

SHORT_ID_LENGTH = 12
COMMAND_LINE_LEFT_OUT = "--no-command-lines was given"
OLDER_THAN_SESSION = 1 << 63
MERGED_SERIALS = range(0x7FFF << 48, 1 << 63)
"""These stand for many ended threads or processes together. BPF puts a CPU's number in the top bits."""

MERGED_MARK = "[merged] "

# What `Sampling.precision` begins with for samples from PEBS or IBS.
LESS_SKID = "addresses may skid, though less than without PEBS"
CONSTANT_SKID = "addresses may skid, by a constant one instruction"
PRECISE = "precise addresses"
AT_A_TRACEPOINT = "addresses are those just after the tracepoint or the system call"


def add_usage(left: Usage, right: Usage) -> Usage:
    return tuple(map(add, left, right))


def sum_usage(first: Usage, rest: Iterable[Usage]) -> Usage:
    return tuple(map(sum, zip(first, *rest, strict=True)))


@dataclass(frozen=True, slots=True)
class EventInfo:
    """Describes a requested event, and what became of it on this machine."""

    name: str
    """It is the key in `counts`: the event as it was typed, or its `name=` term."""
    canonical: str
    """It is the same however the event was spelt."""
    counted_as: str
    """It is the event that was really used, in perf's syntax."""
    reason: str | None
    """It says why the event cannot be counted here."""
    note: str | None
    """It says what a reader has to know to interpret the count."""
    unit: str | None

    @property
    def available(self) -> bool:
        return self.reason is None


def with_modifiers_on_each(counted_as: str) -> str:
    """Gives the code of every core type the modifiers of the last, which alone has them in older files."""
    *others, last = counted_as.split(" + ")
    modifiers = last.rpartition("/")[2]
    return " + ".join([*(code + modifiers if code.endswith("/") else code for code in others), last])


def is_of_scheduler(canonical: str) -> bool:
    """Tells whether the scheduler causes the event, so that its samples differ only in their callers."""
    name = canonical.partition(":")[0]
    return (
        name in ("context-switches", "cpu-migrations", "cgroup-switches") or canonical == "sched:sched_switch"
    )


def is_tracepoint(canonical: str) -> bool:
    """Tells SUBSYSTEM:NAME from an event with modifiers, and from a breakpoint."""
    subsystem, _, name = canonical.partition(":")
    # A name can begin with a digit, as 9p:9p_client_req does.
    return f"_{name}".isidentifier() and bool(name.strip("ukhGH")) and subsystem != "mem"


def unavailable_lines(events: Iterable[EventInfo]) -> list[str]:
    """Returns one line for each reason."""
    groups = grouped((event for event in events if event.reason), lambda event: event.reason)
    return [f"cannot count {', '.join(each.name for each in own)}: {why}" for why, own in groups.items()]


def require_any_available(events: Sequence[EventInfo]) -> None:
    if not any(event.available for event in events):
        lines = unavailable_lines(events)
        raise UnavailableError(f"{'; '.join(lines)}. `ebpmu list` shows what works here, such as page-faults")


class Sampling(NamedTuple):
    """Says how one event was sampled."""

    event: str
    reason: str | None
    """It says why the event was not sampled."""
    rate: str = ""
    """It is in words, such as `997 Hz`."""
    precision: str = ""
    """It says in words how far a sample's address may be from the instruction that caused the event."""

    @property
    def interrupts_late(self) -> bool:
        """Is true of PEBS and IBS, whose stacks are walked some time after the sample."""
        return self.precision.startswith((LESS_SKID, CONSTANT_SKID, PRECISE))


def refusal_lines(sampling: Iterable[Sampling]) -> list[str]:
    return [f"cannot sample {event}: {reason}" for event, reason, *_ in sampling if reason]


class EventColumn(NamedTuple):
    event: EventInfo
    positions: Positions
    shared_by: str | None = None
    """If tasks cannot be charged with the event, this is the smallest scope whose rows may show it."""

    def is_seen_at(self, level: str | None) -> bool:
        return not self.shared_by or level in (self.shared_by, "socket")


class SocketColumn(NamedTuple):
    """Locates an event such as MEMORY_READS, which is given for each whole socket and is in no row."""

    event: EventInfo
    scales: tuple[tuple[int, float], ...]
    """It has the position of each reading that adds to it, with the bytes or joules of one count."""
    is_approximate: bool = False


class Container(NamedTuple):
    namespace: str | None
    pod: str | None
    name: str
    """It is the kubelet's name for the container, or else its short id."""
    id: str | None

    @property
    def lacks_name(self) -> bool:
        return self.id is not None and self.name == self.id[:SHORT_ID_LENGTH]


UNKNOWN_CONTAINER = Container(None, None, "[unknown]", None)
"""It is for a cgroup without a known path, which may or may not be a container's."""


class ThreadUsage(NamedTuple):
    """Holds what one thread used under one name, in one cgroup and topology scope."""

    thread: int
    """It is a serial number. Unlike an id it is never reused, and it survives exec."""
    process: int
    sequence: int
    """It orders the usages of one thread."""
    leader_since_ns: int
    """When it became its process's main thread, by birth or by an exec. It is 0 for any other thread."""
    tid: int | None
    pid: int | None
    comm: str
    cgroup: str | None
    place: TopologyScope
    exited: bool
    only_thread: bool
    """The thread is known never to have had a sibling."""
    usage: Usage
    container: Container | None = None
    steps: bytes = b""
    """In a trace it has the usage in each step, as a `Series`."""
    waits: WaitSums = ()

    @property
    def key(self) -> tuple[int, str, str | None, TopologyScope]:
        """Usages with the same key add up."""
        return self.thread, self.comm, self.cgroup, self.place

    @property
    def born_in_session(self) -> bool:
        return not self.thread & OLDER_THAN_SESSION

    @property
    def is_merged(self) -> bool:
        """Such a thread stands for many that have ended. The `sequence` of its usages counts them."""
        return self.thread in MERGED_SERIALS


def with_waits(thread: ThreadUsage, waits: WaitSums) -> ThreadUsage:
    """Does what `_replace` does, several times as fast."""
    return tuple.__new__(ThreadUsage, (*thread[:-1], waits))


def latest_by_thread(threads: Iterable[ThreadUsage]) -> dict[int, ThreadUsage]:
    """Returns each thread as it was last seen."""
    latest: dict[int, ThreadUsage] = {}
    for each in threads:
        if latest.setdefault(each.thread, each).sequence < each.sequence:
            latest[each.thread] = each
    return latest


class CommandLine(NamedTuple):
    text: bytes
    """It has the arguments with a NUL between each two, which takes far less memory than a list."""
    is_truncated: bool = False

    @property
    def arguments(self) -> list[str]:
        return self.text.decode(errors="backslashreplace").split("\0")


class ProcessFacts(NamedTuple):
    """Holds what tells a process from its namesakes. All are of its whole life, and None if not known."""

    parent_pid: int | None = None
    command_line: CommandLine | None = None
    exit_code: int | None = None
    signal: int | None = None
    peak_rss_bytes: int | None = None
    user_ns: int | None = None
    system_ns: int | None = None
    why_no_command_line: str | None = None
    why_no_exit: str | None = None
    """It says why a process that has exited lacks its status, memory or times."""


class Process(NamedTuple):
    pid: int | None
    comm: str
    cgroup: str | None
    exited: bool
    facts: ProcessFacts | None = None
    """Only `stat`, `trace` and `sharing` look for them, and a merged process has none."""


class Task(NamedTuple):
    """Names a task that waited for a CPU or held it. It may stand for all the tasks of its row."""

    thread: int
    process: int
    tid: int | None
    pid: int | None
    comm: str
    cgroup: str | None
    place: TopologyScope
    container: Container | None = None
    bystander: Process | None = None
    """It describes the task's process if that is no target, and so has no row."""

    @property
    def key(self) -> tuple[int, str, str | None, TopologyScope]:
        """It is the key of the task's `ThreadUsage`."""
        return self.thread, self.comm, self.cgroup, self.place


Delays = dict[tuple[Task, Task], int]
"""It has the nanoseconds for which the first task waited while the second held the CPU."""


class CpuTotals(NamedTuple):
    """Holds all that one CPU counted."""

    targets: Usage
    overflow: Usage
    others: Usage
    """What the CPU counted while it was idle, or ran a task that is no target."""

    @classmethod
    def of_joined(cls, fields: Usage) -> "CpuTotals":
        """Takes the three usages one after another."""
        width = len(fields) // 3
        return cls(fields[:width], fields[width:-width], fields[-width:])
