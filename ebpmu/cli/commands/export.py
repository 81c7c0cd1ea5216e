"""Serves counts to Prometheus at /metrics, by container unless told otherwise, and its health at /healthz."""

import argparse
import gc
import time
from contextlib import ExitStack

from ebpmu.agent.collect import distinct_groups, export_plan
from ebpmu.agent.endpoints import Endpoints
from ebpmu.agent.server import LOOPBACK, Address, Server, tls_context
from ebpmu.cli.options import EVENT_SYNTAX, add_event_argument, add_kernel_arguments, duration, whole_number
from ebpmu.cli.output import tell
from ebpmu.cli.signals import signals
from ebpmu.counting.collector import Collector
from ebpmu.counting.loop import DrainLoop
from ebpmu.counting.plan import CountingOptions
from ebpmu.errors import UsageError
from ebpmu.exporters.prometheus.store import Limits, MetricStore
from ebpmu.features.sockets.option import add_sockets_argument
from ebpmu.host.containers.kubelet_logs import log_folder
from ebpmu.host.malloc import release_free_memory
from ebpmu.model.counts import unavailable_lines
from ebpmu.model.grouping import Grouping

EXAMPLES = """examples:
  ebpmu export                                    by container, on 127.0.0.1:9788
  ebpmu export --listen :9788 --by container,socket
  ebpmu export --waits                            also who keeps whom from a CPU
  ebpmu export -e page-faults --by cgroup --by cpu"""

_LONGEST_INTERVAL_SECONDS = 60
_TIDYING_SECONDS = 15


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    help_ = "without HOST, every address; port 0 picks a free one (default: %(default)s)"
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
    help_ = "between two reads of the kernel's counts (default: 1)"
    add("-i", "--interval", type=duration("s"), default=1.0, metavar="SECONDS", help=help_)
    tls = parser.add_argument_group("TLS, from PEM files").add_argument
    tls("--tls-cert", metavar="FILE", help="serve HTTPS with this certificate")
    tls("--tls-key", metavar="FILE", help="its key")
    tls("--tls-client-ca", metavar="FILE", help="admit only clients with a certificate from this CA")
    add_kernel_arguments(parser)


def run(options: argparse.Namespace) -> int:
    groups = distinct_groups([Grouping.parse(text) for text in options.by or ["container"]])
    if options.interval > _LONGEST_INTERVAL_SECONDS:
        raise UsageError(
            f"-i is at most {_LONGEST_INTERVAL_SECONDS} seconds, since scrapes see only what has been read"
        )
    address = Address.parse(options.listen)
    tls = tls_context(options.tls_cert, options.tls_key, options.tls_client_ca)

    with ExitStack() as resources:
        listener = Server(address, tls, resources)
        counting = CountingOptions(
            waits=options.waits, io_waits=False, max_threads=options.max_threads, backend=options.backend
        )
        plan = export_plan(options.events, groups, counting, options.sockets)
        collector = resources.enter_context(Collector(plan))
        names = collector.programs.cgroups, collector.programs.containers
        limits = Limits(options.interval, options.expire, options.max_series)
        store = MetricStore(collector.read(), options.events, groups, *names, limits)
        listener.start(Endpoints(store).serve)
        signals.protect_result()
        _announce(collector, groups, listener)
        _drain_until_stopped(collector, store, options.interval)
    return 0


def _drain_until_stopped(collector: Collector, store: MetricStore, interval_seconds: float) -> None:
    gc.freeze()  # no collection has to go through the imported modules again
    loop, tidied = DrainLoop(interval_seconds, watchers=[signals]), time.monotonic()
    while loop.wait():
        began = time.thread_time()
        store.add(collector.read(), time.thread_time() - began)
        if time.monotonic() > tidied + _TIDYING_SECONDS:
            tidied = time.monotonic()
            release_free_memory()


def _announce(collector: Collector, groups: list[Grouping], listener: Server) -> None:
    for line in (*collector.notes, *unavailable_lines(collector.schema.all_events)):
        tell(line)
    if any(by.task_key == "container" for by in groups) and not collector.programs.containers.has_source:
        tell(f"containers go by their short ids, since the kubelet's {log_folder()} cannot be read")
    tell(f"measuring the whole machine; serving {listener.url}/metrics")
