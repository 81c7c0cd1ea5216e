"""Addresses keep the meaning that they had when they were sampled."""

import ctypes
import gc
import itertools
import mmap
import os
import random
import shutil
import sys
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from ebpmu.model.sideband import ExecRecord, ExitRecord, ForkRecord
from ebpmu.symbols.process import comparison, file_cache
from ebpmu.symbols.process.address_space import AddressSpace
from ebpmu.symbols.process.mapping_history import MappingHistory
from ebpmu.symbols.symbolizer import Symbolizer
from tests.support import wait_until
from tests.symbols.support import BASE, Process, code_mapping, compile_to, frame_now, functions, library

now = time.monotonic_ns
JUNK = 0x1234


@pytest.fixture
def twins(tmp_path):
    """Two libraries that have different functions at one offset, and that offset."""
    old, new = (library(tmp_path / f"{name}.so", f"-DHOT={name}") for name in ("old", "new"))
    assert functions(old)["old"] == functions(new)["new"]
    return old, new, functions(old)["old"].start


@pytest.mark.parametrize("change", ["dlopen", "exec", "reused id"])
def test_other_code_at_the_same_address(symbolizer, twins, change):
    old, new, offset = twins
    process = Process(symbolizer, old)
    before = now()
    if change == "reused id":
        symbolizer.apply([ExitRecord(now(), process.pid), ForkRecord(now(), process.pid, os.getpid())])
    if change == "exec":
        process.exec()
    process.map(new)
    assert process.frame(offset, last_ns=before).symbol == "old"
    assert process.frame(offset).symbol == "new"
    assert symbolizer.notes == []
    assert process.frame(offset, first_ns=before).label == f"[unknown]+{BASE + offset:#x}"
    assert "different code was mapped there" in symbolizer.notes[0]


def test_the_same_code_mapped_again_is_not_ambiguous(symbolizer, twins):
    old, _, offset = twins
    before = now()
    process = Process(symbolizer, old)
    process.exec(old, old)
    assert process.frame(offset, first_ns=before).symbol == "old"


def test_a_child_keeps_what_its_parent_had_at_the_fork(symbolizer, twins):
    old, new, offset = twins
    parent, child = Process(symbolizer, old), Process(symbolizer)
    symbolizer.apply([ForkRecord(now(), child.pid, parent.pid)])
    parent.map(new)
    assert (parent.frame(offset).symbol, child.frame(offset).symbol) == ("new", "old")


def test_a_stranger_does_not_inherit_names_with_an_id(symbolizer, twins):
    old, _, offset = twins
    process = Process(symbolizer, old)
    symbolizer.apply([ExitRecord(now(), process.pid), ForkRecord(now(), process.pid, 1 << 30)])
    assert process.frame(offset).symbol is None


def test_what_proc_shows_is_not_applied_to_the_time_before_an_exec(symbolizer, start, tmp_path):
    before = now()
    process, line = start(compile_to(tmp_path / "program"))
    assert frame_now(symbolizer, process.pid, int(line, 16)).symbol == "outer_function"
    symbolizer.apply([ExecRecord(before + 1, process.pid)])
    assert symbolizer.stack(process.pid, [int(line, 16)], before, before)[0][0].symbol is None


def test_a_file_deleted_after_its_mapping(symbolizer, twins):
    old, _, offset = twins
    process = Process(symbolizer, old)
    old.unlink()
    assert process.frame(offset).symbol == "old"


@pytest.mark.parametrize("replace", [os.rename, shutil.copyfile])
def test_a_file_replaced_before_its_record_arrives_gives_no_name(symbolizer, twins, replace):
    old, new, offset = twins
    process = Process(symbolizer)
    mapped = code_mapping(old, process.pid)
    later = time.time_ns()
    wait_until(lambda: new.touch() or new.stat().st_mtime_ns > later)
    replace(new, old)
    symbolizer.apply([mapped])
    assert process.frame(offset).symbol is None
    assert "deleted or replaced" in symbolizer.notes[0]


def test_a_file_overwritten_in_place_names_only_later_processes(symbolizer, twins):
    old, new, offset = twins
    earlier = Process(symbolizer, old)
    shutil.copy2(new, old)
    assert Process(symbolizer, old).frame(offset).symbol == "new"
    assert earlier.frame(offset).symbol is None
    assert "overwritten" in symbolizer.notes[0]


def test_code_without_a_record_is_found_in_proc(symbolizer, twins):
    loaded = ctypes.CDLL(twins[0])
    assert frame_now(symbolizer, os.getpid(), ctypes.cast(loaded.old, ctypes.c_void_p).value).symbol == "old"


def test_a_process_whose_first_thread_has_ended(symbolizer, start):
    script = """
import ctypes, sys, threading
threading.Thread(target=sys.stdin.read).start()
print(ctypes.cast(ctypes.pythonapi.PyList_New, ctypes.c_void_p).value, flush=True)
ctypes.CDLL(None).pthread_exit(0)
"""
    process, line = start(sys.executable, "-c", script)
    wait_until(lambda: not os.path.exists(f"/proc/{process.pid}/exe"))
    assert frame_now(symbolizer, process.pid, int(line)).symbol == "PyList_New"
    symbolizer.apply([ExitRecord(now(), process.pid)])
    symbolizer.forget(now())
    symbolizer.forget(now())
    assert frame_now(symbolizer, process.pid, int(line)).symbol == "PyList_New"


def test_a_stack_is_cut_at_junk_unless_it_is_whole(symbolizer, tmp_path):
    program = compile_to(tmp_path / "program")
    process, known = Process(symbolizer, program), functions(program)
    hot, outer, main = (BASE + known[name][4] for name in ("hot_function", "outer_function", "main"))

    def names(*addresses):
        frames, is_cut = process.stack(*addresses)
        return [frame.symbol for frame in frames], is_cut

    assert names(hot, outer) == (["hot_function", "outer_function"], True)
    assert names(hot, JUNK, outer) == (["hot_function"], True)
    assert names(hot, 0) == (["hot_function"], True)
    assert names(hot, 0xFFFF_FFFF_8100_0000) == (["hot_function"], True)
    assert names(hot, main, JUNK) == (["hot_function", "main"], False)
    assert names(JUNK, outer) == ([None, "outer_function"], True)


def test_a_process_outside_our_namespace(symbolizer):
    assert frame_now(symbolizer, 0, BASE).module.path == "[unknown]"
    assert "PID namespace" in symbolizer.notes[0]


def descriptors():
    return len(os.listdir("/proc/self/fd"))


def test_churn_leaves_nothing_behind(twins, tmp_path, monkeypatch):
    monkeypatch.setattr(file_cache, "MAX_FILES", 20)
    old, _, offset = twins
    gc.collect()
    at_first = descriptors()
    with ExitStack() as resources:
        symbolizer = Symbolizer(resources)
        symbolizer.watch([], everyone=True)
        survivor = Process(symbolizer, old)
        for round_ in range(100):
            process = Process(symbolizer, shutil.copy(old, tmp_path / f"{round_}.so"))
            assert process.frame(offset).symbol == "old"
            symbolizer.apply([ExitRecord(now(), process.pid)])
            symbolizer.forget(now())
        assert descriptors() <= at_first + 25, "20 of the 100 files, the root, the vDSO and little else"
        assert (
            sum(isinstance(thing, AddressSpace) and thing.pid >= survivor.pid for thing in gc.get_objects())
            <= 3
        )
        assert survivor.frame(offset).symbol == "old", "a file that had to be closed is opened again"
    assert descriptors() == at_first


@pytest.mark.parametrize("seed", range(20))
def test_the_mapping_history_agrees_with_a_list(seed):
    chance, history, puts, forgotten = random.Random(seed), MappingHistory(), [], 0
    for moment in range(1, 60):
        start, length, value = chance.randrange(30), chance.randint(1, 10), chance.choice("abc")
        forgotten = chance.randint(forgotten, max(forgotten, moment - 20))
        history.put(start * mmap.PAGESIZE, (start + length) * mmap.PAGESIZE, moment, value, forgotten)
        puts.append((moment, range(start, start + length), value))
        for page in range(42):
            first, last = sorted(chance.randint(forgotten, moment) for _ in range(2))
            here = [(at, value) for at, pages, value in puts if page in pages and at <= last]
            expected = [value for at, value in here if at <= first][-1:]
            expected += [value for at, value in here if at > first]
            assert set(history.during(page * mmap.PAGESIZE, first, last)) == set(expected)
        pieces = history.latest(start * mmap.PAGESIZE, 42 * mmap.PAGESIZE)
        found = [value for low, high, value in pieces for _ in range(low, high, mmap.PAGESIZE)]
        latest = {page: value for _, pages, value in puts for page in pages}
        assert found == [latest.get(page) for page in range(start, 42)]


def test_comparing_with_proc_keeps_to_its_share_of_the_time(symbolizer, monkeypatch):
    """With a clock by which each comparison takes 5 ms, the first 20 ms allow four or five."""
    clock = SimpleNamespace(
        monotonic_ns=lambda: moment, thread_time_ns=itertools.count(0, 5_000_000).__next__
    )
    first, reads = now(), []
    monkeypatch.setattr(comparison, "time", clock)
    monkeypatch.setattr(comparison, "read_mappings", lambda pid: reads.append(moment - first) or [])
    for moment in range(first, first + 20 * 10**9, 10**7):
        symbolizer.spaces.during(os.getpid(), moment, moment)
    assert reads[:4] == [0, 80_000_000, 160_000_000, 240_000_000]
    assert len(reads) in (44, 45)
