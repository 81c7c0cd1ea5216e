"""Ties a measurement's loop to its COMMAND, its target and the signals that end it."""

import argparse
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias

from ebpmu.cli.launcher import Launcher
from ebpmu.cli.options import command_of
from ebpmu.cli.output import tell
from ebpmu.cli.signals import Stop, signals
from ebpmu.counting.collector import Collector
from ebpmu.counting.loop import DrainLoop, Watcher
from ebpmu.host.interrupts import deferred_signals
from ebpmu.host.sudo import sudo_caller
from ebpmu.model.counts import ProcessFacts
from ebpmu.results.counts import Counts

if TYPE_CHECKING:
    from ebpmu.features.unprivileged.collector import InheritedCollector

AnyCollector: TypeAlias = "Collector | InheritedCollector"

_COMMAND_PATIENCE_SECONDS = 5
_COMMAND_POLL_SECONDS = 0.1


class Run:
    """Starts the COMMAND with the loop, and ends it when `resources` is closed."""

    descriptors = ()

    def __init__(
        self, options: argparse.Namespace, redirections: dict[int, int], resources: ExitStack
    ) -> None:
        self._launcher: Launcher | None = None
        if command := command_of(options):
            self._launcher = Launcher(command, None if options.as_root else sudo_caller(), redirections)
            resources.callback(self._end_command, self._launcher)
        self._cut_short = self._is_held = self._is_outlived = False
        self._collector: AnyCollector | None = None
        self.may_tell = True
        """False while a live view has the screen."""
        self._last_words: str | None = None
        resources.callback(self._tell_last_words)

    @property
    def status(self) -> int:
        """The exit status, once `resources` is closed. A COMMAND that outlasts -d or -n has not failed."""
        return 0 if not self._launcher or self._cut_short else self._launcher.status or 0

    @property
    def command_status(self) -> int | None:
        """The status of a COMMAND that has ended by itself, or else None."""
        return self._launcher.status if self._launcher and not self._cut_short else None

    @property
    def command_pid(self) -> int | None:
        return self._launcher.pid if self._launcher else None

    def with_command_ending(self, counts: Counts) -> Counts:
        """Adds what we know of the COMMAND as its parent, since taskstats needs privileges."""
        command, processes = self._launcher, dict(counts.processes)
        for serial, process in counts.processes.items():
            if not command or process.pid != command.pid:
                continue
            facts = process.facts or ProcessFacts()
            facts = facts._replace(parent_pid=facts.parent_pid or os.getpid())
            status = command.poll(_COMMAND_POLL_SECONDS) if process.exited else command.status
            if status is not None:
                facts = facts._replace(exit_code=None if command.signal else status, signal=command.signal)
            processes[serial] = process._replace(exited=process.exited or status is not None, facts=facts)
        return replace(counts, processes=processes)

    def start_held(self) -> int:
        """Starts the COMMAND for a caller that stops it at its exec. `loop` lets it go on."""
        assert self._launcher
        with deferred_signals():
            self._launcher.start()
            self._is_held = True
        assert self._launcher.pid
        return self._launcher.pid

    def loop(
        self,
        collector: AnyCollector,
        period: float | None,
        duration: float | None,
        *watchers: Watcher,
        drain: Callable[[], object] | None = None,
    ) -> DrainLoop:
        """Starts the COMMAND and the clock."""

        def target_has_ended() -> str | None:
            assert isinstance(collector, Collector)
            reason = collector.end_reason
            if reason:
                too = ", and so has the last descendant" if self._is_outlived else ""
                self._last_words = f"the run has ended, since {reason}{too}"
            elif not self._is_outlived and collector.programs.exit_watcher.has_only_descendants:
                self._is_outlived = True
                if self.may_tell:
                    tell("the target has exited, but its descendants are still counted; see --no-inherit")
            return reason

        self._collector = collector
        signals.protect_result()
        if self._launcher and signals.stops:
            raise KeyboardInterrupt  # the COMMAND has not run, so there is no result
        if self._is_held and self.command_pid:
            self._is_held = False
            os.kill(self.command_pid, signal.SIGCONT)
        elif self._launcher and not isinstance(collector, Collector):
            collector.launch(self._launcher.start)
            watchers = collector, *watchers
        elif self._launcher:
            self._launcher.start()
        has_ended = target_has_ended if collector.plan.target.can_end and not self._launcher else None
        return DrainLoop(period, duration, drain, has_ended, [signals, self, *watchers])

    def intervals(
        self, collector: AnyCollector, period: float | None, duration: float | None, *watchers: Watcher
    ) -> Iterator[Counts]:
        """Yields the counts of each period. The last ones come as the run ends."""
        loop = self.loop(collector, period, duration, *watchers, drain=collector.collect)
        return (collector.read() for _ in loop)

    def on_wake(self, is_readable: bool) -> bool:
        if not (signal.SIGCHLD in signals.received and self._launcher) or self._launcher.poll() is None:
            return True
        if self._collector and self._collector.plan.target.spawner and self._collector.has_living_tasks:
            self._last_words = "the run has ended with the command, though programs that it started still run"
        return False

    def _tell_last_words(self) -> None:
        if self._last_words:
            tell(self._last_words)

    def _end_command(self, command: Launcher) -> None:
        if not command.pid or command.poll() is not None:
            return
        stops, deadline = signals.stops.copy(), time.monotonic() + _COMMAND_PATIENCE_SECONDS
        self._cut_short = not stops
        if self._is_held or not stops:
            os.kill(command.pid, signal.SIGKILL if self._is_held else signal.SIGTERM)
        _pass_on(stops, command.pid)
        while signals.stops == stops and time.monotonic() < deadline:
            if command.poll(_COMMAND_POLL_SECONDS) is not None:
                return
        _pass_on(signals.stops[len(stops) :], command.pid)
        if command.poll(_COMMAND_POLL_SECONDS) is None:
            tell(f"the command, process {command.pid}, has been signalled and is still running")


def _pass_on(stops: list[Stop], pid: int) -> None:
    """Sends the COMMAND each signal that the terminal has not sent it already."""
    for stop in stops:
        if not (stop.reached_group and os.getpgid(pid) == os.getpgrp()):
            os.kill(pid, stop.number)
