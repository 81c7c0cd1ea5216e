"""Serves counts to Prometheus at /metrics, by container unless told otherwise, and its health at /healthz."""

import argparse
from contextlib import ExitStack, closing
from functools import partial

from ebpmu.agent.endpoints import PROFILE_PATH, Endpoints, ProfileEndpoint
from ebpmu.agent.loop import drain_until_stopped
from ebpmu.agent.measurement import Counting, Measurement
from ebpmu.agent.plan import distinct_groups, export_plan
from ebpmu.agent.schedule import schedule_for, switch_cost_for
from ebpmu.agent.server import LOOPBACK, Address, Server, tls_context
from ebpmu.cli.history_options import (
    add_history_arguments,
    add_profile_arguments,
    check_profile_options,
    retention_of,
)
from ebpmu.cli.options import (
    EVENT_SYNTAX,
    add_event_argument,
    add_target_arguments,
    duration,
    keyword,
    whole_number,
)
from ebpmu.cli.output import tell
from ebpmu.cli.run import Run
from ebpmu.cli.signals import signals
from ebpmu.cli.target import describe_target, target_of
from ebpmu.counting.plan import CountingOptions
from ebpmu.errors import UsageError
from ebpmu.exporters.prometheus.store import Limits, MetricStore
from ebpmu.features.overhead.option import add_max_overhead_argument, check_can_limit
from ebpmu.features.sockets.option import add_sockets_argument
from ebpmu.host.containers.kubelet_logs import log_folder
from ebpmu.model.counts import unavailable_lines
from ebpmu.model.grouping import Grouping

EXAMPLES = """examples:
  ebpmu export                                    by container, on 127.0.0.1:9788
  ebpmu export --listen :9788 --by container,socket
  ebpmu export --waits                            also who keeps whom from a CPU
  ebpmu export --record /var/lib/ebpmu            keep a history, for `top --replay`
  ebpmu export --profile                          serve stacks too, as pprof
  ebpmu export --max-overhead 1                   estimate, if exact counts cost over 1%
  ebpmu export -e page-faults --by cgroup --by cpu"""

_LONGEST_INTERVAL_SECONDS = 60
_RECORDED_INTERVAL_SECONDS = 5.0
# Looking for the end of a target as often as `stat` does would cost more than the drains.
_END_CHECK_SECONDS = 0.5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    help_ = "without HOST, every address; port 0 picks a free one; none serves nothing (default: %(default)s)"
    add("--listen", default=f"{LOOPBACK}:9788", metavar="HOST:PORT", help=help_)
    add_event_argument(parser, f"{EVENT_SYNTAX} (default: cycles, instructions, LLC)")
    add_sockets_argument(parser)
    add("--waits", action="store_true", help="add the time spent waiting for a CPU, and who held it")
    help_ = "container (default), cgroup, comm, process, thread; cpu, core, socket; or one of each"
    add("--by", action="append", metavar="GROUP", help=f"{help_}. Repeatable")
    help_ = "beyond it, new rows go to a remainder (default: %(default)s)"
    add("--max-series", type=whole_number(1), default=25_000, metavar="N", help=help_)
    help_ = "how long the series of what has ended stay; allow three scrapes (default: 300)"
    add("--expire", type=duration("s"), default=300.0, metavar="SECONDS", help=help_)
    help_ = "between two reads of the kernel's counts (default: 1, or 5 with --record)"
    add("-i", "--interval", type=duration("s"), metavar="SECONDS", help=help_)
    add_max_overhead_argument(parser)
    add_history_arguments(parser)
    add_profile_arguments(parser)
    tls = parser.add_argument_group("TLS, from PEM files").add_argument
    tls("--tls-cert", metavar="FILE", help="serve HTTPS with this certificate")
    tls("--tls-key", metavar="FILE", help="its key")
    tls("--tls-client-ca", metavar="FILE", help="admit only clients with a certificate from this CA")
    add_target_arguments(parser)


def run(options: argparse.Namespace) -> int:
    groups = distinct_groups([Grouping.parse(text) for text in options.by or ["container"]])
    is_recorded, retention = options.record is not None, retention_of(options)
    check_profile_options(options)
    interval = options.interval or (_RECORDED_INTERVAL_SECONDS if is_recorded else 1.0)
    if interval > _LONGEST_INTERVAL_SECONDS:
        raise UsageError(
            f"-i is at most {_LONGEST_INTERVAL_SECONDS} seconds, since scrapes see only what has been read"
        )
    address = None if keyword(options.listen) == "none" else Address.parse(options.listen)
    if not (address or is_recorded):
        raise UsageError("with --listen none nothing would be kept; add --record FOLDER")
    tls = tls_context(options.tls_cert, options.tls_key, options.tls_client_ca)

    with ExitStack() as resources:
        listener = Server(address, tls, resources) if address else None
        current = Run(options, {}, resources)
        counting = CountingOptions(
            waits=options.waits or is_recorded,
            io_waits=False,
            max_threads=options.max_threads,
            backend=options.backend,
        )
        is_profiled, target = options.profile is not None, target_of(options)
        plan = export_plan(
            options.events, groups, counting, options.sockets, target, is_recorded or is_profiled
        )
        if options.max_overhead:
            check_can_limit(plan, is_profiled)
        cost, notes = switch_cost_for(plan, options.max_overhead)
        # The last capture is closed while the measurement can still name its samples.
        of_measurement, recorder = resources.enter_context(ExitStack()), None
        if is_recorded:
            from ebpmu.agent.recorder.recorder import Recorder

            recorder = resources.enter_context(closing(Recorder(options.record, retention, interval, tell)))
        measurement: Measurement
        profile: ProfileEndpoint | None = None
        if is_profiled:
            from ebpmu.agent.pprof_endpoint import profile_answer
            from ebpmu.agent.profile_plan import profile_plan
            from ebpmu.agent.profiling import Profiling, code_bytes_for

            chosen = profile_plan(plan, None if options.profile is True else options.profile)
            room = code_bytes_for(retention) if recorder else 0
            measurement = sampling = Profiling(
                chosen, describe_target(options), interval, room, of_measurement
            )
            if recorder:
                recorder.finish_samples = sampling.finish_samples
                recorder.wait_for_samples = sampling.wait_for_samples
            if listener and not options.no_pprof:
                profile = partial(profile_answer, sampling.requests)
        else:
            measurement = Counting(plan, describe_target(options), is_recorded, of_measurement)
        collector, first, store = measurement.collector, measurement.take(), None
        schedule = schedule_for(collector, cost, options.max_overhead, tell, resources)
        if listener:
            names = collector.programs.cgroups, collector.programs.containers
            limits = Limits(interval, options.expire, options.max_series)
            store = MetricStore(measurement.exported(first.counts), options.events, groups, *names, limits)
            store.overhead = schedule.overhead
            listener.start(Endpoints(store, profile, schedule.freshen).serve)
        if recorder:
            recorder.add(first)
        signals.protect_result()
        for note in notes:
            tell(note)
        _announce(measurement, groups, listener, options)
        loop = current.loop(collector, interval, None, *measurement.watchers, *schedule.watchers)
        loop.end_check_seconds = min(interval, _END_CHECK_SECONDS)
        drain_until_stopped(schedule.ticks(loop, interval), measurement, schedule.account, store, recorder)
    return current.status


def _announce(
    measurement: Measurement, groups: list[Grouping], listener: Server | None, options: argparse.Namespace
) -> None:
    collector = measurement.collector
    for line in (*measurement.notes, *unavailable_lines(collector.schema.all_events)):
        tell(line)
    if any(by.task_key == "container" for by in groups) and not collector.programs.containers.has_source:
        tell(f"containers go by their short ids, since the kubelet's {log_folder()} cannot be read")
    recording = [] if options.record is None else [f"recording to {options.record}"]
    stacks = "" if options.profile is None or options.no_pprof else f"stacks at {PROFILE_PATH} beside "
    serving = [f"serving {stacks}{listener.url}/metrics"] if listener else []
    tell("; ".join([f"measuring {describe_target(options)}", *recording, *serving]))
