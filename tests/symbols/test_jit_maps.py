import os
import random
import time

import pytest

from ebpmu.model.sideband import ExecRecord, ExitRecord
from ebpmu.symbols.jit import perf_map
from ebpmu.symbols.jit.code_table import Arrival, Code, CodeTable
from ebpmu.symbols.jit.perf_map import parse_lines
from tests.support import NOBODY
from tests.symbols.jits import final_names, pass_a_tick
from tests.symbols.jits import new_jit as new_jit
from tests.symbols.support import CODE


def test_later_lines_override_and_half_a_line_waits(new_jit):
    target = new_jit()
    target.write(f"{CODE:x} 20 first name\n{CODE + 0x40:x} 20 sec")
    assert [target.frame(offset).symbol for offset in (0x1F, 0x20, 0x40)] == ["first name", None, None]
    target.write(f"ond\n{CODE + 0x10:x} 20 third\n")
    assert [target.frame(offset).symbol for offset in (0, 0x1F, 0x40)] == ["first name", "third", "second"]
    assert (target.frame(0x1F).module.name, target.frame(0x1F).symbol_offset) == ("[jit]", 0xF)


@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_other_line_ends(new_jit, end):
    target = new_jit()
    target.write(f"{CODE:x} 20 one{end}{CODE + 0x20:x} 20 two{end}")
    assert (target.frame().symbol, target.frame(0x20).symbol) == ("one", "two")


def test_a_map_written_anew_replaces_the_old_one(new_jit):
    target = new_jit()
    target.write(f"{CODE:x} 20 gone\n")
    assert target.frame().symbol == "gone"
    target.rewrite(f"{CODE + 0x40:x} 20 this line is longer\n")
    assert (target.frame().symbol, target.frame(0x40).symbol) == (None, "this line is longer")


def test_late_names_go_to_their_own_process_even_after_its_end(symbolizer, new_jit):
    targets = [new_jit() for _ in range(3)]
    frames = [target.frame() for target in targets]
    targets[0].write(f"{CODE:x} 20 one\n")
    targets[1].write(f"{CODE:x} 20 written at exit, without a line end")
    targets[1].process.communicate()
    symbolizer.apply([ExitRecord(time.monotonic_ns(), targets[1].process.pid)])
    for _ in range(2):
        symbolizer.forget(time.monotonic_ns())
    targets[1].map.unlink()
    assert final_names(symbolizer, frames) == ["one", "written at exit, without a line end", None]
    assert [str(targets[2].process.pid) in note for note in symbolizer.notes] == [True]


def test_the_next_programs_map_gives_no_late_names(symbolizer, new_jit):
    target = new_jit()
    target.frame()
    symbolizer.apply([ExecRecord(time.monotonic_ns(), target.process.pid)])
    pass_a_tick()
    target.write(f"{CODE:x} 20 successor\n")
    assert symbolizer.late_names() == {}


def as_fifo(path):
    path.unlink()
    os.mkfifo(path)


def as_link(path, folder):
    (folder / "elsewhere").write_text(path.read_text())
    path.unlink()
    path.symlink_to(folder / "elsewhere")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path, _: os.utime(path, (1, time.time() - 3600)), "older than the process"),
        (lambda path, _: os.chown(path, NOBODY, NOBODY), "another user"),
        (lambda path, _: as_fifo(path), "not a regular file"),
        (as_link, "not a regular file"),
    ],
)
def test_a_map_that_is_not_the_processes_own(symbolizer, new_jit, tmp_path, spoil, cause):
    target = new_jit()
    target.write(f"{CODE:x} 20 wrong\n")
    spoil(target.map, tmp_path)
    assert target.frame().symbol is None
    assert symbolizer.late_names() == {}
    (note,) = symbolizer.notes
    assert str(target.map) in note and cause in note


def test_only_the_end_of_a_huge_map_is_read(new_jit):
    target = new_jit()
    target.write(f"{CODE:x} 20 too early\n")
    os.truncate(target.map, 1 << 40)
    target.write(f"\n{CODE + 0x40:x} 20 recent\n")
    assert (target.frame().symbol, target.frame(0x40).symbol) == (None, "recent")


def test_a_dear_map_that_changes_gives_its_names_late_rather_than_stale(symbolizer, new_jit, monkeypatch):
    monkeypatch.setattr(perf_map, "_DEAR_READ_NS", -1)
    monkeypatch.setattr(perf_map, "_REST_FACTOR", 10**12)
    target = new_jit()
    target.write(f"{CODE:x} 20 old\n")
    assert target.frame().symbol == "old"
    target.write(f"{CODE:x} 20 new\n")
    waiting = target.frame()
    assert (waiting.symbol, *final_names(symbolizer, [waiting])) == (None, "new")


def test_only_samples_around_a_reuse_lose_their_name(symbolizer, new_jit):
    target = new_jit()
    target.write(f"{CODE:x} 20 old\n{CODE + 0x20:x} 20 steady\n")
    before_ns = time.monotonic_ns()
    frames = [target.frame()]
    around_ns = time.monotonic_ns()
    target.write(f"{CODE:x} 20 new\n{CODE + 0x20:x} 20 steady\n{CODE + 0x40:x} 20 fresh\n")
    frames += [target.frame(offset, first_ns=around_ns) for offset in (0, 0x20, 0x40)]
    frames += [target.frame(), target.frame(first_ns=before_ns, last_ns=before_ns)]
    expected = ["old", None, "steady", "fresh", "new", "old"]
    assert [frame.symbol for frame in frames] == final_names(symbolizer, frames) == expected
    (note,) = symbolizer.notes
    assert "other code may have been at their address" in note


def test_the_last_line_holds_in_a_map_that_was_complete_before_we_came(new_jit):
    target = new_jit()
    target.write(f"{CODE:x} 20 old\n{CODE:x} 20 new\n")
    assert target.frame().symbol == "new"


def test_a_map_written_at_exit_names_only_what_it_lists_once(symbolizer, new_jit):
    target = new_jit()
    frames = [target.frame(), target.frame(0x20)]
    target.write(f"{CODE:x} 20 one\n{CODE:x} 20 two\n{CODE + 0x20:x} 20 only\n")
    assert final_names(symbolizer, frames) == [None, "only"]


def test_a_name_is_taken_back_if_another_waited_in_the_writers_buffer(symbolizer, new_jit):
    target = new_jit()
    target.write(f"{CODE:x} 20 old\n{CODE + 0x20:x} 20 steady\n{CODE + 0x40:x} 20 cut")
    frames = [target.frame(), target.frame(0x20)]
    target.write(f" short\n{CODE:x} 20 new\n")
    assert final_names(symbolizer, frames) == [None, "steady"]


def test_a_writer_that_lists_code_after_it_ran_casts_doubt_on_its_old_lines(symbolizer, new_jit):
    target = new_jit()
    target.write(f"{CODE:x} 20 old\n")
    frames = [target.frame(), target.frame(0x20)]
    target.frame(0x1000, is_caller=True)
    target.write(f"{CODE:x} 20 new\n{CODE + 0x20:x} 20 late\n")
    target.frame(0x1000, is_caller=True)
    for text in (f"{CODE + 0x40:x} 20 other\n", f"{CODE + 0x20:x} 20 later still\n"):
        pass_a_tick()
        target.write(text)
        target.frame(0x1000, is_caller=True)
    assert final_names(symbolizer, frames) == [None, "late"]


def test_a_deleted_map_is_read_as_it_grows(new_jit):
    target = new_jit()
    target.write(f"{CODE:x} 20 old\n")
    assert target.frame().symbol == "old"
    with target.map.open("a") as file:
        target.map.unlink()
        file.write(f"{CODE:x} 20 new\n")
    pass_a_tick()
    assert target.frame().symbol == "new"


def test_a_jvms_snapshots_name_what_was_not_replaced_between_them(symbolizer, new_jit):
    target = new_jit(library="libjvm.so")
    kept = f"{CODE:x} 20 kept\n"
    frames = [target.frame()]
    target.rewrite(f"{kept}{CODE + 0x20:x} 20 old\n{CODE + 0x40:x} 20 dropped\n")
    frames += [target.frame(offset) for offset in (0, 0x20, 0x40, 0x60)]
    target.rewrite(kept[:-3])
    target.frame()
    target.rewrite(f"{kept}{CODE + 0x20:x} 20 new\n{CODE + 0x60:x} 20 added\n")
    frames += [target.frame(offset) for offset in (0x21, 0x41)]
    assert final_names(symbolizer, frames) == ["kept", "kept", None, "dropped", "added", "new", None]
    assert ["--jvm-map" in note for note in symbolizer.notes] == [True, True]


def test_a_jvms_snapshot_far_from_the_samples_is_noted(symbolizer, new_jit):
    target = new_jit(library="libjvm.so")
    target.rewrite(f"{CODE:x} 20 method\n")
    later_ns = time.monotonic_ns() + 60 * 10**9
    assert final_names(symbolizer, [target.frame(first_ns=later_ns, last_ns=later_ns)]) == ["method"]
    (note,) = symbolizer.notes
    assert "is a snapshot from 60 s" in note


def table_of(text):
    table = CodeTable()
    for code in parse_lines(text.split(b"\n"), Arrival(0, 0)):
        table.add(code)
    return table


def find(table, address):
    return next(((code.name, code.start) for code in table.during(address, 1, 1)[0]), None)


@pytest.mark.parametrize(
    "text",
    [
        b"7f00 1a a b\n",
        b"\xef\xbb\xbf7f00 1a a b\n",
        b"0x0000000000007f00 0x000000000000001a a b\n",
        b"  0X7F00\t1A   a b \r\n\r\n",
        b"a title\n\n7f00 1a a b\n7f00 0 empty\n7f00 1a\n7f00 -1 negative\n7f00 1az x\n",
    ],
)
def test_spellings_of_a_line(text):
    table = table_of(text)
    assert [find(table, address) for address in (0x7EFF, 0x7F19, 0x7F1A)] == [None, (b"a b", 0x7F00), None]


@pytest.mark.parametrize("seed", range(10))
def test_the_last_covering_line_wins(seed):
    chance, text, expected = random.Random(seed), b"", {}
    for line in range(200):
        start, size = chance.randrange(4000), chance.randrange(1 << chance.randrange(9))
        text += b"%x %x f%d\n%b\n" % (start, size, line, b"z" + chance.randbytes(9).replace(b"\n", b""))
        expected.update(dict.fromkeys(range(start, start + size), (b"f%d" % line, start)))
    table = table_of(text)
    assert {address: found for address in range(4400) if (found := find(table, address))} == expected


def test_a_function_compiled_again_and_again_does_not_displace_its_neighbour():
    table = table_of(b"100 10 steady\n" + b"".join(b"110 10 version %d\n" % number for number in range(1000)))
    assert (find(table, 0x100), find(table, 0x110)) == ((b"steady", 0x100), (b"version 999", 0x110))


def test_code_that_is_dropped_from_a_crowded_place_does_not_uncover_older_code():
    crowd = b"".join(b"%x 400 f\n" % start for start in range(0x1100, 0x1300))
    table = table_of(b"0 10000 older\n1000 400 dropped\n" + crowd)
    assert (find(table, 0x1000)[0], find(table, 0x1300)[0]) == (None, b"f")


@pytest.mark.parametrize("seed", range(10))
def test_the_true_code_is_always_among_those_found(seed):
    chance, table, history = random.Random(seed), CodeTable(), []
    for time_ns in range(300):
        start, window = chance.randrange(200), time_ns // 7 * 7
        history.append(Code(start, start + chance.randrange(1, 40), b"f", Arrival(window, window + 7)))
        table.add(history[-1])
    for _ in range(1000):
        address, first = chance.randrange(240), chance.randrange(300)
        last = first + chance.randrange(10)
        covering = [(ns, code) for ns, code in enumerate(history) if code.start <= address < code.end]
        true = [code for ns, code in covering if ns <= first][-1:]
        true += [code for ns, code in covering if first < ns <= last]
        found, _ = table.during(address, first, last)
        assert set(true) <= set(found)
        assert sum(code.arrival.latest_ns <= first for code in found) <= 1
