"""Finds the lines and inlined calls of addresses. The arguments are a memory limit and the parent's id.

The question and the answer are marshalled, which costs no import and keeps shared values shared.
"""

import ctypes
import marshal
import os
import resource
import signal
import sys
from bisect import bisect_left
from functools import cache

PR_SET_PDEATHSIG, PATH_MAX = 1, 4096
DW_AT_COMP_DIR, DW_AT_DWO_NAME, DW_AT_GNU_DWO_NAME = 0x1B, 0x76, 0x2130
MAX_TEXT_BYTES = 64 << 20
_NO_LINE: tuple[bytes | None, int | None] = None, None

memory_bytes, parent = map(int, sys.argv[1:])
ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
if os.getppid() != parent:
    sys.exit(1)
sys.path.append(__file__.rsplit("/", 4)[0])

from ebpmu.symbols.children.inlined_calls import Chain, InlinedCalls, covered_by  # noqa: E402
from ebpmu.symbols.children.libdw import Die, Dwarf, DwarfError  # noqa: E402

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, memory_bytes))
descriptor, alternate, root, folder, addresses, ends = marshal.loads(sys.stdin.buffer.read())
usual_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
lines: dict[int, tuple[bytes, int]] = {}
rows: dict[int, list[tuple[int, bytes | None, int | None, Chain]]] = {}
"""They cover the code from each address in `ends` to its end."""
texts: dict[bytes, bytes] = {}
text_bytes = 0


def allow_opening(is_allowed: bool) -> None:
    """Without a free descriptor, libdw's calls of open fail before the kernel looks at their paths."""
    soft, hard = usual_descriptors
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft if is_allowed else 0, hard))


def bounded(text: bytes) -> bytes:
    global text_bytes
    if (text := text[:PATH_MAX]) not in texts:
        texts[text] = text
        if (text_bytes := text_bytes + len(text)) > MAX_TEXT_BYTES:
            raise DwarfError(f"its names are over the limit of {MAX_TEXT_BYTES >> 20} MiB")
    return texts[text]


@cache
def can_open_dwo_files() -> bool:
    from ebpmu.symbols.children.dwo_files import confine_opens
    from ebpmu.symbols.descriptors import Descriptor

    return root is not None and confine_opens(Descriptor(root), folder)


def split_unit_of(skeleton: Die) -> Die | None:
    allow_opening(True)
    try:
        return skeleton.split_unit() if can_open_dwo_files() else None
    finally:
        allow_opening(False)


def read_unit(unit: Die, is_skeleton: bool, inside: list[int], calls: InlinedCalls) -> bytes | None:
    """Returns the name of the unit's .dwo file, if that is missing."""
    compiled_in = unit.text(DW_AT_COMP_DIR) or b""

    @cache
    def whole_path(path: bytes | None) -> bytes | None:
        # libdw has joined the two only for files in that very folder, which may itself be relative.
        if path and not path.startswith(compiled_in + b"/"):
            path = os.path.join(compiled_in, path)
        return bounded(os.path.normpath(path[-PATH_MAX:])) if path else None

    def line_at(address: int) -> tuple[bytes, int] | None:
        path, line = unit.line_at(address)
        return (path, line) if line > 0 and (path := whole_path(path)) else None

    lines.update((address, found) for address in inside if (found := line_at(address)))
    entries = split_unit_of(unit) if is_skeleton else unit
    file_named = cache(lambda number: whole_path(unit.file_named(number)))
    pieces = calls.find(entries, inside, ends, file_named) if entries else []
    for start in ends.keys() & inside:
        own = [(span, chain) for span, chain in pieces if start <= span[0] < ends[start]]
        changes = {start, *unit.line_addresses(start, ends[start]), *(at for span, _ in own for at in span)}
        starts = sorted(changes - {ends[start]})
        chains: list[Chain] = [()] * len(starts)
        for span, chain in own:
            first, after = (bisect_left(starts, each) for each in span)
            chains[first:after] = [chain] * (after - first)
        places = (line_at(address) or _NO_LINE for address in starts)
        rows[start] = [(at, *place, chain) for at, place, chain in zip(starts, places, chains, strict=True)]
    if entries:
        return None
    return bounded(unit.text(DW_AT_DWO_NAME) or unit.text(DW_AT_GNU_DWO_NAME) or b"a .dwo file")


calls, problem, missing = InlinedCalls(0, bounded), None, None
allow_opening(False)
try:
    dwarf = Dwarf(descriptor)
    if alternate is not None:
        dwarf.set_alternate(shared := Dwarf(alternate))
    calls = InlinedCalls(dwarf.first_address, bounded)
    for unit, is_skeleton in dwarf.units():
        if inside := covered_by(unit, addresses, dwarf.first_address):
            missing = read_unit(unit, is_skeleton, inside, calls) or missing
            # Later units may claim the same code, if each had a copy of an inline function or a template.
            span = slice(bisect_left(addresses, inside[0]), bisect_left(addresses, inside[-1]) + 1)
            addresses[span] = sorted(set(addresses[span]).difference(inside))
            if not addresses:
                break
except DwarfError as error:
    problem = str(error)
marshal.dump((lines, calls.chains, problem, missing, calls.has_unnamed, rows), sys.stdout.buffer)
sys.stdout.flush()
os._exit(0)
