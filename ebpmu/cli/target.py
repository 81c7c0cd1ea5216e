"""Turns the options of a command that measures into its target and its collector."""

import argparse

from ebpmu.cli.options import command_of
from ebpmu.cli.output import tell
from ebpmu.cli.signals import signals
from ebpmu.counting.collector import Collector
from ebpmu.counting.plan import CountingOptions, make_plan
from ebpmu.errors import PrivilegeError, UsageError
from ebpmu.host.privileges import known_obstacle
from ebpmu.host.syscalls import filter_on
from ebpmu.host.targets import find_target
from ebpmu.model.grouping import CGROUP_KEYS, Grouping
from ebpmu.model.target import Target
from ebpmu.results.counts import Counts

_NEED_BPF = ("waits", "off_cpu", "processes", "branches", "stream", "topdown", "sockets", "no_inherit")


def _named_targets(options: argparse.Namespace) -> list[str]:
    named = {
        "PID": options.pid and ",".join(map(str, options.pid)),
        "TID": options.tid and ",".join(map(str, options.tid)),
        "name": options.comm,
        "user": options.user,
        "cgroup": options.cgroup,
        "pod": options.pod,
        "container": options.container,
    }
    return [f"{what} {value}" for what, value in named.items() if value is not None]


def counts_the_command(options: argparse.Namespace) -> bool:
    return bool(command_of(options)) and not (_named_targets(options) or options.cpu or options.all_cpus)


def goes_without_bpf(options: argparse.Namespace) -> bool:
    """Tells whether the target is the COMMAND, and BPF is refused. Raises if an option needs it."""
    if not (obstacle := counts_the_command(options) and (known_obstacle() or filter_on("bpf"))):
        return False
    flags = [f"--{name.replace('_', '-')}" for name in _NEED_BPF if getattr(options, name, None)]
    by = Grouping.parse(options.by or "process")
    flags += [f"--by {by}"] if by.scope or by.task_key in CGROUP_KEYS else []
    flags += [f"--backend {options.backend}"] if options.backend != "auto" else []
    if flags:
        raise PrivilegeError(f"{flags[0]} needs BPF, but {obstacle}")
    return True


def counted_command(options: argparse.Namespace) -> list[str]:
    """Returns the COMMAND if it is the target, and may be shown."""
    return command_of(options) if counts_the_command(options) and not options.no_command_lines else []


def describe_target(options: argparse.Namespace) -> str:
    if counts_the_command(options):
        return command_of(options)[0]
    parts = _named_targets(options) + ([f"CPU {','.join(options.cpu)}"] if options.cpu else [])
    return ", ".join(parts) or "the whole machine"


def announce(options: argparse.Namespace) -> None:
    """Says that measuring has begun. From now on a signal ends the run with its result."""
    signals.protect_result()
    open_ended = not (options.duration or command_of(options))
    tell(f"measuring {describe_target(options)}{'; Ctrl-C ends it' if open_ended else ''}")


def tell_if_none_matched(options: argparse.Namespace, runs: list[Counts]) -> None:
    if options.comm and not any(run.threads for run in runs):
        tell(f"no task named {options.comm!r} ran; match all of its first 15 bytes, as in 'py*'")


def target_of(options: argparse.Namespace) -> Target:
    """Returns the target that the options of `add_target_arguments` name."""
    children = counts_the_command(options)
    if options.all_cpus and (named := _named_targets(options)):
        raise UsageError(f"-a means the whole machine, which contradicts the target {named[0]}")
    if options.no_inherit and not (options.pid or options.tid or children):
        raise UsageError("--no-inherit applies to -p or a COMMAND")
    cgroups = options.cgroup, options.pod, options.container
    cpus, inherit = options.cpu and ",".join(options.cpu), not options.no_inherit
    return find_target(
        options.pid, options.tid, options.comm, options.user, *cgroups, cpus, inherit, children
    )


def counting_options(options: argparse.Namespace, by: str | None = None) -> CountingOptions:
    return CountingOptions(
        by, topdown=options.topdown, max_threads=options.max_threads, backend=options.backend
    )


def open_collector(
    options: argparse.Namespace, by: Grouping, *, may_merge_rows: bool, regroup: bool = False
) -> Collector:
    counting = counting_options(options, str(by))._replace(regroup=regroup, waits=options.waits)
    return Collector(make_plan(options.events, target_of(options), counting), may_merge_rows)
