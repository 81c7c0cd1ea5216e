"""Hands each of the exporter's intervals to the metrics and to the recorder."""

import gc
import time
from typing import TYPE_CHECKING

from ebpmu.agent.measurement import Measurement
from ebpmu.counting.loop import DrainLoop
from ebpmu.exporters.prometheus.store import MetricStore
from ebpmu.host.malloc import release_free_memory

if TYPE_CHECKING:
    from ebpmu.agent.recorder.recorder import Recorder

_TIDYING_SECONDS, _TIDYING_INTERVALS = 10, 12


def drain_until_stopped(
    loop: DrainLoop, measurement: Measurement, store: MetricStore | None, recorder: "Recorder | None"
) -> None:
    if store and recorder:
        store.history = lambda: recorder.progress._asdict()
    gc.freeze()  # no collection has to go through the imported modules again
    tidied = time.monotonic()
    for number, _ in enumerate(loop):
        began = time.thread_time()
        part = measurement.take()
        if store:
            store.add(measurement.exported(part.counts), time.thread_time() - began)
        if recorder:
            recorder.add(part)
        del part  # it would stay until the next one is there too
        if number % _TIDYING_INTERVALS == 0 and time.monotonic() > tidied + _TIDYING_SECONDS:
            tidied = time.monotonic()
            release_free_memory()
