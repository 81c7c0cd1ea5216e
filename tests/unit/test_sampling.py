"""How events are sampled, on machines that we do not have."""

import mmap
import os
import random
import struct
from collections import Counter

import pytest

from ebpmu.errors import UsageError
from ebpmu.events.event import Encoding
from ebpmu.host import uapi
from ebpmu.model.sideband import ExecRecord, ExitRecord, ForkRecord, MmapRecord
from ebpmu.perf.ring import split_records
from ebpmu.sampling.config import Request, method_for
from ebpmu.sampling.sample_reader import only_samples
from ebpmu.sampling.sample_tables import SampleEntry, decode_entries
from ebpmu.sampling.sideband import decode_sideband
from ebpmu.sampling.skipped_samples import Seen, missing_overflows
from tests.support import ring_record
from tests.unit.machines import INTEL_CPU, catalog_of

CYCLES = Encoding("cpu", 0, 0)


@pytest.fixture
def method(tmp_path):
    catalog = catalog_of(tmp_path, cpu=INTEL_CPU)

    def choose(text, is_arm=False, **request):
        (event,) = catalog.resolve(text, for_sampling=True)
        return method_for(event, Request(**request), 5000, is_arm, catalog.pmus)

    return choose


def test_load_latency_has_samples_but_no_count(method):
    loads = method("mem-loads")
    assert (loads.why_impossible, loads.event.info().available) == (None, False)


def test_a_precise_event_never_gets_large_pebs_and_keeps_its_stack(method):
    request = Request(period=10_000, stacks=True)
    precise, plain = (method("cycles", **request._asdict()).attr(request, CYCLES, level) for level in (2, 0))
    assert (precise["sample_period"], precise["wakeup_events"], precise["precise_ip"]) == (10_000, 1, 2)
    assert precise["sample_type"] - plain["sample_type"] == uapi.PERF_SAMPLE_CALLCHAIN


def test_the_kernels_limit_binds_only_the_rates_that_it_sets(method):
    attr = method("cycles").attr(Request(), CYCLES, 0)
    assert attr["freq"] and attr["sample_period"] == 997
    assert method("faults", frequency=9000).by_bpf.frequency == 9000
    with pytest.raises(UsageError, match="up to 5,000 Hz"):
        method("cycles", frequency=9000)


@pytest.mark.parametrize(
    ("text", "options", "reason"),
    [
        ("branches", {"period": 1}, "BTS"),
        ("r00c4", {"period": 1}, "BTS"),
        ("cycles:p", {"is_arm": True}, "no precise mode"),
        ("mem:0x1000:w:p", {}, "one instruction late"),
        ("cpu/event=0x3c,any=1/", {}, "whole core"),
    ],
)
def test_what_would_mislead_is_refused(method, text, options, reason):
    assert reason in method(text, **options).why_impossible


def record(kind, layout, *fields, flags=0):
    return ring_record(kind, struct.pack(layout, *fields), flags)


def test_sideband_records_are_decoded_and_threads_and_strangers_left_out():
    mapping = 0x1000, 0x2000, 0x3000, 259, 300, 42, 0, mmap.PROT_READ | mmap.PROT_EXEC, mmap.MAP_PRIVATE
    data = b"".join(
        [
            record(uapi.PERF_RECORD_MMAP2, "iiQQQIIQQII16sQ", 7, 8, *mapping, b"/lib/a\0junk", 1),
            record(uapi.PERF_RECORD_FORK, "iiiiQQ", 9, 7, 9, 8, 2, 2),
            record(uapi.PERF_RECORD_FORK, "iiiiQQ", 9, 9, 10, 9, 3, 3),
            record(uapi.PERF_RECORD_COMM, "ii8sQ", 9, 9, b"new", 4, flags=uapi.PERF_RECORD_MISC_COMM_EXEC),
            record(uapi.PERF_RECORD_COMM, "ii8sQ", 9, 9, b"named", 5),
            record(uapi.PERF_RECORD_EXIT, "iiiiQQ", 9, 7, 10, 7, 6, 6),
            record(uapi.PERF_RECORD_EXIT, "iiiiQQ", 9, 7, 9, 7, 7, 7),
            record(uapi.PERF_RECORD_FORK, "iiiiQQ", 0, 0, 0, 0, 8, 8),
        ]
    )
    assert [change for fields in split_records(data) if (change := decode_sideband(*fields))] == [
        MmapRecord(1, 7, 0x1000, 0x2000, 0x3000, os.makedev(259, 300), 42, b"/lib/a"),
        ForkRecord(2, 9, 7),
        ExecRecord(4, 9),
        ExitRecord(7, 9),
    ]


@pytest.mark.parametrize("seed", range(30))
def test_losses_are_sifted_out_of_any_run_of_samples(seed):
    rng, data, samples, expected = random.Random(seed), b"", [], Counter()
    for _ in range(rng.randrange(12)):
        if rng.random() < 0.7:
            samples.append(record(uapi.PERF_RECORD_SAMPLE, "56s", rng.choice([b"\x09", b"\x40", b"\0"]) * 56))
            data += samples[-1]
        elif rng.random() < 0.3:
            data += record(uapi.PERF_RECORD_LOST_SAMPLES, "Q", 4)
            expected["skipped_samples"] += 4
        elif rng.random() < 0.5:
            data += record(uapi.PERF_RECORD_LOST, "QQ", 1, 9)
            expected["dropped_samples"] += 9
        else:
            data += record(uapi.PERF_RECORD_THROTTLE, "QQQ", 1, 2, 3) + record(6, "QQQ", 1, 2, 3)
            expected["throttled"] += 1
    lost = Counter()
    assert b"".join(only_samples(data, lost)) == b"".join(samples)
    assert lost == expected


def test_entries_lie_end_to_end():
    data = struct.pack("5Q2H2B3HI3Q", 2, 20, 5, 6, 99, 1, 0, 1, 2, 0, 0, 0, 0, 2**63, 8, 9)
    data += struct.pack("5Q2H2B3HI3Q", 1, 1, 7, 7, 98, 0, 3, 0, 1, 2, 16, 1, 0, 4, 5, 6)
    assert list(decode_entries(data, 2)) == [
        SampleEntry(1, 99, (2**63, 8, 9), True, 2, 20, 5, 6),
        SampleEntry(0, 98, (4,), False, 1, 1, 7, 7, (5, 6), 16, 1),
    ]


@pytest.mark.parametrize("seed", range(30))
def test_skipped_overflows_are_counted_exactly_at_a_fixed_period(seed):
    rng = random.Random(seed)
    period, overflows = rng.randint(2, 10**6), [rng.randrange(100, 1000) for _ in range(rng.randint(1, 512))]
    counts = [number * period + rng.randrange(period) for number in overflows]
    skipped = rng.choice([0, rng.randint(sum(overflows) // 10, sum(overflows))])
    runs = sum(overflows) - skipped
    assert missing_overflows(counts, Seen(runs, runs * period), period) == skipped


@pytest.mark.parametrize(
    ("period", "runs", "missing"),
    [
        (0, 2000, 0),
        (0, 1900, 0),
        (0, 1500, 499),
        (0, 0, 0),
        (1000, 1990, 0),
        (1000, 1900, 100),
        (1, 2_000_999, 1),
    ],
)
def test_only_an_exact_count_reports_the_smallest_gap(period, runs, missing):
    seen = Seen(runs, runs * (period or 1000))
    assert missing_overflows([1_000_500, 1_000_500], seen, period, is_exact=period == 1) == missing
