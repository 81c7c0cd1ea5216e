"""Past a limit, the smallest ended threads are merged. No sum may change, and no table may keep growing."""

import itertools
import os
import random
from contextlib import ExitStack
from dataclasses import replace

import pytest

from ebpmu.analysis.filters.filter import Filter, filtered
from ebpmu.analysis.functions import Functions
from ebpmu.analysis.hotspots import ranked_functions
from ebpmu.capture.reading import read_capture
from ebpmu.capture.writing import CaptureWriter
from ebpmu.exporters.folded import folded_text
from ebpmu.features.branches.analysis import Branch, Branches, hottest
from ebpmu.features.sharing.accesses import AccessCount, AccessSampling, Action, MemoryAccess, MemoryAccesses
from ebpmu.model.counts import CpuTotals, Process, ThreadUsage, sum_usage
from ebpmu.model.frames import JIT_MODULE, Frame, Location, Module
from ebpmu.model.grouping import Grouping, TopologyScope
from ebpmu.results import profile_sum
from ebpmu.results.profile import Bin, Tick
from ebpmu.results.profile_sum import ProfileSum
from tests.unit.profiles import EVENT, profile_document, profile_of

LIMIT, PER_PART = 20, 12
UNUSED_PIDS = 1 << 23
CPUS = [TopologyScope(cpu, cpu, 0) for cpu in range(2)]
SERVER = 1


@pytest.fixture(autouse=True)
def low_limits(monkeypatch):
    monkeypatch.setattr(profile_sum, "MOST_ENDED_THREADS", LIMIT)
    monkeypatch.setattr(profile_sum, "MOST_TICKS", 16)


def parts_of_a_build(seed, count, shows_exits=True):
    """Forks that exec, some with threads, and a living server's short threads. Samples come a part late."""
    chance, serials, template = random.Random(seed), itertools.count(2), profile_of()
    schema = replace(template.counts.schema, by=Grouping("thread", "cpu"))
    late_frames, late_bins = [], []
    for number in range(count):
        threads, processes, frames, bins, branches = [], {}, [], [], []
        processes[SERVER] = Process(os.getpid(), "server", "/", False)
        for serial in itertools.islice(serials, PER_PART if number < count - 1 else 0):
            process = chance.choice([serial, serial, SERVER, max(processes)])
            comm, cgroup = chance.choice(["cc", "ld"]), chance.choice(["/a", "/b"])
            pid = processes.setdefault(process, Process(UNUSED_PIDS + serial, comm, cgroup, shows_exits)).pid
            for sequence, name in enumerate(["sh", comm]):
                usage = (chance.randrange(1, 1000), 1, 0, chance.randrange(100), 10, 10)
                ids = serial, process, sequence, 0, UNUSED_PIDS + serial, pid
                exited = shows_exits and name == comm
                threads.append(ThreadUsage(*ids, name, cgroup, chance.choice(CPUS), exited, False, usage))
            place, base = chance.randrange(3), process << 20
            frames.append(Frame(base + place, Module(JIT_MODULE, None, process), base + place, f"js{place}"))
            frames.append(Frame(base + place, Module("/bin/tool"), place, f"f{place}"))
            bins.append(Bin(EVENT, serial, (len(frames) - 2, len(frames) - 1), None, 1, serial))
            branches.append(Branch(pid, frames[-1], frames[-1], "call", serial, 2, 1))
        cpus = {
            CPUS[0]: CpuTotals(sum_usage(schema.empty, (each.usage for each in threads)), *[schema.empty] * 2)
        }
        counts = replace(template.counts, schema=schema, threads=threads, processes=processes, cpus=cpus)
        yield replace(
            template,
            counts=counts,
            timeline=[Tick(number + 1.0, 1.0, counts.total.cpu_ns, counts.totals)],
            frames=late_frames,
            bins=late_bins,
            sections={"branches": Branches("LBR", 100, branches)},
        )
        late_frames, late_bins = frames, bins


def total_of(parts, is_bounded=True):
    first, *rest = parts
    total = ProfileSum(first, is_bounded)
    for part in rest:
        total.add(part)
    return total.whole()


def sums(profile):
    """All that has to stay exact."""
    counts, ticks = profile.counts, profile.timeline
    return (
        [{row.key: row.usage for row in counts.rows(by)} for by in ("comm,cpu", "cgroup,cpu", "container")],
        [
            sum_usage(counts.schema.empty, (row.usage for row in counts.rows(by)))
            for by in ("thread", "process")
        ],
        next(row.usage for row in counts.rows("process") if row.process == SERVER),
        [each[:2] for each in sorted(Functions(profile.frames).all)],
        [(each.label, each.samples, each.weight) for each in ranked_functions(profile, EVENT)],
        folded_text(profile, EVENT),
        [(each.source.symbol, *each[3:]) for each in hottest(profile.sections["branches"].all)],
        (ticks[-1].end_seconds, sum(tick.seconds for tick in ticks), sum(tick.cpu_ns for tick in ticks)),
        sum(tick.counts[EVENT] for tick in ticks),
    )


@pytest.mark.parametrize("shows_exits", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_sums_stay_exact_and_tables_stay_small(seed, shows_exits):
    parts = list(parts_of_a_build(seed, 200, shows_exits))
    merged, whole = total_of(parts), total_of(parts, is_bounded=False)
    assert sums(merged) == sums(whole)
    counts, threads = merged.counts, 199 * PER_PART
    assert len(whole.counts.rows("thread")) == threads
    tables = counts.threads, counts.processes, merged.frames, merged.bins, merged.sections["branches"].all
    assert max(map(len, tables)) < threads / 8
    assert len(merged.timeline) <= 16

    own = {row.key: (row.pid, row.usage) for row in counts.rows("thread") if row.tid}
    assert own.items() <= {row.key: (row.pid, row.usage) for row in whole.counts.rows("thread")}.items()
    assert {row.key for row in whole.counts.rows("thread")[: LIMIT // 4]} <= own.keys(), "the largest stay"
    processes = {row.key: row.usage for row in whole.counts.rows("process")}
    assert all(row.usage == processes[row.key] for row in counts.rows("process") if row.pid)
    others = [row for row in counts.rows("thread") if not row.tid]
    others += [row for row in counts.rows("process") if not row.pid]
    assert {row.comm for row in others} == {"[merged] cc", "[merged] ld"}
    (note,) = counts.merge_notes
    assert note.startswith(f"{threads - len(own):,} small threads")
    assert profile_document(merged)["warnings"].count(note) == 1


def test_below_the_limit_nothing_changes():
    parts = list(parts_of_a_build(0, 2))
    assert total_of(parts) == total_of(parts, is_bounded=False)
    assert not total_of(parts).counts.merge_notes


def test_a_capture_keeps_the_merged_rows_and_reading_merges_no_more(tmp_path):
    parts, path = list(parts_of_a_build(0, 30)), str(tmp_path / "capture")
    with ExitStack() as resources:
        writer = CaptureWriter(path, False, resources)
        writer.begin(parts[0])
        for part in parts[1:]:
            writer.append(part)
        assert len(read_capture(path).counts.rows("thread")) == 29 * PER_PART
        writer.replace(merged := total_of(parts))
    saved = read_capture(path)
    assert (sums(saved), saved.counts.warnings) == (sums(merged), merged.counts.warnings)


def test_threads_that_have_data_accesses_keep_their_rows():
    source, wanted = AccessSampling("faults", 4096, ()), range(2, 2 + PER_PART)
    place, frame = Location("process 2 0", 0, 0, "[heap]"), Frame(1, Module("/bin/tool"), 1)
    accesses = {MemoryAccess(each, place, frame, Action.WRITE, 1, 1): AccessCount(1, 1) for each in wanted}
    parts = [
        replace(part, sections={"sharing": MemoryAccesses(source, {} if number else accesses)})
        for number, part in enumerate(parts_of_a_build(0, 30))
    ]
    counts = total_of(parts).counts
    assert counts.merge_notes and set(wanted) <= {each.thread for each in counts.threads}


def test_a_name_finds_the_same_counts_after_its_processes_were_merged():
    parts = list(parts_of_a_build(1, 60))
    merged, whole = (filtered(total_of(parts, each), Filter({"comm": ["cc"]})) for each in (True, False))
    assert merged.counts.totals == whole.counts.totals
