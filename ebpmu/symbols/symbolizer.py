"""Turns sampled addresses into frames, while the processes and their files are still there."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from ebpmu.host.limits import allow_descriptors
from ebpmu.host.malloc import release_free_memory
from ebpmu.model.frames import UNKNOWN_MODULE, Frame, Module, is_kernel_address
from ebpmu.symbols import diagnostics, lines
from ebpmu.symbols.address_cache import AddressCache, Table
from ebpmu.symbols.demangle import Demangler
from ebpmu.symbols.elf.binary import Binary
from ebpmu.symbols.jit.names import JitNames
from ebpmu.symbols.kernel import KernelSymbols
from ebpmu.symbols.options import NamingOptions
from ebpmu.symbols.process.address_space import AddressSpace
from ebpmu.symbols.process.address_spaces import AddressSpaces
from ebpmu.symbols.process.code_mappings import CodeMapping, code_mapping
from ebpmu.symbols.process.file_cache import MAX_FILES
from ebpmu.symbols.process.roots import MAX_FOLDERS

Space = AddressSpace[CodeMapping]
_UNKNOWN = Module(UNKNOWN_MODULE)
_EXEC = ("load_elf_binary", "bprm_execve", "__x64_sys_execve", "__arm64_sys_execve")
_OUTERMOST = {
    *("_start", "__libc_start_main", "__libc_start_call_main", "libc_start_main_stage2", "main"),
    *("_dl_start_user", "clone", "__clone", "clone3", "__clone3", "start_thread", "thread_start"),
    *("runtime.goexit", "runtime.goexit.abi0", "runtime.mstart", "runtime.mstart.abi0"),
}


class Symbolizer:
    """Names the addresses of one trace. It is not thread-safe, and its times are on the monotonic clock."""

    def __init__(self, resources: ExitStack, options: NamingOptions = NamingOptions()) -> None:
        allow_descriptors(MAX_FILES + MAX_FOLDERS + lines.MAX_FILES)
        self.spaces = AddressSpaces(code_mapping, with_data=False, options=options)
        self.watch, self.apply = self.spaces.watch, self.spaces.apply
        self._demangler = Demangler()
        self._kernel = KernelSymbols(self._demangler)
        self._diagnostics = diagnostics.Diagnostics()
        self._lines = lines.SourceLines(self._diagnostics, self._demangler, options)
        self._jit = JitNames(self.spaces.files, self._diagnostics, options)
        self.code = None
        if options.keep_code:
            from ebpmu.symbols.sampled_code import SampledCode

            self.code = SampledCode(self._lines, self._demangler, options.code_bytes)
            resources.callback(self.code.close)
        self._caches: list[AddressCache[Any]] = []
        self._resources = resources
        for close in (self.spaces.close, self._demangler.close, self._lines.close, self._jit.close):
            resources.callback(close)
        self._frames = self.new_cache(dict[int, Frame])
        """These have the frames in files, under twice the address, plus 1 for a return address."""

    def new_cache(self, new_table: Callable[[], Table]) -> AddressCache[Table]:
        """Returns a cache that forgets each process when we do."""
        self._caches.append(cache := AddressCache(new_table))
        self._resources.callback(cache.clear)
        return cache

    def space_at(self, pid: int, instruction: int, time_ns: int) -> Space | None:
        """Returns the address space in which the process ran this instruction."""
        spaces = self._spaces_of(pid, instruction, time_ns, time_ns, was_running=True)
        return spaces[0] if spaces else None

    def mapping_at(self, space: Space, address: int, time_ns: int) -> CodeMapping | None:
        return next(iter(space.mappings.during(address, time_ns, time_ns)), None)

    def stack(
        self,
        pid: int,
        addresses: Sequence[int],
        first_ns: int,
        last_ns: int,
        samples: int = 1,
        event: str = "",
    ) -> tuple[tuple[Frame, ...], bool]:
        """Returns the frames, innermost first, and whether they stop short of `main` or a thread's start.

        `samples` ranks the notes."""
        frames: list[Frame] = []
        for address in itertools.takewhile(is_kernel_address, addresses):
            frames.append(self._kernel.frame(address, is_caller=bool(frames)))
        user = addresses[len(frames) :]
        found = self._user_frames(pid, user, first_ns, last_ns, was_running=not frames) if user else []
        if found and found[0].module is _UNKNOWN and any(frame.symbol in _EXEC for frame in frames):
            # The old program has gone, though the registers still point into it.
            return tuple(frames), False
        # Nobody misses the name of the C library's function above `main`.
        self._diagnostics.count(found[:-1] if _ends_in_unnamed_libc(found) else found, samples, event)
        return (*frames, *found), bool(user) and not _is_whole(found)

    def _spaces_of(
        self, pid: int, address: int, first_ns: int, last_ns: int, was_running: bool
    ) -> list[Space]:
        if not pid:
            self._diagnostics.add(diagnostics.OUTSIDE_NAMESPACE)
        spaces = self.spaces.during(pid, first_ns, last_ns) if pid else []
        if len(spaces) > 1:
            return [space for space in spaces if space.mappings.during(address, first_ns, last_ns)]
        if spaces and was_running and not spaces[0].mappings.during(address, first_ns, last_ns):
            self.spaces.look_again(spaces[0], address, first_ns)
        return spaces

    def _user_frames(
        self, pid: int, user: Sequence[int], first_ns: int, last_ns: int, was_running: bool
    ) -> list[Frame]:
        """Returns the frames up to the first caller that is in no mapping."""
        spaces = self._spaces_of(pid, user[0], first_ns, last_ns, was_running)
        known = self._frames.of(spaces[0], first_ns) if len(spaces) == 1 else {}
        frames: list[Frame] = []
        is_caller = False
        for address in user:
            if not (frame := known.get(address << 1 | is_caller)):
                frame = self._user_frame(spaces, address, is_caller, first_ns, last_ns)
                if not frame and is_caller:
                    break
                if not frame or frame.module is _UNKNOWN:
                    frame = Frame(address, _UNKNOWN, address)
                elif not frame.module.instance:  # generated code changes within its mapping
                    known[address << 1 | is_caller] = frame
            frames.append(frame)
            is_caller = True
        return frames

    def _user_frame(
        self, spaces: list[Space], address: int, is_caller: bool, first_ns: int, last_ns: int
    ) -> Frame | None:
        found = None
        for space in spaces:
            mappings = space.mappings.during(address - is_caller, max(first_ns, space.begin_ns), last_ns)
            if space.obstacle and not mappings and not is_caller:  # a caller in no mapping may be junk
                self._diagnostics.unreadable_process(space.obstacle)
            for mapping in mappings:
                if not mapping:
                    frame = Frame(address, _UNKNOWN, address)
                elif mapping.binary:
                    frame = self.file_frame(space, mapping, address, is_caller)
                else:
                    frame = self._jit.frame(space, address, is_caller, first_ns, last_ns)
                if found and found != frame:
                    self._diagnostics.add(diagnostics.AMBIGUOUS)
                    return Frame(address, _UNKNOWN, address)
                found = frame
        return found

    def loaded(self, space: Space, mapping: CodeMapping) -> Binary:
        """Returns the file behind a mapping, with its symbols read."""
        binary = mapping.binary
        assert binary
        if not binary.is_loaded and mapping.source:
            source = mapping.source._replace(pid=space.pid)  # the parent that mapped it may have gone
            binary = mapping.binary = self.spaces.files.for_loading(binary, source, space.root)
        if not binary.is_loaded:
            binary.load()
            self._lines.keep(binary, space.root)
        return binary

    def file_frame(self, space: Space, mapping: CodeMapping, address: int, is_caller: bool) -> Frame:
        if frame := mapping.frames.get(address << 1 | is_caller):
            return frame
        binary = self.loaded(space, mapping)
        frame = binary.frame(address, address - mapping.base, is_caller, self._demangler)
        mapping.frames[address << 1 | is_caller] = frame
        if self.code and not is_caller:
            self.code.note(binary, frame)
        if not frame.symbol:
            self._diagnostics.unnamed_in(binary)
            if space.obstacle and binary.problem and not binary.version:  # its file was never opened
                self._diagnostics.unreadable_process(space.obstacle)
        return frame

    def forget(self, before_ns: int) -> None:
        """Frees what only earlier samples needed. No later call may ask about an earlier time."""
        for space in self.spaces.forget(before_ns):
            self._jit.finish(space)
            for cache in self._caches:
                cache.forget(space)

    def late_names(self) -> Mapping[Frame, Frame]:
        """Returns replacements for frames whose names turned up later. Call it at the end, before `notes`."""
        late = self._jit.late_names()
        # Finishing a large profile takes much memory, so what only naming needed goes first.
        self._kernel.release()
        for cache in self._caches:
            cache.clear()
        release_free_memory()
        return late

    def with_lines(
        self,
        frames: Sequence[Frame],
        are_callers: Sequence[bool],
        functions: lines.Extents = lines.NO_EXTENTS,
    ) -> list[Frame]:
        """Adds source lines and inlined calls. Should time run out, the first frames have theirs."""
        return self._lines.added_to(frames, are_callers, functions)

    @property
    def notes(self) -> list[str]:
        """Each line says why some sampled addresses have no name, and gives the remedy."""
        if self._kernel.is_hidden:
            self._diagnostics.add(diagnostics.KERNEL_HIDDEN)
        for path in sorted(self._demangler.failed):
            self._diagnostics.still_mangled(path)
        return self._diagnostics.lines()


def _is_whole(user_frames: Sequence[Frame]) -> bool:
    """Tells whether a stack reaches its thread's start. Junk may follow, since libc keeps no frame there."""
    return any(frame.symbol in _OUTERMOST for frame in user_frames[-3:])


def _ends_in_unnamed_libc(user_frames: Sequence[Frame]) -> bool:
    """Tells whether the outermost frame is in a stripped C library, as is the one that calls `main`."""
    if len(user_frames) < 2 or user_frames[-1].symbol:
        return False
    module = user_frames[-1].module
    return module != user_frames[-2].module and module.is_c_library
