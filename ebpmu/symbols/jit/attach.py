"""Has a HotSpot JVM write its perf map, through the attach protocol that jcmd uses.

The JVM listens on /tmp/.java_pidPID. It starts to if it gets SIGQUIT while /tmp/.attach_pidPID exists.
"""

import os
import select
import signal
import socket
import stat
import struct
import time
from contextlib import suppress

from ebpmu.host.processes import read_or_empty, status_field, thread_ids
from ebpmu.host.thread_user import as_user
from ebpmu.symbols.clocks import TICK_NS, start_ns
from ebpmu.symbols.descriptors import Descriptor, locate, locate_inside, open_regular
from ebpmu.symbols.jit.hotspot_flags import read_flags
from ebpmu.symbols.jit.jvm_map import Snapshot, read_snapshot
from ebpmu.symbols.jit.locate import PerfMapLocator, open_mapped
from ebpmu.symbols.jit.runtimes import JVM, runtime_of
from ebpmu.symbols.process.file_search import open_files
from ebpmu.symbols.process.proc_maps import read_mappings

MAX_SECONDS = 5
_POLL_SECONDS = 0.005
# The protocol's version, the command, and three arguments.
_REQUEST = b"1\0jcmd\0Compiler.perfmap\0\0\0"
_MAX_ANSWER_BYTES = 4096
_LAST_THREADS = {b"Signal Dispatch\n", b"Service Thread\n"}
"""The JVM starts the first to take signals, and the second after it has removed an old socket."""
_DISABLED, _OF_JDK_16 = "DisableAttachMechanism", "DumpPerfMapAtExit"
_AT_EXIT = f"-XX:+UnlockDiagnosticVMOptions -XX:+{_OF_JDK_16} writes one when it exits"


class NotReadyError(Exception):
    """Says why the JVM cannot be asked yet, with the remedy."""


class RefusedError(Exception):
    """Says why the JVM cannot be asked at all, with the remedy."""


class DisabledError(Exception):
    """Says that the JVM forbids attaching. Unlike other failures, that cannot be a sign of its exit."""


class Jvm:
    """Refers to the process that was sampled at a certain time, and never to a later one with its id."""

    def __init__(self, locator: PerfMapLocator, sampled_ns: int) -> None:
        self._locator, self._pid = locator, locator.pid
        self._process = Descriptor(os.pidfd_open(self._pid))
        if (started_ns := start_ns(self._pid)) is None or started_ns > sampled_ns:
            raise ProcessLookupError
        if not locator.tmp:
            raise RefusedError("its /tmp cannot be opened; give it one, or run as root")
        self._tmp = locator.tmp
        self.busy_ns = 0
        """The JVM took this long over the last request."""
        self._socket_name = f".java_pid{locator.inner_pid}"

    def has_ended(self, within_seconds: float = 0) -> bool:
        ends = select.poll()
        ends.register(self._process.number, select.POLLIN)
        return bool(ends.poll(within_seconds * 1000)) or self._locator.end_ns < time.monotonic_ns()

    def snapshot(self) -> Snapshot:
        """Returns the JVM's map. The file is removed again, unless there was one before."""
        if self.has_ended() or not (users := status_field(self._pid, "Uid")):
            raise ProcessLookupError
        # A JVM answers only its own user and root, and in a user namespace our root is not its root.
        user = int(users[1]), int((status_field(self._pid, "Gid") or users)[1])
        if status_field(self._pid, "State")[:1] in (["T"], ["t"]):
            raise NotReadyError("it is stopped; let it continue")
        if old_map := self._status_of(self._locator.file_name):
            self._check_no_agent_writes(old_map)
        if not self._status_of(self._socket_name):
            self._check_takes_signal()
            with as_user(*user):
                self._start_listener()
        asked_ns = time.time_ns()
        try:
            with as_user(*user):
                self._request(user[0])
            if not (file := self._locator.open_map()) or file.status().st_mtime_ns < asked_ns - TICK_NS:
                raise RefusedError(f"it could not write /tmp/{self._locator.file_name}; let it write there")
            snapshot = read_snapshot(file)
            # Our own thread may have waited for its turn, so the file's time is the better measure.
            self.busy_ns = max(0, min(snapshot.modified_ns, time.time_ns()) - asked_ns)
            return snapshot
        finally:
            if not old_map:
                with as_user(*user), suppress(OSError):
                    os.unlink(self._locator.file_name, dir_fd=self._tmp.number)

    def _status_of(self, name: str) -> os.stat_result | None:
        with suppress(FileNotFoundError):
            return os.stat(name, dir_fd=self._tmp.number, follow_symlinks=False)
        return None

    def _check_no_agent_writes(self, old_map: os.stat_result) -> None:
        for link in open_files(self._pid):
            with suppress(OSError):
                if os.path.samestat(os.stat(link), old_map):
                    raise NotReadyError("an agent in it is writing the same file; trace without --jvm-map")

    def _check_takes_signal(self) -> None:
        """SIGQUIT kills a process that does not catch it, and makes a JVM print its threads."""
        code = next((each for each in read_mappings(self._pid) if runtime_of(each.path) is JVM), None)
        if not code:
            raise ProcessLookupError
        try:
            memory = open_regular(locate(f"/proc/{code.pid}/mem"))
        except PermissionError:
            raise RefusedError("its flags cannot be read; run as root or with CAP_SYS_PTRACE") from None
        library = open_mapped(code, locate(f"/proc/{code.pid}/root"))
        flags = read_flags(memory, library, code, {_DISABLED, _OF_JDK_16})
        if len(flags) < 2:
            raise RefusedError("it is no 64-bit HotSpot of JDK 17 or later; load an agent that writes a map")
        if flags[_DISABLED]:
            raise DisabledError(f"it runs with -XX:+{_DISABLED}; {_AT_EXIT}")
        missing = set(_LAST_THREADS)
        for tid in thread_ids(self._pid):
            if not (missing := missing - {read_or_empty(f"/proc/{self._pid}/task/{tid}/comm")}):
                break
        caught = int((status_field(self._pid, "SigCgt") or ["0"])[0], 16)
        if missing or not caught >> signal.SIGQUIT - 1 & 1:
            raise NotReadyError(f"it was still starting, or does not catch SIGQUIT, as with -Xrs; {_AT_EXIT}")

    def _start_listener(self) -> None:
        trigger = f".attach_pid{self._locator.inner_pid}"
        try:
            os.mknod(trigger, stat.S_IFREG | 0o600, dir_fd=self._tmp.number)
        except FileExistsError:
            raise NotReadyError(f"another tool has left /tmp/{trigger}; remove it") from None
        try:
            signal.pidfd_send_signal(self._process.number, signal.SIGQUIT)
            deadline = time.monotonic() + MAX_SECONDS
            while not self._status_of(self._socket_name):
                if self.has_ended(_POLL_SECONDS):
                    raise ProcessLookupError
                if time.monotonic() > deadline:
                    raise TimeoutError
        finally:
            with suppress(OSError):
                os.unlink(trigger, dir_fd=self._tmp.number)

    def _request(self, uid: int) -> None:
        foreign = RefusedError(f"/tmp/{self._socket_name} is not its socket; remove it")
        located = locate_inside(self._tmp, self._socket_name.encode(), follow_last=False)
        if not stat.S_ISSOCK((status := located.status()).st_mode) or status.st_uid != uid:
            raise foreign
        deadline, answer = time.monotonic() + MAX_SECONDS, b""
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(MAX_SECONDS)
            connection.connect(f"/proc/self/fd/{located.number}")
            peer, _, _ = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            if peer != self._pid:
                raise foreign
            connection.sendall(_REQUEST, socket.MSG_NOSIGNAL)
            while len(answer) < _MAX_ANSWER_BYTES and (more := connection.recv(_MAX_ANSWER_BYTES)):
                answer += more
                connection.settimeout(max(deadline - time.monotonic(), _POLL_SECONDS))
        result, _, message = answer.partition(b"\n")
        if result != b"0":
            reason = message.strip().partition(b"\n")[0][:200].decode(errors="backslashreplace")
            raise RefusedError(f"it refused ({reason or 'no answer'}); it takes JDK 17, and root or its user")
