"""Traces one row of the live view, in a thread of its own so that counting and the keys go on."""

import glob
import threading
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ebpmu.counting.loop import DrainLoop
from ebpmu.counting.plan import CountingOptions, make_plan
from ebpmu.errors import Error, UsageError, as_our_errors
from ebpmu.events.event import Event
from ebpmu.host.containers.targets import target_folders
from ebpmu.host.machine import format_cpu_list
from ebpmu.host.targets import require_alive
from ebpmu.model.grouping import SCOPES, TopologyScope
from ebpmu.model.target import Target
from ebpmu.results.columns import row_name
from ebpmu.results.profile_sum import ProfileSum
from ebpmu.results.row import RowData
from ebpmu.sampling.config import Request
from ebpmu.sampling.cpu_samples import cpu_samples, trace_plan
from ebpmu.sampling.tracer import DRAIN_SECONDS, Tracer
from ebpmu.ui.saving import save_profile
from ebpmu.ui.state import TRACE_SECONDS, TraceStatus

_UPDATE_SECONDS = 0.5
_OUR_FAULT = "this is a bug in ebpmu; please report it with the output of `ebpmu doctor --json`"


def target_of(row: RowData, places: Iterable[TopologyScope], whole: Target) -> tuple[str, Target]:
    """Narrows the view's own target to a row. Returns the row in words, and the new target."""
    words, target = _owner_of(row, whole)
    level = next((level for level in SCOPES if getattr(row, level) is not None), None)
    if not level:
        return words, target
    cpus = frozenset(place.cpu or 0 for place in places if getattr(place, level) == getattr(row, level))
    return ", ".join(filter(None, (words, f"CPU {format_cpu_list(cpus)}"))), replace(target, cpus=cpus)


def _owner_of(row: RowData, whole: Target) -> tuple[str, Target]:
    name, alone = row_name(row), replace(whole, pids=frozenset(), tids=frozenset(), inherit=False)
    if row.overflow or (row.container or "").startswith("["):
        raise UsageError(f"{name} is no target; press g and choose a process")
    if row.exited:
        raise UsageError(f"{name} has exited; press g to group by comm, which takes in new processes")
    if row.tid is not None:
        return f"thread {name} ({row.tid})", replace(alone, tids=frozenset([row.tid]))
    if row.pid is not None:
        return f"{name} ({row.pid})", replace(alone, pids=frozenset([row.pid]))
    if row.process is not None:
        raise UsageError(f"{name} is outside this PID namespace")
    if row.comm is not None:
        return f"tasks named {name}", replace(whole, comm=glob.escape(name))
    if row.container is not None:
        return f"container {name}", replace(whole, cgroups=target_folders(None, None, name))
    if row.cgroup:
        return f"cgroup {name} and below", replace(whole, cgroups=target_folders(name, None, None))
    return "", whole


def _open_tracer(event: Event | str | None, label: str, target: Target, options: CountingOptions) -> Tracer:
    require_alive(target)
    request = Request(stacks=True)
    if isinstance(event, Event):
        # It is resolved already, since a column's name may be only its `name=` term.
        events = [replace(event, group=None)]
        plan = make_plan(None, target, options, lambda _: (events, None))
    else:
        plan = trace_plan(event, request, target, options)
    return Tracer(plan, label, [cpu_samples(request)])


def _problem_of(error: Exception) -> str:
    return str(error) if isinstance(error, Error) else f"{_OUR_FAULT}: {error!r}"


class RowTrace:
    """Replaces `findings` twice a second. It ends by itself, since the view may be left open for days."""

    def __init__(
        self,
        row: RowData,
        places: Sequence[TopologyScope],
        event: Event | str | None,
        whole: Target,
        options: CountingOptions,
    ) -> None:
        self.findings = TraceStatus(row_name(row))
        self._row, self._event, self._options = row, event, options
        self._stopped, self._sampling_ended = threading.Event(), threading.Event()
        self._saver: threading.Thread | None = None
        self._is_saved = False
        self._thread = threading.Thread(target=self._run, args=(places, whole), daemon=True)
        self._thread.start()

    def save(self) -> None:
        """Ends the trace, if it still runs, and saves it once."""
        if not self._is_saved and not (self._saver and self._saver.is_alive()):
            self._saver = threading.Thread(target=self._save, daemon=True)
            self._saver.start()

    def _save(self) -> None:
        self._thread.join()
        if not (profile := self.findings.profile) or self.findings.problem:
            return
        try:
            with as_our_errors():
                self._is_saved, outcome = True, save_profile(profile)
        except Exception as error:
            outcome = _problem_of(error)
        self.findings = self.findings._replace(saving=outcome)

    def close(self) -> None:
        """Ends the sampling. Unless it is saving, it does not wait for the slow lookup of source lines."""
        if self._saver:
            self._saver.join()
        self._stopped.set()
        self._sampling_ended.wait()

    def _run(self, places: Sequence[TopologyScope], whole: Target) -> None:
        try:
            with as_our_errors():
                label, target = target_of(self._row, places, whole)
                self.findings = TraceStatus(label)
                with _open_tracer(self._event, label, target, self._options) as tracer:
                    self._follow(tracer, label)
        except Exception as error:
            # Nobody waits for this thread, so whatever escaped would leave the view at "Tracing" for good.
            self.findings = self.findings._replace(problem=_problem_of(error), is_running=False)
        finally:
            self._sampling_ended.set()

    def _follow(self, tracer: Tracer, label: str) -> None:
        total = ProfileSum(tracer.start())

        def end_reason() -> object:
            return self._stopped.is_set() or self._saver or tracer.collector.end_reason

        loop = DrainLoop(_UPDATE_SECONDS, TRACE_SECONDS, tracer.collect, end_reason, [tracer], DRAIN_SECONDS)
        while loop.wait():
            total.add(tracer.take_part())
            # Unless marked complete, it would be taken for the capture of a run that was killed.
            self.findings = TraceStatus(label, replace(total.whole(), is_complete=True))
        if self._stopped.is_set():
            return
        tracer.stop()
        total.add(tracer.take_part())
        self._sampling_ended.set()
        self.findings = TraceStatus(label, tracer.finished(total.whole()), is_running=False)
