"""`stat` and `trace` of a COMMAND as an ordinary user, against known counts and against perf."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from ebpmu.host.processes import process_lives
from tests.support import (
    CPUS,
    NOBODY,
    as_nobody,
    ebpmu,
    finish_json,
    perf_totals,
    start_ebpmu,
    stat_json,
    trace_json,
    wait_until,
    weights_by,
    whole_paths,
    writes_by_pid,
)
from tests.symbols.support import compile_to
from tests.workloads.puppet import WITH_FRAME_POINTERS, build, watch_event

PARANOID = int(Path("/proc/sys/kernel/perf_event_paranoid").read_text())
pytestmark = [
    pytest.mark.concurrent,
    pytest.mark.skipif(PARANOID != 2, reason="needs kernel.perf_event_paranoid=2; tests/vm has other levels"),
]
USER, ANOTHER_USER = as_nobody(), NOBODY - 1
# Starting a program takes about 60 faults.
START = 150


@contextmanager
def open_folder():
    """pytest's own folders are closed to other users."""
    with TemporaryDirectory() as path:
        os.chmod(path, 0o777)
        yield Path(path)


@pytest.fixture(scope="module")
def program():
    with open_folder() as path:
        yield build("puppet.c", path)


@pytest.fixture(scope="module")
def writes(program):
    """A test that takes this runs in turn with the others that need debug registers."""
    return watch_event(program)


@pytest.fixture
def folder():
    with open_folder() as path:
        yield path


def open_fifo(path):
    """While it is open here, no byte is lost between two of its users."""
    os.mkfifo(path)
    path.chmod(0o666)
    return open(path, "rb+", 0)


def counted(program, steps, *options, event="page-faults"):
    return stat_json("-e", event, *options, "--", program, *steps.split(), prefix=USER)


def require_rows(result):
    if "unread_threads" in result["lost"]:
        pytest.skip("this kernel writes no PERF_RECORD_READ at an exit")


def test_five_thousand_page_faults_are_counted_under_the_name_that_perf_gives_them(program):
    run = ebpmu("stat", "--json", "-e", "page-faults", "--", program, "pages", 5000, prefix=USER)
    result = json.loads(run.stdout)
    perf = [*USER, "perf", "stat", "-x,", "-e", "page-faults", "--", program, "pages", "5000"]
    by_perf = perf_totals(subprocess.run(perf, capture_output=True, text=True, check=True).stderr)
    assert 5000 < result["totals"]["page-faults:u"] < 5000 + START
    assert result["totals"] == pytest.approx(by_perf, abs=15)  # the layout is random
    assert [(row["comm"], row["counts"]) for row in result["rows"]] == [("puppet", result["totals"])]
    assert result["lost"] == {}
    assert len([line for line in run.stderr.splitlines() if "root would add" in line]) == 1


@pytest.mark.parametrize(("turns", "by"), [("turns", "process"), ("thread-turns", "thread")])
def test_tasks_that_take_turns_on_a_cpu_keep_their_own_counts(program, writes, turns, by):
    events = f"{writes},context-switches,task-clock"
    result = counted(program, f"cpu {CPUS[0]} {turns} 1000 3 7", "--by", by, event=events)
    assert result["totals"]["writes"] == 10_000
    require_rows(result)
    assert sorted(row["counts"]["writes"] for row in result["rows"]) == [3000, 7000]
    assert all(row["counts"]["context-switches"] >= 999 for row in result["rows"])
    assert sum(row["cpu_ns"] for row in result["rows"]) == result["totals"]["task-clock"]


def test_switches_migrations_and_cpu_time_are_those_that_the_kernel_tells_the_command():
    script = f"""if True:
        import os, sys, time
        for turn in range(50):
            os.sched_setaffinity(0, [{[CPUS[0], CPUS[-1]]}[turn % 2]])
            time.sleep(0.001)
        import resource
        used = resource.getrusage(resource.RUSAGE_SELF)
        os.write(2, b"used %d %d\\n" % (used.ru_nvcsw + used.ru_nivcsw, time.process_time_ns()))
        os._exit(0)"""
    events = "task-clock,context-switches,cpu-migrations,user_time,system_time,duration_time"
    run = ebpmu("stat", "--json", "-e", events, "--", sys.executable, "-Sc", script, prefix=USER)
    switches, cpu_ns = map(int, run.stderr.partition("used ")[2].split()[:2])
    totals = json.loads(run.stdout)["totals"]
    # The kernel's own counts begin at the fork, and end before the exit.
    assert totals["context-switches"] == pytest.approx(switches, abs=25)
    assert (49 if CPUS[1:] else 0) <= totals["cpu-migrations"] <= totals["context-switches"]
    assert totals["task-clock"] > cpu_ns / 2
    assert totals["user_time"] + totals["system_time"] > cpu_ns - 2000  # each is rounded to a microsecond
    assert totals["duration_time"] > totals["task-clock"]


def test_each_short_process_has_its_row_and_a_thread_that_execs_keeps_its_own(program, writes):
    steps = f"times 200 fork write 5 end end write 1 thread write 20 exec {program} write 300 end"
    result = counted(program, steps, event=writes)
    assert result["totals"]["writes"] == 1321
    require_rows(result)
    assert Counter(writes_by_pid(result).values()) == {5: 200, 321: 1}
    assert result["lost"] == {}


def test_children_that_outlive_the_command_are_in_the_total_and_never_in_a_wrong_row(program, writes, folder):
    ready, release = folder / "ready", folder / "release"
    child = f"spawn write {{}} signal {ready} await {release} end await {ready}"
    steps = f"write 1 {child.format(20)} {child.format(300)}".split()
    with open_fifo(ready), open_fifo(release) as releasing:
        quiet = ("sh", "-c", 'exec "$@" >/dev/null 2>&1', "sh")
        try:
            result = stat_json("-e", writes, "--", *quiet, program, *steps, prefix=USER)
        finally:
            releasing.write(b"xx")
        pids = [row["pid"] for row in result["rows"] if row["pid"]]
        wait_until(lambda: not any(map(process_lives, pids)))
    assert result["totals"]["writes"] == 321
    rows = Counter((row["comm"], row["exited"], row["counts"]["writes"]) for row in result["rows"])
    living = {("puppet", False, None): 2}
    assert rows in (
        {**living, ("puppet", True, 1): 1, ("[overflow]", False, 320): 1},
        {**living, ("puppet", True, None): 1, ("[overflow]", False, 321): 1},  # without PERF_RECORD_READ
    )
    assert result["lost"]["unread_threads"] >= 2


def test_intervals_add_up_beside_switches_and_repeats_agree(program, writes):
    steps = f"cpu {CPUS[0]} write 9 sleep 50 turns 2000 1 3".split()
    lines = ebpmu("stat", "--json", "-I", 10, "-e", writes, "--", program, *steps, prefix=USER).stdout
    intervals = list(map(json.loads, lines.splitlines()))
    assert sum(each["totals"]["writes"] for each in intervals) == 8009
    for each in intervals:
        assert sum(row["counts"]["writes"] or 0 for row in each["rows"]) == each["totals"]["writes"]
    table = ebpmu(
        "stat", "-r", 3, "-e", writes, "--", program, "fork", "write", 77, "end", prefix=USER
    ).stdout
    assert "77 ± 0.0%  [total]" in table


def test_switches_that_come_while_we_are_stopped_are_reported_as_lost(program, writes, folder):
    go, done = folder / "go", folder / "done"
    steps = f"cpu {CPUS[0]} signal {done} await {go} turns 6000 1 0 signal {done}".split()
    # All runs of a user share kernel.perf_event_mlock_kb, so this one is another's.
    small = ["prlimit", "--memlock=0", *(word.replace(str(NOBODY), str(ANOTHER_USER)) for word in USER)]
    with open_fifo(go) as going, open_fifo(done) as waiting:
        run = start_ebpmu("stat", "--json", "-e", writes, "--", program, *steps, prefix=small)
        waiting.read(1)
        run.send_signal(signal.SIGSTOP)
        wait_until(lambda: "T (stopped)" in Path(f"/proc/{run.pid}/status").read_text())
        going.write(b"x")
        waiting.read(1)
        run.send_signal(signal.SIGCONT)
        result = finish_json(run)
    assert result["totals"]["writes"] == 6000
    assert result["lost"]["switch_records"] > 0


def test_every_sample_is_kept_or_counted_as_dropped_also_at_the_end(program, folder):
    if int(os.uname().release.split(".")[0]) < 6:
        pytest.skip("this kernel has no PERF_FORMAT_LOST")
    go, done = folder / "go", folder / "done"
    steps = f"signal {done} await {go} pages 3000".split()
    with open_fifo(go) as going, open_fifo(done) as waiting:
        options = "-o", folder / "run.ebpmu", "--json", "-g", "-e", "page-faults", "-c", 1
        run = start_ebpmu("trace", *options, "--", program, *steps, prefix=USER)
        waiting.read(1)
        run.send_signal(signal.SIGSTOP)
        wait_until(lambda: "T (stopped)" in Path(f"/proc/{run.pid}/status").read_text())
        lists = Path(f"/proc/{run.pid}/task").glob("*/children")
        children = [int(pid) for each in lists for pid in each.read_text().split()]
        (command,) = (pid for pid in children if Path(f"/proc/{pid}/comm").read_text() == "puppet\n")
        going.write(b"x")
        wait_until(lambda: "Z (zombie)" in Path(f"/proc/{command}/status").read_text())
        run.send_signal(signal.SIGCONT)
        result = finish_json(run)
    kept, dropped = sum(each["samples"] for each in result["stacks"]), result["lost"]["dropped_samples"]
    assert dropped > 2000 and kept + dropped == result["totals"]["page-faults:u"]
    assert "fell behind; raise -c" in ebpmu("report", "-e", "page-faults", folder / "run.ebpmu").stdout


@pytest.mark.parametrize(
    ("ending", "status", "cause"), [("exit 7", 7, "status 7"), ("kill $$", 143, "signal 15")]
)
def test_the_gate_refuses_the_capture_of_a_failed_command(folder, ending, status, cause):
    capture, command = folder / "run.ebpmu", ("sh", "-c", f"cat /dev/null; {ending}")
    ebpmu("trace", "-o", capture, "-e", "page-faults", "--", *command, prefix=USER, status=status)
    assert cause in ebpmu("diff", capture, capture, "--fail-above", "1%", status=2).stderr


def test_a_bare_name_sorts_and_a_note_says_that_rows_have_no_user_time(program):
    options = "-e", "user_time,page-faults", "--sort", "page-faults"
    table = ebpmu("stat", *options, "--", program, "fork", "pages", 900, "end", prefix=USER).stdout
    assert "rows have none without BPF" in table


def test_a_region_gives_advice_that_works():
    script = """if True:
        import ebpmu
        for events in ("cs", "page-faults:k", "page-faults,task-clock"):
            try:
                ebpmu.measure(events).__enter__()
            except ebpmu.PrivilegeError as error:
                print(str(error).partition("; ")[2])"""
    lines = subprocess.check_output([*USER, sys.executable, "-c", script], text=True).splitlines()
    advice = [line.partition(",")[0] for line in lines]
    assert advice == ["cs needs kernel mode", "page-faults:k needs kernel mode", "add :u"]


def test_what_cannot_be_counted_has_a_reason_or_a_sudo_line(program, folder):
    result = counted(program, "pages 1", event="page-faults,page-faults:u,page-faults:k")
    assert list(result["totals"]) == ["page-faults:u", "page-faults:k"]
    assert result["totals"]["page-faults:k"] is None
    assert "needs kernel mode" in result["events"][1]["reason"]
    message = ebpmu("trace", "--off-cpu", "--", "true", prefix=USER, status=1).stderr
    assert "--off-cpu needs BPF" in message
    assert "Try: sudo" in message


def test_a_setuid_program_is_refused_or_reported(folder):
    cat = Path(shutil.copy(shutil.which("cat"), folder))
    os.chown(cat, ANOTHER_USER, ANOTHER_USER)
    cat.chmod(0o4755)
    if os.statvfs(folder).f_flag & os.ST_NOSUID:
        pytest.skip("the temporary folder is mounted nosuid")
    assert "setuid" in ebpmu("stat", "--", cat, os.devnull, prefix=USER, status=1).stderr
    # The shell ends once cat has answered, and cat only when its input is closed here.
    with open_fifo(folder / "in") as into, open_fifo(folder / "out"):
        into.write(b"\n")
        script = "./cat <in >out 2>&1 & read answer <out"
        result = stat_json("--", "sh", "-c", script, prefix=USER, cwd=folder)
    assert result["lost"]["setuid_programs"] == 1


def test_root_under_a_filter_on_bpf_counts_kernel_mode_too(program, tmp_path):
    refuse = [build("refuse.c", tmp_path), "bpf", str(errno.EPERM)]
    result = stat_json("-e", "page-faults", "--", program, "pages", 5000, prefix=refuse)
    assert 5000 < result["totals"]["page-faults"] < 5000 + START


def test_a_sample_in_exec_has_a_whole_stack_of_kernel_frames(program, tmp_path):
    refuse = [build("refuse.c", tmp_path), "bpf", str(errno.EPERM)]
    result = trace_json("-g", "-e", "page-faults:k", "-c", 1, "--", program, "pages", 1, prefix=refuse)
    in_exec = [
        stack
        for stack in result["stacks"]
        if any((result["frames"][at]["symbol"] or "").endswith("sys_execve") for at in stack["frames"])
    ]
    assert {stack["cut"] for stack in in_exec} == {False}


@pytest.mark.parametrize(("mode", "flags"), [("dwarf", ("-O1", "-g")), ("fp", WITH_FRAME_POINTERS)])
def test_a_trace_has_every_fault_with_its_callers_and_line(folder, mode, flags):
    split, capture = build("split.c", folder, flags), folder / "split.ebpmu"
    # So few samples fit the ring, however late we come to read them.
    command = "taskset", "-c", CPUS[0], split, 1, 1000
    arguments = "-e", "page-faults", "-c", 100, "--call-graph", mode, "--", *command
    ebpmu("trace", "-o", capture, *arguments, prefix=USER)
    result = json.loads(ebpmu("report", capture, "--format", "json", prefix=USER).stdout)
    total = sum(stack["weight"] for stack in result["stacks"])
    paths = whole_paths(result, {"heavy", "light", "parse", "render", "main"})
    assert paths["heavy", "parse", "main"] * total == pytest.approx(3000, abs=101)
    assert paths["light", "render", "main"] * total == pytest.approx(1000, abs=101)
    assert weights_by(result, "line").most_common(1)[0][0] == 16
    assert 4000 < result["totals"]["page-faults:u"] < 4000 + 3 * START
    assert [row["counts"] for row in result["rows"]] == [result["totals"]]


def test_a_trace_names_generated_code_and_leaves_our_own_children_out(folder):
    runtime = compile_to(folder / "runtime", sources=["jit.c"])
    result = trace_json("-e", "page-faults", "--", runtime, cwd=folder, prefix=USER)
    found = weights_by(result, "symbol")
    assert (found["first"] // 1000, found["second"], found["third"]) == (2, 1000, 1000)
    assert {row["comm"] for row in result["rows"]} <= {"runtime", "[overflow]"}
    assert found.total() == result["totals"]["page-faults:u"]
