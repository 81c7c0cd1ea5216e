"""Answers questions for unwind rules with libdw. The arguments are a socket, and limits of memory and time.

A question is (slot, registers, addresses). It brings the slot's files along the first time. The answer has a
row for each address: None, or (start, end, is signal frame, the CFA's operations, each register's).
"""

import ctypes
import marshal
import os
import resource
import signal
import socket
import sys
from ctypes import POINTER, byref, c_bool, c_int, c_size_t, c_uint8, c_uint64, c_void_p

EV_CURRENT, ELF_C_READ_MMAP, DWARF_C_READ = 1, 8, 0
ALL_REGISTERS, MOST_OPERATIONS, QUESTION_BYTES = range(33), 32, 1 << 16
Operations = tuple[tuple[int, int, int], ...]
Row = tuple[int, int, bool, Operations, tuple[tuple[int, Operations | None], ...]]


class DwarfOp(ctypes.Structure):
    _fields_ = (("atom", c_uint8), ("number", c_uint64), ("number2", c_uint64), ("offset", c_uint64))


libdw = ctypes.CDLL("libdw.so.1")
for name, result, arguments in (
    ("elf_begin", c_void_p, [c_int, c_int, c_void_p]),
    ("dwarf_getcfi_elf", c_void_p, [c_void_p]),
    ("dwarf_begin_elf", c_void_p, [c_void_p, c_int, c_void_p]),
    ("dwarf_getcfi", c_void_p, [c_void_p]),
    ("dwarf_cfi_addrframe", c_int, [c_void_p, c_uint64, c_void_p]),
    *((name, c_int, [c_void_p]) for name in ("dwarf_cfi_end", "dwarf_end", "elf_end")),
):
    getattr(libdw, name).restype, getattr(libdw, name).argtypes = result, arguments
free = ctypes.CDLL(None).free
free.restype = None

frame, start, end, is_signal, count = c_void_p(), c_uint64(), c_uint64(), c_bool(), c_size_t()
room, operations = (DwarfOp * 3)(), POINTER(DwarfOp)()
ROW_RESULTS = byref(start), byref(end), byref(is_signal)
OPERATION_RESULTS = byref(operations), byref(count)


def found_operations() -> Operations:
    return tuple([(op.atom, op.number, op.number2) for op in operations[: min(count.value, MOST_OPERATIONS)]])


def row_end(table: int, address: int) -> int | None:
    if libdw.dwarf_cfi_addrframe(table, address, byref(frame)):
        return None
    libdw.dwarf_frame_info(frame, *ROW_RESULTS)
    free(frame)
    return end.value


def row_at(table: int, address: int, wanted: list[int]) -> Row | None:
    if libdw.dwarf_cfi_addrframe(table, address, byref(frame)):
        return None
    libdw.dwarf_frame_info(frame, *ROW_RESULTS)
    first, after, is_signal_frame = start.value, end.value, is_signal.value
    cfa = () if libdw.dwarf_frame_cfa(frame, *OPERATION_RESULTS) else found_operations()
    registers: dict[int, Operations | None] = {}
    for number in ALL_REGISTERS if is_signal_frame else wanted:
        if libdw.dwarf_frame_register(frame, number, room, *OPERATION_RESULTS):
            cfa = ()
        elif count.value:
            registers[number] = found_operations()
        elif operations:  # undefined, where a null pointer stands for unchanged
            registers[number] = None
    free(frame)
    # After DW_CFA_restore_state, libdw gives the start of the row that was remembered.
    if first != address and row_end(table, first) != after:
        first = address
    return first, after, is_signal_frame, cfa, tuple(registers.items())


class Tables:
    """Holds a file's .eh_frame, and opens the .debug_frame of the second descriptor when that has no rule."""

    def __init__(self, descriptors: list[int]) -> None:
        self._descriptors = descriptors
        self._files = [libdw.elf_begin(descriptor, ELF_C_READ_MMAP, None) for descriptor in descriptors]
        self._eh_frame, self._dwarf = libdw.dwarf_getcfi_elf(self._files[0]), None
        self._may_have_dwarf = len(descriptors) > 1

    def row(self, address: int, wanted: list[int]) -> Row | None:
        if found := row_at(self._eh_frame, address, wanted):
            return found
        if self._may_have_dwarf:
            self._dwarf = libdw.dwarf_begin_elf(self._files[1], DWARF_C_READ, None)
            self._may_have_dwarf = False
        return row_at(libdw.dwarf_getcfi(self._dwarf), address, wanted)

    def close(self) -> None:
        libdw.dwarf_cfi_end(self._eh_frame)
        libdw.dwarf_end(self._dwarf)
        for file, descriptor in zip(self._files, self._descriptors, strict=True):
            libdw.elf_end(file)
            os.close(descriptor)


def serve(parent: socket.socket, memory_bytes: int, cpu_seconds: float) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, memory_bytes))
    libdw.elf_version(EV_CURRENT)
    slots: dict[int, Tables] = {}
    while True:
        question, descriptors, _, _ = socket.recv_fds(parent, QUESTION_BYTES, 2)
        if not question:  # the parent has ended
            return
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        slot, wanted, addresses = marshal.loads(question)
        if descriptors:
            if slot in slots:
                slots[slot].close()
            slots[slot] = Tables(descriptors)
        parent.send(marshal.dumps([slots[slot].row(address, wanted) for address in addresses]))


serve(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2]), float(sys.argv[3]))
