"""The exporter's estimate of what it adds to a switch, beside what a workload measures."""

import time
from collections.abc import Iterator
from contextlib import ExitStack

from benchmarks.harness import Figure
from benchmarks.node import Exporter, Node, running_exporter
from benchmarks.switches import BURSTS, SWITCHES_A_BURST, per_switch_ns

_ROUNDS, _INTERVAL_SECONDS = 21, 0.2
_CASES = {"with reads": ["--by", "process"], "without reads": [], "with waits": ["--waits"]}


def _estimate_so_far_ns(exporter: Exporter) -> float:
    time.sleep(2 * _INTERVAL_SECONDS)  # for a drain
    parts = (f'ebpmu_overhead_seconds_total{{part="{part}"}}' for part in ("counting", "waits"))
    return 1e9 * sum(map(exporter.value_of, parts))


def figures(workload: str) -> Iterator[Figure]:
    ping_pong = [workload, "pingpong"]
    with ExitStack() as resources:
        node = Node(resources)
        for case, flags in _CASES.items():
            estimated, measured = [], []
            for _ in range(_ROUNDS):
                bare_ns = per_switch_ns(ping_pong)
                with running_exporter(node, "-i", str(_INTERVAL_SECONDS), *flags) as exporter:
                    before_ns = _estimate_so_far_ns(exporter)
                    measured.append(per_switch_ns(ping_pong) - bare_ns)
                    estimated.append((_estimate_so_far_ns(exporter) - before_ns) / BURSTS / SWITCHES_A_BURST)
            yield Figure(f"The estimate for a switch {case}", estimated, "measured", measured, "ns")
