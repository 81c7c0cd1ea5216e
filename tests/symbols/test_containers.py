"""Files that only the process's own root has. These need root."""

import os
import sys
import time
from pathlib import Path

import pytest

from ebpmu.model.sideband import ExecRecord, ForkRecord
from ebpmu.symbols.process import roots
from ebpmu.symbols.process.proc_maps import read_mappings
from tests.support import after_mounts, as_nobody
from tests.symbols.support import CODE, GENERATE, build_id, compile_to, frame_now, output, split_off_symbols


def test_a_program_deleted_before_we_look(symbolizer, start, tmp_path):
    program = compile_to(tmp_path / "a program")
    process, line = start(program)
    program.unlink()
    compile_to(program, "-Douter_function=impostor")
    frame = frame_now(symbolizer, process.pid, int(line, 16))
    assert (frame.symbol, frame.module.path) == ("outer_function", str(program))


@pytest.mark.parametrize("is_link_to_our_root", [False, True])
def test_a_debug_file_by_build_id_in_the_processes_root(symbolizer, start, tmp_path, is_link_to_our_root):
    program = compile_to(tmp_path / "root/program", "-static")
    identity = build_id(program)
    debug_file = tmp_path / f"root/usr/lib/debug/.build-id/{identity[:2]}/{identity[2:]}.debug"
    debug_file.parent.mkdir(parents=True)
    output("objcopy", "--only-keep-debug", program, debug_file)
    output("strip", program)
    if is_link_to_our_root:
        debug_file.symlink_to(debug_file.rename(tmp_path / "outside"))
    process, line = start("chroot", program.parent, "/program")
    expected = None if is_link_to_our_root else "outer_function"
    assert frame_now(symbolizer, process.pid, int(line, 16)).symbol == expected


@pytest.mark.parametrize("is_inside", [True, False])
def test_a_debug_link_is_followed_in_the_processes_root_alone(symbolizer, start, tmp_path, is_inside):
    root, seen_as = tmp_path / "root", tmp_path / "program"
    program = compile_to(Path(f"{root}{seen_as}"), "-static")
    split_off_symbols(program, (program if is_inside else seen_as).with_suffix(".debug"))
    process, line = start("chroot", root, seen_as)
    frame = frame_now(symbolizer, process.pid, int(line, 16))
    assert (frame.module.path, frame.symbol) == (str(seen_as), "outer_function" if is_inside else None)


def test_overlayfs_whose_records_give_the_lower_files_numbers(symbolizer, start, tmp_path):
    """Also once the process has ended, when only its parent's root is known."""
    program, merged = compile_to(tmp_path / "lower/program"), tmp_path / "merged"
    (tmp_path / "empty").mkdir()
    merged.mkdir()
    mount = after_mounts(f"mount -t overlay none -o lowerdir={program.parent}:{tmp_path}/empty {merged}")
    parent, line = start(*mount, merged / "program")
    address = int(line, 16)
    mapped = next(mapped for mapped in read_mappings(parent.pid) if mapped.path.endswith(b"/program"))
    lower = {"device": program.stat().st_dev, "inode": program.stat().st_ino}
    assert frame_now(symbolizer, parent.pid, address).symbol == "outer_function"

    ended, now = 1 << 22, time.monotonic_ns()
    symbolizer.apply([ForkRecord(now, ended, parent.pid)])
    for pid in (ended, parent.pid):
        symbolizer.apply([ExecRecord(now, pid), mapped._replace(time_ns=now, pid=pid, **lower)])
        assert frame_now(symbolizer, pid, address).symbol == "outer_function"


def test_a_jit_map_by_the_inner_id_in_the_inner_tmp(symbolizer, start):
    script = f'mount -t tmpfs none /tmp; echo {CODE:x} 20 contained >/tmp/perf-1.map; exec "$@"'
    namespaces = ("unshare", "--pid", "--kill-child", "--mount")
    process, _ = start(*namespaces, "sh", "-ec", script, "sh", "/usr/bin/python3", "-c", GENERATE, cwd="/")
    pid = int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())
    assert frame_now(symbolizer, pid, CODE).symbol == "contained"


def with_own_tmp(file_name):
    return [*after_mounts(f"mount -t tmpfs none /tmp; : >/tmp/{file_name}"), "sh", "-c", "echo; read end"]


def files_in_tmp(held, root):
    tmp = held.tmp_in(root)
    return os.listdir(f"/proc/self/fd/{tmp.number}")


def test_a_root_opened_just_before_an_unshare_is_not_kept_for_the_new_namespace(start, monkeypatch):
    process, _ = start("sh", "-c", 'echo; read go; exec "$@"', "sh", *with_own_tmp("inner"))
    held, locate = roots.Roots(), roots.locate

    def locate_and_let_it_unshare(path):
        located = locate(path)
        print(file=process.stdin, flush=True)
        process.stdout.readline()
        return located

    with monkeypatch.context() as patch:
        patch.setattr(roots, "locate", locate_and_let_it_unshare)
        before = held.of(process.pid)
    assert files_in_tmp(held, held.of(process.pid)) == ["inner"]
    assert before is held.own


def test_a_namespace_that_gets_an_ended_ones_number_has_its_own_root(start):
    held, kept = roots.Roots(), []
    for name in map(str, range(10)):
        process, _ = start(*with_own_tmp(name))
        kept.append(held.of(process.pid))
        assert files_in_tmp(held, kept[-1]) == [name]
        process.communicate()


def test_a_device_is_never_opened(symbolizer, start, tmp_path):
    process, _ = start(sys.executable, "-c", GENERATE)
    path = Path(f"/tmp/perf-{process.pid}.map")
    unassigned = os.makedev(60, 0)  # opening it would fail with another message
    path.unlink(missing_ok=True)
    os.mknod(path, 0o020600, unassigned)
    try:
        frame_now(symbolizer, process.pid, CODE)
        symbolizer.late_names()
    finally:
        path.unlink()
    assert "not a regular file" in symbolizer.notes[0]


def test_without_privileges_the_notes_name_the_capabilities():
    script = f"""
import contextlib
from ebpmu.symbols.symbolizer import Symbolizer
with contextlib.ExitStack() as resources:
    symbolizer = Symbolizer(resources)
    print([frame.symbol for frame in symbolizer.stack({os.getpid()}, [(1 << 64) - (1 << 30), 4096], 1, 1)[0]])
    print(symbolizer.notes)
"""
    names, notes = output(*as_nobody(), sys.executable, "-c", script).splitlines()
    assert names == "[None, None]"
    assert "CAP_SYS_PTRACE" in notes
    is_hidden = int(output(*as_nobody(), "tail", "-1", "/proc/kallsyms").split()[0], 16) == 0
    assert ("CAP_SYSLOG" in notes) == is_hidden
