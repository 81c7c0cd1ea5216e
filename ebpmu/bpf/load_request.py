"""Defines what both loaders are given, and what they raise if they are not installed."""

import struct
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from ebpmu.bpf import abi
from ebpmu.bpf.objects import Map, Program
from ebpmu.errors import UnavailableError
from ebpmu.host.uapi import BPF_ALU64, BPF_MOV, BPF_PROG_TYPE_RAW_TRACEPOINT

# These are an instruction's opcode and its immediate operand.
_INSTRUCTION = struct.Struct("B3xi")
_MARK = BPF_ALU64 | BPF_MOV, abi.COPY_MARK


class LoadRequest(NamedTuple):
    source: Path
    settings_struct: Any
    """It is the class in abi.py that describes the program's settings."""
    settings: dict[str, int]
    """These are the values by field name. Those that are left out are 0."""
    maps: dict[str, Map]
    programs: list[str]
    type: int = BPF_PROG_TYPE_RAW_TRACEPOINT
    copies: Mapping[str, Sequence[int]] = {}
    """These programs are loaded once for each number, as NAME_NUMBER. They get it from copy_number()."""

    def load_copies(self, name: str, instructions: bytes, resources: ExitStack) -> dict[str, Program]:
        marks = [at for at, each in enumerate(_INSTRUCTION.iter_unpack(instructions)) if each == _MARK]
        programs = {}
        for number in self.copies[name]:
            copy = bytearray(instructions)
            for at in marks:
                struct.pack_into("i", copy, at * _INSTRUCTION.size + 4, number)
            programs[f"{name}_{number}"] = Program.load(name, self.type, bytes(copy), resources)
        return programs


class LoaderMissingError(UnavailableError):
    """This loader is not installed; the other may be."""
