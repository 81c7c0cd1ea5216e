"""`report`, `annotate` and `diff` on a history whose amounts are known."""

import json
import random
import re
import shlex
import sqlite3
from collections import Counter
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

import pytest

from ebpmu.agent.recorder.retention import Retention
from ebpmu.analysis.filters.filter import Filter
from ebpmu.analysis.filters.time_range import TimeRange
from ebpmu.capture.history import stretch
from ebpmu.capture.reading import read_capture
from ebpmu.cli.commands import annotate, diff, report
from ebpmu.cli.dispatch import _Parser
from ebpmu.cli.sources import read_filtered
from ebpmu.errors import UsageError
from ebpmu.exporters.text.profile import profile_text
from ebpmu.model.counts import (
    CPU_NS,
    Container,
    CpuTotals,
    EventColumn,
    EventInfo,
    Process,
    Sampling,
    ThreadUsage,
    sum_usage,
)
from ebpmu.model.cuts import Cut
from ebpmu.model.frames import JIT_MODULE, Module
from ebpmu.model.grouping import TopologyScope
from ebpmu.model.waits import NO_WAITS
from ebpmu.results.counts import Counts
from ebpmu.results.profile import Bin, Profile
from ebpmu.results.recorded import stretch_text
from ebpmu.results.row import Layout
from tests.support import ebpmu, time_zone
from tests.unit.histories import SOCKET, START, made_up_part, recording
from tests.unit.intervals import interval_of
from tests.unit.pages import pages_in, rows, text_of
from tests.unit.profiles import frame, profile_document

MS = 10**6
MINUTES = Retention(seconds=8 * 60)


class Used(NamedTuple):
    """Each event counts one for a millisecond, times its name's length. It waits half as long as it runs."""

    pid: int
    comm: str
    ms: int
    function: str = "work"
    pod: str | None = None
    exited: bool = False


WEB, DB = Used(1, "web", 100, "serve", "web"), Used(2, "db", 10, "scan", "db")


def at(seconds):
    return START + timedelta(seconds=seconds)


def part(start, tasks, events=("faults",), sampled=True, cpus=1, target="the whole machine"):
    schema = replace(interval_of(events).schema, has_waits=True)
    threads, processes, frames, bins = [], {}, {frame("main"): 0}, []
    for pid, comm, ms, function, pod, exited in tasks:
        usage = (ms * MS, 1, 0, *(each for event in events for each in (ms * len(event), ms * MS, ms * MS)))
        where, container = (f"/{pod}", SOCKET), pod and Container("shop", pod, "app", "a" * 64)
        rest = exited, True, usage, container, b"", (ms * MS // 2, *NO_WAITS[1:])
        threads.append(ThreadUsage(pid, pid, 1, 1, pid, pid, comm, *where, *rest))
        processes[pid] = Process(pid, comm, where[0], exited)
        leaf = frames.setdefault(frame(function), len(frames))
        bins.append(Bin("faults", pid, (leaf, 0), None, ms, ms * len("faults")))
    busy = sum_usage(schema.empty, (each.usage for each in threads))
    totals = {TopologyScope(cpu, cpu, 0): CpuTotals(*[schema.empty] * 3) for cpu in range(cpus)}
    totals[TopologyScope(cpus - 1, cpus - 1, 0)] = CpuTotals(busy, schema.empty, schema.empty)
    counts = Counts(at(start + 5), 5.0, {}, schema, threads, processes, totals)
    samples = ([Sampling("faults", None, "19 Hz")], True, list(frames), bins) if sampled else ()
    return Profile(target, {}, counts, (), *samples)


def record(folder, start, end, tasks=lambda _: [WEB, DB], retention=MINUTES, **options):
    """Records one run, in captures of a minute."""
    with recording(folder, retention) as recorder:
        for second in range(start, end, 5):
            recorder.add(part(second, tasks(second), **options))


def read(folder, when=None, by=None, **tasks):
    chosen = Filter({kind: [typed] for kind, typed in tasks.items()}, time=when and TimeRange.parse(when))
    return read_filtered(str(folder), chosen, by)


def cpu_ms(profile):
    return sorted((row.comm, row.cpu_ns // MS) for row in profile.counts.rows())


def samples_by_function(profile):
    return sum(
        (Counter({profile.frames[each.stack[0]].symbol: each.samples}) for each in profile.bins), Counter()
    )


@pytest.fixture
def run(capfd):
    def output_of(name, *arguments):
        """Runs the command in this process, which is ten times as quick."""
        command, parser = {"report": report, "annotate": annotate, "diff": diff}[name], _Parser(name, "", "")
        command.add_arguments(parser)
        assert command.run(parser.parse_args(list(map(str, arguments)))) == 0
        return capfd.readouterr().out

    with time_zone("UTC"):
        yield output_of


@pytest.fixture(scope="module")
def spike(tmp_path_factory):
    """It has 13:50 to 14:05, but for 13:55 to 13:57. The pod `web` has a spike in the minute 14:02."""

    def tasks(second):
        return [WEB, DB, *[Used(3, "gzip", 400, "deflate", "web")] * (120 <= second < 180)]

    record(folder := tmp_path_factory.mktemp("spike"), -600, -300)
    record(folder, -180, 300, tasks)
    return folder


def test_one_minute_of_one_pod(run, spike):
    arguments = "report", spike, "--time", "14:02", "--pod", "Shop/Web"
    document = json.loads(run(*arguments, "--json"))
    assert [(row["comm"], row["cpu_ns"], row["counts"]) for row in document["rows"]] == [
        ("gzip", 4800 * MS, {"faults": 28_800, "run-queue": 2400 * MS}),
        ("web", 1200 * MS, {"faults": 7200, "run-queue": 600 * MS}),
    ]
    assert [(each["label"], each["samples"]) for each in document["functions"]] == [
        ("deflate", 4800),
        ("serve", 1200),
    ]
    assert (document["seconds"], document["history"]["start"]) == (60, "2026-03-01T14:02:00+00:00")
    text = run(*arguments)
    assert text.startswith("history of 2026-03-01 14:02:00..14:03:00 UTC: 60.0 s recorded\n")
    assert "2,400.00 ms  gzip" in text and "100% ← main" in text
    folded = run(*arguments, "--format", "folded")
    assert folded == "gzip;main;deflate 28800\nweb;main;serve 7200\n"


def test_a_gap_is_shown_and_dilutes_no_rate(spike):
    profile = read(spike, "13:53Z..13:59Z", comm="web")
    assert (profile.counts.seconds, profile.counts.total.cpu_ns) == (240, 48 * 100 * MS)
    assert {tick.cpu_ns / tick.seconds for tick in profile.timeline} == {20 * MS}
    assert [each["seconds"] for each in profile_document(profile)["history"]["gaps"]] == [120]
    text = profile_text(profile, 15, 120)
    assert f"gap of 2.0 min: the history has nothing of {stretch_text(at(-300), at(-180))}" in text
    assert "█" * 20 + " " * 20 + "█" * 20 in text


def test_the_page_has_the_gap_and_commands_that_give_its_stretch(spike, browser, tmp_path):
    profile = read(spike, "13:54Z..14:03Z")
    with pages_in(browser, tmp_path) as show:
        show(profile, "#time=30s..490s", capture=str(spike))
        label = stretch_text(at(-330), at(130))
        assert text_of(browser, "stretch-facts") == f"{label}: 49,680 counted, 8,280 samples"
        assert [row[2] for row in rows(browser, "hotspots")[:3]] == ["6,800", "800", "680"]
        assert "gap of 2.0 min" in browser.value("document.body.textContent")
        assert sum(":" in each for each in browser.each("#plot text")) in (9, 10)
        again = read(spike, shlex.split(text_of(browser, "command"))[-1])
    assert samples_by_function(again) == {"serve": 6800, "deflate": 800, "scan": 680}


def test_a_saved_stretch_is_a_trace_that_keeps_its_gaps_and_can_be_cut_again(run, spike, tmp_path):
    run("report", spike, "--time", "13:53Z..13:59Z", "--pod", "web", "-o", cut := tmp_path / "cut.ebpmu")
    assert profile_document(read_capture(str(cut))) == profile_document(
        read(spike, "13:53Z..13:59Z", pod="web")
    )
    assert {each.symbol for each in read_capture(str(cut)).frames} == {"main", "serve"}
    for typed in ("13:54Z..13:58Z", "13:57Z..13:58Z", "13:54Z..13:55Z"):
        one, other = read(cut, typed), read(spike, typed, pod="web")
        assert (one.history[:3], one.counts.totals) == (other.history[:3], other.counts.totals)


def test_a_minute_against_the_time_before_it(run, spike):
    arguments = "diff", spike, "--pod", "shop/web", "--time", "14:02Z"
    document = json.loads(run(*arguments, "--before", "10m", "--json"))
    assert (document["per"], document["old"]["seconds"], document["new"]["seconds"]) == ("second", 480, 60)
    assert {total["change_per_second"] for total in document["totals"]} == {4.0}
    changes = [(each["label"], each["difference"], each["changed"]) for each in document["functions"]]
    assert changes == [("deflate", 480, True), ("serve", 0, False)]
    assert run(*arguments).startswith(
        "old: 2026-03-01 13:52:00..14:02:00, the whole machine\nnew: 2026-03-01 14:02:00..14:03:00"
    )


def test_what_diff_can_compare(run, spike, tmp_path):
    def totals(*arguments):
        first = json.loads(run("diff", *arguments, "--json"))["totals"][0]
        return first["old"] // MS, first["new"] // MS

    assert totals(spike, "--time", "14:02Z", "--comm", "gzip") == (0, 4800)
    assert totals(spike, "--old-time=-3m..+30s", "--time=-1m", "--comm", "gzip") == (2400, 0)
    run("report", spike, "--time", "14:01Z", "-o", saved := tmp_path / "quiet.ebpmu")
    text = ebpmu("diff", saved, "--old-time", "-30s", spike, "--time", "14:02Z").stdout
    assert re.search(r"660.00 ms +6,120.00 ms", text)


def test_annotate_takes_a_folder_in_either_place(run, spike, monkeypatch):
    monkeypatch.chdir(spike.parent)
    for arguments in ((spike.name, "defl"), ("defl", spike.name), (spike.name, "--comm", "gzip")):
        document = json.loads(run("annotate", *arguments, "--json"))
        assert document["function"] == "deflate"
        assert [each["weights"] for each in document["instructions"]] == [{"faults": 28_800}]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("report --time 13:56", "nothing was recorded in 2026-03-01 13:56:00..13:57:00; the history has "),
        ("report --time 13:55:10..13:55:20", "with a gap in 2026-03-01 13:55:00..13:57:00"),
        ("report --time 2027-01-01..", "nothing was recorded after 2027-01-01 00:00:00"),
        ("report --time 14:01 --comm gzip", "in 2026-03-01 14:01:00..14:02:00 has web, db"),
        ("report --time 14:01 --pod db --comm web", "with name web has shop/web"),
        ("report --by process,cpu", "rows by process,cpu need"),
        ("report --processes", "a history has no command lines"),
        ("diff", "--time 14:02"),
        ("diff --time 13:50", "for the old side, nothing was recorded"),
        ("diff --time 14:02 --comm gzipp", "no task has the name 'gzipp'"),
    ],
)
def test_an_error_says_what_there_is(run, spike, arguments, words):
    command, *rest = arguments.split()
    with pytest.raises(UsageError, match=re.escape(words)):
        run(command, spike, *rest)


def test_without_a_time_it_takes_the_last_minutes_and_says_so(spike, tmp_path):
    profile = read(spike)
    assert (profile.counts.seconds, profile.history.end) == (600, at(300))
    assert (
        f"last 10 minutes; --time chooses from {stretch_text(at(-600), at(300))}" in profile.history.notes[0]
    )
    assert read(spike, "..").counts.seconds == 780
    assert read(spike, "14:02:07Z").history[:2] == (at(125), at(130))
    record(tmp_path, 0, 20)
    assert read(tmp_path).history == (at(0), at(20), (), (0,), ())


def test_too_long_a_stretch_is_refused_by_the_names_alone(tmp_path):
    record(tmp_path, 0, 5)
    for number in range(2, 300):
        (tmp_path / f"history-{number:08}-{at(600 * number):%Y%m%dT%H%M%S}Z.ebpmu").touch()
    with pytest.raises(UsageError, match="at most 24 hours, and this one has 50"):
        read(tmp_path, "..")


def test_a_stretch_with_too_many_stacks_is_refused(spike, monkeypatch):
    monkeypatch.setattr(stretch, "MOST_STACKS", 4)
    with pytest.raises(UsageError, match="already has more than 4 different stacks"):
        read(spike, "..")
    assert len(read(spike, "..", pod="web").bins) == 3


def test_runs_keep_their_tasks_apart_and_only_what_all_have_is_summed(tmp_path):
    record(tmp_path, 0, 20, events=("cycles", "faults"), sampled=False)
    record(tmp_path, 20, 30, lambda _: [WEB._replace(comm="other")], events=("faults", "new"), cpus=4)
    profile = read(tmp_path)
    assert cpu_ms(profile) == [("db", 40), ("other", 200), ("web", 400)]
    assert profile.counts.totals == {"faults": 6 * 640, "run-queue": 320 * MS}
    assert not (profile.sampling or profile.bins)
    assert [(note.split(" are left out")[0], shlex.split(note)[-3]) for note in profile.history.notes] == [
        ("the counts of cycles", stretch_text(at(0), at(20))),
        ("the counts of new", stretch_text(at(20), at(30))),
        ("the samples of faults", stretch_text(at(20), at(30))),
    ]
    assert samples_by_function(read(tmp_path, stretch_text(at(20), at(30)))) == {"serve": 200}
    by_cpu = {row.cpu: row.counts for row in read(tmp_path, by="cpu").counts.rows() if row.cpu_ns}
    assert by_cpu == {0: {"faults": 6 * 440}, 3: {"faults": 6 * 200}}


def test_two_targets_are_not_summed(tmp_path):
    record(tmp_path, 0, 20)
    record(tmp_path, 30, 40, target="PID 1")
    with pytest.raises(UsageError, match="target changes from the whole machine to PID 1"):
        read(tmp_path, "..")
    assert (read(tmp_path).target, read(tmp_path).counts.seconds) == ("PID 1", 10)


def test_a_time_that_came_twice_has_both(tmp_path):
    with recording(tmp_path) as recorder:
        for second in (*range(0, 90, 5), *range(30, 70, 5)):
            recorder.add(part(second, [WEB]))
    profile = read(tmp_path, "14:00Z")
    assert (profile.counts.seconds, cpu_ms(profile)) == (90, [("web", 1800)])
    assert f"set back, so {stretch_text(at(30), at(60))} came twice" in profile_text(profile, 15, 200)
    assert read(tmp_path).counts.seconds == 130


@pytest.mark.parametrize("harmed", range(3))
def test_a_capture_whose_samples_are_damaged_is_left_out_and_named(tmp_path, harmed):
    record(tmp_path, 0, 180)
    with closing(sqlite3.connect(path := sorted(tmp_path.iterdir())[harmed])) as database, database:
        database.execute("UPDATE parts SET samples = x'00'")
    profile = read(tmp_path)
    assert cpu_ms(profile) == [("db", 240), ("web", 2400)]
    assert (len(profile.history.gaps), path.name in profile.history.notes[0]) == (harmed == 1, True)


def test_without_samples_it_has_the_counts_and_says_how_to_get_functions(run, tmp_path):
    record(tmp_path, 0, 20, sampled=False)
    assert "400.00 ms" in (text := run("report", tmp_path)) and "--profile" in text
    for arguments in ("annotate", "report --format folded", "report --focus x", "report --tree"):
        with pytest.raises(UsageError, match="--profile"):
            run(*arguments.split(), tmp_path)


def test_a_long_stretch_merges_what_has_ended_but_a_filter_still_finds_it(tmp_path, monkeypatch):
    def tasks(second):
        return [
            WEB,
            *(Used(1000 + 2 * second + each, "cc", 1 + each, "lex", exited=True) for each in range(8)),
        ]

    record(tmp_path, 0, 600, tasks)
    monkeypatch.setattr(stretch, "MOST_ENDED_THREADS", 20)
    monkeypatch.setattr(stretch, "STEPS", 20)
    profile = read(tmp_path, by="comm")
    assert cpu_ms(profile) == [("cc", 120 * 36), ("web", 12_000)]
    assert samples_by_function(profile) == {"lex": 120 * 36, "serve": 12_000}
    assert {each.thread for each in profile.bins} == {each.thread for each in profile.counts.threads}
    assert len(profile.counts.threads) < 130 and len(profile.timeline) == 20
    assert "are merged" in profile.history.notes[0]
    found = read(tmp_path, pid="1020")
    assert (cpu_ms(found), samples_by_function(found)) == ([("cc", 1)], {"lex": 1})


@pytest.mark.parametrize("seed", range(3))
def test_a_stretch_is_the_sum_of_its_intervals(tmp_path, monkeypatch, seed):
    chance, parts = (
        random.Random(seed),
        [made_up_part(100 * seed + number, at(-500 * seed)) for number in range(30)],
    )
    with recording(tmp_path, MINUTES) as recorder:
        for each in parts:
            recorder.add(each)
    monkeypatch.setattr(stretch, "STEPS", chance.randint(1, 30))
    first, last = sorted(chance.sample(range(31), 2))
    profile, expected = read(tmp_path, f"{5 * first}..{5 * last}", "thread"), {}
    for thread in (thread for each in parts[first:last] for thread in each.counts.threads):
        own = (*thread.usage, thread.waits[0])
        expected[thread.key] = sum_usage(own, [expected[thread.key]] if thread.key in expected else [])
    assert {each.key: each.usage[:-2] for each in profile.counts.threads} == expected
    assert profile.counts.total.usage[:-2] == sum_usage((0,) * 10, expected.values())
    assert sum(tick.cpu_ns for tick in profile.timeline) == profile.counts.total.cpu_ns
    assert profile.counts.lost == sum((Counter(each.counts.lost) for each in parts[first:last]), Counter())


def test_cpu_time_has_one_column_though_two_clocks_were_recorded(run, tmp_path):
    names = "task-clock", "cpu-clock"
    clocks = [EventColumn(EventInfo(name, name, name, None, None, "ns"), (CPU_NS,)) for name in names]
    with recording(folder := tmp_path / "history") as recorder:
        for second in range(0, 120, 5):
            whole = part(second, [WEB, DB])
            layout = Layout([*clocks, *whole.counts.schema.layout.counted])
            counts = replace(whole.counts, schema=replace(whole.counts.schema, layout=layout))
            recorder.add(replace(whole, counts=counts))
    for command in ("report", "diff"):
        text = run(command, folder, "--time", "14:01")
        assert [text.count(name) for name in names] == [1, 0]
    assert json.loads(run("report", folder, "--json"))["totals"]["cpu-clock"] == 24 * 110 * MS


@pytest.mark.parametrize("cut", [Cut.FRAME_POINTER, Cut.STACK_SIZE, Cut.DROPPED])
def test_an_option_that_only_trace_has_is_advised_with_that_command(run, tmp_path, cut):
    whole = part(0, [WEB])
    frames = [whole.frames[0], frame(None, 0x1000, module=Module(JIT_MODULE))]
    with recording(tmp_path) as recorder:
        recorder.add(replace(whole, frames=frames, bins=[each._replace(cut=cut) for each in whole.bins]))
    text = " ".join(run("report", tmp_path).split())
    assert "of stacks are cut short" in text
    assert "a JVM needs `ebpmu trace --jvm-map`" in text
    assert not re.search(r"(?<!`ebpmu trace) (--call-graph|-F|-c)\b", text)
