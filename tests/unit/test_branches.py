"""Branches from given sums: the findings, tables, JSON and captures, and each CPU's facility."""

import errno
import os
import random
import struct
from contextlib import ExitStack

import pytest

from ebpmu.capture.reading import read_capture
from ebpmu.capture.writing import CaptureWriter
from ebpmu.errors import UnavailableError
from ebpmu.exporters.text.profile import profile_text
from ebpmu.features.branches.analysis import Branch, BranchSum, hottest, sites
from ebpmu.features.branches.bts import _batches
from ebpmu.features.branches.hardware import bts_hardware, lbr_hardware
from ebpmu.features.branches.stream import branch_lines
from ebpmu.host import uapi
from ebpmu.perf.ring import sample_runs, split_records
from tests.support import ring_record
from tests.unit.branch_profiles import BRANCHES, with_branches
from tests.unit.machines import AMD_CPU, CPUS, INTEL_CPU, SKYLAKE, bare_metal, catalog_for, catalog_of
from tests.unit.profiles import FIRST_PID, frame, profile_document


def words(profile):
    return " ".join(profile_text(profile, 15, 100).split())


def test_the_findings_come_first_and_then_the_tables():
    assert profile_text(with_branches(), 2, 120).splitlines()[:20] == [
        "The hottest branch goes from sum+0x20 (sum.c:7) to sum+0x8: 50.0% of the taken branches.",
        "The branch at sort+0x30 has 90.0% of the recorded mispredictions: the CPU guessed wrong 45.0% of "
        "the times that it was",
        "  taken.",
        "The indirect call at dispatch+0x10 has 2 targets; 75.0% of the time it goes to get.",
        "",
        "taken branches, 2 of 6: 10,000 records from Intel LBR, a sample every 400,009 branches",
        "SHARE  TAKEN  MISPRED%  KIND         FROM                TO",
        "50.0%  5,000      0.0%  conditional  sum+0x20 (sum.c:7)  sum+0x8",
        "20.0%  2,000     45.0%  conditional  sort+0x30           sort+0x40",
        "",
        "mispredicted branches: shares of 1,000 mispredictions",
        "SHARE  TAKEN  MISPRED%  KIND           AT",
        "90.0%  2,000     45.0%  conditional    sort+0x30",
        "10.0%  2,000      5.0%  indirect call  dispatch+0x10",
        "",
        "indirect branches: shares of each one's targets",
        "SHARE  TAKEN  MISPRED%  FROM           TO",
        "75.0%  1,500      0.0%  dispatch+0x10  get",
        "25.0%    500     20.0%                 put",
        "",
    ]


def test_what_the_hardware_does_not_say_is_no_number():
    profile = with_branches(
        [each._replace(kind=None, with_prediction=0, mispredicted=0) for each in BRANCHES], "AMD BRS"
    )
    assert "Misprediction rates are unknown, since AMD BRS gave none" in words(profile)
    assert "50.0% 5,000 n/a n/a" in words(profile) and "indirect branches and returns" in words(profile)
    found = profile_document(profile)["branches"]
    assert {(each["mispredicted"], each["misprediction_rate"]) for each in found["taken"]} == {(None, None)}
    assert [each["from"]["symbol"] for each in found["indirect"]] == ["dispatch", "get"]


@pytest.mark.parametrize(("branches", "period"), [([], 1), ([], 1009), (BRANCHES[-1:], 1009)])
def test_too_few_records_are_no_finding(branches, period):
    profile = with_branches(branches, period=period)
    assert words(profile).startswith("Not enough samples") and "TAKEN" not in words(profile)
    assert profile_document(profile)["branches"]["enough_samples"] is False


def test_processes_count_together_in_tables_and_apart_in_json():
    first = BRANCHES[1]
    moved = (end._replace(address=end.address + 0x7000) for end in (first.source, first.target))
    profile = with_branches([first, Branch(7, *moved, "conditional", 1000, 1000, 0)])
    assert "100.0% 3,000 30.0% conditional sort+0x30" in words(profile)
    taken = profile_document(profile)["branches"]["taken"]
    assert [(each["pid"], each["from"]["ip"], each["misprediction_rate"]) for each in taken] == [
        (FIRST_PID, hex(first.source.address), 0.45),
        (7, hex(first.source.address + 0x7000), 0),
    ]


@pytest.mark.parametrize("width", [60, 80, 200])
def test_long_and_hostile_names_stay_text_and_fit(width):
    evil = frame("\x1b[2J\n" + "long" * 200, at=0x1F, file="/a/\x07.c", line=1)
    text = profile_text(with_branches([Branch(1, evil, evil, "indirect call", 2000, 2000, 5)]), 15, width)
    assert all(line.isprintable() and len(line) <= width for line in text.splitlines())
    assert "+0x1f" in text


@pytest.mark.parametrize("seed", range(10))
def test_no_grouping_or_capture_loses_a_record(seed, tmp_path):
    dice = random.Random(seed)
    places = [frame(name, at=at) for name in "abc" for at in (0, 5)]
    given = [
        Branch(
            dice.randint(1, 3),
            *dice.choices(places, k=2),
            dice.choice([None, "jump"]),
            *sorted(dice.sample(range(999), 3), reverse=True),
        )
        for _ in range(80)
    ]
    with ExitStack() as resources:
        writer = CaptureWriter(str(tmp_path / "parts"), False, resources)
        writer.begin(with_branches([]))
        for start in range(0, 80, 20):
            writer.append(with_branches(given[start : start + 20]))
    total = BranchSum("Intel LBR", 400_009)
    total.add(given)
    read = read_capture(writer.path).sections["branches"]
    assert read == total.contents()
    ranked = hottest(read.all)
    for grouped in (ranked, [site.total for site in sites(ranked)]):
        for field in ("taken", "with_prediction", "mispredicted"):
            assert sum(getattr(each, field) for each in grouped) == sum(
                getattr(each, field) for each in given
            )


def record(kind, body):
    return ring_record(kind, body, flags=2)


@pytest.mark.parametrize("seed", range(20))
def test_runs_of_samples_hold_what_single_records_do(seed):
    dice, records = random.Random(seed), []
    for _ in range(dice.randrange(12)):
        kind, size = dice.choice(
            [(uapi.PERF_RECORD_SAMPLE, 32)] * 3
            + [(uapi.PERF_RECORD_SAMPLE, 0), (uapi.PERF_RECORD_LOST, 16), (uapi.PERF_RECORD_FORK, 32)]
        )
        # Some bodies look like headers.
        body = dice.choice(
            [dice.randbytes(size), record(uapi.PERF_RECORD_SAMPLE, bytes(32))[:8] * (size // 8)]
        )
        records += [record(kind, body)] * dice.choice([1, 2, 4095, 4096, 4097] if size == 32 else [1, 5])
    data, found = b"".join(records), []
    for kind, piece in sample_runs(data, 40):
        if kind is None:
            found += [
                (uapi.PERF_RECORD_SAMPLE, piece[start + 8 : start + 40]) for start in range(0, len(piece), 40)
            ]
        else:
            found.append((kind, piece))
    assert found == [(kind, body) for kind, _, body in split_records(data)]


def test_stored_branches_of_one_thread_and_time_are_one_batch():
    stored = [
        (0x10, 5, 6, 100, 0x20),
        (0x24, 5, 6, 100, 0x10),
        (0x30, 5, 7, 100, 0x40),
        (0x44, 5, 7, 200, 0x30),
    ]
    data = b"".join(record(uapi.PERF_RECORD_SAMPLE, struct.pack("QiiQQ", *each)) for each in stored)
    batches = list(_batches(memoryview(data).cast("Q")))
    assert [(each.pid, each.tid, each.time_ns, list(each.branches())) for each in batches] == [
        (5, 6, 100, [(0x10, 0x20), (0x24, 0x10)]),
        (5, 7, 100, [(0x30, 0x40)]),
        (5, 7, 200, [(0x44, 0x30)]),
    ]
    assert list(branch_lines([batches[1]])) == [
        '{"type":"branch","pid":5,"tid":7,"from":"0x30","to":"0x40","mispredicted":null}\n'
    ]


@pytest.mark.parametrize(
    ("cpu", "name", "encodings"),
    [
        ("Westmere", "Intel LBR", [(0, 4)]),
        ("Skylake", "Intel LBR", [(4, 0x20C4)]),
        ("Alder Lake", "Intel LBR", [(0, 4 << 32 | 4), (0, 10 << 32 | 4)]),
        ("Diamond Rapids", "Intel LBR", [(0, 4)]),
        ("Zen 4", "AMD LbrExtV2", [(4, 0xC4)]),
        ("Neoverse N2", "Arm BRBE", [(8, 0x21)]),
    ],
)
def test_each_cpu_is_asked_for_user_branches_with_their_kinds(tmp_path, cpu, name, encodings):
    hardware = lbr_hardware(catalog_for(tmp_path, cpu), 1009)
    assert (hardware.name, hardware.branch_filter, hardware.event.modifiers) == (name, 0x10009, "u")
    assert sorted((each.type, each.config) for each in hardware.event.resolved.encodings) == encodings


def test_a_zen_3_without_brs_is_not_asked_for_zen_4s_records(tmp_path):
    assert lbr_hardware(catalog_for(tmp_path, "Zen 3"), 1009).name == "AMD BRS"


def test_brs_takes_one_event_and_no_filter(tmp_path):
    catalog = catalog_of(tmp_path, CPUS["Zen 3"][0], cpu=AMD_CPU | {"events/branch-brs": "event=0xc4"})
    hardware = lbr_hardware(catalog, 1009)
    assert (hardware.name, hardware.branch_filter, hardware.encoding_on(0).config) == ("AMD BRS", 9, 0xC4)


def test_the_store_is_user_branches_at_period_1(tmp_path):
    hardware = bts_hardware(catalog_of(tmp_path, SKYLAKE.replace("hypervisor", "dts bts"), cpu=INTEL_CPU))
    assert (hardware.period, hardware.branch_filter, hardware.event.modifiers) == (1, 0, "u")
    assert hardware.encoding_on(0)[1:3] == (0, 4)


@pytest.mark.parametrize(
    ("driver", "code", "words"),
    [
        ("haswell", errno.EINVAL, "this kernel bars BTS on Haswell"),
        ("nehalem", errno.EINVAL, "this kernel bars BTS on Nehalem"),
        ("haswell", errno.EBUSY, os.strerror(errno.EBUSY)),
        ("broadwell", errno.EINVAL, os.strerror(errno.EINVAL)),
    ],
)
def test_a_driver_that_refuses_period_1_is_named_once_it_has_refused(tmp_path, driver, code, words):
    pmu = INTEL_CPU | {"caps/pmu_name": f"{driver}\n"}
    hardware = bts_hardware(catalog_of(tmp_path, bare_metal(SKYLAKE), cpu=pmu))
    message = str(hardware.refusal(f"the kernel refuses this encoding ({os.strerror(code)})"))
    assert words in message
    assert "Instead, plain --branches" in message


@pytest.mark.parametrize("cpu", ["Skylake", "Zen 4", "Neoverse N2"])
def test_without_a_store_sampling_is_suggested(tmp_path, cpu):
    with pytest.raises(
        UnavailableError, match=r"needs Intel's Branch Trace Store.*Instead, plain --branches"
    ):
        bts_hardware(catalog_for(tmp_path, cpu))
