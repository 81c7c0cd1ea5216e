"""Reads what a capture lacks of a function from a file of the same build on this machine."""

from contextlib import closing

from ebpmu.model.code import FunctionCode
from ebpmu.model.frames import Frame
from ebpmu.symbols.demangle import Demangler
from ebpmu.symbols.descriptors import explain, locate, open_regular
from ebpmu.symbols.diagnostics import Diagnostics
from ebpmu.symbols.elf.binary import Binary, DebugRoots
from ebpmu.symbols.elf.reader import Elf, ElfError
from ebpmu.symbols.lines import SourceLines
from ebpmu.symbols.options import NamingOptions
from ebpmu.symbols.sampled_code import SampledCode

MOST_BYTES = 4 << 20


def code_on_disk(frame: Frame) -> FunctionCode:
    """Takes a frame in a file. `why_missing` of the result is a clause about that file."""
    path, build_id, _ = frame.module
    nothing = FunctionCode(frame.module, frame.offset - frame.symbol_offset)
    if not build_id:
        return nothing._replace(why_missing=f"no build id tells whether {path} is still the same")
    try:
        name = path.encode()
        file, root = open_regular(locate(name)), locate("/")
        if Elf(file).build_id() != build_id:
            return nothing._replace(why_missing=f"{path} is now another build")
    except (OSError, ValueError, ElfError) as error:
        return nothing._replace(why_missing=f"{path} cannot be read: {explain(error)}")
    binary = Binary(name, file, DebugRoots(root, root))
    binary.load()
    with (
        closing(Demangler()) as demangler,
        closing(SourceLines(Diagnostics(), demangler, NamingOptions())) as lines,
    ):
        code = SampledCode(lines, demangler)
        lines.keep(binary, root)
        code.note(binary, frame)
        lines.added_to([frame], [False], code.wanting_lines([frame], MOST_BYTES))
        (function,) = code.read([frame], MOST_BYTES, MOST_BYTES)
    if function.code:
        return function
    return nothing._replace(why_missing=f"{path} has no function of up to {MOST_BYTES >> 20} MiB there")
