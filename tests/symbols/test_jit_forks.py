"""A forked child has the names that its parent had at the fork."""

import sys
import time

from ebpmu.model.sideband import ExitRecord, ForkRecord
from ebpmu.symbols.jit.files import FORK_DOUBT_NS
from tests.symbols.jits import OBEY, announced, final_names, header, load
from tests.symbols.jits import new_jit as new_jit
from tests.symbols.support import CODE


def seen_fork(new_jit, parent, parent_ends=False):
    parent.symbolizer.spaces.during(parent.pid, 0, 0)  # starts to follow it
    child = new_jit(forked_from=parent, parent_ends=parent_ends)
    parent.symbolizer.apply([ForkRecord(time.monotonic_ns(), child.pid, parent.pid)])
    return child


def line(slot, name):
    return f"{CODE + 0x20 * slot:x} 20 {name}\n"


def names(target, slots):
    return final_names(target.symbolizer, [target.frame(0x20 * slot) for slot in range(slots)])


def test_a_child_has_its_own_names_and_then_those_from_before_the_fork(new_jit):
    parent = new_jit()
    parent.write(line(0, "inherited") + line(1, "overridden"))
    child = seen_fork(new_jit, parent)
    parent.write(line(0, "the parent's next") + line(2, "the parent's alone"))
    child.write(line(1, "own"))
    assert names(child, 3) == ["inherited", "own", None]


def test_a_parents_first_map_after_the_fork_names_nothing_in_the_child(new_jit):
    parent = new_jit()
    child = seen_fork(new_jit, parent)
    parent.write(line(0, "the parent's alone"))
    assert names(child, 1) == [None]


def test_a_grandchild_whose_ancestors_have_ended_and_removed_their_maps(symbolizer, new_jit):
    first = new_jit()
    first.write(line(0, "of the first"))
    second = seen_fork(new_jit, first, parent_ends=True)
    first.write(line(2, "between the forks"))
    second.write(line(1, "of the second"))
    third = seen_fork(new_jit, second, parent_ends=True)
    first.process.wait()
    for ancestor in (first, second):
        ancestor.map.unlink()
        symbolizer.apply([ExitRecord(time.monotonic_ns(), ancestor.pid)])
    for _ in range(2):
        symbolizer.forget(time.monotonic_ns())
    assert names(third, 3) == ["of the first", "of the second", None]


def test_a_worker_that_was_forked_before_we_came(new_jit):
    parent = new_jit()
    parent.write(line(0, "inherited"))
    assert names(new_jit(forked_from=new_jit(forked_from=parent)), 1) == ["inherited"]


def test_an_old_worker_gets_no_names_from_a_map_that_has_grown_since(new_jit):
    parent = new_jit()
    parent.write(line(0, "inherited"))
    child = new_jit(forked_from=parent)
    time.sleep(2 * FORK_DOUBT_NS / 1e9)
    parent.write(line(1, "the parent's alone"))
    assert names(child, 2) == [None, None]


def test_an_old_child_that_has_called_exec_inherits_nothing(new_jit):
    parent = new_jit()
    parent.write(line(0, "the parent's alone"))
    child = new_jit(forked_from=parent)
    child.run(f"os.execv({sys.executable!r}, ['python', '-S', '-c', {OBEY!r}])")
    assert names(child, 1) == [None]


def test_an_old_worker_that_shares_its_parents_jitdump(new_jit, tmp_path):
    parent = new_jit()
    with announced(parent, tmp_path, header(parent.pid) + load(parent.pid, CODE, b"inherited")) as dump:
        time.sleep(0.02)  # a process's start is known to a tick
        child = new_jit(forked_from=parent)
        time.sleep(0.02)
        for pid, slot, name in ((parent.pid, 0, b"next"), (child.pid, 1, b"own"), (parent.pid, 2, b"alone")):
            dump.write(load(pid, CODE + 0x20 * slot, name))
    assert names(child, 3) == ["inherited", "own", None]


def test_a_childs_records_in_the_jitdump_are_not_its_parents(new_jit, tmp_path):
    parent = new_jit()
    with announced(parent, tmp_path, header(parent.pid) + load(parent.pid, CODE, b"inherited")) as dump:
        child = seen_fork(new_jit, parent)
        inherited = child.frame()
        dump.write(load(child.pid, CODE, b"own"))
    frames = [inherited, child.frame(), parent.frame()]
    assert final_names(parent.symbolizer, frames) == ["inherited", "own", "inherited"]
