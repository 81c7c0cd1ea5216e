"""Finds what a data address means: whose memory it is, which mapping holds it, and which variable."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from weakref import WeakKeyDictionary

from ebpmu.host.limits import allow_descriptors
from ebpmu.model.frames import KERNEL_MODULE, UNKNOWN_MODULE, Location, is_kernel_address
from ebpmu.model.sideband import MmapRecord
from ebpmu.symbols.demangle import Demangler
from ebpmu.symbols.elf.binary import Binary, DebugRoots
from ebpmu.symbols.elf.variables import Variables
from ebpmu.symbols.process.address_space import AddressSpace
from ebpmu.symbols.process.address_spaces import AddressSpaces
from ebpmu.symbols.process.file_cache import MAX_FILES, FileCache
from ebpmu.symbols.process.proc_maps import DELETED
from ebpmu.symbols.process.roots import MAX_FOLDERS

# Between a file's code and its last variable lie its constants, relocations, data and gaps.
_MOST_STEPS_TO_CODE = 8
_LABELS = {b"//anon": "[anon]", b"/dev/zero": "[anon]", b"/anon_hugepage": "[anon]"}


@dataclass(slots=True)
class _DataMapping:
    binary: Binary | None
    """Only a file's code has one."""
    base: int
    label: str
    shared_as: str | None
    """It is the same in all processes that map this memory."""
    is_writable: bool
    code: MmapRecord | None = field(default=None, compare=False)


def _data_mapping(mapped: MmapRecord, space: AddressSpace[_DataMapping], files: FileCache) -> _DataMapping:
    path = mapped.path.removesuffix(DELETED)
    label = _LABELS.get(path) or path.decode(errors="backslashreplace")
    base = mapped.start - mapped.file_offset
    if mapped.is_shared:
        # System V segments are numbered apart from the other files of their device.
        name = f"{'segment' if path.startswith(b'/SYSV') else 'file'} {mapped.device} {mapped.inode}"
        return _DataMapping(None, base, label, name, mapped.is_writable)
    if mapped.is_code and mapped.inode and path not in _LABELS:
        return _DataMapping(files.get(mapped, space.root), base, label, None, mapped.is_writable, mapped)
    return _DataMapping(None, 0, label, None, mapped.is_writable)


class DataAddressResolver:
    """Turns data addresses into locations. Its `spaces` must be given the sideband records."""

    def __init__(self) -> None:
        allow_descriptors(MAX_FILES + MAX_FOLDERS)
        self.spaces = AddressSpaces(_data_mapping, with_data=True)
        self._demangler = Demangler()
        self._variables = WeakKeyDictionary[Binary, Variables]()

    def close(self) -> None:
        self._variables.clear()
        self._demangler.close()
        self.spaces.close()

    def _variables_of(self, binary: Binary, space: AddressSpace[_DataMapping]) -> Variables:
        if binary not in self._variables:
            roots = DebugRoots(space.root, self.spaces.files.roots.own)
            self._variables[binary] = Variables(binary, roots, self._demangler)
        return self._variables[binary]

    def files_of(self, pid: int) -> Iterator[tuple[MmapRecord, Variables]]:
        """Yields one mapping, and the variables, of each file whose code a living process has mapped."""
        space, seen = self.spaces.adopt(pid), set()
        for mapping in filter(None, space.mappings.downwards(1 << 63)):
            if mapping.binary and mapping.code and mapping.binary not in seen:
                seen.add(mapping.binary)
                yield mapping.code, self._variables_of(mapping.binary, space)

    def locate(self, pid: int, process: int, address: int, first_ns: int, last_ns: int) -> Location:
        """Says what an address means. `process` is a serial number. In doubt, memory counts as private."""
        if is_kernel_address(address):
            return Location("kernel", address, address, KERNEL_MODULE)
        if not (spaces := self.spaces.during(pid, first_ns, last_ns) if pid else []):
            return Location(f"process {process} 0", address, address, UNKNOWN_MODULE)
        space = spaces[-1]
        if not (found := space.mappings.during(address, first_ns, last_ns)):
            self.spaces.look_again(space, address, first_ns)
            found = space.mappings.during(address, first_ns, last_ns)
        private = f"process {process} {space.begin_ns}"
        if not found or not (last := found[0]):
            return Location(private, address, address, UNKNOWN_MODULE)
        versions = list(filter(None, found))
        is_writable = any(each.is_writable for each in versions)
        if last.shared_as and len({(each.shared_as, each.base) for each in versions}) == 1:
            return Location(last.shared_as, address - last.base, address, last.label, is_writable)
        for below in filter(None, islice(space.mappings.downwards(address), _MOST_STEPS_TO_CODE)):
            if below.binary and below.code:
                variables = self._variables_of(below.binary, space)
                if variable := variables.at(address - variables.bias(below.code)):
                    return Location(
                        private, address, address, below.binary.module.path, is_writable, *variable
                    )
                break
        return Location(private, address, address, last.label, is_writable)
