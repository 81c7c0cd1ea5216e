"""Keeps the counts and samples of some threads.

Samples are kept by thread, so a thread is taken whole, by its last name and cgroup.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import starmap
from typing import NamedTuple

from ebpmu.analysis.filters.names import heaviest, history_holder, holder_of, matches
from ebpmu.errors import UsageError
from ebpmu.model.counts import (
    CPU_NS,
    MERGED_MARK,
    CpuTotals,
    Process,
    ThreadUsage,
    latest_by_thread,
    sum_usage,
)
from ebpmu.model.grouping import grouped
from ebpmu.results.counts import Counts
from ebpmu.results.profile import Profile, Selection
from ebpmu.results.series import one_row, rows_of, summed
from ebpmu.results.timeline import recounted

_COMM_BYTES = 15
_MOST_HELD = 10_000
# Beside cgroup v1, systemd mounts the hierarchy of v2 at `unified`.
_CGROUP_MOUNT = re.compile(r"^/sys/fs/cgroup(/unified)?(?=/|$)")


class _Kind(NamedTuple):
    word: str
    fits: Callable[[ThreadUsage, Process, str], object]
    held: Callable[[ThreadUsage, Process], str | None]
    """It gives what a person could have typed for this thread."""


def _has_name(thread: ThreadUsage, process: Process, typed: str) -> bool:
    """The kernel keeps only the start of a long name. Cutting a pattern likewise would widen it."""
    start = typed.encode(errors="surrogateescape")[:_COMM_BYTES].decode(errors="ignore").casefold()
    names = thread.comm, process.comm.removeprefix(MERGED_MARK)
    return any(matches(name, typed) or name.casefold() == start for name in names)


def _is_in_cgroup(thread: ThreadUsage, _: Process, typed: str) -> bool:
    wanted = [part for part in _CGROUP_MOUNT.sub("", typed.casefold()).split("/") if part]
    own = thread.cgroup or ""
    return own.startswith("/") and own.casefold().split("/")[1 : len(wanted) + 1] == wanted


def _pod(thread: ThreadUsage, _: Process) -> str | None:
    own = thread.container
    return f"{own.namespace}/{own.pod}" if own and own.pod else None


def _is_in_pod(thread: ThreadUsage, process: Process, typed: str) -> bool:
    pod = _pod(thread, process)
    return pod is not None and matches(pod, typed if "/" in typed else f"*/{typed}")


def _is_in_container(thread: ThreadUsage, _: Process, typed: str) -> bool:
    if not (own := thread.container):
        return False
    # A short word such as "db" is a name, even if some id begins with it.
    return matches(own.name, typed) or (len(typed) > 3 and (own.id or "").startswith(typed.casefold()))


KINDS = {
    "pid": _Kind(
        "PID",
        lambda thread, _, typed: str(thread.pid) == typed,
        lambda thread, process: f"{thread.pid} ({process.comm})" if thread.pid else None,
    ),
    "tid": _Kind(
        "TID",
        lambda thread, _, typed: str(thread.tid) == typed,
        lambda thread, _: f"{thread.tid} ({thread.comm})" if thread.tid else None,
    ),
    "comm": _Kind("name", _has_name, lambda thread, _: thread.comm),
    "cgroup": _Kind("cgroup", _is_in_cgroup, lambda thread, _: thread.cgroup),
    "pod": _Kind("pod", _is_in_pod, _pod),
    "container": _Kind(
        "container", _is_in_container, lambda thread, _: thread.container and thread.container.name
    ),
}


def of_tasks(profile: Profile, kind_name: str, choices: Sequence[str]) -> Profile:
    """Keeps the threads that fit any of the choices. Each choice has to fit one."""
    kind, counts, kept = KINDS[kind_name], profile.counts, set()
    tasks = [(each, counts.processes[each.process]) for each in latest_by_thread(counts.threads).values()]
    for typed in choices:
        if not (found := {task[0].thread for task in tasks if kind.fits(*task, typed)}):
            raise UsageError(_nothing_left(profile, kind, typed, tasks))
        kept |= found
    return _with_threads(profile, kept, {kind_name: choices})


class TaskChoice:
    """Applies the filters of tasks to a history, a capture at a time, before small threads are merged."""

    def __init__(self, kinds: Mapping[str, Sequence[str]]) -> None:
        self.kinds = kinds
        self.forget()

    def forget(self) -> None:
        self._found: set[tuple[str, str]] = set()
        self._held = {name: Counter[str]() for name in self.kinds}

    def kept(self, tasks: Sequence[tuple[ThreadUsage, Process]], cpu_ns: Callable[[int], int]) -> set[int]:
        for name, choices in self.kinds.items():
            kind, kept = KINDS[name], set()
            for typed in choices:
                if found := {task[0].thread for task in tasks if kind.fits(*task, typed)}:
                    self._found.add((name, typed))
                kept |= found
            if any((name, typed) not in self._found for typed in choices):
                held = self._held[name] = Counter(dict(self._held[name].most_common(_MOST_HELD)))
                for thread, process in tasks:
                    if own := kind.held(thread, process):
                        held[own] += cpu_ns(thread.thread)
            tasks = [task for task in tasks if task[0].thread in kept]
        return {thread.thread for thread, _ in tasks}

    def narrowed(self, profile: Profile) -> Profile:
        """Recomputes the totals of a profile from which the other threads are already gone."""
        threads = {each.thread for each in profile.counts.threads}
        return _with_threads(profile, threads, self.kinds) if self.kinds else profile

    def require_all(self, *profiles: Profile) -> None:
        """Raises an error that says what there is, if a choice has fitted no thread in these stretches."""
        earlier: list[str] = []
        for name, choices in self.kinds.items():
            for typed in (typed for typed in choices if (name, typed) not in self._found):
                holder = " with ".join([" and ".join(filter(None, map(history_holder, profiles))), *earlier])
                held = heaviest(self._held[name], is_complete=len(self._held[name]) < _MOST_HELD)
                raise UsageError(f"no task has the {KINDS[name].word} {typed!r}; {holder} has {held}")
            earlier.append(choice_text(name, choices))


def choice_text(kind_name: str, choices: Sequence[str]) -> str:
    return f"{KINDS[kind_name].word} {' or '.join(choices)}"


def _with_threads(profile: Profile, kept: set[int], kinds: Mapping[str, Sequence[str]]) -> Profile:
    counts, earlier = profile.counts, profile.selection or Selection()
    words = starmap(choice_text, kinds.items())
    cut = _counts_of(counts, [each for each in counts.threads if each.thread in kept])
    return replace(
        profile,
        counts=cut,
        timeline=recounted(profile.timeline, cut) if cut.cpu_steps or earlier.history else [],
        # The shares that a filter of code has kept were of the whole target.
        selection=earlier._replace(tasks=(*earlier.tasks, *words), kept_shares={}),
        bins=[bin_ for bin_ in profile.bins if bin_.thread in kept],
    )


def _nothing_left(
    profile: Profile, kind: _Kind, typed: str, tasks: Iterable[tuple[ThreadUsage, Process]]
) -> str:
    held = Counter[str]()
    for thread, process in tasks:
        if name := kind.held(thread, process):
            held[name] += thread.usage[CPU_NS]
    threads, hint = profile.counts.threads, ""
    if kind.word == "name" and any(matches(each.comm, typed) for each in threads):
        hint = "; a thread goes by its last name, so cut the capture with --time before the change"
    elif kind.word in ("PID", "TID") and any(each.is_merged for each in threads):
        hint = "; small threads that had ended are merged, and have lost their ids"
    return f"no task has the {kind.word} {typed!r}; {holder_of(profile)} has {heaviest(held)}{hint}"


def _counts_of(counts: Counts, threads: list[ThreadUsage]) -> Counts:
    schema = counts.schema
    if not schema.by.task_key and schema.by.scope != "socket":
        raise UsageError(f"rows by {schema.by} do not tell tasks apart; add --by thread to filter by task")
    cpus, cpu_steps = {}, {}
    for place, own in grouped(threads, lambda each: each.place).items():
        usage = schema.layout.seen_at(None, sum_usage(schema.empty, (each.usage for each in own)))
        cpus[place] = CpuTotals(usage, schema.empty, schema.empty)
        if counts.cpu_steps:
            rows = rows_of(summed((each.steps for each in own), len(schema.empty)), len(schema.empty))
            seen = ((row[0], schema.layout.seen_at(None, row[1:])) for row in rows)
            cpu_steps[place] = b"".join(one_row(step, used + 2 * schema.empty) for step, used in seen)
    processes = {each.process: counts.processes[each.process] for each in threads}
    schema = replace(schema, whole_machine=False)
    return replace(
        counts, schema=schema, threads=threads, processes=processes, cpus=cpus, cpu_steps=cpu_steps
    )
