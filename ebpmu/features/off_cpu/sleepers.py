"""Reads the stack of a blocked thread from /proc, without stopping it."""

import re
import time
from functools import cache, partial

from ebpmu.analysis.switches import without_scheduler
from ebpmu.features.off_cpu.frame_pointer import find_frame_pointer
from ebpmu.host.processes import read_or_empty
from ebpmu.model.counts import ThreadUsage
from ebpmu.model.cuts import Cut
from ebpmu.model.frames import UNKNOWN_MODULE, Frame, Module
from ebpmu.model.waits import OFF_CPU_EVENT
from ebpmu.sampling.precise_stacks import Stack
from ebpmu.sampling.stacks import Stacks, why_cut
from ebpmu.sampling.unwind.architectures import HERE
from ebpmu.sampling.unwind.unwinder import Sampled
from ebpmu.sampling.unwind.walk import StackCopy, UserStack
from ebpmu.symbols.process.memory import read_memory
from ebpmu.symbols.symbolizer import Symbolizer

NO_STACK = (Frame(0, Module(UNKNOWN_MODULE), 0, "[no stack]"),)

_KERNEL_FRAME = re.compile(rb"^\[<[0-9a-f]+>\] (\S+)\+0x([0-9a-f]+)/", re.MULTILINE)
_SP_AND_PC = re.compile(rb" 0x([0-9a-f]+) 0x([0-9a-f]+)\n")
# A register that /proc does not give leads to these.
_FOR_WANT_OF_REGISTERS = (Cut.BAD_UNWIND_INFO, Cut.NO_UNWIND_INFO, Cut.NO_STACK, Cut.JIT_FRAME, Cut.JVM_FRAME)


def kernel_frames(text: bytes) -> list[tuple[bytes, int]]:
    """Parses /proc/TID/stack into names and offsets. It hides the addresses, and needs CAP_SYS_ADMIN."""
    return [(name, int(offset, 16)) for name, offset in _KERNEL_FRAME.findall(text)]


def stack_pointer_and_instruction(text: bytes) -> tuple[int, int] | None:
    """Parses /proc/TID/syscall. They are 0 for a kernel thread, and missing for a thread that can run."""
    found = _SP_AND_PC.search(text)
    return (int(found[1], 16), int(found[2], 16)) if found else None


class Sleepers:
    def __init__(self, stacks: Stacks, stack_bytes: int, symbolizer: Symbolizer) -> None:
        self._stacks, self._stack_bytes, self._symbolizer = stacks, stack_bytes, symbolizer
        self._kallsyms = cache(partial(read_or_empty, "/proc/kallsyms"))
        self._starts: dict[bytes, int] = {}

    def stack_of(self, thread: ThreadUsage) -> tuple[Stack, Cut | None]:
        """The caller must make sure that the thread has not run meanwhile."""
        pid, tid, now_ns = thread.pid, thread.tid, time.monotonic_ns()
        if not pid or not tid:
            return NO_STACK, Cut.STILL_WAITING
        folder = f"/proc/{pid}/task/{tid}"
        if not (place := stack_pointer_and_instruction(read_or_empty(f"{folder}/syscall"))):
            return NO_STACK, Cut.STILL_WAITING
        in_kernel = [
            start + offset
            for name, offset in kernel_frames(read_or_empty(f"{folder}/stack"))
            if (start := self._start_of(name))
        ]
        user = self._user_stack(pid, tid, *place, now_ns) if all(place) else UserStack((), None)
        # The first address is taken for an instruction, and the others for return addresses.
        stack, _ = self._symbolizer.stack(
            pid, [*in_kernel, *user.addresses], now_ns, now_ns, 1, OFF_CPU_EVENT
        )
        cut = why_cut(stack, in_kernel, user)
        if user.addresses:
            stack, cut = self._stacks.python.joined_from_memory(pid, tid, stack, cut)
        return (without_scheduler(stack), cut) if stack else (NO_STACK, Cut.STILL_WAITING)

    def _start_of(self, name: bytes) -> int:
        if name not in self._starts:
            found = re.search(rb" [tTwW] %s\s" % re.escape(name), text := self._kallsyms())
            self._starts[name] = int(text[found.start() - 16 : found.start()], 16) if found else 0
        return self._starts[name]

    def _user_stack(self, pid: int, tid: int, sp: int, pc: int, now_ns: int) -> UserStack:
        if not (unwinder := self._stacks.unwinder):
            return UserStack((pc,), Cut.STILL_WAITING)
        memory = read_memory(tid, sp, self._stack_bytes)
        registers = [0] * len(HERE.places)
        registers[HERE.stack_pointer], registers[HERE.program_counter] = sp, pc
        copy = StackCopy(registers, memory, len(memory) == self._stack_bytes, [pc])
        job = Sampled(pid, now_ns, [pc], copy)
        (stack,) = unwinder.unwind([job])
        if stack.cut in _FOR_WANT_OF_REGISTERS and not HERE.has_link_register:
            frames, _ = self._symbolizer.stack(pid, stack.addresses, now_ns, now_ns, 0)
            function = frames[-1].address - frames[-1].symbol_offset
            is_code = partial(self._is_code, pid, now_ns)
            if found := find_frame_pointer(function, sp, memory, is_code, partial(read_memory, tid)):
                registers[HERE.frame_pointer] = found
                (stack,) = unwinder.unwind([job])
        return stack._replace(cut=Cut.STILL_WAITING) if stack.cut in _FOR_WANT_OF_REGISTERS else stack

    def _is_code(self, pid: int, now_ns: int, address: int) -> bool:
        spaces = self._symbolizer.spaces.during(pid, now_ns, now_ns)
        return any(self._symbolizer.mapping_at(space, address, now_ns) for space in spaces)
