"""Gives the exporter intervals that have samples with whole stacks too."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace

from ebpmu.agent.profile_plan import ProfilePlan
from ebpmu.agent.profile_requests import ProfileRequests
from ebpmu.agent.recorder.retention import SHARES, Retention
from ebpmu.capture.history.files import LONGEST_CAPTURE_SECONDS
from ebpmu.counting.collector import Collector
from ebpmu.counting.loop import Watcher
from ebpmu.host.facts import machine_facts
from ebpmu.host.machine import Machine
from ebpmu.host.privileges import Capability, has
from ebpmu.model.counts import refusal_lines, unavailable_lines
from ebpmu.results.counts import Counts
from ebpmu.results.histogram import Histogram
from ebpmu.results.profile import Profile
from ebpmu.results.row import Layout
from ebpmu.sampling.continuous import ContinuousTracer

_MOST_CODE_BYTES = 32 << 10
_MOST_UNFINISHED = 2
_NO_PTRACE = (
    "without CAP_SYS_PTRACE the samples of other users' processes have no function names and no callers; "
    "grant it (in Kubernetes, add the `profile` component)"
)


def code_bytes_for(retention: Retention) -> int:
    """Returns how much machine code a capture gets. With its lines it takes about as much of the disk."""
    return min(_MOST_CODE_BYTES, retention.bytes // SHARES // 8)


class Profiling:
    """It is the `Measurement` of `--profile`."""

    def __init__(
        self, plan: ProfilePlan, label: str, interval_seconds: float, code_bytes: int, resources: ExitStack
    ) -> None:
        self.collector = resources.enter_context(Collector(plan.counting))
        self._tracer = ContinuousTracer(self.collector, plan.sampled, interval_seconds, code_bytes)
        self._label, self._machine = label, machine_facts(Machine())
        self._samples = Histogram()
        self._finisher = resources.enter_context(ThreadPoolExecutor(1))
        self._places = threading.Semaphore(_MOST_UNFINISHED)
        # A recorder renews the names sooner, as it closes a capture.
        self._renewal_seconds = LONGEST_CAPTURE_SECONDS + 2 * interval_seconds
        self._renewed = time.monotonic()
        schema = self.collector.schema
        exported = (each for each in schema.layout.counted if each.event.name not in plan.unexported)
        self._exported = replace(schema, layout=Layout([*exported, *schema.layout.socket_columns]))
        self.requests = resources.enter_context(
            closing(ProfileRequests(self.collector, self._tracer.sampling, self._drain))
        )
        self.watchers: Sequence[Watcher] = [self._tracer, self.requests]
        lacks = [*self._tracer.warnings, *([] if has(Capability.SYS_PTRACE) else [_NO_PTRACE])]
        self.notes: Sequence[str] = [*self.collector.notes, *refusal_lines(self._tracer.sampling), *lacks]
        # This drops what was counted while we prepared, so that counts and samples cover the same time.
        self.take()

    def _drain(self) -> None:
        samples = self._tracer.drain()
        self._samples.merge(samples.frames, samples.bins)
        self.requests.add(samples)

    def take(self) -> Profile:
        self._drain()
        counts, (frames, bins) = self.collector.take(), self._samples.take()
        notes = [*self._tracer.notes, *unavailable_lines(counts.schema.events)]
        if time.monotonic() > self._renewed + self._renewal_seconds:
            self._renewed = time.monotonic()
            self._tracer.renew().resources.close()
        return Profile(
            self._label, self._machine, counts, (), self._tracer.sampling, True, frames, bins, notes
        )

    def exported(self, counts: Counts) -> Counts:
        return replace(counts, schema=self._exported)

    def finish_samples(self, whole: Profile, save: Callable[[Profile], None]) -> None:
        """Looks up a capture's source lines and code in another thread.

        It waits only where captures close faster than they can be finished, since each holds symbol tables.
        """
        self._places.acquire()
        self._renewed, names = time.monotonic(), self._tracer.renew()
        names.notes.extend(unavailable_lines(self.collector.schema.events))
        job = self._finisher.submit(lambda: save(names.finish(whole)))
        job.add_done_callback(lambda _: self._places.release())
        job.add_done_callback(Future.result)  # this logs a failure, after which the capture keeps its parts

    def wait_for_samples(self) -> None:
        self._finisher.shutdown()
