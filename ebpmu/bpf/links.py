"""Attaches programs to their tracepoints, and detaches them, any number of times."""

from collections.abc import Mapping
from contextlib import ExitStack

from ebpmu.bpf.objects import Program


class Links:
    def __init__(self, by_tracepoint: Mapping[str, Program], resources: ExitStack) -> None:
        self._programs, self._links = by_tracepoint, resources.enter_context(ExitStack())
        self._is_open = False

    def open(self) -> None:
        """Attaches them in order. Just after `close`, the kernel first waits for an RCU grace period."""
        if not self._is_open:
            for tracepoint, program in self._programs.items():
                program.attach(tracepoint, self._links)
        self._is_open = True

    def close(self) -> None:
        self._links.close()
        self._is_open = False
