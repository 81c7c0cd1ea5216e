"""Makes context switches, by passing a byte to another task on the same CPU and back."""

import os
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

from ebpmu.errors import UnavailableError
from ebpmu.host.descriptors import owned

_ECHO = "import os\nwhile os.write(1, os.read(0, 1)): pass"
_ROUND_TRIPS = 25


class PingPong:
    """Starts a partner, which is a thread or a process. It inherits the caller's CPU and policy."""

    def __init__(self, is_process: bool, resources: ExitStack) -> None:
        with ExitStack() as ours:
            theirs = resources.enter_context(ExitStack())
            source, self._there = os.pipe()
            owned(source, theirs), owned(self._there, ours)
            self._back, sink = os.pipe()
            owned(sink, theirs), owned(self._back, resources)
            if is_process:
                command = [sys.executable, "-I", "-S", "-c", _ECHO]
                resources.enter_context(
                    subprocess.Popen(command, stdin=source, stdout=sink, stderr=subprocess.DEVNULL)
                )
                theirs.close()
            else:
                partner = threading.Thread(target=_echo, args=(source, sink), daemon=True)
                partner.start()
                resources.callback(partner.join)
            # This comes first, since the partner ends when its pipe does.
            resources.push(ours.pop_all())
        self._burst_ns()

    def switch_ns(self, bursts: int) -> float:
        """Returns this thread's CPU time for a round trip, which includes one of the two switches.

        Unlike wall time, that leaves out other tasks on the CPU. Disturbances only add time, so the best
        of the bursts counts.
        """
        return min(self._burst_ns() for _ in range(bursts)) / _ROUND_TRIPS

    def _burst_ns(self) -> int:
        began = time.thread_time_ns()
        for _ in range(_ROUND_TRIPS):
            os.write(self._there, b".")
            if not os.read(self._back, 1):
                raise UnavailableError("the process that helps to time a context switch has ended; try again")
        return time.thread_time_ns() - began


def _echo(source: int, sink: int) -> None:
    while os.write(sink, os.read(source, 1)):
        pass
