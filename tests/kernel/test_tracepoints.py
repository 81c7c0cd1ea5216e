"""Tracepoints that BPF programs count, against known answers and against perf's counters."""

import csv
import json
import os
import re
import subprocess
import time
from collections import Counter

import pytest

import ebpmu as library
from ebpmu.bpf import abi
from ebpmu.events import hooks, system_calls
from tests.support import CPUS, after_mounts, ebpmu, perf_totals, real_losses, stat_json
from tests.workloads.puppet import build

ENTRIES, GETPID = "syscalls:sys_enter_*", "syscalls:sys_enter_getpid"
WITH_TRACEFS = after_mounts("mountpoint -q /sys/kernel/tracing || mount -t tracefs none /sys/kernel/tracing")


@pytest.fixture(scope="module")
def calls(program):
    return build("calls.c", program.parent)


def _getpids(interval, by, key):
    return {getattr(row, key): row.counts[GETPID] for row in interval.rows(by) if row.counts[GETPID]}


def _beside_perf(pattern, names, command, tmp_path):
    """Returns our counts and perf's, of one and the same run of a command that starts no other."""
    output = tmp_path / "perf.csv"
    perf = ["perf", "stat", "-x,", "-o", output, "-e", ",".join(names), "--", *command]
    result = stat_json("-e", pattern, "--by", "comm", "--", *perf, prefix=WITH_TRACEFS)
    (row,) = (row for row in result["rows"] if row["comm"] == os.path.basename(command[0]))
    return row["counts"], perf_totals(output.read_text())


def test_a_drain_cuts_the_hits_where_it_cuts_the_cpu_time(puppet, monkeypatch):
    with library.Session(ENTRIES, pid=puppet.pid) as counting:
        programs, children = counting._collector.programs, []
        drain = programs.drain
        with monkeypatch.context() as patched:
            # As if we had been preempted just before the flush.
            patched.setattr(
                programs, "drain", lambda cut: children.extend(puppet.do("fork getpid 9 end")) or drain(cut)
            )
            first = counting.read()
        assert _getpids(first, "process", "pid") == {children[0]: 9}
        assert not _getpids(counting.read(), "process", "pid")


def test_every_call_is_charged_to_its_process_and_the_rows_add_up(puppet):
    with library.Session(f"{ENTRIES},page-faults", pid=puppet.pid) as counting:
        first, second = puppet.do("getpid 50 fork getpid 700 end thread getpid 4000 end")
        interval = counting.read()
    assert len(interval.events) > 250
    assert _getpids(interval, "thread", "tid") == {puppet.pid: 50, first: 700, second: 4000}
    for by in ("process", "cpu"):
        sums = sum((Counter(row.counts) for row in interval.rows(by)), Counter())
        assert sums == +Counter(interval.totals)
    assert set(interval.total.coverage.values()) == {1.0}
    assert not real_losses(interval.lost)


def test_threads_that_take_each_others_place_in_the_cache_keep_their_calls(puppet):
    threads = 3 << abi.CACHED_HITS_BITS
    puppet.do(f"cpu {CPUS[0]}")
    with library.Session(ENTRIES, pid=puppet.pid) as counting:
        tids = puppet.do(f"times {threads} thread getpid 7 end getpid 2 end")
        interval = counting.read()
    assert _getpids(interval, "thread", "tid") == dict.fromkeys(tids, 7) | {puppet.pid: 2 * threads}


def test_counts_stay_exact_when_reads_fall_among_the_calls(puppet):
    total, deadline = 0, time.monotonic() + 60
    with library.Session(ENTRIES, pid=puppet.pid, by="process") as counting:
        puppet.start("side getpid 300000 end getpid 300000")
        while total < 600_000 and time.monotonic() < deadline:
            interval = counting.read()
            assert sum(row.counts[GETPID] for row in interval.rows()) == interval.totals[GETPID]
            total += interval.totals[GETPID]
        assert total + counting.read().totals[GETPID] == 600_000


def test_calls_stay_with_their_name_cgroup_and_cpu(puppet, new_cgroup):
    cgroup = new_cgroup("calls")
    puppet.do(f"cpu {CPUS[0]} name before")
    with library.Session(ENTRIES, pid=puppet.pid) as counting:
        puppet.do(f"getpid 10 name after getpid 200 cgroup {cgroup.folder} cpu {CPUS[-1]} getpid 3000")
        interval = counting.read()
    assert _getpids(interval, "comm", "comm") == {"before": 10, "after": 3200}
    assert sorted(_getpids(interval, "cgroup", "cgroup").values()) == [210, 3000]
    by_cpu = Counter({CPUS[0]: 210}) + Counter({CPUS[-1]: 3000})
    assert _getpids(interval, "cpu", "cpu") == by_cpu


def test_a_task_with_a_fast_slot_keeps_its_calls_apart_by_name_and_cgroup(puppet, new_cgroup):
    first, second = new_cgroup("first"), new_cgroup("second")
    puppet.do(f"cpu {CPUS[0]} name before cgroup {first.folder}")
    busy = "times 30 nap 1 getpid {} end".format  # so many switches get it a fast slot
    with library.Session(ENTRIES, pid=puppet.pid) as counting:
        puppet.do(f"{busy(1)} name after {busy(10)} name before {busy(100)}")
        (second.folder / "cgroup.procs").write_text(str(puppet.pid))
        puppet.do(f"{busy(1000)} cgroup {first.folder} {busy(10_000)}")
        interval = counting.read()
    assert _getpids(interval, "comm", "comm") == {"before": 30 * 11_101, "after": 30 * 10}
    assert sorted(_getpids(interval, "cgroup", "cgroup").values()) == [30 * 1000, 30 * 10_111]
    assert interval.totals[GETPID] == 30 * 11_111


def test_hits_without_room_go_to_the_overflow_and_are_reported(puppet):
    with library.Session(ENTRIES, pid=puppet.pid, max_threads=2) as counting:
        puppet.do("times 30 fork getpid 100 end end")
        interval = counting.read()
    rows = interval.rows("process")
    assert sum(row.counts[GETPID] for row in rows) == interval.totals[GETPID] == 3000
    assert next(row for row in rows if row.overflow).counts[GETPID] > 0
    assert interval.lost["map_full"]


def test_the_numbers_of_the_calls_are_the_kernels(calls, tmp_path):
    """The lists go by position, so the last of each vouches for those before it."""
    numbers = system_calls.system_call_numbers(os.uname().machine == "aarch64")
    with library.Session("syscalls:sys_exit_*") as counting:
        present = {event.name.removeprefix("syscalls:sys_exit_") for event in counting.events}
    odd = {"newfstat", "newuname", "sendfile64", "umount", "rseq", "pidfd_send_signal"}
    names = [f"syscalls:sys_exit_{name}" for name in {*odd, max(present & numbers.keys(), key=numbers.get)}]
    ours, perfs = _beside_perf("syscalls:sys_exit_*", names, [calls, "every"], tmp_path)
    assert {name: ours[name] for name in names} == perfs
    assert min(perfs.values()) > 5


def test_32_bit_calls_are_not_taken_for_others(calls):
    if os.uname().machine != "x86_64" or subprocess.run([calls, "compat"]).returncode:
        pytest.skip("this kernel takes no int 0x80")
    totals = stat_json("-e", "syscalls:*_writev,syscalls:*_getpid,raw_syscalls:*", calls, "compat")["totals"]
    assert totals.pop("raw_syscalls:sys_enter") > 100 < totals.pop("raw_syscalls:sys_exit")
    assert list(totals.values()) == [0] * len(totals) != []


def test_a_call_that_is_newer_than_the_table_gets_a_counter(puppet, monkeypatch):
    known = system_calls.system_call_numbers
    older = lambda is_arm: {name: at for name, at in known(is_arm).items() if name != "getpid"}  # noqa: E731
    monkeypatch.setattr(system_calls, "system_call_numbers", older)
    with library.Session(ENTRIES, pid=puppet.pid) as counting:
        puppet.do("getpid 123")
        assert counting.read().totals[GETPID] == 123


def test_other_tracepoints_count_what_their_counters_do(session, puppet, monkeypatch):
    names = ["sched:sched_process_fork", "sched:sched_switch", "sched:sched_stat_runtime"]
    monkeypatch.setattr(hooks, "_MOST_WITH_COUNTERS", 3)
    with (
        library.Session(names, pid=puppet.pid) as counters,
        session(events=f"sched:*,{GETPID}", pid=puppet.pid) as programs,
    ):
        puppet.do("fork times 7 fork end end getpid 11 nap 20 spin 30 end")
        intervals = programs.read(), counters.read()
    ours, theirs = (
        next(row.counts for row in each.rows("process") if row.counts[names[0]] == 7) for each in intervals
    )
    assert ours[GETPID] == 11
    assert ours[names[1]] >= 20 and ours[names[2]] > 20e6
    if not intervals[1].lost:
        # The last switch, and the runtime that goes with it, can come after the parent has been told.
        assert ours[names[1]] == pytest.approx(theirs[names[1]], abs=3)
        assert ours[names[2]] == pytest.approx(theirs[names[2]], rel=0.3)


def test_text_lists_what_is_not_zero_and_csv_has_all(program):
    lines = ebpmu("stat", "-e", ENTRIES, program, "getpid", 5000).stdout.splitlines()
    first = next(at for at, line in enumerate(lines) if re.fullmatch(r"puppet, PID \d+", line)) + 1
    listed = [line.split() for line in lines[first : lines.index("", first)]]
    counts = [int(count.replace(",", "")) for count, _ in listed]
    assert listed[0] == ["5,000", GETPID]
    assert counts == sorted(counts, reverse=True) and counts[-1] > 0
    (row,) = csv.DictReader(
        ebpmu("stat", "--csv", "-e", ENTRIES, program, "getpid", 5000).stdout.splitlines()
    )
    every = [name for name in row if re.fullmatch(r"syscalls:\w+", name)]
    assert row[GETPID] == "5000"
    assert f"{len(every) - len(listed)} of the {len(every)} tracepoints stayed at 0" in lines[-2]


def test_top_shows_the_busiest(program):
    frame = ebpmu("top", "-b", "-e", ENTRIES, "--", program, "getpid", 5000).stdout
    titles = next(line for line in frame.splitlines() if "COMMAND" in line)
    assert "getpid/s" in titles
    assert titles.count("/s") == 8


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["stat", "-e", "*:*"], "more than 1,024 tracepoints"),
        (["trace", "-e", ENTRIES], "more than 32 events; only `stat`"),
    ],
)
def test_limits_are_refused(arguments, message):
    if len(json.loads(ebpmu("list", "--json", "tracepoint").stdout)["events"]) <= 1024:
        pytest.skip("this kernel has few tracepoints")
    assert message in ebpmu(*arguments, "--", "true", status=2).stderr


def test_a_region_refuses_hundreds():
    with pytest.raises(library.UsageError, match="more than 32 events"):
        library.measure(ENTRIES)
