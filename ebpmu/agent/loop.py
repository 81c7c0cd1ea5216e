"""Hands each of the exporter's intervals to the metrics and to the recorder."""

import gc
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from ebpmu.agent.measurement import Measurement
from ebpmu.exporters.prometheus.store import MetricStore
from ebpmu.host.malloc import release_free_memory
from ebpmu.results.counts import Counts

if TYPE_CHECKING:
    from ebpmu.agent.recorder.recorder import Recorder

_TIDYING_SECONDS, _TIDYING_INTERVALS = 10, 12


def drain_until_stopped(
    ticks: Iterable[object],
    measurement: Measurement,
    account: Callable[[Counts], Counts],
    store: MetricStore | None,
    recorder: "Recorder | None",
) -> None:
    """`ticks` and `account` come from a `Schedule`."""
    if store and recorder:
        store.history = lambda: recorder.progress._asdict()
    gc.freeze()  # no collection has to go through the imported modules again
    tidied = time.monotonic()
    for number, _ in enumerate(ticks):
        began = time.thread_time()
        part = measurement.take()
        part = replace(part, counts=account(part.counts))
        if store:
            store.add(measurement.exported(part.counts), time.thread_time() - began)
        if recorder:
            recorder.add(part)
        del part  # it would stay until the next one is there too
        if number % _TIDYING_INTERVALS == 0 and time.monotonic() > tidied + _TIDYING_SECONDS:
            tidied = time.monotonic()
            release_free_memory()
