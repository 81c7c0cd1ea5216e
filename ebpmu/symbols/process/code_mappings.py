"""Tells which file, if any, is behind an executable mapping."""

from contextlib import suppress
from dataclasses import dataclass, field

from ebpmu.model.frames import VDSO_MODULE, Frame
from ebpmu.model.sideband import MmapRecord
from ebpmu.symbols.elf.binary import Binary
from ebpmu.symbols.elf.reader import MAGIC
from ebpmu.symbols.jit.files import JitFiles, dump_pid
from ebpmu.symbols.jit.runtimes import runtime_of
from ebpmu.symbols.process.address_space import AddressSpace
from ebpmu.symbols.process.file_cache import FileCache

_ANONYMOUS = (b"//anon", b"[anon", b"[heap]", b"[stack", b"/dev/zero", b"/anon_hugepage", b"/SYSV")


@dataclass(slots=True)
class CodeMapping:
    binary: Binary | None
    """It is None for code that the process has generated."""
    base: int = 0
    """The file's first byte would be at this address."""
    source: MmapRecord | None = field(default=None, compare=False)
    frames: dict[int, Frame] = field(default_factory=dict, compare=False)


def code_mapping(mapped: MmapRecord, space: AddressSpace[CodeMapping], files: FileCache) -> CodeMapping:
    if mapped.path == VDSO_MODULE.encode() and mapped.start >> 32:
        return CodeMapping(files.vdso, mapped.start)
    if mapped.inode and (writer := dump_pid(mapped.path)) is not None:
        jit = jit_files_of(space, files)
        # /proc also shows the dumps of the ancestors that the process was forked from.
        if writer == jit.locator.inner_pid or not space.read_ns:
            jit.add_dump(mapped, space.root)
        return CodeMapping(Binary(mapped.path, None), mapped.start)
    if not mapped.path.startswith(_ANONYMOUS):
        if not mapped.inode:
            return CodeMapping(Binary(mapped.path, None), mapped.start)
        binary = files.get(mapped, space.root)
        if not mapped.path.startswith((b"/memfd:", b"/dev/shm/")) or _is_elf(binary):
            space.runtime = space.runtime or runtime_of(mapped.path)
            return CodeMapping(binary, mapped.start - mapped.file_offset, mapped)
    jit_files_of(space, files)  # while the process is still there
    return CodeMapping(None)


def jit_files_of(space: AddressSpace[CodeMapping], files: FileCache) -> JitFiles:
    if not space.jit:
        space.jit = JitFiles(space.pid, files.roots.tmp_in(space.root), space.begin_ns)
        space.jit.has_unseen_past = bool(space.read_ns)
    return space.jit


def _is_elf(binary: Binary) -> bool:
    with suppress(OSError):
        return binary.file is not None and binary.file.read(0, len(MAGIC)) == MAGIC
    return False
