"""Ranking, the default table and JSON, on given samples."""

import random
from dataclasses import replace
from unittest.mock import patch

import pytest

from ebpmu.analysis.hotspots import ranked_functions
from ebpmu.exporters.text.layout import fit_function
from ebpmu.exporters.text.profile import profile_text
from ebpmu.exporters.text.warnings import caveats
from ebpmu.model.counts import Sampling
from ebpmu.model.features import FEATURES
from ebpmu.model.frames import Module
from ebpmu.model.losses import Loss, loss_lines
from tests.unit.profiles import APP, EVENT, FIRST_PID, KERNEL, LIBC, frame, profile_document, profile_of

CPP_NAME = (
    "std::_Hashtable<std::pair<int, long>, std::allocator<std::pair<int, long>>, std::__detail::_Identity>"
    "::_M_rehash(unsigned long, std::integral_constant<bool, true> const&)"
)


def ranking(*stacks):
    return [(each.label, each.module, each.samples) for each in ranked_functions(profile_of(*stacks), EVENT)]


def words_of(profile, most_rows=10):
    return [" ".join(line.split()) for line in profile_text(profile, most_rows, 80).splitlines()]


def test_functions_are_ranked_by_weight_and_not_by_samples():
    profile = profile_of(
        ([frame("big", at=4), "main"], 1, {"weight": 500}),
        ([frame("big", at=8)], 2, {"weight": 250}),
        (["small", "big"], 25),
        (["elsewhere"], 99, {"event": "cycles"}),
    )
    found = [(each.label, each.samples, each.weight, each.share) for each in ranked_functions(profile, EVENT)]
    assert found == [("big", 3, 750, 0.75), ("small", 25, 250, 0.25)]


def test_namesakes_and_unnamed_addresses_stay_apart():
    assert ranking(
        ([frame("helper", 0x100, 4)], 5), ([frame("helper", 0x200, 4)], 4), ([frame(None, 0x100)], 3)
    ) == [("helper@0x100", "server", 5), ("helper@0x200", "server", 4), ("server+0x100", "server", 3)]
    modules = (Module("/a/lib.so", "11"), Module("/b/lib.so", "22"), Module("/b/lib.so", "33"))
    assert ranking(*(([frame("f", module=module)], 3 - rank) for rank, module in enumerate(modules))) == [
        ("f", "a/lib.so", 3),
        ("f", "lib.so@22", 2),
        ("f", "lib.so@33", 1),
    ]


def test_a_function_that_a_jit_compiled_twice_is_one():
    versions = (([frame("fib", start, module=Module("[jit]"))], 2) for start in (0x100, 0x900))
    assert ranking(*versions) == [("fib", "[jit]", 4)]


@patch.dict(FEATURES, clear=True)  # a metric would add a column
def test_the_table_has_totals_then_functions_with_their_places_and_callers():
    line_12 = {"file": "/src/fill.c", "line": 12}
    profile = profile_of(
        ([frame("fill", at=4, **line_12), "fill", "load", "main"], 300),
        ([frame("fill", at=8, **line_12), "load", "main"], 150),
        ([frame("fill", at=9, **line_12), "grow", "main"], 150),
        ([frame("fill", at=16), "grow", "other"], 150),
        ([frame("memset", at=0x2A, module=LIBC), "main"], 250),
    )
    lines = words_of(profile)
    assert lines[1] == f"{FIRST_PID} 1,000.00 ms 10,000 server"
    assert lines[6:] == [
        "page-faults by function: 1,000 samples, estimated total 10,000",
        "SHARE SAMPLES FUNCTION MODULE HOTTEST",
        "75.0% 750 fill server fill.c:12 80%",
        "60% ← load ← main",
        "40% ← grow",
        "25.0% 250 memset libc.so.6 +0x2a 100%",
        "100% ← main",
        "by module: server 75.0%, libc.so.6 25.0%",
        "",
        "-v shows 1 more note",
    ]


def test_rows_beyond_the_cap_are_summed():
    profile = profile_of(*(([f"f{rank}"], 100) for rank in range(10)))
    assert "70.0% 700 [7 more]" in words_of(profile, 3)
    assert sum(line.startswith("10.0% 100 f") for line in words_of(profile, 0)) == 10


@pytest.mark.parametrize(
    ("name", "room", "short"),
    [
        (CPP_NAME, 40, "std::_Hashtable<…>::_M_rehash(…)"),
        ("Box<int>::operator<<(std::ostream&)", 24, "Box<int>::operator<<(…)"),
        ("Less::operator()(int, int) const", 26, "Less::operator()(…) const"),
        ("<Vec<T> as Drop>::drop::<Global>", 28, "<Vec<T> as Drop>::drop::<…>"),
        ("unsigned long ns::sum<int>(int*) [clone .isra.0]", 13, "ns::sum<…>(…)"),
        ("words[abi:cxx11](int) (.cold)", 12, "words(int)"),
        ("std::thread::_State_impl<int>::_M_run() const", 26, "…::_State_impl<…>::_M_run"),
        ("outer.<locals>.inner (etl.py)", 24, "outer.<locals>.inner"),
        ("parse (a_long_file_name.py)", 24, "parse"),
        ("a_very_long_function_name", 13, "a_very…n_name"),
    ],
)
def test_long_names_keep_what_identifies_them(name, room, short):
    assert fit_function(name, room) == short


def test_any_name_fits_the_width_and_stays_text():
    chance = random.Random(4)
    for _ in range(100):
        names = ["".join(chance.choices("ab<>():\n\x1b ", k=chance.randrange(1, 300))) for _ in range(4)]
        leaf = frame(names[0], module=Module(names[1]), file=names[2], line=7)
        profile = profile_of(([leaf, CPP_NAME, names[3]], 9_999_999), notes=names)
        width = chance.randrange(60, 200)
        lines = profile_text(profile, 10, width).split("\n")
        assert all(line.isprintable() and len(line) <= width for line in lines)


def test_caveats_give_the_share_and_the_remedy():
    profile = profile_of(
        (["named", "main"], 60, {"cut": "frame_pointer"}),
        ([frame(None, 0x10, module=LIBC)], 15),
        ([frame(None, 0x10, module=Module("[jit]"))], 5),
        notes=["a note"],
        is_complete=False,
    )
    profile = replace(
        profile,
        sampling=[*profile.sampling, Sampling("msr/tsc/", "it has no interrupt")],
        counts=replace(profile.counts, lost={"map_full": 7}),
    )
    incomplete, unsampled, lost, few, unnamed, cut, note = caveats(profile)
    assert "incomplete" in incomplete and lost.startswith("7 slices") and note == "a note"
    assert unsampled == "cannot sample msr/tsc/: it has no interrupt"
    assert few.startswith("page-faults has only 80 samples")
    assert unnamed.startswith("25.0% of samples have no function name (libc.so.6 18.8%, [jit] 6.2%)")
    assert "debug symbols" in unnamed and "--jvm-map" in unnamed
    assert cut.startswith("75.0% of stacks") and "--call-graph fp" in cut


def test_few_samples_are_no_caveat_when_each_event_was_one():
    assert caveats(profile_of((["f"], 5), period=1)) == caveats(profile_of()) == []
    assert "has no samples" in caveats(profile_of(counts={"server": {EVENT: 9}}))[0]


def test_only_a_gap_beyond_noise_is_a_disagreement():
    def remarks(**counts):
        return caveats(profile_of((["f"], 400), counts={comm: {EVENT: n} for comm, n in counts.items()}))

    assert remarks(server=4_400, brief=30) == []
    assert remarks(server=8_000, unsampled=(1_000, 0.5)) == [
        f"page-faults: the samples of server (PID {FIRST_PID}) estimate 4,000, but its exact count is 8,000",
        f"page-faults: the samples of unsampled (PID {FIRST_PID + 1}) estimate 0, "
        "but its estimated count is 2,000",
    ]


def test_json_has_one_hotspot_for_each_event_thread_and_address():
    leaf = frame("clear_page", 0x8100_0000, 7, KERNEL)
    profile = profile_of(
        ([leaf, "a"], 3),
        ([leaf, "b"], 4),
        ([leaf, "b"], 2, {"thread": FIRST_PID + 1}),
        ([frame(None, 0x40)], 1, {"thread": 0}),
        counts={"server": {EVENT: 70}, "worker": {EVENT: 20}},
    )
    document = profile_document(profile)
    assert (document["samples"], document["totals"]) == (10, {EVENT: 90})
    fields = ("event", "pid", "tid", "ip", "symbol", "module", "samples", "weight")
    assert [tuple(map(hotspot.get, fields)) for hotspot in document["hotspots"]] == [
        (EVENT, FIRST_PID, FIRST_PID, "0xffffffff81000007", "clear_page", "[kernel]", 7, 70),
        (EVENT, FIRST_PID + 1, FIRST_PID + 1, "0xffffffff81000007", "clear_page", "[kernel]", 2, 20),
        (EVENT, None, None, "0x555500000040", None, APP.name, 1, 10),
    ]
    heaviest = document["stacks"][0]
    assert [document["frames"][number]["symbol"] for number in heaviest["frames"]] == ["clear_page", "b"]


def test_a_function_that_several_processes_compiled_is_one():
    workers = (([frame("fib", 0x100 * n, module=Module("[jit]", instance=n))], 2) for n in (1, 2, 3))
    assert ranking(*workers) == [("fib", "[jit]", 6)]


def test_a_frequent_event_does_not_hide_what_another_lacks():
    profile = profile_of(
        (["named", "main"], 100_000),
        (["named", "main"], 300, {"event": "cs"}),
        ([frame(None, 0x10, module=LIBC)], 200, {"event": "cs", "cut": "frame_pointer"}),
    )
    unnamed, cut = caveats(profile)
    assert unnamed.startswith("cs: 40.0% of samples have no function name (libc.so.6 40.0%); install")
    assert cut.startswith("cs: 40.0% of stacks are cut short")


@pytest.mark.parametrize(
    ("named", "module", "ending"),
    [
        (APP, KERNEL, "kernel.kptr_restrict below 2"),
        (KERNEL, KERNEL, "the kernel generates have none"),
        (APP, Module("[unknown]"), "([unknown] 50.0%)"),
        (APP, Module("[vdso]"), "([vdso] 50.0%)"),
    ],
)
def test_only_a_remedy_that_would_give_names_is_advised(named, module, ending):
    (line,) = caveats(
        profile_of(([frame("f", module=named)], 100), ([frame(None, 0x10, module=module)], 100))
    )
    assert line.endswith(ending)


def test_one_loss_is_singular():
    assert loss_lines({"missed_switches": 1})[0].startswith("the kernel hid 1 switch;")
    assert loss_lines({"dropped_samples": 1000})[0].startswith("1,000 samples were dropped")
    for times in (1, 2):
        assert not set("<|>") & set("".join(loss_lines(dict.fromkeys(Loss, times))))


def test_a_stack_at_the_depth_limit_is_not_blamed_on_frame_pointers():
    (line,) = caveats(profile_of((["recurse"] * 127, 100, {"cut": "depth"})))
    assert line.endswith("callers are missing; only the innermost 127 calls are recorded")
