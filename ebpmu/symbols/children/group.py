"""Starts the programs of this folder, and kills them together."""

import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from ebpmu.errors import NoPythonError


class ChildGroup:
    """Holds running children. One thread may close the group while others start children or wait for them."""

    def __init__(self) -> None:
        self._children: list[subprocess.Popen[bytes]] = []
        self._lock, self.is_closed = threading.Lock(), False

    def start(self, program: str, *arguments: float, pass_fds: Sequence[int] = ()) -> subprocess.Popen[bytes]:
        """Uses another thread, since a child of the thread that starts a COMMAND would be measured."""
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(1) as other_thread:
            return other_thread.submit(self.start_here, program, *arguments, pass_fds=pass_fds).result()

    def start_here(
        self, program: str, *arguments: float, pass_fds: Sequence[int] = ()
    ) -> subprocess.Popen[bytes]:
        """Starts a child from the calling thread, which PR_SET_PDEATHSIG takes for its parent."""
        # By its path, since `-m` would import all of ebpmu first.
        command = [sys.executable, "-P", str(Path(__file__).with_name(program)), *map(str, arguments)]
        with self._lock:
            if self.is_closed:
                raise InterruptedError
            try:
                child = subprocess.Popen(
                    command,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    pass_fds=pass_fds,
                    start_new_session=True,  # a terminal's Ctrl-C is for us alone
                )
            except PermissionError:
                raise NoPythonError(
                    f"this user cannot run {sys.executable}, with which ebpmu reads unwind tables and debug "
                    "files; install ebpmu with a Python that the user can reach"
                ) from None
            self._children.append(child)
        return child

    def close(self) -> None:
        with self._lock:
            self.is_closed = True
        for child in self._children:
            child.kill()
            child.wait()
