"""`top --replay` on histories whose amounts are known."""

import argparse
import json
import os
import random
from dataclasses import replace

import pytest

from ebpmu.agent.recorder.retention import Retention
from ebpmu.analysis.filters.time_range import TimeRange
from ebpmu.capture.history.files import history_files
from ebpmu.capture.reading import read_capture
from ebpmu.cli.commands import top
from ebpmu.cli.replay import _open
from ebpmu.errors import UsageError
from ebpmu.model.counts import CPU_NS, Task
from ebpmu.results.columns import columns_of
from ebpmu.results.row import Layout
from ebpmu.ui import seeking, state
from ebpmu.ui.grid import headings
from ebpmu.ui.keys import press
from ebpmu.ui.replay.row_samples import RowSamples
from ebpmu.ui.replay.stored_past import StoredPast
from ebpmu.ui.state import Mode, View
from tests.support import ROOT, ebpmu
from tests.unit.histories import START, made_up_part, recording
from tests.unit.intervals import interval_of
from tests.unit.test_history_reports import DB, MS, WEB, Used, part, record
from tests.unit.test_live_past import _in_utc  # noqa: F401
from tests.unit.test_wait_views import screen

CAPTURES = ROOT / "tests/captures"
IN_UTC = {"env": os.environ | {"TZ": "UTC"}}
BURST = Used(3, "burst", 900, "crunch", exited=True)


def _tasks(second):
    """The first interval of a run is the highest, but no peak."""
    db = DB._replace(ms=50, function="vacuum") if second == 200 else DB
    return [WEB._replace(ms=4000) if second == 0 else WEB, db, *[BURST] * (second == 100)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    record(folder := tmp_path_factory.mktemp("history"), 0, 300, _tasks)
    return folder


def view_of(path, time=None, sort=None, **tasks):
    store = _open(str(path))
    stretch = time and store.stretch(TimeRange.parse(time))
    past = StoredPast(store, {kind: [typed] for kind, typed in tasks.items()}, stretch)
    view = View("", (), past.counts(past.opening()).schema, sort, 0, past)
    view.by, view.paused, view.shows_waits = view.by.parse("process"), True, False
    view.show(past.opening())
    return view


def after(view, *keys):
    """Returns the second at which the shown interval ends."""
    for key in keys:
        press(view, key)
        while view.search:
            seeking.search_on(view)
        if view.mode == Mode.TRACE and view.to_trace:
            view.findings = RowSamples(view, view.replay, view.to_trace).findings
    return (view.counts.time - START).total_seconds()


def go_to(view, text):
    return after(view, "@", *text, "enter")


def documents(*arguments):
    return list(map(json.loads, ebpmu("top", "--json", "--replay", *arguments, **IN_UTC).stdout.splitlines()))


def test_the_keys_move_through_the_captures(folder):
    view = view_of(folder)
    assert "REPLAY  5.00 s to 2026-03-01 14:05:00" in screen(view)
    assert [after(view, key) for key in "][{{}{{{{"] == [300, 295, 235, 175, 235, 175, 115, 55, 5]
    assert screen(view).endswith("Nothing older is stored")
    typed = "14:02:31", "-1m", " +10S", "2026-03-01 14:00:12", "15:00"
    assert [go_to(view, text) for text in typed] == [155, 95, 105, 15, 300]


def test_the_sparkline_ends_with_the_shown_interval(folder):
    view = view_of(folder, "14:01:40..")
    assert view.history[view.sort] == [None, *[110 * 6 / 5] * 19, 1010 * 6 / 5]
    assert "exited within 10 s: burst" in screen(view)


@pytest.mark.parametrize(
    ("options", "keys", "second", "message"),
    [
        ({}, "", 105, "Peak of the total faults in all that is stored"),
        ({"time": "14:02..14:04"}, "", 205, "Peak of the total faults in 2026-03-01 14:02:00..14:04:00"),
        ({"comm": "DB"}, "", 205, "Peak of these rows' faults in all"),
        ({"pod": "db", "time": "..14:03"}, "", 180, "Peak of these rows' faults in 2026"),
        ({"sort": "runq"}, "w", 105, "Peak of the total RUNQ"),
        ({"sort": "runq"}, ["w", "j", "enter"], 205, "Peak of these rows' RUNQ"),
        ({}, [*"/db", "enter"], 205, "these rows'"),
        ({}, [*"ggggj", "enter"], 205, "these rows'"),
        ({"sort": "blocked"}, "w", 300, "The total BLOCKED is 0"),
    ],
)
def test_the_peak_is_that_of_the_listed_rows(folder, options, keys, second, message):
    view = view_of(folder, **options)
    assert after(view, *keys, "P") == second
    assert message in view.message


def test_a_key_stops_a_search_at_the_highest_so_far(folder, monkeypatch):
    monkeypatch.setattr(seeking, "_SEARCH_SECONDS", -1)
    view = view_of(folder, comm="db")
    press(view, "P")
    seeking.search_on(view)
    assert "any key stops" in screen(view)
    assert after(view, "[") == 300
    assert view.message == "Peak of these rows' faults in 2026-03-01 14:04:50..14:05:00"


def test_hot_functions_are_of_the_row_then_and_can_be_widened_and_saved(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for reader in ("command_line", "task_stat"):
        monkeypatch.setattr(state, reader, None)
    view = view_of(folder, "14:03:20..")
    after(view, "j", "t")
    assert "db (2): 50 samples in the 5.0 s of 14:03:20..14:03:25" in screen(view)
    assert all(text in screen(view) for text in ("vacuum", "← main", "+ widens"))
    assert "scan" not in screen(view)
    after(view, "+")
    assert "70 samples in the 15.0 s" in screen(view)
    RowSamples(view, view.replay, view.to_trace).save()
    saved = read_capture(os.listdir()[0])
    assert {frame.symbol for frame in saved.frames} == {"vacuum", "scan", "main"}
    assert [(row.comm, row.cpu_ns) for row in saved.counts.rows()] == [("db", 70 * MS)]
    after(view, "-", "]")
    assert "10 samples" in screen(view)


def test_two_clocks_are_one_column(tmp_path):
    own = part(0, [WEB], ("task-clock", "cpu-clock", "faults"))
    *clocks, faults = own.counts.schema.layout.counted
    layout = Layout([*(each._replace(positions=(CPU_NS,)) for each in clocks), faults])
    with recording(tmp_path) as recorder:
        recorder.add(
            replace(own, counts=replace(own.counts, schema=replace(own.counts.schema, layout=layout)))
        )
    view = view_of(tmp_path, sort="cpu-clock")
    assert ([each.key for each in view.columns], view.sort.key) == (["task-clock", "faults"], "task-clock")


def test_the_times_of_an_off_cpu_trace_are_not_called_cpu():
    schema = interval_of(["off-cpu", "run-queue"]).schema
    assert list(headings(columns_of(schema)).values()) == [" CPU%", "off-cpu%", "run-queue%"]


def test_a_history_without_samples_says_how_to_get_them(tmp_path):
    record(tmp_path, 0, 10, sampled=False)
    after(view := view_of(tmp_path), "t")
    assert "--profile" in screen(view)


def test_a_restart_with_other_events_and_serial_numbers(tmp_path):
    record(tmp_path, 0, 20, lambda second: [WEB._replace(ms=100 + second), DB], events=("faults", "cs"))
    with recording(tmp_path) as recorder:
        for second in range(600, 620, 5):
            own = part(second, [WEB._replace(ms=7), DB._replace(ms=200)], ("migrations", "faults"))
            threads = [
                each._replace(thread=3 - each.thread, process=3 - each.process) for each in own.counts.threads
            ]
            processes = {3 - serial: each for serial, each in own.counts.processes.items()}
            recorder.add(
                replace(own, counts=replace(own.counts, threads=threads, processes=processes), bins=[])
            )
    view = view_of(tmp_path, "14:00:15..", "cs")
    assert "after this interval the exporter was restarted, and there is a gap of 580.0 s" in screen(view)
    after(view, "enter", "]")
    assert "before this interval the exporter was restarted" in screen(view)
    assert [(row.comm, row.counts) for row in view.rows] == [("web", {"migrations": 70, "faults": 42})]
    faults = next(each for each in view.columns if each.key == "faults")
    assert view.history[faults] == [None, 138, 144, 150, None, 207 * 6 / 5]
    assert (after(view, "["), view.sort.key) == (20, "cs")
    assert (after(view, "left", "P"), after(view, "escape", "P")) == (20, 620)
    assert go_to(view, "14:02") == 20
    assert view.message.startswith("Nothing was recorded at 2026-03-01 14:02:00")
    gaps = [each["gap"] for each in documents(tmp_path, "--sort", "cs")]
    ends = {"start": "2026-03-01T14:00:20.000Z", "end": "2026-03-01T14:10:00.000Z"}
    assert gaps == [None] * 4 + [ends | {"seconds": 580, "restart": True}] + [None] * 3


def test_a_clock_that_was_set_back_keeps_the_order_of_recording(tmp_path):
    with recording(tmp_path) as recorder:
        for second in (*range(0, 100, 5), *range(20, 120, 5)):
            recorder.add(part(second, [WEB]))
    view = view_of(tmp_path)
    assert [after(view, key) for key in "{{{"] == [60, 80, 20]
    assert after(view, "}", *"]]]]]") == 25
    assert "the clock was set back, so 2026-03-01 14:00:20..14:01:40 came twice" in " ".join(
        screen(view).split()
    )


def test_the_end_moves_on_and_the_start_vanishes(tmp_path):
    record(tmp_path, 0, 180)
    view = view_of(tmp_path)
    record(tmp_path, 180, 200)
    assert not view.follow()
    assert after(view, " ") == 200
    record(tmp_path, 200, 210)
    assert view.follow()
    assert (after(view), go_to(view, "14:00:30")) == (210, 35)
    os.unlink(tmp_path / history_files(str(tmp_path))[0].name)
    assert after(view, "[", "w", "t", "escape", "]") == 65
    assert "has been deleted meanwhile" in " ".join(screen(view).split())


def test_a_damaged_capture_is_a_gap(tmp_path):
    record(tmp_path, 0, 180)
    os.truncate(tmp_path / history_files(str(tmp_path))[1].name, 5000)
    result = ebpmu("top", "--replay", tmp_path, **IN_UTC)
    assert result.stdout.count("REPLAY") == 24
    assert "there is a gap of 60.0 s" in result.stdout
    assert "a capture is left out" in result.stderr


def test_json_has_every_interval_in_any_grouping(folder):
    everything = documents(folder)
    assert [sum(row["cpu_ns"] for row in each["rows"]) for each in everything] == [
        sum(task.ms for task in _tasks(second)) * MS for second in range(0, 300, 5)
    ]
    (own,) = documents(folder, "--time", "-99s..", "-n", 1, "--by", "container", "--pod", " DB,nobody")
    assert (own["by"], own["totals"], own["waits"]["run_queue_ns"]) == ("container", {"faults": 300}, 25 * MS)
    assert [row["pod"] for row in own["rows"]] == ["db"]
    (own,) = documents(folder, "--time", "14:03:21", "--by", "cpu")
    assert ([row["waits"] for row in own["rows"]], own["waits"]["run_queue_ns"]) == ([None], 75 * MS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-e cycles", "-e does not apply to --replay"),
        ("-i 1", "-i does not apply"),
        ("--topdown", "--topdown does not apply"),
        ("-u root", "users are not recorded"),
        ("-- ls", "runs no COMMAND"),
        ("--sort nothing --json", "cannot sort by 'nothing'"),
        ("--by thread,cpu", "recorded with --by process,cpu"),
        ("--time 2020-01-01", "the history has 2026-03-01 14:00:00..14:05:00"),
        ("--by cpu --comm nobody", "recorded with --by process,cpu"),
        ("--time soon", "is no stretch of time"),
    ],
)
def test_what_cannot_apply_is_refused(folder, arguments, message):
    top.add_arguments(parser := argparse.ArgumentParser())
    with pytest.raises(UsageError, match=message):
        top.run(parser.parse_args(["--replay", str(folder), *arguments.split()]))


def test_a_trace_replays_by_its_steps_or_is_refused():
    whole, steps = read_capture(str(path := CAPTURES / "version-3.ebpmu")), documents(path, "-H")
    assert len(steps) == len(whole.timeline) > 1
    rows = [row for each in steps for row in each["rows"]]
    assert sum(row["cpu_ns"] for row in rows) == sum(row.cpu_ns for row in whole.counts.rows("thread"))
    assert sum(row["exited"] for row in rows) == sum(row.exited for row in whole.counts.rows("thread"))
    after(view := view_of(path), "P", "t")
    assert view.findings.profile.bins
    assert "has no steps" in ebpmu("top", "--replay", CAPTURES / "version-1.ebpmu", status=2).stderr


@pytest.mark.parametrize("more", ["-b", "--json", "--json --waits"])
def test_sorting_a_trace_by_a_wait_names_what_has_waits(folder, more):
    sort = ["--sort", "RUNQ-p99", *more.split()]
    message = ebpmu("top", "--replay", CAPTURES / "version-3.ebpmu", *sort, status=2).stderr
    assert "replay a history" in message
    assert "--waits" not in message
    assert ebpmu("top", "--replay", folder, "-n", "1", *sort).stdout


def test_random_keys_on_made_up_intervals(tmp_path):
    for start in (0, 40):
        with recording(tmp_path, Retention(seconds=480)) as recorder:
            for number in range(start, start + 15):
                recorder.add(made_up_part(number))
    keys = [*"[]{}PwgGHtjjs/w+-@ ", "enter", "enter", "escape", "escape", "left"]
    for seed, tasks in enumerate(({}, {"cgroup": "/pod/a"})):
        view, chance = view_of(tmp_path, **tasks), random.Random(seed)
        for key in chance.choices(keys, k=150):
            after(view, key)
            assert len(screen(view).split("\n")) == 24
            busy = view.shown.total.cpu_ns - view.shown.idle_ns
            assert sum(row.cpu_ns for row in view.all_rows) == busy


def test_an_empty_frame_names_the_filter_that_a_narrow_heading_cuts(folder):
    assert "Nothing here with the pod shop/wbe ran in this interval." in screen(
        view_of(folder, pod="shop/wbe")
    )


def test_a_folder_in_a_commands_place_gets_the_option(folder):
    assert "is a folder and no COMMAND; --replay FOLDER" in ebpmu("top", folder, status=2).stderr


def test_the_list_of_the_delayed_says_that_a_filter_limits_it(folder):
    views = view_of(folder), view_of(folder, pod="web")
    for view in views:
        press(view, "w")
    assert ["DELAYS, WITHIN THE FILTER" in screen(view) for view in views] == [False, True]


def test_a_loss_is_a_share_of_all_cpu_time_whatever_the_filter(tmp_path):
    interval = part(0, [WEB._replace(ms=100), DB._replace(ms=900)])
    counts = replace(interval.counts, lost={"missed_switches": 3}, missed_switch_ns=60 * MS)
    with recording(tmp_path) as recorder:
        recorder.add(replace(interval, counts=counts))
    for tasks in {}, {"pid": str(WEB.pid)}:
        assert "6.0% of all CPU time" in screen(view_of(tmp_path, **tasks), width=300)


@pytest.mark.parametrize(
    ("chosen", "threads"),
    [(("-p", DB.pid), 2), (("--comm", DB.comm), 2), (("--comm", "worker"), 1), (("-t", 77), 1)],
)
def test_a_filter_gives_a_row_to_a_process_that_slept_throughout(tmp_path, chosen, threads):
    interval = part(0, [WEB, DB])
    web, db = interval.counts.threads
    worker = db._replace(thread=77, tid=77, comm="worker")
    counts = replace(interval.counts, threads=[web], sleepers=[db, worker], slept_ns=5000 * MS)
    counts = replace(counts, processes={WEB.pid: counts.processes[WEB.pid]})
    with recording(tmp_path) as recorder:
        recorder.add(replace(interval, counts=counts, bins=[]))
    ((row,),) = (each["rows"] for each in documents(tmp_path, *chosen))
    assert (row["pid"], row["comm"], row["waits"]["blocked_ns"]) == (DB.pid, DB.comm, threads * 5000 * MS)


def test_a_filter_leaves_the_threads_that_held_the_cpu_as_they_are(tmp_path):
    interval = part(0, [WEB, DB])
    web, db = interval.counts.threads
    worker = db._replace(thread=77, tid=77, comm="new name", exited=True)
    waiter, holder = (
        Task(each.thread, each.process, each.tid, each.pid, comm, each.cgroup, each.place, None, None)
        for each, comm in ((web, web.comm), (worker, "old name"))
    )
    counts = replace(interval.counts, threads=[web, db, worker], delays={(waiter, holder): 40 * MS})
    with recording(tmp_path) as recorder:
        recorder.add(replace(interval, counts=counts, bins=[]))
    for chosen in (), ("-p", WEB.pid):
        (document,) = documents(tmp_path, "-H", *chosen)
        ((held,),) = (each["waits"]["delayed_by"] for each in document["rows"] if each["pid"] == WEB.pid)
        assert (held["comm"], held["exited"], held["ns"]) == ("new name", True, 40 * MS)


def test_throttling_has_no_peak_where_quotas_could_not_be_read(tmp_path):
    with recording(tmp_path) as recorder:
        for interval in part(0, [WEB]), part(5, [WEB]):
            schema = replace(interval.counts.schema, has_quotas=False)
            recorder.add(replace(interval, counts=replace(interval.counts, schema=schema)))
    for tasks in {}, {"pid": str(WEB.pid)}:
        view = view_of(tmp_path, sort="throttled", **tasks)
        after(view, "w", "P")
        assert "THROTTLED is n/a" in view.message


@pytest.mark.parametrize("form", ["-b", "--json"])
def test_a_filter_that_fits_nothing_is_told_of_in_rows_by_socket_too(folder, form):
    result = ebpmu("top", "--replay", folder, form, "--time", "..10s", "--by", "socket", "--comm", "wbe")
    assert "no task in these intervals has the name wbe" in result.stderr
