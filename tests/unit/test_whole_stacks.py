"""Inlined functions, Python functions, unnamed ranges and cut stacks, in each report."""

import json
import re
import subprocess

import pytest

from ebpmu.analysis.callers import main_callers
from ebpmu.analysis.comparison import compare
from ebpmu.analysis.functions import Functions
from ebpmu.analysis.hotspots import ranked_functions
from ebpmu.exporters.diff import diff_document, diff_text
from ebpmu.exporters.folded import folded_text
from ebpmu.exporters.json import json_line
from ebpmu.exporters.pprof import pprof_bytes
from ebpmu.exporters.profile_json import profile_json
from ebpmu.exporters.text.profile import profile_text
from ebpmu.exporters.text.warnings import caveats
from ebpmu.model.cuts import Cut
from ebpmu.model.frames import InlinedCall, Module
from ebpmu.ui.hot_functions import findings_lines
from ebpmu.ui.state import TraceStatus
from tests.unit.profiles import (
    APP,
    EVENT,
    INLINED,
    KERNEL,
    LIBC,
    frame,
    profile_document,
    profile_of,
    python_frame,
)

PYTHON = Module("/usr/bin/python3.11", "ef" * 20)
PARSE, RUN = python_frame("Parser.parse", line=7), python_frame("<module>", line=40)
MEMCPY, START = frame("memcpy", module=LIBC), frame("__libc_start_main", module=LIBC)
PROFILE = profile_of(
    ([INLINED], 500),
    ([frame("clear_page", module=KERNEL), MEMCPY, INLINED], 300),
    ([frame("fib", module=Module("[jit]")), PARSE, RUN], 200, {"cut": Cut.STACK_SIZE}),
)


def unnamed(start, at=4, module=APP):
    return frame(None, start, at, module)._replace(symbol_offset=at)


def chains(*stacks):
    profile = profile_of(*stacks)
    hottest = ranked_functions(profile, EVENT)[0]
    return [(" ".join(chain), share) for chain, share in main_callers(Functions(profile.frames), hottest)]


def test_json_has_each_frame_with_its_kind_and_its_own_line():
    document = json.loads("".join(profile_json(PROFILE)))
    frames = [tuple(map(each.get, ("symbol", "kind", "file", "line"))) for each in document["frames"]]
    main = [
        ("push", "inlined", "/src/list.h", 5),
        ("load", "inlined", "/src/load.h", 20),
        ("main", "native", "/src/main.c", 30),
    ]
    python = [("Parser.parse", "python", "/srv/etl.py", 7), ("<module>", "python", "/srv/etl.py", 40)]
    assert [
        ([frames[at] for at in each["frames"]], each["cut"], each["cut_reason"])
        for each in document["stacks"]
    ] == [
        (main, False, None),
        ([("clear_page", "kernel", None, None), ("memcpy", "native", None, None), *main], False, None),
        ([("fib", "jit", None, None), *python], True, "stack_size"),
    ]
    hottest = document["hotspots"][0]
    assert tuple(map(hottest.get, ("symbol", "kind", "line", "inlined"))) == (
        "main",
        "native",
        5,
        ["push", "load"],
    )
    assert [each["label"] for each in document["functions"]] == ["main", "clear_page", "fib"]


@pytest.mark.parametrize("stacks", [0, 1, 1000, 2001])
def test_the_pieces_of_json_make_the_whole_document(stacks):
    profile = profile_of(*(([f"f{number}", "main"], 1) for number in range(stacks)))
    assert "".join(profile_json(profile)) == json_line(profile_document(profile))


def test_folded_stacks_have_inlined_and_python_functions():
    assert folded_text(PROFILE, EVENT).splitlines() == [
        "server;[cut];<module> (etl.py);Parser.parse (etl.py);fib 2000",
        "server;main;load;push 5000",
        "server;main;load;push;memcpy;clear_page 3000",
    ]


def test_a_function_has_one_name_whether_it_is_inlined_or_called():
    assert "server;main;push 10\n" in folded_text(
        profile_of(([INLINED], 1), (["push", INLINED._replace(inlined=())], 1)), EVENT
    )


@pytest.mark.needs("go")
def test_gos_pprof_reads_inlined_calls_python_lines_and_the_cut_root(tmp_path):
    (tmp_path / "p.pb.gz").write_bytes(pprof_bytes(PROFILE))
    text = subprocess.check_output(
        ["go", "tool", "pprof", "-traces", "-lines", tmp_path / "p.pb.gz"], text=True
    )
    traces = [" ".join(re.sub(r".*: .*", "", each).split()) for each in re.split(r"-+\+-+", text)[1:-1]]
    main = "push /src/list.h:5 (inline) load /src/load.h:20 (inline) main /src/main.c:30"
    assert traces == [
        f"5000 {main}",
        f"3000 clear_page memcpy {main}",
        "2000 fib Parser.parse (etl.py) /srv/etl.py:7 <module> (etl.py) /srv/etl.py:40 [cut]",
    ]


def test_the_table_ranks_holders_and_shows_what_is_inlined():
    lines = [" ".join(line.split()) for line in profile_text(PROFILE, 10, 100).splitlines()]
    first = lines.index("SHARE SAMPLES FUNCTION MODULE HOTTEST") + 1
    assert lines[first : first + 5] == [
        "50.0% 500 main server push list.h:5 100%",
        "30.0% 300 clear_page [kernel] +0x0 100%",
        "100% ← memcpy ← push ← load ← main",
        "20.0% 200 fib [jit] +0x0 100%",
        "100% ← Parser.parse (etl.py) ← <module> (etl.py) ← [cut]",
    ]


def test_python_functions_have_a_table_with_the_native_code_that_they_call():
    stacks = ([MEMCPY, PARSE, RUN], 300), (["eval", PARSE._replace(line=9), RUN], 100), (["eval", RUN], 100)
    profile = profile_of(*stacks, (["main"], 500))
    lines = [" ".join(line.split()) for line in profile_text(profile, 10, 120).splitlines()]
    first = lines.index(
        "page-faults by Python function, with the native code that it calls: 50.0% of the above"
    )
    assert lines[first + 2 : first + 5] == [
        "40.0% 400 Parser.parse (etl.py) [python] etl.py:7 75%, etl.py:9 25%",
        "100% ← <module> (etl.py)",
        "10.0% 100 <module> (etl.py) [python] etl.py:40 100%",
    ]
    shares = [(each["label"], each["share"]) for each in profile_document(profile)["python_functions"]]
    assert shares == [("Parser.parse (etl.py)", 0.4), ("<module> (etl.py)", 0.1)]


def test_python_functions_differ_by_name_and_file_and_not_by_line():
    frames = [PARSE, PARSE._replace(line=8), python_frame("Parser.parse", "/srv/old.py")]
    frames += (python_frame("<module>", f"/lib/{package}/__init__.py") for package in ("json", "re"))
    assert Functions(frames).titles() == [
        "Parser.parse (etl.py)",
        "Parser.parse (old.py)",
        "<module> (json/__init__.py)",
        "<module> (re/__init__.py)",
    ]


def test_an_unnamed_range_is_one_row_with_its_hottest_places():
    profile = profile_of(([unnamed(0x1A40, 0)], 25), ([unnamed(0x1A40, 0x12)], 75))
    assert re.search(r"100 +server\+0x1a40 +server +\+0x12 75%, \+0x0 25%", profile_text(profile, 10, 100))


def test_callers_in_python_skip_the_interpreter():
    inside = [unnamed(0x100, module=PYTHON), frame("PyObject_Call", module=PYTHON)]
    assert chains(
        ([MEMCPY, *inside, PARSE, *inside, RUN, *inside, START], 50),
        ([MEMCPY, "inflate", "unzip", *inside, PARSE, RUN], 30),
        ([MEMCPY, "inflate", "unzip", *inside, RUN], 20),
    ) == [
        ("… Parser.parse (etl.py) <module> (etl.py)", 0.5),
        ("inflate … Parser.parse (etl.py) <module> (etl.py)", 0.3),
        ("inflate … <module> (etl.py)", 0.2),
    ]


@pytest.mark.parametrize(
    ("callers", "cut", "chain"),
    [
        ([unnamed(0x10), unnamed(0x20), "lzma_code", unnamed(0x30), START], None, "… lzma_code server+0x30"),
        ([unnamed(0x10), unnamed(0x20), START, "_start"], None, "server+0x10 server+0x20"),
        ([unnamed(0x10), "main", START], Cut.FRAME_POINTER, "server+0x10 main"),
        ([frame("f", inlined=tuple(InlinedCall(each, None, None) for each in "abcd"))], None, "a … d f"),
        (["load"], Cut.NO_UNWIND_INFO, "load [cut]"),
        ([], Cut.NO_STACK, "[cut]"),
    ],
)
def test_native_callers_skip_what_tells_little_and_mark_a_cut(callers, cut, chain):
    assert chains(([MEMCPY, *callers], 1, {"cut": cut})) == [(chain, 1.0)]


@pytest.mark.parametrize("cut", [*Cut, "of_{a}_later_release"])
def test_each_reason_has_its_own_remedy(cut):
    (line,) = caveats(profile_of((["f", "main"], 150), (["f", MEMCPY, PARSE], 50, {"cut": cut})))
    assert line.startswith("25.0% of stacks are cut short")
    remedies = {
        "--call-graph dwarf,65528": {Cut.STACK_SIZE},
        "install elfutils' libdw": {Cut.FRAME_POINTER},
        "-XX:+PreserveFramePointer": {Cut.JVM_FRAME},
        "-fasynchronous-unwind-tables": {Cut.NO_UNWIND_INFO},
        "libc.so.6": {Cut.NO_UNWIND_INFO, Cut.BAD_UNWIND_INFO, Cut.UNREADABLE_CODE},
        "'of_{a}_later_release', which this release does not know": {"of_{a}_later_release"},
    }
    assert {text for text in remedies if text in line} == {text for text in remedies if cut in remedies[text]}


def test_the_share_of_cut_stacks_is_that_of_their_root_and_a_rare_reason_gets_no_remedy():
    (line,) = caveats(
        profile_of(
            (["f", "main"], 695),
            (["f"], 1, {"cut": Cut.DROPPED, "weight": 2000}),
            (["f"], 100, {"cut": Cut.JVM_FRAME}),
            (["f"], 5, {"cut": Cut.STACK_SIZE}),
        )
    )
    assert re.findall(r"[\d.]+% \w+", line) == ["30.5% of", "20.0% samples", "10.0% compiled"]


def changes(old, new):
    """A side has frames with their samples. A Python function is never the sampled frame itself."""
    stacks = (
        [([MEMCPY, each] if each.kind == "python" else [each], n) for each, n in side] for side in (old, new)
    )
    comparison = compare(*(profile_of(*side) for side in stacks))
    document = diff_document(comparison)
    functions = document["python_functions"] or document["functions"]
    assert all(each["label"] in diff_text(comparison, 0, 100) for each in functions)
    return {each["label"]: (each["old"]["samples"], each["new"]["samples"]) for each in functions}


def test_diff_matches_python_functions_that_moved():
    def side(root, line, *packages):
        return [(python_frame("load", f"{root}/{each}/io.py", line), 10 + len(each)) for each in packages]

    assert changes(side("/v1", 3, "a"), side("/v2", 9, "a")) == {"load (io.py)": (11, 11)}
    assert changes(side("/v1", 3, "a"), side("/v2", 9, "a", "bb")) == {
        "load (a/io.py)": (11, 11),
        "load (bb/io.py)": (0, 12),
    }


def test_diff_matches_unnamed_ranges_only_within_a_build_and_with_other_ranges():
    old, rebuilt = [(unnamed(0x100, 4), 5)], APP._replace(build_id="99" * 20)
    assert changes(old, [(unnamed(0x100, 8), 7)]) == {"server+0x100": (5, 7)}
    assert changes(old, [(unnamed(0x100, 4, rebuilt), 7)]) == {"[unnamed]": (5, 7)}
    assert changes([(frame(None, 0x104), 7)], old) == {"[unnamed]": (7, 5)}


@pytest.mark.parametrize("height", [14, 22, 50])
def test_the_live_view_has_room_for_callers_and_remarks(height):
    stacks = (([f"f{rank}", caller], 100) for rank in range(30) for caller in ("read", "write"))
    lines = findings_lines(TraceStatus("server", profile_of(*stacks)), 80, height)
    texts = ["".join(text for text, _ in line).strip() for line in lines]
    assert len(texts) <= height and "50% ← read" in texts and texts[-1].startswith("sampling of")
