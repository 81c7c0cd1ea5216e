"""Prints the table of docs/performance.md. Arguments choose parts, with their options after colons."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator

from benchmarks import (
    estimate,
    export,
    forks,
    frames,
    gate,
    guest,
    history,
    history_reading,
    neighbours,
    reports,
    start,
    streams,
    switches,
    tracing,
    waits,
    watching,
)
from benchmarks.harness import Fact, Figure, compiled
from benchmarks.off_cpu import figures as off_cpu_figures
from benchmarks.stacks import table as stacks

_PARTS: dict[str, Callable[..., Iterator[Figure | Fact]]] = {
    "switches": switches.figures,
    "reads": switches.read_figures,
    "faults": switches.fault_figures,
    "guest": guest.figures,
    "waits": waits.figures,
    "frames": frames.figures,
    "active": frames.active_figures,
    "growth": frames.growth_figures,
    "forks": forks.figures,
    "trace-forks": forks.trace_figures,
    "start": start.figures,
    "trace": tracing.figures,
    "long-trace": tracing.long_figures,
    "stacks": stacks.figures,
    "stacks-build": stacks.build_figures,
    "off-cpu": off_cpu_figures,
    "reports": reports.figures,
    "stream": streams.figures,
    "watch": watching.figures,
    "export": export.figures,
    "history": history.figures,
    "history-soak": history.soak_figures,
    "history-reading": history_reading.figures,
    "export-waits": export.waits_figures,
    "neighbours": neighbours.figures,
    "estimate": estimate.figures,
    "gate": gate.figures,
}

parts = [part.split(":") for part in sys.argv[1:] or _PARTS]
if unknown := [name for name, *_ in parts if name not in _PARTS]:
    sys.exit(f"there is no benchmark {unknown[0]!r}; choose from {', '.join(_PARTS)}")
with tempfile.TemporaryDirectory() as folder:
    workload = compiled("workload.c", folder)
    print(f"Linux {os.uname().release}, {os.uname().machine}, {os.cpu_count()} CPUs.")
    print("Each figure is a median, with its 95% confidence interval in brackets.\n")
    print("| Work | ebpmu | Beside | Ratio | Target |\n|---|---|---|---|---|")
    for name, *options in parts:
        for figure in _PARTS[name](workload, *options):
            print(figure.line(), flush=True)
