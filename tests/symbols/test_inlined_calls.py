"""Inlined calls, in the kinds of DWARF that compilers and distributions make."""

import os
import random
import re
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from ebpmu.model.frames import Frame, InlinedCall
from ebpmu.symbols.demangle import Demangler
from ebpmu.symbols.descriptors import locate, open_regular
from ebpmu.symbols.diagnostics import Diagnostics
from ebpmu.symbols.elf.binary import Binary, DebugRoots
from ebpmu.symbols.lines import SourceLines
from ebpmu.symbols.options import NamingOptions
from ebpmu.symbols.process.proc_maps import read_mappings
from tests.symbols.support import PROGRAMS, Process, functions, library, line_of, output, split_off_symbols

SOURCE = str(PROGRAMS / "inlined.c")
INNER_LINE, OUTER_LINE = (line_of("inlined.c", f"the {which} line") for which in ("inner", "outer"))
CALLS = tuple(
    InlinedCall(name, SOURCE, line_of("inlined.c", f"calls {name}")) for name in ("inner", "middle")
)
WHOLE = [(SOURCE, INNER_LINE, CALLS), (SOURCE, OUTER_LINE, ())]
ONLY_LINES = [(SOURCE, INNER_LINE, ()), (SOURCE, OUTER_LINE, ())]
DISCARDING = "-ffunction-sections -Wl,--gc-sections"


def build(path, command="gcc -g"):
    """Compiles in a step of its own, which puts the .dwo file beside the library for either compiler."""
    compiler, *flags = command.split()
    path.parent.mkdir(parents=True, exist_ok=True)
    flags += ["-O1", "-fPIC", "-w"]
    output(compiler, *flags, "-c", SOURCE, "-o", "inlined.o", cwd=path.parent)
    output(
        compiler, *flags, "-shared", "-nostdlib", "-Wl,--build-id", "inlined.o", "-o", path, cwd=path.parent
    )
    return path


def marks(path):
    labels = sorted(re.findall(r"(\w+) t (mark_[a-z]+)", output("nm", path)), key=lambda label: label[1])
    return [int(address, 16) for address, _ in labels]


def places(frames):
    return [(frame.file, frame.line, frame.inlined) for frame in frames]


def look_up(symbolizer, path, addresses):
    process = Process(symbolizer, path)
    return symbolizer.with_lines([process.frame(each) for each in addresses], [False] * len(addresses))


def look_up_inside(root, path, addresses):
    """Returns the places and the notes for a process that has this root, such as a container's."""
    roots = DebugRoots(locate(root), locate("/"))
    binary = Binary(os.fsencode(path), open_regular(locate(f"{root}{path}")), roots)
    binary.load()
    with closing(Demangler()) as demangler:
        lines = SourceLines(diagnostics := Diagnostics(), demangler, NamingOptions())
        lines.keep(binary, roots.of_process)
        frames = [Frame(each, binary.module, each) for each in addresses]
        return places(lines.added_to(frames, [False] * len(frames))), diagnostics.lines()


@pytest.mark.parametrize(
    "command",
    [
        *(f"{cc} -gdwarf-{version} {DISCARDING}" for cc in ("gcc", "clang") for version in (4, 5)),
        *(f"{cc} -gdwarf-{version} -gsplit-dwarf" for cc in ("gcc", "clang") for version in (4, 5)),
        f"clang -g -gsplit-dwarf -fuse-ld=lld {DISCARDING}",
        f"clang -g --target=i386-linux-gnu -fuse-ld=lld {DISCARDING}",
        f"clang -g --target=aarch64-linux-gnu -fuse-ld=lld {DISCARDING}",
        f"gcc -g -gz=zlib {DISCARDING}",
        f"gcc -g -gz=zlib-gnu {DISCARDING}",
        "clang -gline-tables-only",
        "gcc -g1",
        "gcc -g -flto",
        "clang -g -flto -fuse-ld=lld",
    ],
)
def test_each_call_has_its_function_and_line(symbolizer, tmp_path, command):
    path = build(tmp_path / "lib.so", command)
    assert places(look_up(symbolizer, path, marks(path))) == WHOLE
    assert symbolizer.notes == []


@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_discarded_code_gives_no_line_to_the_code_that_it_seems_to_cover(symbolizer, tmp_path, linker):
    path = build(tmp_path / "lib.so", f"gcc -g -fuse-ld={linker} {DISCARDING} -Wl,-z,max-page-size=4096")
    outer = functions(path)["outer"]
    assert "unused" not in functions(path) and outer.stop < 100 * 200
    frames = look_up(symbolizer, path, outer)
    assert {frame.line for frame in frames}.isdisjoint({None, line_of("inlined.c", "TEN(TEN(")})
    assert {call.symbol for frame in frames for call in frame.inlined} == {"inner", "middle"}


@pytest.mark.parametrize(
    ("compiler", "private"),
    [
        ("g++", ["Hidden::run", "engine::helper", "engine::outer(int)::{lambda}::operator()"]),
        ("clang++", ["Hidden::run()", "engine::helper()", "engine::outer(int)::$_0::operator()() const"]),
    ],
)
def test_cpp_functions_have_qualified_names(symbolizer, tmp_path, compiler, private):
    path = library(tmp_path / "lib.so", "-g", source="inlined.cc", compiler=compiler)
    (frame,) = look_up(symbolizer, path, marks(path))
    expected = [
        "engine::Mixer<long>::stir(long)",
        f"engine::(anonymous namespace)::{private[0]}",
        *private[1:],
    ]
    assert [call.symbol for call in frame.inlined] == expected


def test_go(symbolizer, tmp_path):
    source, path = PROGRAMS / "inlined.go", tmp_path / "program"
    output("go", "build", "-o", path, source, env=os.environ | {"GOCACHE": str(tmp_path / "cache")})
    call = InlinedCall("main.inner", str(source), line_of("inlined.go", "calls inner"))
    found = places(look_up(symbolizer, path, functions(path)["main.outer"]))
    assert {each for each in found if each[2]} == {
        (str(source), line_of("inlined.go", "inner line"), (call,))
    }


def test_a_frame_keeps_the_line_that_it_has(symbolizer, tmp_path):
    path = build(tmp_path / "lib.so")
    frame = Process(symbolizer, path).frame(marks(path)[0])._replace(file="own.go", line=7)
    assert places(symbolizer.with_lines([frame], [False])) == [("own.go", 7, CALLS)]


def test_the_c_library_agrees_with_llvm(symbolizer):
    mapped = next(mapped for mapped in read_mappings(os.getpid()) if b"/libc.so" in mapped.path)
    path = Path(os.fsdecode(mapped.path))
    known = functions(path, "--dynamic")
    code = [each for name in known if re.match("(malloc|free|qsort_r|getenv)@", name) for each in known[name]]
    blocks = output("llvm-symbolizer", "--obj", path, *map(hex, code)).strip().split("\n\n")
    expected = [re.findall(r"([^/\n]+):(\d+):\d+$", block, re.MULTILINE) for block in blocks]
    found = [[frame[5:7], *(call[1:] for call in frame.inlined)] for frame in look_up(symbolizer, path, code)]
    assert [[(Path(file).name, str(line)) for file, line in each] for each in found] == expected
    assert max(map(len, found)) > 2


def replace_with(kind, path, other_build):
    path.unlink()
    if kind == "fifo":
        os.mkfifo(path)
    elif kind == "device":
        path.symlink_to("/dev/zero")
    elif kind == "other build":
        shutil.copy(other_build(), path)


WRONG_FILES = ["nothing", "fifo", "device", "other build"]


@pytest.mark.parametrize("kind", WRONG_FILES)
def test_a_wrong_dwo_file_costs_only_the_inlined_calls(symbolizer, tmp_path, kind):
    path = build(tmp_path / "lib.so", "gcc -g -gsplit-dwarf")
    other = "gcc -g -gsplit-dwarf -Dinner=other"
    replace_with(
        kind, tmp_path / "inlined.dwo", lambda: build(tmp_path / "b/lib.so", other).with_name("inlined.dwo")
    )
    assert places(look_up(symbolizer, path, marks(path))) == ONLY_LINES
    (note,) = symbolizer.notes
    assert "inlined.dwo was not found or is from another build" in note


def test_a_container_has_its_own_dwo_files_and_not_ours(tmp_path):
    built, root = build(tmp_path / "build/lib.so", "gcc -g -gsplit-dwarf"), tmp_path / "root"
    (root / "app").mkdir(parents=True)
    shutil.copy(built, root / "app")
    assert look_up_inside(root, "/app/lib.so", marks(built))[0] == ONLY_LINES
    shutil.move(built.with_name("inlined.dwo"), root / "app")
    assert look_up_inside(root, "/app/lib.so", marks(built)) == (WHOLE, [])


def shrunk_by_dwz(folder, command="gcc -g", link="common.debug"):
    """Returns a library whose names are in common.debug beside it."""
    path = build(folder / "lib.so", command)
    twin = shutil.copy(path, folder / "twin.so")
    output("dwz", "-m", folder / "common.debug", "-M", link, path, twin)
    return path


def test_names_that_dwz_has_moved_are_found_beside_the_file(symbolizer, tmp_path):
    path = shrunk_by_dwz(tmp_path)
    assert places(look_up(symbolizer, path, marks(path))) == WHOLE


def test_names_that_dwz_has_moved_are_found_where_debian_installs_them(tmp_path):
    link = "/usr/lib/debug/.dwz/package.debug"
    path = shrunk_by_dwz(tmp_path, link=link)
    addresses, installed = marks(path), Path(f"{tmp_path}{link}")
    split_off_symbols(path, tmp_path / "usr/lib/debug/lib.debug")
    installed.parent.mkdir()
    (tmp_path / "common.debug").rename(installed)
    assert look_up_inside(tmp_path, "/lib.so", addresses) == (WHOLE, [])


@pytest.mark.parametrize("kind", WRONG_FILES)
def test_a_wrong_dwz_file_costs_only_the_inlined_calls(symbolizer, tmp_path, kind):
    path, other = shrunk_by_dwz(tmp_path), "gcc -g -Dinner=other"
    replace_with(
        kind,
        tmp_path / "common.debug",
        lambda: shrunk_by_dwz(tmp_path / "b", other).with_name("common.debug"),
    )
    assert places(look_up(symbolizer, path, marks(path))) == ONLY_LINES
    (note,) = symbolizer.notes
    assert "common.debug was not found or is from another build" in note


def test_a_dwz_file_that_is_overwritten_during_the_run_gives_no_names(symbolizer, tmp_path):
    path = shrunk_by_dwz(tmp_path)
    frame = Process(symbolizer, path).frame(marks(path)[0])
    common = tmp_path / "common.debug"
    common.write_bytes(common.read_bytes().replace(b"middle", b"riddle") + b"\0")
    assert symbolizer.with_lines([frame], [False]) == [frame]
    assert "overwritten" in symbolizer.notes[0]


def test_random_damage_never_raises(symbolizer, tmp_path):
    good, chance, frames = build(tmp_path / "good.so", f"gcc -g {DISCARDING}"), random.Random(2), []
    sections = re.findall(
        r"\.debug_(?:info|abbrev|line) +\w+ +\w+ (\w+) (\w+)", output("readelf", "-SW", good)
    )
    address = marks(good)[0]
    for number in range(20):
        content, path = bytearray(good.read_bytes()), tmp_path / f"{number}.so"
        offset, size = (int(each, 16) for each in chance.choice(sections))
        for _ in range(3):
            content[offset + chance.randrange(size)] = chance.randrange(256)
        path.write_bytes(content)
        frames.append(Process(symbolizer, path).frame(address))
    found = symbolizer.with_lines(frames, [False] * len(frames))
    assert [frame[:5] for frame in found] == [frame[:5] for frame in frames]
    assert 0 < places(found).count(WHOLE[0]) < len(frames), "the damage must matter, but not always"
