"""Line tables, interpreters' files, and the place of Python frames among native ones."""

import json
import random
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from ebpmu.model.cuts import Cut
from ebpmu.model.frames import JIT_MODULE, KERNEL_MODULE, PYTHON_MODULE, Frame, Module
from ebpmu.sampling.python.builds import EVAL, Build, build_in
from ebpmu.sampling.python.codes import Code
from ebpmu.sampling.python.joining import PythonFrames, eval_positions, joined
from ebpmu.sampling.python.layouts import UnknownBuildError, Version, layout_of
from ebpmu.sampling.python.line_table import line_at
from ebpmu.symbols.descriptors import in_memory
from ebpmu.symbols.elf.reader import Elf, ElfError
from tests.fuzz import python_code
from tests.pythons import SYSTEM_PYTHON, interpreters

PRINT_LINES = """
import argparse, json
codes = [compile(open(argparse.__file__).read(), "", "exec")]
for code in codes:
    codes += [each for each in code.co_consts if isinstance(each, type(code))]
print(json.dumps([[each.co_linetable.hex(), each.co_firstlineno, list(each.co_lines())] for each in codes]))
"""


@pytest.mark.parametrize("python", interpreters())
def test_lines_are_the_interpreter_s_own(python):
    codes = json.loads(subprocess.check_output([python, "-c", PRINT_LINES]))
    assert len(codes) > 100
    for text, first_line, ranges in codes:
        table = bytes.fromhex(text)
        for start, end, line in ranges:
            assert {line_at(table, first_line, index) for index in (start // 2, end // 2 - 1)} == {
                line or None
            }
        assert line_at(table, first_line, ranges[-1][1] // 2) is None


def test_a_line_table_that_was_cut_gives_no_wrong_line():
    code = compile("a = 1" + "\n" * 5000 + "b = 2\nc = 3", "", "exec")
    table = code.co_linetable
    for index, (line, *_) in enumerate(code.co_positions()):
        assert {line_at(table[:size], 1, index) for size in range(len(table) + 1)} == {None, line or None}


def test_corrupt_code_objects_and_offsets_are_harmless():
    chance = random.Random(12)
    for seed in python_code.SEEDS * 300:
        data = bytearray(seed)
        for _ in range(chance.randrange(8)):
            data[chance.randrange(len(data))] = chance.randrange(256)
        python_code.check(bytes(data))


def test_a_file_name_that_is_not_utf_8_stays_text():
    (frame,) = Code.of(python_code.SEEDS[1]).frames_at(1)
    assert (frame.symbol, frame.file) == ("解析", "\\udc80")


@pytest.mark.parametrize(
    ("version", "size", "reason"),
    [
        (Version(3, 12, 0, 0xB1), 192, "alpha or beta"),
        (Version(3, 11, 2, 0xF0), 200, "structs are not those"),
        (Version(3, 13, 0, 0xF0), 200, "structs are not those"),
        (Version(4, 11, 0, 0xF0), 184, "knows 3.11 to"),
    ],
)
def test_unknown_builds_are_refused(version, size, reason):
    with pytest.raises(UnknownBuildError, match=reason):
        layout_of(version, bytes(1024), size)


def test_a_corrupt_interpreter_s_file_is_harmless():
    content, chance = Path(SYSTEM_PYTHON).read_bytes(), random.Random(12)
    file = in_memory(content)
    assert build_in(Elf(file), "").layout
    sections = [Elf(file).section(name) for name in (b".dynsym", b".dynstr", b".eh_frame_hdr")]
    places = [range(each.offset, each.offset + each.size) for each in sections]
    with open(file.number, "r+b", buffering=0, closefd=False) as writer:
        for _ in range(40):
            for place in places * 50:
                writer.seek(chance.choice(place))
                writer.write(chance.randbytes(4))
            with suppress(ElfError):
                build = build_in(Elf(file), "")
                assert not build or build.problem or build.layout


BUILD = Build("/python3", eval_parts=(range(1000, 2000), range(100, 200)))
SPECIAL = {
    "eval": Frame(1500, Module(BUILD.path), 1500, EVAL),
    "cold": Frame(150, Module(BUILD.path), 150),
    "handler": Frame(3000, Module(BUILD.path), 3000, "_TAIL_CALL_CALL"),
    "trampoline": Frame(5, Module(JIT_MODULE), 5, "py::f:/a.py"),
    "kernel": Frame(1 << 63, Module(KERNEL_MODULE), 0, "kernel"),
    "switch": Frame(1, Module("/_greenlet.so"), 1, "switch"),
}


def join(native, runs, cut=None, python_cut=None):
    """Stacks are words, the innermost first, and runs are parted by bars."""
    frames = tuple(SPECIAL.get(word) or Frame(1, Module("/lib.so"), 1, word) for word in native.split())
    python = [[Frame(0, Module(PYTHON_MODULE), 0, word) for word in run.split()] for run in runs.split("|")]
    stack, cut = joined(frames, cut, eval_positions(frames, BUILD), PythonFrames(python, python_cut))
    words = {frame: word for word, frame in SPECIAL.items()}
    return " ".join(words.get(frame, frame.symbol) for frame in stack), cut


@pytest.mark.parametrize(
    ("native", "runs", "stack"),
    [
        ("memcpy eval sort cold main", "A B | C", "memcpy A B sort C main"),
        ("eval sort eval main", "A | B", "eval A sort B main"),
        ("kernel eval main", "A", "kernel A main"),
        ("eval sort eval main", "B", "eval sort B main"),  # the inner call has not linked its frame
        ("free eval sort eval main", " | B", "free eval sort B main"),  # its function has returned
        ("memcpy handler eval main", "A", "memcpy A main"),
        ("handler eval main", "A", "handler A main"),
        ("memcpy eval trampoline call eval trampoline main", "A | B", "memcpy A call B main"),
        ("memcpy eval trampoline trampoline main", "A | B", "memcpy A B main"),
        ("memcpy eval switch eval main", "A", "memcpy A switch eval main"),
        ("eval switch eval main", "A", "eval A main"),
    ],
)
def test_whole_stacks(native, runs, stack):
    assert join(native, runs) == (stack, None)


@pytest.mark.parametrize(
    ("native", "runs", "cut", "stack"),
    [
        ("memcpy eval sort", "A | B | C", Cut.STACK_SIZE, "memcpy A sort B C"),
        ("memcpy write", "A | B", Cut.NO_UNWIND_INFO, "memcpy write A B"),
        ("eval sort eval map", "A | B | C", Cut.STACK_SIZE, "eval A B C"),  # either call may be running A
        ("memcpy write eval", "A | B", Cut.FRAME_POINTER, "memcpy write A B"),
        ("memcpy sort eval map", "A | B | C", Cut.FRAME_POINTER, "memcpy A B C"),
    ],
)
def test_a_cut_native_stack_keeps_all_python_frames(native, runs, cut, stack):
    assert join(native, runs, cut) == (stack, cut)


def test_stacks_that_do_not_fit_together_are_cut():
    assert join("memcpy sort eval main", "A | B") == ("memcpy A B", Cut.FRAME_POINTER)
    assert join("memcpy write eval sort eval main", "A") == ("memcpy write eval", Cut.PYTHON_FRAMES)
    assert join("memcpy eval sort eval main", "A B", python_cut=Cut.DEPTH) == ("memcpy A B", Cut.DEPTH)
