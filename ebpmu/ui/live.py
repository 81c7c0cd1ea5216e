"""Joins the view, the keys and the terminal."""

import os
import signal
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol, Self

from ebpmu.counting.plan import CountingOptions, Plan
from ebpmu.events.event import Event
from ebpmu.results.columns import Quantity
from ebpmu.results.counts import Counts
from ebpmu.results.row import RowData
from ebpmu.ui.drawing import screen_lines
from ebpmu.ui.keys import decode_keys, press
from ebpmu.ui.state import Mode, TraceStatus, View
from ebpmu.ui.terminal import Terminal

SCREEN_SIGNALS = (signal.SIGWINCH, signal.SIGTSTP, signal.SIGCONT)


class Trace(Protocol):
    """Finds the hot functions of a row."""

    findings: TraceStatus

    def save(self) -> None: ...

    def close(self) -> None: ...


def row_tracer(view: View, plan: Plan, command_pid: Callable[[], int | None]) -> Callable[[RowData], Trace]:
    """Returns what begins the trace of a live row. `command_pid` gives the id of a started COMMAND."""
    events = {event.name: event for event in plan.events}

    def begin(row: RowData) -> Trace:
        from ebpmu.ui.row_trace import RowTrace

        assert view.counts
        event: Event | str | None = events[view.sort.event.name] if view.sort.event else None
        if view.topdown and not (event and view.sort.kind == Quantity.COUNT):
            event = view.topdown.events_to_sample(row)
        whole = plan.target
        if whole.spawner and (pid := command_pid()):
            # A trace that begins after the COMMAND has started must name it.
            whole = replace(whole, spawner=None, pids=frozenset([pid]))
        options = CountingOptions(max_threads=plan.max_threads, backend=plan.backend)
        return RowTrace(row, list(view.counts.cpus), event, whole, options)

    return begin


class LiveScreen:
    """Shows the view on the terminal while it is entered, and reads the keys as a watcher of the loop.

    `signals` returns those that have woken the loop.
    """

    def __init__(
        self,
        view: View,
        begin_trace: Callable[[RowData], Trace],
        write: Callable[[bytes], None],
        signals: Callable[[], set[int]],
    ) -> None:
        self._view, self._begin_trace = view, begin_trace
        self._trace: Trace | None = None
        self._terminal = Terminal(write)
        self._signals = signals
        self.saved: list[str] = []
        """These lines tell of the traces that were to be saved. They are printed when the view has closed."""
        self.closed_by_user = False
        """It is true once a key has closed the view, or the terminal has gone away."""

    @property
    def descriptors(self) -> list[int]:
        return [] if self._terminal.keyboard is None else [self._terminal.keyboard]

    @property
    def size(self) -> tuple[int, int]:
        return self._terminal.size

    def show(self, interval: Counts) -> None:
        self._view.add(interval)
        self.draw()

    def on_wake(self, is_readable: bool) -> bool:
        signals = self._signals()
        if is_readable:
            self._read_keys()
        if signal.SIGTSTP in signals:
            self._terminal.suspend()
        elif signal.SIGCONT in signals:
            self._terminal.take_over()
        if is_readable or signals or (self._trace and self._trace.findings is not self._view.findings):
            self.draw()
        return not self.closed_by_user

    def _read_keys(self) -> None:
        try:
            typed = os.read(self.descriptors[0], 4096)
        except OSError:
            typed = b""
        self.closed_by_user |= not typed
        for key in decode_keys(typed):
            if not press(self._view, key):
                self.closed_by_user = True
                break
            # A key that is held down should not begin a trace for each repeat, but `s` needs its trace.
            if self._view.wants_saving:
                self._steer_trace()
        self._steer_trace()

    def _steer_trace(self) -> None:
        view = self._view
        row, view.to_trace = view.to_trace, None
        if row or view.mode != Mode.TRACE:
            self._end_trace()
        if row and view.mode == Mode.TRACE and view.counts:
            self._trace = self._begin_trace(row)
        if view.wants_saving and self._trace:
            self._trace.save()
        view.wants_saving = False

    def _end_trace(self) -> None:
        if self._trace:
            self._trace.close()
            self.saved += filter(None, [self._trace.findings.saving])
            self._trace = None

    def draw(self) -> None:
        if self._trace:
            self._view.findings = self._trace.findings
        width, height = self._terminal.size
        try:
            self._terminal.draw(screen_lines(self._view, width, height), width)
        except OSError:
            self.closed_by_user = True

    def __enter__(self) -> Self:
        self._terminal.take_over()
        self.draw()
        return self

    def __exit__(self, *_: object) -> None:
        self._terminal.give_back()
        self._end_trace()
