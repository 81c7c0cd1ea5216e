"""Opens .dwo files for libdw.

libdw takes their paths from the untrusted file, and has no way to be given an open one. So seccomp hands its
calls of open to another thread, which looks inside the target's root, and opens only regular files.
"""

import ctypes
import errno
import fcntl
import os
import struct
import threading
from contextlib import suppress
from queue import SimpleQueue

from ebpmu.symbols.descriptors import Descriptor, locate_inside, open_regular

_PR_SET_NO_NEW_PRIVS = 38
_SECCOMP_SET_MODE_FILTER, _SECCOMP_FILTER_FLAG_NEW_LISTENER = 1, 8
_SECCOMP_RET_ALLOW, _SECCOMP_RET_USER_NOTIF = 0x7FFF0000, 0x7FC00000
_SECCOMP_IOCTL_NOTIF_RECV, _SECCOMP_IOCTL_NOTIF_SEND = 0xC0502100, 0xC0182101
_BPF_LOAD_WORD, _BPF_JUMP_IF_EQUAL, _BPF_RETURN = 0x20, 0x15, 0x06
_NOTIFICATION = struct.Struct("=Q8xi12x2Q32x")
"""This gives the id, the system call and its first two arguments from struct seccomp_notif."""
# arm64 has only openat. On x86-64 glibc uses that too, and musl uses open.
_SECCOMP, _OPENAT, _OPEN = (317, 257, 2) if os.uname().machine == "x86_64" else (277, 56, 56)


def confine_opens(root: Descriptor, folder: bytes) -> bool:
    """Confines the calling thread for good, if it can. A file is also sought by its name in `folder`."""
    code = [
        (_BPF_LOAD_WORD, 0, 0, 0),
        (_BPF_JUMP_IF_EQUAL, 2, 0, _OPENAT),
        (_BPF_JUMP_IF_EQUAL, 1, 0, _OPEN),
        (_BPF_RETURN, 0, 0, _SECCOMP_RET_ALLOW),
        (_BPF_RETURN, 0, 0, _SECCOMP_RET_USER_NOTIF),
    ]
    packed = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in code))
    program = struct.pack("HP", len(code), ctypes.addressof(packed))
    # The thread starts first, since it would inherit the filter.
    listeners = SimpleQueue[int]()
    threading.Thread(target=lambda: _serve(listeners.get(), root, folder), daemon=True).start()
    libc = ctypes.CDLL(None)
    libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    request = map(ctypes.c_long, (_SECCOMP, _SECCOMP_SET_MODE_FILTER, _SECCOMP_FILTER_FLAG_NEW_LISTENER))
    listener: int = libc.syscall(*request, program)
    if listener >= 0:
        listeners.put(listener)
    return listener >= 0


def _serve(listener: int, root: Descriptor, folder: bytes) -> None:
    while True:
        # A signal that stops the process makes the other thread withdraw its call, and make it again.
        with suppress(InterruptedError, FileNotFoundError):
            received = fcntl.ioctl(listener, _SECCOMP_IOCTL_NOTIF_RECV, bytes(_NOTIFICATION.size))
            identity, call, first, second = _NOTIFICATION.unpack(received)
            # The threads share their memory and their descriptors.
            opened = _open(ctypes.string_at(second if call == _OPENAT else first), root, folder)
            answer = (0, -errno.ENOENT) if opened is None else (opened, 0)
            fcntl.ioctl(listener, _SECCOMP_IOCTL_NOTIF_SEND, struct.pack("=Qqi4x", identity, *answer))


def _open(path: bytes, root: Descriptor, folder: bytes) -> int | None:
    for place in (path, os.path.join(folder, os.path.basename(path))):
        with suppress(OSError):
            file = open_regular(locate_inside(root, place))
            if file.status().st_size:  # some files of /proc, which all seem empty, act when they are read
                return os.dup(file.number)
    return None
