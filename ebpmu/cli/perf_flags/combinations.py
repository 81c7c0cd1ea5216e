"""Rewrites the flags of perf's whose meaning depends on the other flags, or on the machine."""

import re

from ebpmu.errors import UsageError
from ebpmu.host.sample_rate import max_sample_rate

_PERFS_DEFAULTS = (
    "task-clock,context-switches,cpu-migrations,page-faults,cycles,instructions,branches,branch-misses"
)
# Each further -d adds a line.
_DETAILS = (
    "L1-dcache-loads,L1-dcache-load-misses,LLC-loads,LLC-load-misses",
    "L1-icache-loads,L1-icache-load-misses,dTLB-loads,dTLB-load-misses,iTLB-loads,iTLB-load-misses",
    "L1-dcache-prefetches,L1-dcache-prefetch-misses",
)
_WITHOUT_MODES = re.compile(r"(?i)(cs|.*(clock|time|switches|migrations))$")
_MODIFIERS = {"--all-user": "u", "--all-kernel": "k"}


def combined(flags: list[str], typed: list[str]) -> list[str]:
    """Takes our flags, each as --flag or --flag=value, and the names that were typed, in their order."""
    if "-G" in typed:
        flags = _in_one_cgroup(flags, typed)
    if level := flags.count("--detailed"):
        defaults = [] if _values(flags, "--event") else [_PERFS_DEFAULTS]
        flags = _without(flags, "--detailed") + [f"--event={each}" for each in (*defaults, *_DETAILS[:level])]
    for flag in filter(flags.__contains__, _MODIFIERS):
        flags = _with_modifier(_without(flags, flag), flag)
    if "--no-children" in flags:
        last = len(flags) - flags[::-1].index("--no-children")
        flags = _without(_without(flags[:last], "--children"), "--no-children") + flags[last:]
    if groups := _values(flags, "--by"):
        flags = [*_without(flags, "--by"), f"--by={','.join(groups)}"]
    if _values(flags, "--topdown"):
        flags = [each for each in flags if each != "--topdown"]
    return [
        _highest_frequency() if "".join(each.lower().split()) == "--frequency=max" else each for each in flags
    ]


def _values(flags: list[str], name: str) -> list[str]:
    return [each.partition("=")[2] for each in flags if each.startswith(f"{name}=")]


def _without(flags: list[str], name: str) -> list[str]:
    return [each for each in flags if each.partition("=")[0] != name]


def _in_one_cgroup(flags: list[str], typed: list[str]) -> list[str]:
    """perf's -G needs -a, and holds only for the events before it."""
    if {"-G", "--cgroup", "-e", "--event"}.intersection(typed[typed.index("-G") + 1 :]):
        raise UsageError(
            "perf's -G holds for the events before it, but here all events have one target; "
            "use --cgroup once, or --by cgroup"
        )
    return _without(flags, "--all-cpus")


def _with_modifier(flags: list[str], flag: str) -> list[str]:
    letter, names = _MODIFIERS[flag], ",".join(_values(flags, "--event")).replace(",", " ").split()
    if not names or not all(
        re.fullmatch(r"[\w.-]+", name) and not _WITHOUT_MODES.match(name) for name in names
    ):
        raise UsageError(
            f"for perf's {flag} use :{letter} after each event, as in -e cycles:{letter}; "
            "times, switches, migrations and tracepoints take none"
        )
    return [*_without(flags, "--event"), "--event=" + ",".join(f"{name}:{letter}" for name in names)]


def _highest_frequency() -> str:
    from ebpmu.sampling.config import HIGHEST_FREQUENCY

    return f"--frequency={min(max_sample_rate() or HIGHEST_FREQUENCY, HIGHEST_FREQUENCY)}"
