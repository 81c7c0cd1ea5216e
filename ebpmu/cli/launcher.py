"""Starts a COMMAND as its user would have, and tells how it ended."""

import errno
import os
import resource
import shutil
import signal
import time
from contextlib import ExitStack
from functools import partial

from ebpmu.errors import Error, UnavailableError, shortage_behind
from ebpmu.host.processes import own_environment, read_or_empty
from ebpmu.host.sudo import Caller

_POLL_SECONDS = 0.005
_SHELL, _FIRST_BYTES = "/bin/sh", 80
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
# Taken at import, before a session raises them for itself.
_LIMITS = {limit: resource.getrlimit(limit) for limit in (resource.RLIMIT_NOFILE, resource.RLIMIT_MEMLOCK)}
_SIGNAL_MASK = signal.pthread_sigmask(signal.SIG_BLOCK, ())


class CannotStartError(Error):
    def __init__(self, program: str, code: int | None) -> None:
        self.status = 127 if code == errno.ENOENT else 126
        why = os.strerror(code or 0)
        if code == errno.ENOENT and shutil.which(program):
            why = "the interpreter that it names is missing; check its #! line, also for a DOS line end"
        elif code == errno.ENOENT and program.isdecimal():
            why = f"command not found; to count processes write -p {program}, or -p PID,PID"
        elif code == errno.ENOENT and " " in program:
            why = "command not found; a shell line needs `sh -c` before it"
        elif code == errno.ENOENT and "/" not in program:
            why = "command not found"
        super().__init__(f"cannot run {program!r}: {why}")


class Launcher:
    def __init__(self, command: list[str], user: Caller | None, redirections: dict[int, int]) -> None:
        """`redirections` gives the descriptor that is to take the place of each standard stream."""
        self._command, self._user, self._redirections = command, user, redirections
        self.pid: int | None = None
        self.status: int | None = None
        self.signal: int | None = None
        """It is the signal that has ended the command, if one has."""
        if not shutil.which(command[0]):
            is_there = "/" in command[0] and os.path.exists(command[0])
            raise CannotStartError(command[0], errno.EACCES if is_there else errno.ENOENT)

    def start(self) -> int:
        """Returns the command's id.

        It spawns instead of forking: newer kernels free a forked Python's memory on the command's time.
        """
        environment = own_environment()
        actions = [(os.POSIX_SPAWN_DUP2, source, stream) for stream, source in self._redirections.items()]
        with ExitStack() as undo:
            for limit in _LIMITS:
                undo.callback(resource.setrlimit, limit, resource.getrlimit(limit))
            try:
                if self._user:
                    environment |= self._user.environment()
                    self._user.impersonate(undo)
                # This comes last, since under the user's limit we may be unable to open even /etc/passwd.
                for limit, values in _LIMITS.items():
                    resource.setrlimit(limit, values)
                spawn = partial(
                    os.posix_spawnp,
                    file_actions=actions,
                    setsigdef=_IGNORED_BY_PYTHON,
                    setsigmask=_SIGNAL_MASK,
                )
                try:
                    self.pid = spawn(self._command[0], self._command, environment)
                except OSError as error:
                    # As in a shell, a text file with no #! line is a shell script.
                    path = shutil.which(self._command[0]) or self._command[0]
                    if error.errno != errno.ENOEXEC or b"\0" in read_or_empty(path, _FIRST_BYTES):
                        raise
                    self.pid = spawn(_SHELL, [_SHELL, "--", path, *self._command[1:]], environment)
            except OSError as error:
                if shortage := shortage_behind(error):  # that is no fault of the command
                    raise UnavailableError(shortage) from None
                raise CannotStartError(self._command[0], error.errno) from None
        return self.pid

    def poll(self, patience_seconds: float = 0) -> int | None:
        """Returns the status as a shell gives it, or None while the command runs."""
        deadline = time.monotonic() + patience_seconds
        while self.pid and self.status is None:
            pid, raw = os.waitpid(self.pid, os.WNOHANG)
            if pid:
                code = os.waitstatus_to_exitcode(raw)
                self.status, self.signal = (code, None) if code >= 0 else (128 - code, -code)
            elif time.monotonic() >= deadline:
                break
            else:
                time.sleep(_POLL_SECONDS)
        return self.status
