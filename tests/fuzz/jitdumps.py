"""jit-PID.dump, which must give the same code whether it is read at once or while it grows."""

import os
from types import SimpleNamespace

from ebpmu.symbols.descriptors import in_memory
from ebpmu.symbols.jit.code_table import Arrival
from ebpmu.symbols.jit.jitdump import Jitdump
from tests.symbols.jits import debug_info, header, load, move, record

SEEDS = [
    header(1)
    + debug_info(0x1000, [(0x1000, 3, b"a.js"), (0x1008, 4, b"\xff")], time_ns=5)
    + load(1, 0x1000, b"one", time_ns=5)
    + record(4, bytes(24), 6)
    + move(1, 0x1000, 0x1040, time_ns=7)
    + load(2, 0x1010, b"of a child", time_ns=8)
    + record(3, b"", 9),
    header(1, pad1=0xDEADBEEF) + load(1, 0x1000, b"caf\xc3\xa9", time_ns=1) + load(1, 0x1008, b"", time_ns=2),
]
_CLOCK = SimpleNamespace(update=lambda _: None, arrival=lambda time_ns: Arrival(time_ns, time_ns))


def read_in_steps(data, step):
    file = in_memory(b"")
    dump = Jitdump("jit-1.dump", file, _CLOCK)
    for offset in range(0, len(data), step):
        os.write(file.number, data[offset : offset + step])
        dump.refresh(is_last=False)
    dump.refresh(is_last=True)
    return dump


def _answers(dump):
    for address in range(0xFF8, 0x1068, 8):
        for time_ns in (0, 6, 1 << 64):
            for code in dump.during(dump.pid, address, time_ns, time_ns)[0]:
                assert not code.name or code.start <= address < code.end
                line = code.line_at(address - code.start) if code.line_at else None
                assert not line or (line[0].isprintable() and line[1] > 0)
                yield address, time_ns, code.name, code.start, line


def check(data):
    whole, grown = (read_in_steps(data, step) for step in (len(data) + 1, sum(data[-2:]) % 61 + 1))
    assert (whole.problem, list(_answers(whole))) == (grown.problem, list(_answers(grown)))
