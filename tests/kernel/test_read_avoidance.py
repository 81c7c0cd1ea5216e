"""Switches that need no read must skip it, and cost no exactness."""

from pathlib import Path

import pytest

from ebpmu.bpf import abi
from ebpmu.counting import read_fallback
from tests.support import CPUS, hidden_faults, writes_by


def writes_of_threads(interval):
    """As the kernel side charged them. Only a read at every switch gives each thread its own."""
    ((position,),) = (column.positions for column in interval._counts.schema.layout.columns)
    return sorted(filter(None, (thread.usage[position] for thread in interval._counts.threads)))


def test_by_thread_every_switch_is_read_and_seen(session, puppet):
    puppet.do(f"cpu {CPUS[0]}")
    with session(by="thread") as counting:
        puppet.do("thread-turns 2000 9 1")
        interval = counting.read()
    assert writes_of_threads(interval) == [2000, 18_000]
    # A host may hide a few switches. A fault of ours would miss them in proportion to the 4,000.
    assert interval.lost.get("missed_switches", 0) < 400


def test_switches_between_bystanders_are_not_accounted(session, new_puppet):
    target, bystander = new_puppet(), new_puppet()
    target.do(f"cpu {CPUS[0]}")
    with session(pid=target.pid) as counting:
        bystander.start(f"cpu {CPUS[0]} turns 20000 1 1")
        target.do("times 100 write 13 nap 1 end")
        bystander.wait()
        interval = counting.read()
    assert writes_by(interval, "process") == {target.pid: 1300}
    assert sum(totals.others[1] for totals in interval._counts.cpus.values()) < 20_000  # of 40,000


@pytest.mark.parametrize("by", ["process", "cgroup", "cpu"])
def test_switches_within_a_row_leave_the_counts_for_a_later_read(session, puppet, new_cgroup, by):
    cgroup = new_cgroup("one")
    cgroup.add(puppet.pid)
    puppet.do(f"cpu {CPUS[0]}")
    with session(by=by) as counting:
        puppet.do("thread-turns 2000 9 1")
        interval = counting.read()
    assert writes_by(interval, by) == {
        {"process": puppet.pid, "cgroup": cgroup.path, "cpu": CPUS[0]}[by]: 20_000
    }
    assert sum(writes_of_threads(interval)) == 20_000
    assert writes_of_threads(interval) != [2000, 18_000]
    assert sum(row.switches for row in interval.rows()) >= 4000


def test_two_cgroups_taking_turns_stay_apart(session, new_puppet, new_cgroup):
    puppets, cgroups = [new_puppet(), new_puppet()], [new_cgroup("a"), new_cgroup("b")]
    with session(by="cgroup") as counting:
        for first, second in (puppets, reversed(puppets)):
            cgroups[0].add(first.pid)
            cgroups[1].add(second.pid)
            first.start(f"cpu {CPUS[0]} turns 1000 2 1")
            second.start(f"cpu {CPUS[0]} turns 1000 4 3")
            first.wait()
            second.wait()
        assert writes_by(counting.read(), "cgroup") == {cgroups[0].path: 6000, cgroups[1].path: 14_000}


def test_busy_tasks_are_exact_in_the_last_of_32_counters(session, puppet, writes):
    events = [*(f"page-faults/name=faults{number}/" for number in range(31)), writes]
    with session(events=events, pid=puppet.pid, by="process") as counting:
        (child,) = puppet.do(f"cpu {CPUS[0]} turns 200 9 1")
        rows = {row.pid: row.counts for row in counting.read().rows()}
    assert {pid: counts.pop("writes") for pid, counts in rows.items()} == {puppet.pid: 1800, child: 200}
    assert len(set(rows[child].values())) == 1
    assert rows[child]["faults30"] > 0


FAULTS = ["page-faults", "page-faults:u", "minor-faults", "major-faults"]


def minor_faults_of(pid):
    """As the kernel has counted them for itself. Reading a command can take a puppet a page of its heap."""
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[7])


@pytest.mark.parametrize("has_times", [True, False])
@pytest.mark.parametrize("faults_come_first", [True, False])
def test_faults_that_are_read_only_after_one_stay_with_their_task(
    session, new_puppet, writes, monkeypatch, has_times, faults_come_first
):
    if not has_times:
        monkeypatch.setattr(read_fallback, "helper_gives_times", lambda _: False)
    toucher, writer = new_puppet(), new_puppet()
    work = {toucher: "times 200 pages 3 nap 2 end", writer: "times 400 write 1 nap 1 end"}
    for puppet, steps in work.items():
        puppet.do(f"cpu {CPUS[0]} {steps}")  # so that no code has to be paged in later
    before = {puppet.pid: minor_faults_of(puppet.pid) for puppet in work}
    events = [*FAULTS, writes] if faults_come_first else [writes, *FAULTS]
    with session(events=events, pid=[toucher.pid, writer.pid], by="process") as counting:
        for puppet, steps in work.items():
            puppet.start(steps)
        toucher.wait(), writer.wait()
        interval = counting.read()
    rows = {row.pid: row for row in interval.rows()}
    for pid, pages, written in (toucher.pid, 600, 0), (writer.pid, 0, 400):
        assert rows[pid].counts["writes"] == written
        assert set(rows[pid].coverage.values()) == {1}
        faults = minor_faults_of(pid) - before[pid]
        assert pages <= faults <= pages + 2
        for name in FAULTS[:3:2]:
            assert abs(rows[pid].counts[name] - faults) <= hidden_faults(interval.lost)
    assert interval.totals == {
        name: sum(row.counts[name] for row in rows.values()) for name in interval.totals
    }


def test_the_program_at_faults_leaves_a_cpu_while_it_costs_more_than_it_saves(session, new_puppet):
    puppets = toucher, napper, switcher = new_puppet(), new_puppet(), new_puppet()
    for puppet in puppets:
        puppet.do(f"cpu {CPUS[0]} times 2 pages 1 nap 1 end")

    def touch_beside_naps(rounds, pages):
        before = {each.pid: minor_faults_of(each.pid) for each in (toucher, napper)}
        napper.start(f"nap {rounds}")
        toucher.do(f"times {rounds} pages {pages} nap 1 end")
        napper.wait()
        interval = counting.read()
        faults = {row.pid: row.counts["minor-faults"] for row in interval.rows()}
        for pid, earlier in before.items():
            assert abs(faults[pid] - (minor_faults_of(pid) - earlier)) <= hidden_faults(interval.lost)
        assert faults[toucher.pid] >= rounds * pages - hidden_faults(interval.lost)

    def has_program():
        return bool(counting._collector.programs.cpu_states.read(CPUS[0], abi.cpu_state.notices_faults))

    with session(events=FAULTS, pid=[puppet.pid for puppet in puppets], by="process") as counting:
        assert has_program()
        touch_beside_naps(20, 5000)
        assert not has_program()
        touch_beside_naps(100, 3)
        switcher.do("turns 50000 0 0")
        counting.read()
        assert has_program()
        touch_beside_naps(100, 3)
