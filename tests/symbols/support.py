"""Builds programs, asks binutils about them, and tells a Symbolizer of made-up processes that map them."""

import itertools
import os
import re
import subprocess
import time
from pathlib import Path

from ebpmu.model.sideband import ExecRecord, ForkRecord, MmapRecord

PROGRAMS = Path(__file__).with_name("programs")
BASE = 0x7E00_0000_0000
_UNUSED_PIDS = itertools.count(1 << 23)


def output(*command, **options):
    return subprocess.check_output(list(map(str, command)), text=True, **options)


def compile_to(path, *flags, sources=("hot.c", "main.c"), compiler="cc"):
    path.parent.mkdir(parents=True, exist_ok=True)
    usual = ("-O1", "-fno-omit-frame-pointer", "-Wl,--build-id")
    output(compiler, *usual, *(PROGRAMS / source for source in sources), *flags, "-o", path)
    return path


def library(path, *flags, source="hot.c", compiler="cc"):
    return compile_to(path, "-shared", "-fPIC", *flags, sources=[source], compiler=compiler)


def split_off_symbols(path, debug_file):
    debug_file.parent.mkdir(parents=True, exist_ok=True)
    output("objcopy", "--only-keep-debug", path, debug_file)
    output("objcopy", "--strip-all", f"--add-gnu-debuglink={debug_file}", path)


def functions(path, *flags):
    """nm's answer, as {name: addresses}."""
    rows = (
        line.split(maxsplit=3) for line in output("nm", "-S", "--defined-only", *flags, path).splitlines()
    )
    return {
        row[3]: range(int(row[0], 16), int(row[0], 16) + int(row[1], 16))
        for row in rows
        if len(row) == 4 and row[2] in "tTWi"
    }


def instructions(path, extent, objdump="objdump"):
    """objdump's answer, as {address: text}."""
    limits = f"--start-address={extent.start:#x}", f"--stop-address={extent.stop:#x}"
    listing = output(objdump, "-d", "--no-show-raw-insn", *limits, path)
    return {int(address, 16): text for address, text in re.findall(r"(?m)^ *(\w+): *\t(.*)", listing)}


def build_id(path):
    return re.search(r"Build ID: (\w+)", output("readelf", "-n", path))[1]


def line_of(source, text):
    lines = (PROGRAMS / source).read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if text in line)


def code_mapping(path, pid, base=BASE):
    """The record that a loader would cause now, placing address 0 of the file at `base`."""
    segment = re.search(r"LOAD +(\w+) (\w+) \w+ (\w+) \w+ R E", output("readelf", "-lW", path))
    offset, address, size = (int(number, 16) for number in segment.groups())
    status, slack = path.stat(), offset % 4096
    place = (base + address - slack, size + slack, offset - slack)
    return MmapRecord(time.monotonic_ns(), pid, *place, status.st_dev, status.st_ino, os.fsencode(path))


class Process:
    """Exists only in the records that the symbolizer gets."""

    def __init__(self, symbolizer, *files):
        self.symbolizer, self.pid = symbolizer, next(_UNUSED_PIDS)
        symbolizer.apply([ForkRecord(time.monotonic_ns(), self.pid, os.getpid())])
        self.exec(*files)

    def exec(self, *files):
        self.symbolizer.apply([ExecRecord(time.monotonic_ns(), self.pid)])
        for path in files:
            self.map(path)

    def map(self, path):
        self.symbolizer.apply([code_mapping(path, self.pid)])

    def stack(self, *addresses, first_ns=None, last_ns=None):
        last_ns = last_ns or time.monotonic_ns()
        return self.symbolizer.stack(self.pid, addresses, first_ns or last_ns, last_ns)

    def frame(self, offset, **times):
        return self.stack(BASE + offset, **times)[0][0]


def frame_now(symbolizer, pid, address):
    now_ns = time.monotonic_ns()
    return symbolizer.stack(pid, [address], now_ns, now_ns)[0][0]


CODE = 0x7000_0000
GENERATE = f"""
import ctypes, mmap, sys
flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | 0x100000
ctypes.CDLL(None).mmap(ctypes.c_void_p({CODE}), 1 << 16, mmap.PROT_READ | mmap.PROT_EXEC, flags, -1, 0)
print(flush=True)
sys.stdin.read()
"""
