"""Reads /proc. A task can vanish at any moment, so each function has an answer for that."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ebpmu.errors import UnavailableError

_PF_EXITING = 0x4
_INITIAL_NAMESPACES = {"pid": 0xEFFFFFFC, "user": 0xEFFFFFFD}  # PROC_PID_INIT_INO and PROC_USER_INIT_INO
_MINORBITS = 20
_COMMAND_LINE_BYTES = 1024


class TaskStat(NamedTuple):
    name: bytes
    parent: int
    exiting: bool
    start_ticks: int
    is_runnable: bool
    cpu: int
    """It is the CPU that the task is queued on, or last ran on."""


class PidNamespace(NamedTuple):
    device: int
    """It is in the kernel's own encoding."""
    inode: int


def decode_name(name: bytes) -> str:
    """Decodes a name, which the kernel cuts anywhere, and after whose end it leaves old bytes."""
    return name.partition(b"\0")[0].decode(errors="backslashreplace")


def read_or_empty(path: str | Path, limit: int = -1) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(limit) or b""
    except OSError:
        return b""


def read_text(path: str | Path) -> str:
    return decode_name(read_or_empty(path)).strip()


def _numbered_entries(folder: str) -> Iterator[int]:
    with suppress(OSError), os.scandir(folder) as entries:
        yield from (int(entry.name) for entry in entries if entry.name.isdigit())


def process_ids() -> Iterator[int]:
    return _numbered_entries("/proc")


def thread_ids(pid: int) -> Iterator[int]:
    return _numbered_entries(f"/proc/{pid}/task")


def task_stat(tid: int) -> TaskStat | None:
    # /proc/TID/stat would add up all threads of the process.
    head, _, tail = read_or_empty(f"/proc/{tid}/task/{tid}/stat").rpartition(b")")
    fields = tail.split()
    if not fields:
        return None
    parent, flags, start_ticks = int(fields[1]), int(fields[6]), int(fields[19])
    name, exiting = head.partition(b"(")[2], bool(flags & _PF_EXITING)
    return TaskStat(name, parent, exiting, start_ticks, fields[0] == b"R", int(fields[36]))


def thread_lives(tid: int) -> bool:
    stat = task_stat(tid)
    return stat is not None and not stat.exiting


def process_lives(pid: int) -> bool:
    """Tells whether any thread lives, since a process outlives its first thread if others go on."""
    return any(map(thread_lives, thread_ids(pid)))


def command_line(pid: int) -> str:
    arguments = read_or_empty(f"/proc/{pid}/cmdline", _COMMAND_LINE_BYTES)
    return decode_name(arguments.replace(b"\0", b" ")).strip()


def own_environment() -> dict[bytes, bytes]:
    """Returns the environment as it was given to us, without the LC_CTYPE that Python adds."""
    pairs = (entry.partition(b"=") for entry in read_or_empty("/proc/self/environ").split(b"\0"))
    return {name: value for name, _, value in pairs if name} or dict(os.environb)


def status_field(task: int | str, name: str) -> list[str]:
    rest = read_or_empty(f"/proc/{task}/status").partition(f"\n{name}:".encode())[2]
    return rest.partition(b"\n")[0].decode().split()


def process_of(tid: int) -> int | None:
    return next(map(int, status_field(tid, "Tgid")), None)


def all_stats() -> dict[int, TaskStat]:
    return {pid: stat for pid in process_ids() if (stat := task_stat(pid))}


def descendants(roots: Iterable[int]) -> set[int]:
    children: dict[int, list[int]] = {}
    for pid, stat in all_stats().items():
        children.setdefault(stat.parent, []).append(pid)
    found: set[int] = set()
    parents = list(roots)
    while parents:
        born = children.pop(parents.pop(), [])
        found.update(born)
        parents += born
    return found


def thread_count() -> int:
    return int(read_or_empty("/proc/loadavg").split()[3].partition(b"/")[2])


def is_in_initial_namespace(kind: str) -> bool:
    """Takes `pid` or `user`. A kernel built without that kind has only the initial one, and no link."""
    try:
        return os.stat(f"/proc/self/ns/{kind}").st_ino == _INITIAL_NAMESPACES[kind]
    except FileNotFoundError:
        if os.path.isdir("/proc/self/ns"):
            return True
        raise


def is_in_initial_pid_namespace() -> bool:
    return is_in_initial_namespace("pid")


def id_in_own_namespace(tid: int) -> int:
    """Returns the id that a task knows itself by, or the given one if it is gone."""
    return int((status_field(tid, "NSpid") or [str(tid)])[-1])


def own_pid_namespace() -> PidNamespace | None:
    """Returns our PID namespace, or None in the initial one, whose ids are the kernel's."""
    if (status_field("self", "NSpid") or status_field("self", "Pid")) != [str(os.getpid())]:
        raise UnavailableError(
            "/proc does not show this PID namespace, so ids would name the wrong processes; "
            "mount it anew, as `unshare --mount-proc` does"
        )
    return None if is_in_initial_pid_namespace() else pid_namespace_of("self")


def pid_namespace_of(task: int | str) -> PidNamespace:
    """Raises OSError if the task is gone, or closed to us."""
    status = os.stat(f"/proc/{task}/ns/pid")
    return PidNamespace(os.major(status.st_dev) << _MINORBITS | os.minor(status.st_dev), status.st_ino)
