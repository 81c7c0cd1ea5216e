"""Makes the one plan of counting that serves all of an exporter's groups."""

from collections.abc import Sequence

from ebpmu.counting.plan import CountingOptions, EventNames, Plan, make_plan
from ebpmu.errors import UsageError
from ebpmu.events.catalog import HARDWARE_DEFAULTS, SOFTWARE_DEFAULTS
from ebpmu.events.event import Event
from ebpmu.events.pmus import Pmus
from ebpmu.exporters.prometheus.labels import metric_name
from ebpmu.host.machine import Machine
from ebpmu.model.grouping import CGROUP_KEYS, SCOPES, Grouping
from ebpmu.model.target import Target
from ebpmu.perf.probing import resolve_events


def export_plan(
    names: list[str] | None,
    groups: Sequence[Grouping],
    options: CountingOptions,
    sockets: bool = False,
    target: Target | None = None,
    keeps_threads: bool = False,
) -> Plan:
    """Returns the cheapest plan for all the groups. `sockets` adds this machine's bandwidth and energy.

    A history can be shown by any group, and a sample belongs to a thread, so both need `keeps_threads`.
    """
    added: list[str] = []
    if sockets:
        from ebpmu.features.sockets.events import names_to_add

        added = names_to_add(Pmus(Machine()), names or ())

    def resolve(names: EventNames) -> tuple[list[Event], str | None]:
        events, note = resolve_events(names)
        if tool := next((event.name for event in events if event.resolved.kind == "tool"), None):
            raise UsageError(
                f"{tool} belongs to a whole run and not to its rows, so use `stat`; task-clock is by row"
            )
        if note:
            # Without a PMU the hardware events stay in the list, so that an alert can find them unavailable.
            events, _ = resolve_events([HARDWARE_DEFAULTS, SOFTWARE_DEFAULTS])
        return events + (resolve_events(added)[0] if added else []), note

    task_keys = {"cgroup" if by.task_key in CGROUP_KEYS else by.task_key for by in groups if by.task_key}
    by = _covering(groups, options.waits)
    options = options._replace(
        by=str(by), regroup=len(task_keys) > 1, names_tasks=not task_keys <= {"cgroup"}
    )
    if keeps_threads:
        options = options._replace(by=str(by._replace(task_key="process")), regroup=True, names_tasks=True)
    return make_plan(names, target or Target(), options, resolve)


def distinct_groups(groups: Sequence[Grouping]) -> list[Grouping]:
    by_name: dict[str, Grouping] = {}
    for by in groups:
        if (other := by_name.setdefault(metric_name(by), by)) != by:
            raise UsageError(
                f"--by {other} and --by {by} would count the same work twice in one metric; "
                "keep the finer one and sum in the query"
            )
    return list(by_name.values())


def _covering(groups: Sequence[Grouping], has_waits: bool) -> Grouping:
    """Picks the smallest scope that a group of tasks needs, or else the largest, for the most events."""
    levels = [None, *reversed(SCOPES)]

    def smallness(by: Grouping) -> int:
        return levels.index(by.scope)

    of_tasks = [by for by in groups if by.task_key]
    by = max(of_tasks, key=smallness) if of_tasks else min(groups, key=smallness)
    # A CPU has counts of its own, but its waits are those of its tasks.
    return by._replace(scope=max(groups, key=smallness).scope) if has_waits else by
