"""Expected codes are the vendors' published numbers, and libpfm4's where it has the model."""

import pytest

from ebpmu.events.cpus.portable_table import DESCRIPTIONS
from tests.unit.libpfm_oracle import ask_libpfm
from tests.unit.machines import (
    AMD_CPU,
    ARM,
    E_CORES,
    GENERIC_DRIVER,
    INTEL_CPU,
    NEOVERSE_EVENTS,
    P_CORES,
    arm,
    arm_pmu,
    bare_metal,
    catalog_for,
    catalog_of,
    one,
    x86,
)


def published(event, umask=0, cmask=0, libpfm=None):
    return event & 0xFF | umask << 8 | cmask << 24 | event >> 8 << 32, libpfm


_LLC = {
    "LLC_REFERENCES": published(0x2E, 0x4F, libpfm="LONGEST_LAT_CACHE:REFERENCE"),
    "LLC_MISSES": published(0x2E, 0x41, libpfm="LONGEST_LAT_CACHE:MISS"),
}
_LOAD_WALKS, _CODE_WALKS = "DTLB_LOAD_MISSES:WALK_COMPLETED", "ITLB_MISSES:WALK_COMPLETED"
_UNDELIVERED = "IDQ_UOPS_NOT_DELIVERED:CYCLES_0_UOPS_DELIV_CORE"
WESTMERE = {
    "LLC_REFERENCES": published(0x2E, 0x4F, libpfm="LLC_REFERENCES"),
    "LLC_MISSES": published(0x2E, 0x41, libpfm="LLC_MISSES"),
    "L2_MISSES": published(0xF1, 0x07, libpfm="L2_LINES_IN:ANY"),
    "L1D_MISSES": published(0x51, 0x01, libpfm="L1D:REPL"),
    "DTLB_MISSES": published(0x08, 0x02, libpfm=_LOAD_WALKS),
    "ITLB_MISSES": published(0x85, 0x02, libpfm=_CODE_WALKS),
    "BACKEND_STALLS": published(0xA2, 0x01, libpfm="RESOURCE_STALLS:ANY"),
    "LOCAL_MEMORY_LOADS": published(0x0F, 0x08, libpfm="MEM_UNCORE_RETIRED:LOCAL_DRAM_AND_REMOTE_CACHE_HIT"),
    "REMOTE_MEMORY_LOADS": published(0x0F, 0x10, libpfm="MEM_UNCORE_RETIRED:REMOTE_DRAM"),
}
BROADWELL = _LLC | {
    "L2_MISSES": published(0xF1, 0x07, libpfm="L2_LINES_IN:ALL"),
    "L1D_MISSES": published(0x51, 0x01, libpfm="L1D:REPLACEMENT"),
    "DTLB_MISSES": published(0x08, 0x0E, libpfm=_LOAD_WALKS),
    "ITLB_MISSES": published(0x85, 0x0E, libpfm=_CODE_WALKS),
    "FRONTEND_STALLS": published(0x9C, 0x01, 4, _UNDELIVERED),
    "BACKEND_STALLS": published(0xA2, 0x01, libpfm="RESOURCE_STALLS:ANY"),
    "LOCAL_MEMORY_LOADS": published(0xD3, 0x01, libpfm="MEM_LOAD_UOPS_L3_MISS_RETIRED:LOCAL_DRAM"),
    "REMOTE_MEMORY_LOADS": published(0xD3, 0x04, libpfm="MEM_LOAD_UOPS_L3_MISS_RETIRED:REMOTE_DRAM"),
}
SKYLAKE = BROADWELL | {
    "L2_MISSES": published(0xF1, 0x1F, libpfm="L2_LINES_IN:ALL"),
    "LOCAL_MEMORY_LOADS": published(0xD3, 0x01, libpfm="MEM_LOAD_L3_MISS_RETIRED:LOCAL_DRAM"),
    "REMOTE_MEMORY_LOADS": published(0xD3, 0x02, libpfm="MEM_LOAD_L3_MISS_RETIRED:REMOTE_DRAM"),
}
ICE_LAKE = SKYLAKE | {
    "LLC_REFERENCES": published(0x2E, 0x4F),
    "FRONTEND_STALLS": published(0x9C, 0x01, 5, _UNDELIVERED),
    "BACKEND_STALLS": published(0xA3, 0x04, 4, "CYCLE_ACTIVITY:STALLS_TOTAL"),
}
SAPPHIRE_RAPIDS = ICE_LAKE | {
    "L2_MISSES": published(0x25, 0x1F, libpfm="L2_LINES_IN:ALL"),
    "DTLB_MISSES": published(0x12, 0x0E, libpfm=_LOAD_WALKS),
    "ITLB_MISSES": published(0x11, 0x0E, libpfm=_CODE_WALKS),
    "FRONTEND_STALLS": published(0x9C, 0x01, 6, _UNDELIVERED),
}
GOLDEN_COVE = {name: code for name, code in SAPPHIRE_RAPIDS.items() if name != "REMOTE_MEMORY_LOADS"}
GRACEMONT = _LLC | {
    "DTLB_MISSES": published(0x08, 0x0E, libpfm=_LOAD_WALKS),
    "ITLB_MISSES": published(0x85, 0x0E, libpfm=_CODE_WALKS),
    "LOCAL_MEMORY_LOADS": published(0xD1, 0x80, libpfm="MEM_LOAD_UOPS_RETIRED:DRAM_HIT"),
}
# Those from here to Zen are in intel/perfmon's event files, and not in libpfm4.
_BIG_WALKS = {"DTLB_MISSES": published(0x12, 0x0E), "ITLB_MISSES": published(0x11, 0x0E)}
_FROM_LION_COVE = {
    **_LLC,
    **_BIG_WALKS,
    "L1D_MISSES": published(0x51, 0x04),
    "FRONTEND_STALLS": published(0x9C, 0x01, 8),
    "BACKEND_STALLS": published(0xA3, 0x04, 4),
}
LION_COVE = _FROM_LION_COVE | {
    "L2_MISSES": published(0x25, 0x1F),
    "LOCAL_MEMORY_LOADS": published(0xD1, 0x20),
}
COYOTE_COVE = _FROM_LION_COVE | {"L2_MISSES": published(0x25, 0x3F)}
SKYMONT = _LLC | {
    "L2_MISSES": published(0xD1, 0x80),
    "L1D_MISSES": published(0xD1, 0x40),
    "DTLB_MISSES": published(0x08, 0x0E),
    "ITLB_MISSES": published(0x85, 0x0E),
}
CRESTMONT = SKYMONT | {"LOCAL_MEMORY_LOADS": published(0xD4, 0x02)}
DARKMONT = SKYMONT | {"LOCAL_MEMORY_LOADS": published(0xD3, 0x01)}
CLEARWATER_FOREST = DARKMONT | {"REMOTE_MEMORY_LOADS": published(0xD3, 0x02)}
ARCTIC_WOLF = _LLC | {"DTLB_MISSES": published(0x08, 0x01), "ITLB_MISSES": published(0x85, 0x01)}
# From pnc_hw_cache_event_ids in Linux's driver.
DIAMOND_RAPIDS = _LLC | _BIG_WALKS

OWN_L2, OWN_CCX, NEAR_CACHE, NEAR_DRAM, FAR_CACHE, FAR_DRAM, EXTENSION = 1, 2, 4, 8, 0x10, 0x40, 0x80
_FILLS = "DEMAND_DATA_CACHE_FILLS_FROM_SYSTEM"


def _zen(beyond_l3, llc_event=0x43):
    return {
        "LLC_REFERENCES": published(llc_event, beyond_l3 | OWN_CCX),
        "LLC_MISSES": published(llc_event, beyond_l3),
        "L2_MISSES": published(
            0x64, 0x09, 0, "CORE_TO_L2_CACHEABLE_REQUEST_ACCESS_STATUS:LS_RD_BLK_C:IC_FILL_MISS"
        ),
        "L1D_MISSES": published(0x43, beyond_l3 | OWN_CCX | OWN_L2),
        "DTLB_MISSES": published(0x45, 0xF0),
        "ITLB_MISSES": published(0x85, 0x0F, libpfm="L1_ITLB_MISS_L2_ITLB_MISS:IF4K:IF2M:IF1G:COALESCED4K"),
        "FRONTEND_STALLS": published(0xA9),
        "LOCAL_MEMORY_LOADS": published(0x43, NEAR_DRAM),
        "REMOTE_MEMORY_LOADS": published(0x43, FAR_DRAM),
    }


_BEYOND_L3 = NEAR_DRAM | FAR_CACHE | FAR_DRAM
ZEN_2 = _zen(_BEYOND_L3) | {
    "ITLB_MISSES": published(0x85, 0x07, libpfm="L1_ITLB_MISS_L2_ITLB_MISS:IF4K:IF2M:IF1G")
}
ZEN_1 = {name: code for name, code in ZEN_2.items() if name != "FRONTEND_STALLS"}
ZEN_3 = _zen(_BEYOND_L3 | NEAR_CACHE) | {
    "LOCAL_MEMORY_LOADS": published(0x43, NEAR_DRAM, libpfm=f"{_FILLS}:MEM_IO_LCL"),
    "REMOTE_MEMORY_LOADS": published(0x43, FAR_DRAM, libpfm=f"{_FILLS}:MEM_IO_RMT"),
}
ZEN_4 = _zen(_BEYOND_L3 | NEAR_CACHE | EXTENSION) | {
    "L1D_MISSES": published(0x43, 0xFF),
    "BACKEND_STALLS": published(0x1A0, 0x1E, 6, "DISPATCH_STALLS_1:BE_STALLS:c=6"),
}
ZEN_5 = _zen(_BEYOND_L3 | NEAR_CACHE | EXTENSION, 0x165) | {
    "L1D_MISSES": published(0x43, 0xFF),
    "BACKEND_STALLS": published(0x1A0, 0x1E, 8),
}
ZEN_6 = ZEN_5 | {"L1D_MISSES": published(0x43, 0xDF)}
NEOVERSE = {
    "LLC_REFERENCES": published(0x36, libpfm="LL_CACHE_RD"),
    "LLC_MISSES": published(0x37, libpfm="LL_CACHE_MISS_RD"),
    "L2_MISSES": published(0x17, libpfm="L2D_CACHE_REFILL"),
    "L1D_MISSES": published(0x03, libpfm="L1D_CACHE_REFILL"),
    "DTLB_MISSES": published(0x34, libpfm="DTLB_WALK"),
    "ITLB_MISSES": published(0x35, libpfm="ITLB_WALK"),
    "FRONTEND_STALLS": published(0x23, libpfm="STALL_FRONTEND"),
    "BACKEND_STALLS": published(0x24, libpfm="STALL_BACKEND"),
    "REMOTE_MEMORY_LOADS": published(0x31, libpfm="REMOTE_ACCESS"),
}
CASES = {
    ("Westmere", "cpu", "wsm_dp"): WESTMERE,
    ("Broadwell", "cpu", "bdw_ep"): BROADWELL,
    ("Skylake", "cpu", "skx"): SKYLAKE,
    ("Ice Lake", "cpu", "icx"): ICE_LAKE,
    ("Sapphire Rapids", "cpu", "spr"): SAPPHIRE_RAPIDS,
    ("Alder Lake", "cpu_core", "adl_glc"): GOLDEN_COVE,
    ("Alder Lake", "cpu_atom", "adl_grt"): GRACEMONT,
    ("Arrow Lake-H", "cpu_core", None): LION_COVE,
    ("Arrow Lake-H", "cpu_atom", None): SKYMONT,
    ("Arrow Lake-H", "cpu_lowpower", None): CRESTMONT,
    ("Panther Lake", "cpu_core", None): LION_COVE,
    ("Panther Lake", "cpu_atom", None): DARKMONT,
    ("Nova Lake", "cpu_core", None): COYOTE_COVE,
    ("Nova Lake", "cpu_atom", None): ARCTIC_WOLF,
    ("Clearwater Forest", "cpu", None): CLEARWATER_FOREST,
    ("Diamond Rapids", "cpu", None): DIAMOND_RAPIDS,
    ("Zen 1", "cpu", "amd64_fam17h_zen1"): ZEN_1,
    ("Zen 2", "cpu", "amd64_fam17h_zen2"): ZEN_2,
    ("Zen 3", "cpu", "amd64_fam19h_zen3"): ZEN_3,
    ("Zen 4", "cpu", "amd64_fam19h_zen4"): ZEN_4,
    ("Zen 5", "cpu", "amd64_fam1ah_zen5"): ZEN_5,
    ("Zen 6", "cpu", None): ZEN_6,
    ("Cobalt 100", "armv8_pmuv3_0", "arm_n2"): NEOVERSE,
    ("Neoverse N1", "armv8_pmuv3_0", "arm_n1"): NEOVERSE,
    ("Neoverse N2", "armv8_pmuv3_0", "arm_n2"): NEOVERSE,
}


def _available(catalog):
    return {event.name: event for event in catalog.resolve(DESCRIPTIONS) if event.info().available}


@pytest.mark.parametrize(("cpu", "pmu", "model"), CASES)
@pytest.mark.needs("libpfm4")
def test_codes_are_the_vendors_and_the_rest_is_unavailable(tmp_path, cpu, pmu, model):
    expected, events = CASES[cpu, pmu, model], _available(catalog_for(tmp_path, cpu))
    found = {
        name: each.config for name in events for each in events[name].resolved.encodings if each.pmu == pmu
    }
    assert found == {name: config for name, (config, _) in expected.items()}
    assert all(event.info().note and event.info().counted_as != name for name, event in events.items())
    by_libpfm_name = {name: (config, 0) for config, name in expected.values() if name}
    assert not model or ask_libpfm(model, by_libpfm_name) in (by_libpfm_name, None)


@pytest.mark.parametrize("cpu", ["Skylake", "Zen 4", "Neoverse N1"])
def test_branches_keep_the_generic_names(tmp_path, cpu):
    events = catalog_for(tmp_path, cpu).resolve("BRANCHES, BRANCH_MISSES, l1d-misses")
    assert [event.info().canonical for event in events] == ["branches", "branch-misses", "L1D_MISSES"]


def test_branches_on_arm_do_not_depend_on_the_kernels_choice(tmp_path):
    branches, misses = catalog_for(tmp_path, "Neoverse N1").resolve("branches,branch-misses")
    assert branches.resolved.encodings[0][1:3] == (8, 0x21)
    assert "never retire" in misses.info().note


def test_a_hybrid_cpu_says_what_each_core_type_counts(tmp_path):
    assert (
        one(catalog_for(tmp_path / "a", "Alder Lake"), "L2_MISSES")
        .info()
        .note.endswith("counted only on cpu_core (CPUs 0-3)")
    )
    meteor_lake = catalog_of(tmp_path / "b", x86("GenuineIntel", 6, 170), cpu_core=P_CORES, cpu_atom=E_CORES)
    info = one(meteor_lake, "L1D_MISSES").info()
    assert info.counted_as == "cpu_atom/config=0x40d1/ + cpu_core/config=0x151/"
    in_user_mode = one(meteor_lake, "L1D_MISSES:u").info()
    assert in_user_mode.counted_as == "cpu_atom/config=0x40d1/u + cpu_core/config=0x151/u"
    assert ("on cpu_atom, MEM_LOAD" in info.note, "on cpu_core, L1D" in info.note) == (True, True)


def test_a_name_that_only_offline_cores_have_says_so(tmp_path):
    catalog = catalog_of(
        tmp_path, x86("GenuineIntel", 6, 0xC6), cpu_core=P_CORES | {"cpus": "\n"}, cpu_atom=E_CORES
    )
    assert one(catalog, "BACKEND_STALLS").info().note.endswith("counted only on cpu_core (all offline)")


@pytest.mark.parametrize(
    ("cpuinfo", "pmus", "words"),
    [
        (x86("GenuineIntel", 6, 250), {"cpu": INTEL_CPU}, "does not know Intel's family 6, model 250"),
        (x86("GenuineIntel", 19, 85), {"cpu": GENERIC_DRIVER}, "does not know Intel's family 19, model 85"),
        (x86("GenuineIntel", 18, 6), {"cpu_core": P_CORES, "cpu_atom": E_CORES}, "family 18, model 6"),
        (x86("GenuineIntel", 6, 151), {"cpu": INTEL_CPU}, "this VM may run on either core type"),
        (bare_metal(x86("GenuineIntel", 6, 0xCC)), {"cpu": GENERIC_DRIVER}, "this kernel is too old to tell"),
    ],
)
def test_an_unidentified_intel_core_has_the_architectural_events_and_is_told_why_no_more(
    tmp_path, cpuinfo, pmus, words
):
    catalog = catalog_of(tmp_path, cpuinfo, **pmus)
    events = _available(catalog)
    assert {name: [each.config for each in event.resolved.encodings] for name, event in events.items()} == {
        "LLC_REFERENCES": [0x4F2E] * len(pmus),
        "LLC_MISSES": [0x412E] * len(pmus),
    }
    # `ebpmu list` shows the names that share a reason under one heading.
    (reason,) = {event.info().reason for event in catalog.resolve(DESCRIPTIONS)} - {None}
    assert words in reason
    assert "`ebpmu list hw`" in reason


def test_an_unknown_amd_core_keeps_the_generic_events(tmp_path):
    catalog = catalog_of(tmp_path, x86("AuthenticAMD", 27, 1), cpu=AMD_CPU)
    assert not _available(catalog)
    assert "does not know AMD's family 27, model 1" in one(catalog, "LLC_MISSES").info().reason
    assert all(event.info().available for event in catalog.resolve("cycles,BRANCH_MISSES,cache-misses"))


@pytest.mark.parametrize("cpuinfo", [ARM, arm(0x41, 0xFFE)], ids=["known", "unknown"])
def test_an_arm_core_gets_only_what_it_lists(tmp_path, cpuinfo):
    catalog = catalog_of(tmp_path, cpuinfo, armv8_pmuv3_0=arm_pmu(stall_backend=0x24))
    assert list(_available(catalog)) == ["BACKEND_STALLS"]
    assert "since its PMU lists none" in one(catalog, "L2_MISSES").info().reason


@pytest.mark.parametrize("part", [0xAC3, 0xAC4])
def test_ampere_one_is_not_trusted_with_front_end_stalls(tmp_path, part):
    catalog = catalog_of(tmp_path, arm(0xC0, part), armv8_pmuv3_0=arm_pmu(**NEOVERSE_EVENTS))
    assert _available(catalog).keys() == NEOVERSE.keys() - {"FRONTEND_STALLS"}
    assert "counts STALL_FRONTEND wrongly" in one(catalog, "FRONTEND_STALLS").info().reason


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("DTLB_MISSES", "first four counters"),
        ("r1d3", "first four counters"),
        ("r8a4", "first counter"),
        ("LLC_MISSES", None),
        ("BACKEND_STALLS", None),
        ("cycles", None),
    ],
)
def test_a_kernel_that_does_not_know_which_counters_take_an_event_is_noted(tmp_path, text, words):
    def note_on(folder, cpuinfo, pmu):
        info = one(catalog_of(tmp_path / folder, cpuinfo, cpu=pmu), text).info()
        assert info.available
        return (info.note or "").partition("this kernel is too old")[2]

    bartlett_lake = x86("GenuineIntel", 6, 0xD7)
    note = note_on("old", bare_metal(bartlett_lake), GENERIC_DRIVER)
    assert words in note if words else not note
    assert not note_on("new", bare_metal(bartlett_lake), INTEL_CPU)
    assert not note_on("guest", bartlett_lake, GENERIC_DRIVER)


@pytest.mark.parametrize("part", [0xAC3, 0xAC4])
@pytest.mark.parametrize(
    ("text", "spoilt"),
    [
        ("stalled-cycles-frontend", "STALL_FRONTEND"),
        ("stall_frontend:u", "STALL_FRONTEND"),
        ("r23", "STALL_FRONTEND"),
        ("armv8_pmuv3_0/event=0x3c/", "STALL"),
        ("r3e", "STALL_SLOT_FRONTEND"),
        ("stalled-cycles-backend", None),
        ("r24", None),
    ],
)
def test_each_spelling_of_ampere_ones_spoilt_events_has_a_note(tmp_path, part, text, spoilt):
    pmu = arm_pmu(**NEOVERSE_EVENTS | {"stall": 0x3C, "stall_slot_frontend": 0x3E})
    info = one(catalog_of(tmp_path / "ampere", arm(0xC0, part), armv8_pmuv3_0=pmu), text).info()
    assert info.available
    assert info.note == (spoilt and f"this CPU counts {spoilt} wrongly, by the erratum AC03_CPU_29")
    assert one(catalog_of(tmp_path / "other", ARM, armv8_pmuv3_0=pmu), text).info().note is None
