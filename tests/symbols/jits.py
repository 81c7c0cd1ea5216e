"""Real processes with generated code at CODE, whose perf maps and jitdumps the tests write."""

import os
import shutil
import struct
import sys
import tempfile
import time
from pathlib import Path

import pytest

from ebpmu.symbols.clocks import TICK_NS
from tests.symbols.support import CODE, PROGRAMS, output

# It runs each line of its input, and answers with the value.
OBEY = f"""
import ctypes, mmap, os, sys
flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | 0x100000
ctypes.CDLL(None).mmap(ctypes.c_void_p({CODE}), 1 << 16, 7, flags, -1, 0)
held = []
def announce(path):
    file = os.open(path, os.O_RDONLY)
    held.append(mmap.mmap(file, 1, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_EXEC))
def fork(parent_ends=False):
    if os.fork():
        parent_ends or os.wait()
        os._exit(0)
    return os.getpid()
print(os.getpid(), flush=True)
for line in sys.stdin:
    print(eval(line), flush=True)
"""


def pass_a_tick():
    """A file's times tell events apart only if they are this far from each other."""
    time.sleep(TICK_NS / 1e9 * 1.1)


def final_names(symbolizer, frames):
    late = symbolizer.late_names()
    return [late.get(frame, frame).symbol for frame in frames]


class Jit:
    def __init__(self, symbolizer, process, pid):
        self.symbolizer, self.process, self.pid = symbolizer, process, pid
        self.map = Path(f"/tmp/perf-{pid}.map")
        self.map.unlink(missing_ok=True)

    def run(self, expression):
        print(expression, file=self.process.stdin, flush=True)
        return self.process.stdout.readline().strip()

    def write(self, text):
        with self.map.open("a") as file:
            file.write(text)
        pass_a_tick()

    def rewrite(self, text):
        self.map.write_text(text)
        pass_a_tick()

    def frame(self, offset=0, first_ns=None, last_ns=None, is_caller=False):
        last_ns = last_ns or time.monotonic_ns()
        addresses = [CODE + offset] * (1 + is_caller)
        if is_caller:
            addresses[0] = 4096
        return self.symbolizer.stack(self.pid, addresses, first_ns or last_ns, last_ns)[0][-1]


@pytest.fixture
def new_jit(symbolizer, start, tmp_path):
    made = []

    def make(library=None, prefix=(), forked_from=None, parent_ends=False):
        """A forked child takes over its parent's input."""
        if forked_from:
            process, pid = forked_from.process, int(forked_from.run(f"fork({parent_ends})"))
        else:
            process, _ = start(*prefix, sys.executable, "-S", "-c", OBEY)
            pid = process.pid
            while children := Path(f"/proc/{pid}/task/{pid}/children").read_text():
                pid = int(children)
        made.append(Jit(symbolizer, process, pid))
        if library:
            (tmp_path / library).write_text("no code")
            made[-1].run(f"announce({os.fspath(tmp_path / library)!r})")
        return made[-1]

    yield make
    for each in made:
        each.map.unlink(missing_ok=True)


@pytest.fixture(scope="module")
def classes():
    folder = Path(tempfile.mkdtemp(dir="/var/tmp"))  # another user must reach it, under another /tmp
    folder.chmod(0o755)
    output("javac", "-J-XX:TieredStopAtLevel=1", "-d", folder, PROGRAMS / "Idle.java", PROGRAMS / "Hot.java")
    yield folder
    shutil.rmtree(folder)


def header(pid, flags=0, pad1=0, version=1):
    return struct.pack("<6I2Q", 0x4A695444, version, 40, 62, pad1, pid, 0, flags)


def record(kind, body, time_ns=None):
    return struct.pack("<IIQ", kind, 16 + len(body), time_ns or time.monotonic_ns()) + body


def load(pid, start, name, size=0x20, time_ns=None):
    return record(0, struct.pack("<2I4Q", pid, pid, start, start, size, 0) + name + bytes(1 + size), time_ns)


def move(pid, old, new, size=0x20, time_ns=None):
    return record(1, struct.pack("<2I5Q", pid, pid, new, old, new, size, 0), time_ns)


def debug_info(start, lines, time_ns=None):
    entries = (struct.pack("<Q2I", address, line, 0) + file + b"\0" for address, line, file in lines)
    return record(2, struct.pack("<2Q", start, len(lines)) + b"".join(entries), time_ns)


def announced(target, folder, content, pid=None):
    """Returns a jitdump, open for writing, that the process has mapped."""
    path = folder / f"jit-{pid or target.pid}.dump"
    file = path.open("wb", buffering=0)
    file.write(content)
    target.run(f"announce({os.fspath(path)!r})")
    return file
