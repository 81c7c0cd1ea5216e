"""A corrupt, huge or misplaced file costs only its own names."""

import os
import random
import re
import struct
import time

import pytest

from ebpmu.symbols.descriptors import locate, locate_inside, open_regular
from tests.symbols.support import Process, code_mapping, functions, library, output, split_off_symbols

SECTION_HEADER_BYTES, SIZE_FIELD = 64, 32


@pytest.fixture
def good(tmp_path):
    return library(tmp_path / "good.so", "-g")


def mapping_of_damaged(symbolizer, good, path):
    """A process that has `path` where `good` would be."""
    process, status = Process(symbolizer), path.stat()
    mapped = code_mapping(good, process.pid)
    symbolizer.apply([mapped._replace(path=bytes(path), inode=status.st_ino, time_ns=time.monotonic_ns())])
    return process


def section_header(path, name):
    table = int(re.search(r"Start of section headers: +(\d+)", output("readelf", "-h", path))[1])
    index = int(re.search(rf"\[ *(\d+)\] {re.escape(name)} ", output("readelf", "-SW", path))[1])
    return table + index * SECTION_HEADER_BYTES


def test_random_damage_never_raises(symbolizer, good, tmp_path):
    content, chance, known = good.read_bytes(), random.Random(4), functions(good)
    mapped, process = code_mapping(good, 0), Process(symbolizer)
    tables = [range(2048), range(len(content) - 4096, len(content))]
    names = []
    for round_ in range(300):
        damaged = bytearray(content)
        for _ in range(chance.randint(1, 40)):
            position = chance.choice(chance.choice(tables))
            filling = chance.choice([b"\xff" * 8, bytes(4), chance.randbytes(1)])
            damaged[position : position + len(filling)] = filling
        path = tmp_path / f"{round_}.so"
        path.write_bytes(damaged[: chance.randrange(len(damaged))] if round_ % 10 == 0 else damaged)
        source = {"path": bytes(path), "inode": path.stat().st_ino}
        symbolizer.apply([mapped._replace(pid=process.pid, time_ns=time.monotonic_ns(), **source)])
        names.append(process.frame(known["hot_function"].start).symbol)
    assert 30 < names.count("hot_function") < 270, "the damage must matter, but not always"
    assert Process(symbolizer, good).frame(known["hot_function"].start).symbol == "hot_function"
    assert len(symbolizer.notes) < 20


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not an ELF file"),
        (b"#!/bin/sh\n", "not an ELF file"),
        (b"\x7fELF\2\2" + bytes(100), "little-endian"),
        (b"\x7fELF\2\1", "truncated"),
    ],
)
def test_the_note_names_the_cause(symbolizer, good, tmp_path, content, cause):
    path = tmp_path / "bad.so"
    path.write_bytes(content)
    frame = mapping_of_damaged(symbolizer, good, path).frame(functions(good)["hot_function"].start)
    assert frame.label.startswith("bad.so+0x")
    (note,) = symbolizer.notes
    assert str(path) in note and cause in note


@pytest.mark.parametrize("section", [".symtab", ".strtab", ".shstrtab"])
def test_a_huge_table_is_refused_unread(symbolizer, good, tmp_path, section):
    content, path = bytearray(good.read_bytes()), tmp_path / "huge.so"
    struct.pack_into("<Q", content, section_header(good, section) + SIZE_FIELD, 1 << 39)
    path.write_bytes(content)
    os.truncate(path, 1 << 40)
    process = mapping_of_damaged(symbolizer, good, path)
    assert process.frame(functions(good)["local_function"].start).symbol is None
    assert "over the limit" in symbolizer.notes[0]


def test_a_debug_link_to_a_fifo_is_passed_over(symbolizer, good, tmp_path):
    local = functions(good)["local_function"].start
    split_off_symbols(good, tmp_path / ".debug/good.debug")
    os.mkfifo(tmp_path / "good.debug")
    assert Process(symbolizer, good).frame(local).symbol == "local_function"


def test_a_fifo_in_place_of_the_mapped_file(symbolizer, good, new_fifo):
    process = mapping_of_damaged(symbolizer, good, new_fifo("fifo"))
    assert process.frame(functions(good)["hot_function"].start).symbol is None
    assert "not a regular file" in symbolizer.notes[0]


@pytest.fixture
def read_inside(tmp_path):
    """From a root whose /file says "inside", while the file above that root says "outside"."""
    root = tmp_path / "root"
    (root / "folder").mkdir(parents=True)
    (root / "file").write_text("inside")
    (tmp_path / "file").write_text("outside")

    def read(target, path=b"/folder/link"):
        (root / "folder/link").symlink_to(target)
        return open_regular(locate_inside(locate(root), path)).read(0, 99)

    return read


@pytest.mark.parametrize(
    "target", ["/file", "../file", "../../file", "/../file", "..//./folder/../../../file"]
)
def test_links_stay_inside_the_root(read_inside, target):
    assert read_inside(target) == b"inside"


def test_a_link_in_the_middle_of_a_path_stays_inside_too(read_inside):
    assert read_inside("../..", b"/folder/link/../file") == b"inside"


@pytest.mark.parametrize(
    ("target", "cause"),
    [("{outside}/file", "No such file"), ("link", "Too many levels"), (".", "not a regular file")],
)
def test_links_that_lead_to_no_file_inside(read_inside, tmp_path, target, cause):
    with pytest.raises(OSError, match=cause):
        read_inside(target.format(outside=tmp_path))
