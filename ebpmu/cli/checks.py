"""Runs the checks of `doctor`. Each does the real thing rather than reading a version."""

import mmap
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from enum import StrEnum
from typing import NamedTuple

from ebpmu.bpf.load_request import LoaderMissingError
from ebpmu.counting.plan import CountingOptions, make_plan
from ebpmu.counting.region import measure
from ebpmu.counting.session import Session
from ebpmu.errors import Error, UsageError
from ebpmu.events.tracepoints import NO_TRACEFS
from ebpmu.features.overhead.switch_cost import MANY_ROUNDS, Estimate, measure_switch_cost
from ebpmu.features.unprivileged.events import may_count_kernel_mode
from ebpmu.features.waits.io_delay import NO_IO_DELAY
from ebpmu.host import cgroups, privileges, processes
from ebpmu.host.libdw import has_libdw
from ebpmu.host.machine import Machine
from ebpmu.host.packages import LIBDW, install_hint
from ebpmu.host.ptrace_access import ptrace_obstacle
from ebpmu.model.counts import unavailable_lines
from ebpmu.model.target import Target
from ebpmu.perf.probing import open_catalog, why_uncountable

_WATCHDOG = "it holds one counter; if events are being estimated, run `sysctl kernel.nmi_watchdog=0`"
_KTHREADD = 2
_PAGES = 10_000
_TURNS = 10
_COLD_BYTES = 64 << 20
# The interpreter and the drain touch a few pages of their own.
_ALLOWED_EXTRA_FAULTS = _PAGES // 50
# That is about what a whole switch takes without us.
_LARGE_SWITCH_NS = 2_000
_BUSY_SWITCHES = 20_000


class Status(StrEnum):
    OK = "ok"
    WARN = "warn"
    FAIL = "fail"
    SKIP = "skip"


class Check(NamedTuple):
    name: str
    status: Status
    detail: str
    remedy: str | None = None


def _trouble(name: str, status: Status, message: str) -> Check:
    """Turns an error into a check. Our messages give the cause, a semicolon, and what to do."""
    cause, _, remedy = message.partition("; ")
    return Check(name, status, cause, remedy or "report this, with the output of `ebpmu doctor --json`")


def _check(name: str, problem: str | None, severity: Status, good: str) -> Check:
    return _trouble(name, severity, problem) if problem else Check(name, Status.OK, good)


def run_checks(machine: Machine, events: list[str] | None = None) -> Iterator[Check]:
    obstacle = privileges.known_obstacle()
    yield _check("privileges", obstacle, Status.FAIL, "CAP_BPF and CAP_PERFMON")
    yield _pid_namespace()
    with open_catalog() as catalog:
        yield _event("perf events", "page-faults", Status.FAIL)
        pmu = _event("PMU", "instructions", Status.WARN)
        yield pmu
        if pmu.status == Status.OK:
            yield _count_llc_events()
            origins = f"from {', '.join(catalog.vendor.sources.origins)}"
            yield _check("vendor names", catalog.vendor.sources.why_incomplete, Status.WARN, origins)
        count = len(catalog.tracepoints.names)
        yield _check("tracepoints", None if count else NO_TRACEFS, Status.WARN, f"{count:,} can be counted")
    if pmu.status == Status.OK:
        problem = _WATCHDOG if machine.sysctl("kernel.nmi_watchdog") else None
        yield _check("NMI watchdog", problem, Status.WARN, "off")
    tree = cgroups.find_tree()
    yield _check("cgroup v2", None if tree else cgroups.NO_CGROUP_V2, Status.WARN, tree.point if tree else "")
    io_problem = NO_IO_DELAY if machine.sysctl("kernel.task_delayacct") == 0 else None
    yield _check("I/O delay", io_problem, Status.WARN, "accounted, for top --waits")
    no_libdw = f"whole stacks, source lines and inlined calls need it; {install_hint(LIBDW)}"
    has_uses = "installed, for whole stacks, source lines and inlined calls"
    yield _check("libdw", None if has_libdw() else no_libdw, Status.WARN, has_uses)
    if obstacle:
        yield Check("workload", Status.SKIP, "needs the privileges above")
        return
    yield _function_names()
    # Only the loader that `auto` picks has to work.
    libbpf = _count_workload("libbpf", pmu.status == Status.OK)
    yield libbpf
    bcc = _count_workload("bcc", pmu.status == Status.OK)
    severity = Status.FAIL if libbpf.status == Status.WARN else Status.WARN
    yield bcc if bcc.status == Status.OK else bcc._replace(status=severity)
    if Status.OK in (libbpf.status, bcc.status):
        yield _switch_cost(events)


def check_without_root() -> Check:
    """Tells what a user to whom BPF is refused can still measure."""
    name = "without root"
    try:
        modes = "in user and kernel mode" if may_count_kernel_mode() else "in user mode"
    except Error as error:
        return _trouble(name, Status.WARN, str(error))
    return Check(name, Status.OK, f"`stat` and `trace` can measure your own COMMAND, {modes}")


def _switch_cost(events: list[str] | None) -> Check:
    name = "switch cost"
    try:
        cost = measure_switch_cost(make_plan(events, Target(), CountingOptions()), MANY_ROUNDS)
    except UsageError:
        raise
    except Error as error:
        return _trouble(name, Status.WARN, str(error))
    found = (
        f"{_cost_text(cost.with_read)} with a read of the counters, {_cost_text(cost.without_read)} without, "
        f"at 95% confidence, for {', '.join(cost.events)}"
    )
    if cost.with_read.low_ns <= _LARGE_SWITCH_NS:
        return Check(name, Status.OK, found)
    share = cost.with_read.ns * _BUSY_SWITCHES / 1e9
    remedy = (
        f"at {_BUSY_SWITCHES:,} switches a second that is {share:.0%} of a CPU; "
        "count fewer events, use --by container, or give `export` a --max-overhead"
    )
    return Check(name, Status.WARN, found, remedy)


def _cost_text(cost: Estimate) -> str:
    if cost.low_ns <= 0:
        return f"at most {max(cost.high_ns, 1):,.0f} ns"
    return f"{cost.ns:,.0f} ns ({cost.low_ns:,.0f} to {cost.high_ns:,.0f})"


def _pid_namespace() -> Check:
    try:
        namespace = processes.own_pid_namespace()
    except Error as error:
        return _trouble("PID namespace", Status.FAIL, str(error))
    which = "a private one: tasks outside it have no id" if namespace else "the host's"
    return Check("PID namespace", Status.OK, which)


def _function_names() -> Check:
    """Tries a kernel thread, which is as foreign to us as a host's process is to a pod."""
    name = "function names"
    if processes.status_field(_KTHREADD, "PPid") != ["0"] or processes.status_field(_KTHREADD, "VmSize"):
        return Check(name, Status.SKIP, "/proc does not show the host's processes")
    obstacle = ptrace_obstacle(_KTHREADD)
    problem = obstacle and f"a trace has none for some processes, because {obstacle}"
    return _check(name, problem, Status.WARN, "the mappings of other processes can be read")


def _event(name: str, event_name: str, severity: Status) -> Check:
    with open_catalog() as catalog:
        (event,) = catalog.resolve(event_name)
    try:
        problem = why_uncountable(event)
    except Error as error:
        problem = str(error)
    return _check(name, problem, severity, f"{event.info().counted_as} can be opened")


def _count_llc_events() -> Check:
    """Tries the hardware events, which a virtual PMU may open and then not count."""
    name = "LLC events"
    try:
        with measure("LLC_REFERENCES:u,LLC_MISSES:u") as region:
            (b"x" * _COLD_BYTES).find(b"y")
    except Error as error:
        return _trouble(name, Status.WARN, str(error))
    if unavailable := unavailable_lines(region.events):
        return _trouble(name, Status.WARN, unavailable[0])
    references, misses = region.counts.values()
    if references is None or misses is None:
        return _trouble(name, Status.WARN, "they got no counter; stop other profilers")
    codes = " and ".join(event.counted_as for event in region.events)
    found = f"{codes} counted {references:,} references and {misses:,} misses for {_COLD_BYTES >> 20} MiB"
    if references and misses:
        return Check(name, Status.OK, found)
    return Check(name, Status.WARN, found, "the hypervisor filters them; allow them there, or use bare metal")


def _count_workload(backend: str, has_pmu: bool) -> Check:
    events = ["page-faults", *(["cycles", "instructions"] if has_pmu else [])]
    try:
        with Session(events, tid=threading.get_native_id(), backend=backend) as session:
            for _ in range(2):  # the first round warms the interpreter up
                _touch_fresh_pages()
                interval = session.read()
    except LoaderMissingError as error:
        return _trouble(backend, Status.WARN, str(error))
    except Error as error:
        return _trouble(backend, Status.FAIL, str(error))
    counts = interval.totals
    found = f"counted {counts['page-faults']} page faults for {_PAGES} fresh pages"
    if not _PAGES <= (counts["page-faults"] or 0) <= _PAGES + _ALLOWED_EXTRA_FAULTS:
        return _trouble(backend, Status.FAIL, found)
    if interval.warnings:
        return _trouble(backend, Status.FAIL, interval.warnings[0])
    return Check(backend, Status.OK, found)


def _touch_fresh_pages() -> None:
    pages = _PAGES // _TURNS
    for _ in range(_TURNS):
        with mmap.mmap(-1, pages * mmap.PAGESIZE, mmap.MAP_PRIVATE) as memory:
            with suppress(OSError):  # a kernel without huge pages
                memory.madvise(mmap.MADV_NOHUGEPAGE)
            memory[:: mmap.PAGESIZE] = bytes(pages)
        time.sleep(0.001)  # so that the count has to survive context switches
