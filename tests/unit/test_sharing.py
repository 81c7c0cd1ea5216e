"""The analysis of data accesses and its reports, on given samples."""

import random
import struct
import subprocess
from contextlib import ExitStack
from dataclasses import replace
from itertools import product

import pytest

from ebpmu.capture.reading import read_capture
from ebpmu.capture.writing import CaptureWriter
from ebpmu.errors import UnavailableError, UsageError
from ebpmu.events.breakpoints import parse_breakpoint
from ebpmu.exporters.text.profile import profile_text
from ebpmu.features.sharing import accesses as accesses_module
from ebpmu.features.sharing.data_source import decode_data_source
from ebpmu.features.sharing.events import leader_for, precise_events, source_kind
from ebpmu.features.sharing.memory_events import Sampled, sampled_by
from ebpmu.features.sharing.pebs_ibs import completed_source, decode_sample
from ebpmu.features.sharing.result import shared_of
from ebpmu.features.sharing.watchpoints.access_width import access_bytes
from ebpmu.features.sharing.watchpoints.hits import watched_accesses
from ebpmu.features.sharing.watchpoints.spec import Span, breakpoints_for, parse_watches
from tests.unit.machines import INTEL_CPU, catalog_for, catalog_of, x86
from tests.unit.profiles import FIRST_PID, profile_document
from tests.unit.sharing_profiles import HITM, LINE, LOAD, REMOTE, SOURCE, STORE, with_accesses

ALL_CPUS = frozenset(range(8))
# As the kernel's header spells them.
SOURCES = {
    "l1": "S(OP,LOAD) | S(LVL,L1) | S(LVL,HIT) | S(LVLNUM,L1) | S(SNOOP,NONE)",
    "store": "S(OP,STORE) | S(LVL,L1) | S(LVL,MISS)",
    "locked": "S(OP,LOAD) | S(LVL,LFB) | S(LVL,HIT) | S(LOCK,LOCKED)",
    "hitm": "S(OP,LOAD) | S(LVL,L3) | S(LVL,HIT) | S(LVLNUM,L3) | S(SNOOP,HITM)",
    "far_hitm": "S(OP,LOAD) | S(LVL,HIT) | S(LVLNUM,ANY_CACHE) | S(REMOTE,REMOTE) | S(SNOOP,HITM)",
    "far_ram": "S(OP,LOAD) | S(LVL,REM_RAM1) | S(LVL,HIT) | S(LVLNUM,L3) | S(REMOTE,REMOTE)",
    "near_complex": "S(OP,LOAD) | S(LVL,REM_CCE1) | S(LVLNUM,ANY_CACHE) | S(REMOTE,REMOTE) | S(HOPS,0)",
    # Lion Cove's, which older headers lack.
    "l2_buffer": "S(OP,LOAD) | S(LVL,HIT) | 5ULL << PERF_MEM_LVLNUM_SHIFT",
    "side_cache": "S(OP,LOAD) | S(LVL,HIT) | 6ULL << PERF_MEM_LVLNUM_SHIFT",
    "nothing": "S(OP,NA) | S(LVL,NA) | S(SNOOP,NA) | S(LOCK,NA) | S(TLB,NA) | S(LVLNUM,NA)",
}


@pytest.mark.needs("cc")
def test_data_sources_are_read_as_the_kernel_writes_them(tmp_path):
    prints = "".join(f'printf("%llu\\n", {bits});' for bits in SOURCES.values())
    source = (
        f"#include <stdio.h>\n#include <linux/perf_event.h>\n#define S PERF_MEM_S\nint main() {{{prints}}}"
    )
    subprocess.run(["cc", "-xc", "-", "-o", tmp_path / "bits"], input=source, text=True, check=True)
    decoded = map(decode_data_source, map(int, subprocess.check_output(tmp_path / "bits").split()))
    assert {name: (each.action, *each.origin) for name, each in zip(SOURCES, decoded, strict=True)} == {
        "l1": ("read", "L1", False, False),
        "store": ("write", "L1 miss", False, False),
        "locked": ("write", "LFB", False, False),
        "hitm": ("read", "L3", True, False),
        "far_hitm": ("read", "cache", True, True),
        "l2_buffer": ("read", "L2 MHB", False, False),
        "side_cache": ("read", "memory-side cache", False, False),
        "far_ram": ("read", "RAM", False, True),
        "near_complex": ("read", "cache", False, False),
        "nothing": ("access", None, False, False),
    }


@pytest.mark.parametrize(
    ("samples", "verdict", "kinds"),
    [
        ([(0, 0, STORE, 90), (1, 8, STORE, 90)], "sharing", ["false"]),
        ([(0, 4, STORE, 90), (1, 8, LOAD, 90)], "sharing", ["false"]),
        ([(0, 8, STORE, 90), (1, 8, LOAD, 90)], "sharing", ["true"]),
        ([(0, 0, STORE, 90), (1, 4, STORE, 90)], "sharing", ["unknown"]),
        ([(0, 0, LOAD | HITM, 90), (1, 8, LOAD, 90)], "sharing", ["unknown"]),
        ([(0, 0, STORE, 90), (1, 8, STORE, 90), (1, 0, LOAD, 2)], "sharing", ["false"]),
        ([(thread, thread % 2 * 8, STORE, 90) for thread in range(4)], "sharing", ["false"]),
        ([(thread, 8, STORE, 90) for thread in range(4)], "sharing", ["true"]),
        ([(0, 0, LOAD, 90), (1, 0, LOAD, 90)], "no sharing", []),
        ([(0, 56, STORE, 90), (1, 64, STORE, 90)], "no sharing", []),
        ([(0, 0, STORE, 49), (1, 64, STORE, 50)], "not enough samples", []),
        ([(line % 2, 64 * line, STORE, 1) for line in range(500)], "not enough samples", []),
        ([], "not enough samples", []),
    ],
)
def test_verdicts(samples, verdict, kinds):
    document = profile_document(with_accesses(*samples))
    assert (document["verdict"], [line["kind"] for line in document["lines"]]) == (verdict, kinds)


def test_lines_that_moved_between_cores_come_first_with_their_latency_and_node():
    profile = with_accesses(
        *((thread, 8 * thread, STORE, 500) for thread in (0, 1)),
        (0, 64, STORE, 40, 999),
        (2, 72, LOAD | HITM, 30, 100),
        (2, 72, LOAD | HITM | REMOTE, 10, 300),
    )
    document = profile_document(profile)
    first, second = document["lines"]
    fields = ("address", "hitm", "remote_hitm", "remote", "latency_cycles", "reads", "writes")
    assert [first[field] for field in fields] == [f"{LINE + 64:#x}", 40, 10, 10, 150, 40, 40]
    assert (second["hitm"], second["latency_cycles"]) == (0, None)
    assert document["pairs"] == [
        {"tids": [FIRST_PID, FIRST_PID + 1], "samples": 500},
        {"tids": [FIRST_PID, FIRST_PID + 2], "samples": 40},
    ]
    rows = [line.split() for line in profile_text(profile, 15, 120).splitlines()]
    assert [f"{LINE + 64:#x}", "false", "2", "80", "40", "10", "150", "slots"] in rows
    assert [str(FIRST_PID + 1), "500", "-", "0", "right"] in rows


def test_names_stay_text_in_a_terminal():
    evil = "\x1b[2J\n\x07"
    text = profile_text(
        with_accesses((0, 0, STORE, 90), (1, 8, STORE, 90), names=(evil, "b"), symbol=evil), 15, 80
    )
    assert text.replace("\n", "").isprintable()
    assert "\\x1b[2J\\n\\x07 (5000001)" in " ".join(text.split())


def test_a_killed_runs_parts_add_up(tmp_path):
    parts = [with_accesses((0, 0, STORE, 90)), with_accesses((1, 8, LOAD | HITM, 70, 55), (0, 0, STORE, 1))]
    with ExitStack() as resources:
        writer = CaptureWriter(str(tmp_path / "run"), False, resources)
        writer.begin(parts[0])
        writer.append(parts[1])
    whole = with_accesses((0, 0, STORE, 91), (1, 8, LOAD | HITM, 70, 55))
    assert read_capture(str(tmp_path / "run")).sections["sharing"] == whole.sections["sharing"]


@pytest.mark.parametrize("seed", range(5))
def test_a_full_table_keeps_what_is_shared_and_counts_the_rest(monkeypatch, seed):
    monkeypatch.setattr(accesses_module, "MOST_ACCESSES", 100)
    choose = random.Random(seed).randrange
    cold = [(2, 64 * choose(1, 10**6), LOAD, choose(1, 9)) for _ in range(2000)]
    accesses = with_accesses((0, 0, STORE, 2), (1, 8, STORE, 2), *cold).sections["sharing"]
    shared = shared_of(accesses, {}, {})
    assert len(accesses.counts) <= 100
    assert shared.samples + shared.lost["cold_samples"] == 4 + sum(each[3] for each in cold)
    assert [line["samples"] for line in shared.lines] == [4]


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("slots", ("slots", None, None, False)),
        (" &slots + 0X10 / 4 :W ", ("slots", 16, 4, True)),
        ("0X7F0000+8/2", (None, 0x7F0008, 2, False)),
        ("Pool<int, 2>::size", ("Pool<int, 2>::size", None, None, False)),
        ("libstdc++.so.6+0x40", ("libstdc++.so.6", 64, None, False)),
    ],
)
def test_what_to_watch_is_read_as_typed(text, fields):
    assert [each[1:] for each in parse_watches(text)] == [fields]


@pytest.mark.parametrize("text", ["a/0", "a+", "a/b", "a:r", "0x4040", "0xzz", "0xffffffff81000000", "+8"])
def test_malformed_watches_are_refused(text):
    with pytest.raises(UsageError):
        parse_watches(text)


def test_breakpoints_cover_exactly_the_bytes_asked_for():
    planned = 0
    for start, length, only_writes in product(range(LINE, LINE + 8), range(1, 34), (False, True)):
        try:
            events = breakpoints_for([Span("x", start, length)], only_writes)
        except UsageError:
            assert start % 8 or length not in (1, 2, 4, 8, 16, 24, 32)
            continue
        cells = [parse_breakpoint(each)[0].encodings[0] for each in events if ":w:" in each]
        covered = [cell.config1 + step for cell in cells for step in range(cell.config2)]
        assert (covered, len(events) <= 4) == (list(range(start, start + length)), True)
        planned += 1
    assert planned > 200


@pytest.mark.parametrize(
    ("target", "instruction", "size"),
    [
        ("x86_64", "movq %rax, 0x2e00(%rip)", 8),
        ("x86_64", "lock addq $1, 8(%rdi,%rsi,8)", 8),
        ("x86_64", "movsd %xmm0, (%rdi)", 8),
        ("x86_64", "movl %eax, 0x2e00(%rip)", 4),
        ("x86_64", "lock xaddl %r8d, (%r9)", 4),
        ("x86_64", "movss %xmm0, (%rdi)", 4),
        ("x86_64", "movw %ax, 2(%rdi)", 2),
        ("x86_64", "movb $1, 0x21(%rdi)", 1),
        ("x86_64", "cmpb $0, 1(%rdi)", 1),
        ("x86_64", "movups %xmm0, (%rdi)", 16),
        ("x86_64", "vmovdqu %ymm0, (%r8)", 32),
        ("x86_64", "vmovdqu8 %zmm0, (%rdi){%k1}", 0),
        ("x86_64", "movd %xmm0, (%rdi)", 4),
        ("x86_64", "flds (%rdi)", 4),
        ("x86_64", "vaddsd (%rdi), %xmm0, %xmm1", 8),
        ("x86_64", "vaddps (%rdi){1to16}, %zmm0, %zmm1", 4),
        # capstone's own sizes for these are too wide.
        ("x86_64", "comisd (%rdi), %xmm0", 8),
        ("x86_64", "vgatherqpd %ymm3, (%rdx,%ymm2,8), %ymm10", 0),
        ("x86_64", "vmaskmovps %ymm0, %ymm1, (%rdi)", 0),
        ("x86_64", "nopl 8(%rax,%rax)", 0),
        # capstone does not know this one, whose last bytes are `movq %rax, (%rdi)`.
        ("x86_64", "vaddph 0x07894801(%rdi), %zmm0, %zmm1", 0),
        ("x86_64", "vaddph (%rdi), %zmm0, %zmm1; movw %ax, (%rdi)", 2),
        # Read backwards, the end of the first is a prefix of the second, or the second ends in a wider one.
        ("x86_64", "leaq 0x48(%rax), %rdi; movl %eax, (%rdi)", 4),
        ("x86_64", "addq $0x48, %rdi; incl (%rdi)", 4),
        ("x86_64", "movabs $0x4889484848484848, %rax; vpshufd $1, %ymm0, %ymm1; movb %al, 1(%rdi)", 1),
        ("x86_64", "movl $0x07894800, (%rdi)", 4),
        ("aarch64", "stp x0, x1, [x2]", 16),
        ("aarch64", "st1 {v0.16b}, [x2]", 16),
        ("aarch64", "str x0, [x1]", 8),
        ("aarch64", "stp w0, w1, [x2]", 8),
        ("aarch64", "ldxr w0, [x1]", 4),
        ("aarch64", "strh w0, [x1, 2]", 2),
        ("aarch64", "ldrb w0, [x1]", 1),
    ],
)
@pytest.mark.needs("clang")
def test_the_size_of_an_access_is_read_from_its_instruction(tmp_path, target, instruction, size):
    source = f'.rept 64; nop; .endr; {instruction}\n.ascii "END!"\n'
    assembler = ["clang", "-target", f"{target}-linux-gnu", "-c", "-xassembler", "-", "-o", tmp_path / "o"]
    subprocess.run(assembler, input=source, text=True, check=True)
    code = (tmp_path / "o").read_bytes().partition(b"END!")[0][-64:]
    assert access_bytes(code, target == "aarch64") == size


@pytest.mark.parametrize("is_arm", [False, True])
def test_code_that_could_not_be_read_has_no_size(is_arm):
    assert access_bytes(bytes(64), is_arm) == 0


def test_any_bytes_give_a_size():
    chance = random.Random(6)
    sizes = {access_bytes(chance.randbytes(chance.choice((0, 3, 64))), False) for _ in range(3000)}
    assert {0, 1, 4} <= sizes <= {0, 1, 2, 4, 8, 16, 32, 64, 128}


def test_an_unaligned_access_does_not_fill_the_pieces_that_it_sets_off():
    cells = [parse_breakpoint(f"mem:{LINE + offset:#x}/8:w")[0].encodings[0] for offset in (0, 8)]
    for store, least in (("8907", 0), ("0f1107", 16)):  # an int, and a vector
        (hit,) = watched_accesses(cells, 0b11, bytes.fromhex(store).rjust(64, b"\x90"), 64, False)
        assert (hit.least_bytes, hit.most_bytes) == (least, 16)


@pytest.mark.parametrize(("op_data_3", "action"), [(0b01, "read"), (0b11, "write"), (None, "read")])
def test_an_ibs_operation_that_loads_and_stores_is_a_write(op_data_3, action):
    registers = [2**64 - 1] * 4 + [op_data_3] + [2**64 - 1] * 3
    raw = b"" if op_data_3 is None else struct.pack("II8Q", 68, 0x3FF, *registers)
    sample = decode_sample(struct.pack("QiiQQQQ", 1, 2, 3, 4, LINE, 5, 6) + raw + struct.pack("QQ", 7, LOAD))
    assert sample[:-1] == (1, 2, 3, 4, LINE, 5, 6, 7)
    assert decode_data_source(sample.data_source).action == action


@pytest.mark.parametrize(
    ("cpu", "event", "sampled"),
    [
        ("Skylake", "r04d2", Sampled.HITM_LOADS),
        ("Skylake", "r02d2", Sampled.NO_SIGN_OF_WRITES),
        ("Skylake", "r04d3", Sampled.REMOTE_HITM_LOADS),
        ("Broadwell", "r04d3", Sampled.NO_SIGN_OF_WRITES),
        ("Broadwell", "r10d3", Sampled.REMOTE_HITM_LOADS),
        ("Skylake", "mem-loads", Sampled.LOADS_WITH_SOURCE),
        ("Skylake", "r81d0", Sampled.NO_SIGN_OF_WRITES),
        ("Skylake", "r83d0", Sampled.NO_SIGN_OF_WRITES),
        ("Skylake", "L1-dcache-stores", Sampled.ALL_STORES),
        ("Skylake", "r42d0", Sampled.SOME_STORES),
        ("Sapphire Rapids", "r02cd", Sampled.ALL_STORES),
        ("Alder Lake", "cpu_atom/r06d0/", Sampled.ALL_STORES),
        ("Alder Lake", "cpu_atom/r05d0/", Sampled.LOADS_WITH_SOURCE),
        ("Alder Lake", "cpu_atom/r20d1/", Sampled.HITM_LOADS),
        ("Alder Lake", "cpu_core/r20d1/", Sampled.NO_SIGN_OF_WRITES),
        ("Zen 4", "cycles", Sampled.LOADS_AND_STORES),
    ],
)
def test_an_event_tells_what_it_samples(tmp_path, cpu, event, sampled):
    catalog = catalog_for(tmp_path, cpu)
    (encoding,) = catalog.resolve(event, for_sampling=True)[0].resolved.encodings
    assert sampled_by(catalog.pmus, encoding) == sampled


@pytest.mark.parametrize(
    ("sampled", "expected"),
    [
        (Sampled.ALL_STORES, ("write", "L1", False, False)),
        (Sampled.HITM_LOADS, ("read", "L1", True, False)),
        (Sampled.REMOTE_HITM_LOADS, ("read", "L1", True, True)),
        (Sampled.NO_SIGN_OF_WRITES, ("read", "L1", False, False)),
    ],
)
def test_the_event_overrides_a_driver_that_says_only_load(sampled, expected):
    action, origin, is_load = decode_data_source(completed_source(LOAD, sampled))
    assert (action, *origin) == expected
    assert is_load == (action == "read")


def test_hitm_without_a_sampled_writer_is_not_called_no_sharing():
    profile = with_accesses((0, 0, LOAD | HITM, 200))
    assert profile_document(profile)["verdict"] == "not enough samples"
    assert profile_text(profile, 0, 300).startswith("No verdict from 200 samples of 1 thread: loads found")
    assert profile_document(with_accesses((0, 0, LOAD, 200)))["verdict"] == "no sharing"


def test_a_blind_spot_is_saved_and_withholds_only_the_negative_verdict(tmp_path):
    def saved(profile, name):
        blind = profile.sections["sharing"]._replace(source=SOURCE._replace(blind_spot="they show no writes"))
        with ExitStack() as resources:
            CaptureWriter(str(tmp_path / name), False, resources).begin(
                replace(profile, sections={"sharing": blind})
            )
        return profile_document(read_capture(str(tmp_path / name)))

    readers = saved(with_accesses((0, 0, LOAD, 200), (1, 8, LOAD, 200)), "readers")
    assert readers["verdict"] == "not enough samples"
    assert readers["findings"] == ["No verdict from 400 samples of 2 threads: they show no writes."]
    assert saved(with_accesses((0, 0, STORE, 200), (1, 8, LOAD, 200)), "writer")["verdict"] == "sharing"


STORES = {"events/mem-stores": "event=0xcd,umask=0x2"}


def test_intel_samples_slow_loads_and_stores_behind_the_leader_that_it_needs(tmp_path):
    cpu = INTEL_CPU | STORES | {"events/mem-loads-aux": "event=0x03,umask=0x82"}
    catalog = catalog_of(tmp_path, x86("GenuineIntel", 6, 143), cpu=cpu)
    events = catalog.resolve(precise_events(catalog.pmus, ALL_CPUS), for_sampling=True)
    loads, stores = (event.resolved.encodings[0] for event in events)
    assert (loads.config, loads.config1, stores.config) == (0x1CD, 30, 0x2CD)
    assert {(event.modifiers, event.resolved.reason) for event in events} == {("u", None)}
    assert (leader_for(catalog.pmus, loads).config, leader_for(catalog.pmus, stores)) == (0x8203, None)


def test_amd_samples_every_operation_without_a_modifier(tmp_path):
    catalog = catalog_for(tmp_path, "Zen 4", ibs_op={"type": 11, "format/cnt_ctl": "config:19"})
    (event,) = catalog.resolve(precise_events(catalog.pmus, ALL_CPUS), for_sampling=True)
    assert (event.resolved.encodings[0][:3], event.modifiers) == (("ibs_op", 11, 0), "")
    assert source_kind([event]) == "precise"


@pytest.mark.parametrize("cpu", ["Zen 4", "Neoverse N1"])
def test_a_pmu_without_precise_events_is_told_what_works(tmp_path, cpu):
    with pytest.raises(UnavailableError, match=r"PEBS or AMD IBS: this CPU has neither.*--watch"):
        precise_events(catalog_for(tmp_path, cpu).pmus, ALL_CPUS)
