"""Asks a Binary about a file directly, by the addresses that objdump shows."""

import os

from ebpmu.symbols.demangle import Demangler
from ebpmu.symbols.descriptors import in_memory, locate, open_regular
from ebpmu.symbols.elf.binary import Binary, DebugRoots


def loaded(file):
    """Takes a path, or a file's content."""
    if isinstance(file, bytes):
        binary = Binary(b"/made-up", in_memory(file))
    else:
        binary = Binary(os.fsencode(file), open_regular(locate(file)), DebugRoots(*[locate("/")] * 2))
    binary.load()
    return binary


def frame_at(binary, address, is_caller=False):
    offsets = (address - each.address + each.offset for each in binary._segments)
    offset = next((each for each in offsets if binary.address_of(each) == address), 0)
    demangler = Demangler()
    demangler.failed.add(binary.module.path)  # so that it starts no child
    return binary.frame(address, offset, is_caller, demangler)


def without_section_headers(content):
    """Does to a 64-bit file what sstrip does."""
    return content[:40] + bytes(8) + content[48:60] + bytes(4) + content[64:]
