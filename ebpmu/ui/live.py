"""Joins the view, the keys and the terminal."""

import os
import signal
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Self

from ebpmu.counting.plan import CountingOptions, Plan
from ebpmu.events.event import Event
from ebpmu.results.columns import Quantity
from ebpmu.results.counts import Counts
from ebpmu.ui.drawing import screen_lines
from ebpmu.ui.keys import decode_keys, press
from ebpmu.ui.state import Mode, View
from ebpmu.ui.terminal import Terminal

if TYPE_CHECKING:
    from ebpmu.ui.row_trace import RowTrace

SCREEN_SIGNALS = (signal.SIGWINCH, signal.SIGTSTP, signal.SIGCONT)


class LiveScreen:
    """Shows the view on the terminal while it is entered, and reads the keys as a watcher of the loop.

    `signals` returns those that have woken the loop, and `command_pid` the COMMAND's id once it has started.
    """

    def __init__(
        self,
        view: View,
        plan: Plan,
        write: Callable[[bytes], None],
        signals: Callable[[], set[int]],
        command_pid: Callable[[], int | None],
    ) -> None:
        self._view, self._plan, self._command_pid = view, plan, command_pid
        self._events = {event.name: event for event in plan.events}
        self._trace: RowTrace | None = None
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
        self._draw()

    def on_wake(self, is_readable: bool) -> bool:
        signals = self._signals()
        if is_readable:
            self._read_keys()
        if signal.SIGTSTP in signals:
            self._terminal.suspend()
        elif signal.SIGCONT in signals:
            self._terminal.take_over()
        if is_readable or signals or (self._trace and self._trace.findings is not self._view.findings):
            self._draw()
        return not self.closed_by_user

    def _read_keys(self) -> None:
        try:
            typed = os.read(self.descriptors[0], 4096)
        except OSError:
            typed = b""
        if not typed or not all(press(self._view, key) for key in decode_keys(typed)):
            self.closed_by_user = True
        self._steer_trace()

    def _steer_trace(self) -> None:
        view = self._view
        row, view.to_trace = view.to_trace, None
        if view.wants_saving and self._trace:
            self._trace.save()
        view.wants_saving = False
        if row or view.mode != Mode.TRACE:
            self._end_trace()
        if row and view.mode == Mode.TRACE and view.counts:
            from ebpmu.ui.row_trace import RowTrace

            event: Event | str | None = self._events[view.sort.event.name] if view.sort.event else None
            if view.topdown and not (event and view.sort.kind == Quantity.COUNT):
                event = view.topdown.events_to_sample(row)
            whole = self._plan.target
            if whole.spawner and (pid := self._command_pid()):
                # A trace that begins after the COMMAND has started must name it.
                whole = replace(whole, spawner=None, pids=frozenset([pid]))
            options = CountingOptions(max_threads=self._plan.max_threads, backend=self._plan.backend)
            self._trace = RowTrace(row, list(view.counts.cpus), event, whole, options)

    def _end_trace(self) -> None:
        if self._trace:
            self._trace.close()
            self.saved += filter(None, [self._trace.findings.saving])
            self._trace = None

    def _draw(self) -> None:
        if self._trace:
            self._view.findings = self._trace.findings
        width, height = self._terminal.size
        try:
            self._terminal.draw(screen_lines(self._view, width, height), width)
        except OSError:
            self.closed_by_user = True

    def __enter__(self) -> Self:
        self._terminal.take_over()
        self._draw()
        return self

    def __exit__(self, *_: object) -> None:
        self._terminal.give_back()
        self._end_trace()
