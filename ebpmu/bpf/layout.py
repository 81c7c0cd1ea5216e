"""Reads and writes the C structs that the generated abi.py describes, by the names of their fields."""

import struct
from mmap import mmap
from typing import NamedTuple


class Field(NamedTuple):
    offset: int
    format: str
    """It is the field's type, in the notation of the struct module."""

    def read(self, memory: mmap, base: int = 0) -> tuple[int, ...]:
        return struct.unpack_from(self.format, memory, base + self.offset)

    def write(self, memory: mmap | bytearray, *values: int, base: int = 0) -> None:
        struct.pack_into(self.format, memory, base + self.offset, *values)


def struct_of(size: int, *fields: Field) -> struct.Struct:
    """Returns a Struct of `size` bytes that has only these fields. They must be given in their order in C."""
    text = "="
    for field in fields:
        text += f"{field.offset - struct.calcsize(text)}x{field.format}"
    return struct.Struct(f"{text}{size - struct.calcsize(text)}x")
