"""Finds a variable that a user has named in a living process."""

import os
from contextlib import closing, suppress
from typing import NamedTuple

from ebpmu.errors import PrivilegeError, UsageError
from ebpmu.features.sharing.data_addresses import DataAddressResolver
from ebpmu.host.ptrace_access import explain_ptrace_refusal
from ebpmu.model.sideband import MmapRecord
from ebpmu.symbols.elf.symbol_table import STT_FUNC, STT_TLS
from ebpmu.symbols.elf.variables import Definition, Variables
from ebpmu.symbols.process.proc_maps import DELETED

_MOST_NAMED = 4


class UnknownNameError(UsageError):
    """No loaded file has the variable, though a library that is yet to be loaded may."""


class Variable(NamedTuple):
    address: int
    size: int | None
    """It is None for a file, whose address is what to add to those that nm shows."""


def _name_of(file: MmapRecord) -> str:
    return os.path.basename(file.path.removesuffix(DELETED)).decode(errors="backslashreplace")


def find_name(pid: int, name: str, may_be_a_file: bool) -> Variable:
    """Finds a variable. As for the dynamic linker, the program's own hides those of its libraries."""
    program = b""
    try:
        with suppress(FileNotFoundError, ProcessLookupError):
            program = os.readlink(b"/proc/%d/exe" % pid)
    except PermissionError:
        why = explain_ptrace_refusal(pid)
        raise PrivilegeError(f"cannot read the symbols of process {pid}: {why}") from None
    with closing(DataAddressResolver()) as resolver:
        files = list(resolver.files_of(pid))
        own = [(file, variables) for file, variables in files if program.endswith(file.path)]
        for group in (own, files):
            found = [(*each, definition) for each in group for definition in each[1].named(name)]
            if found:
                return _the_one(name, [each for each in found if each[2].kind != STT_FUNC] or found)
        for file, variables in files if may_be_a_file else ():
            if _name_of(file) == name:
                return Variable(variables.bias(file), None)
        where = _name_of(own[0][0]) if own else f"process {pid}"
        if own and own[0][1].is_stripped:
            advice = "it is stripped, so install its debug symbols or give an ADDRESS"
        elif set(name) & set(".[") or "->" in name:
            advice = "for a field or an element write VARIABLE+OFFSET/LENGTH, in bytes"
        else:
            advice = "only globals and statics have names, so give an ADDRESS for the heap or a stack"
    raise UnknownNameError(f"neither {where} nor its libraries have a variable {name!r}; {advice}")


def _the_one(name: str, found: list[tuple[MmapRecord, Variables, Definition]]) -> Variable:
    file, variables, definition = found[0]
    if all(each.kind == STT_FUNC for *_, each in found):
        raise UsageError(f"{name} is a function, and --watch is for data; `ebpmu trace` finds hot code")
    if all(each.kind == STT_TLS for *_, each in found):
        raise UsageError(
            f"{name} is thread-local: each thread has its own copy at its own address, so threads share it "
            "only through a pointer; to watch one copy, give its ADDRESS"
        )
    if len(found) > 1:
        choices = [
            f"{_name_of(home)}+{each.offset:#x}/{each.size}"
            + ("" if each.name == name else f" ({each.name})")
            for home, _, each in found[:_MOST_NAMED]
        ]
        raise UsageError(
            f"{name} is ambiguous: {len(found)} variables have that name; choose {' or '.join(choices)}"
        )
    return Variable(variables.bias(file) + definition.offset, definition.size)
