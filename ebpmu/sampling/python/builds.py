"""Recognises a file that holds a CPython interpreter, and finds what we need in it."""

import re
import struct
from collections import Counter
from typing import NamedTuple

from ebpmu.sampling.python.layouts import DEBUG_OFFSETS_BYTES, Layout, UnknownBuildError, Version, layout_of
from ebpmu.symbols.elf.image import Image
from ebpmu.symbols.elf.reader import EM_X86_64, Elf, ElfError
from ebpmu.symbols.elf.unwind_ranges import UnwindRanges

EVAL = "_PyEval_EvalFrameDefault"
_IN_EVERY_VERSION = "PyEval_EvalFrameEx"
_NEEDED = {"_PyRuntime", "PyCode_Type", EVAL}
_MAX_TABLE_BYTES = 32 << 20
_MAX_EVAL_BYTES = 1 << 20
_ELF64_SYM = struct.Struct("<I2xHQQ")
_ELF32_SYM = struct.Struct("<I10xH")
_JUMP = re.compile(rb"(?:\xe9|\x0f[\x80-\x8f])(?=(....))", re.DOTALL)
_FEWEST_JUMPS_TO_COLD_PART = 4


class Build(NamedTuple):
    """Describes a file with an interpreter. Its addresses are those that nm shows."""

    path: str
    problem: str | None = None
    """It says why the frames cannot be read. The other fields are then empty."""
    layout: Layout | None = None
    runtime: range = range(0)
    eval_parts: tuple[range, ...] = ()
    """These hold the code of _PyEval_EvalFrameDefault: its main part, and any that the compiler split off."""
    eval_file_offset: int = 0


def build_in(elf: Elf, path: str) -> Build | None:
    """Returns None if the file holds no interpreter. A corrupt one raises ElfError."""
    symbols = _python_symbols(elf)
    if _IN_EVERY_VERSION not in symbols:
        is_static = not elf.section(b".dynsym") and re.search(r"/python[\d.]*t?$", path)
        return (
            Build(path, "it has no symbols at all; use a build that is not stripped") if is_static else None
        )
    try:
        if elf.bits != 64:
            raise UnknownBuildError("it is a 32-bit build; use a 64-bit one")
        if "Py_Version" not in symbols:
            raise UnknownBuildError("it is older than Python 3.11; use a newer one")
        if missing := _NEEDED - symbols.keys():
            raise UnknownBuildError(f"it does not export {min(missing)}; use an ordinary build")
        version = Version(*reversed(_read(elf, symbols["Py_Version"].start, 4)))
        runtime, main_part = symbols["_PyRuntime"], symbols[EVAL]
        start = _read(elf, runtime.start, DEBUG_OFFSETS_BYTES) if version.minor >= 13 else b""
        layout = layout_of(version, start, _basic_size(elf, symbols["PyCode_Type"].start))
        parts = (main_part, *_cold_parts(elf, main_part))
        return Build(path, None, layout, runtime, parts, _file_offset(elf, main_part.start))
    except (UnknownBuildError, ElfError) as error:
        return Build(path, str(error))


def _python_symbols(elf: Elf) -> dict[str, range]:
    """Returns the addresses of the defined symbols that begin with Py or _Py. Most files are done quickly."""
    if not (table := elf.section(b".dynsym") or elf.section(b".symtab")):
        return {}
    names = elf.linked(table)
    strings = elf.read(names.offset, names.size, _MAX_TABLE_BYTES)
    if _IN_EVERY_VERSION.encode() not in strings:
        return {}
    row, found = _ELF64_SYM if elf.bits == 64 else _ELF32_SYM, {}
    rows = elf.read(table.offset, table.size // row.size * row.size, _MAX_TABLE_BYTES)
    wanted = tuple(f"{name}\0".encode() for name in (*_NEEDED, _IN_EVERY_VERSION, "Py_Version"))
    for name, section, *place in row.iter_unpack(rows):
        if section and strings.startswith(wanted, name):
            start, size = place or (0, 0)
            found[strings[name : strings.index(0, name)].decode()] = range(start, start + size)
    return found


def _file_offset(elf: Elf, address: int) -> int:
    for segment in elf.segments():
        if 0 <= address - segment.address < segment.size:
            return address - segment.address + segment.offset
    raise ElfError("a symbol lies outside the file")


def _read(elf: Elf, address: int, size: int) -> bytes:
    return elf.read(_file_offset(elf, address), size, _MAX_EVAL_BYTES)


def _basic_size(elf: Elf, type_object: int) -> int:
    """Returns tp_basicsize. A free-threaded build has a longer header, whose third word is 0 in the file."""
    words = struct.unpack("<7Q", _read(elf, type_object, 56))
    return int(words[6] if words[0] == 0 else words[4])


def _cold_parts(elf: Elf, main_part: range) -> list[range]:
    """Finds the function's `.cold` part, which has no exported name: it is where the main part jumps to."""
    if elf.machine != EM_X86_64:
        return []
    code = _read(elf, main_part.start, main_part.stop - main_part.start)
    targets = {
        main_part.start + jump.end(1) + int.from_bytes(jump[1], "little", signed=True)
        for jump in _JUMP.finditer(code)
    }
    end_of_code = max(segment.address + segment.size for segment in elf.segments())
    functions, function, jumps = UnwindRanges.of(elf, Image(elf)), range(0), Counter[range]()
    # Bytes that only look like a jump lead far out of the file.
    for target in sorted(each for each in targets if each not in main_part and 0 <= each < end_of_code):
        function = function if target in function else functions.at_or_before(target)
        jumps[function] += target in function
    return [part for part, count in jumps.most_common(2) if count >= _FEWEST_JUMPS_TO_COLD_PART]
