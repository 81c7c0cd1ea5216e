"""The tables, sentences, JSON and CSV of given waits."""

import csv
import random
import re
from dataclasses import replace

import pytest

from ebpmu.analysis.wait_totals import total_with_waits
from ebpmu.exporters.csv import csv_text
from ebpmu.exporters.json import interval_document, repeated_document
from ebpmu.exporters.text.formatting import duration_text
from ebpmu.exporters.text.layout import fit_path
from ebpmu.exporters.text.stat import stat_table
from ebpmu.model.grouping import Grouping
from ebpmu.model.losses import Loss
from ebpmu.results.columns import THROTTLED
from ebpmu.ui.drawing import plain_frame, screen_lines
from ebpmu.ui.keys import press
from ebpmu.ui.state import View
from tests.unit.intervals import interval_of
from tests.unit.waiting import MS, noisy_interval, sums_of, with_waits

SENTENCES = """
capped (5000003) waited 700 ms for a CPU: 100% throttled by its own CPU quota
victim (5000001) waited 400 ms for a CPU: 75% behind hog (5000002),
  15% behind stranger (9), 10% behind its own threads
hog (5000002) waited 50 ms for a CPU: ~100% behind victim (5000001)
"""


def view_of(counts, sort=None):
    view = View("them", (), counts.schema, sort)
    view.add(counts)
    return view


def screen(view, width=80, height=24):
    return "\n".join("".join(text for text, _ in line).rstrip() for line in screen_lines(view, width, height))


def squeezed(text):
    return re.sub(" +", " ", text)


def test_stat_has_the_waits_their_sums_and_who_caused_them():
    table = stat_table([noisy_interval()], "runq", 0, 80)
    assert max(map(len, table.splitlines())) <= 80
    assert SENTENCES in table
    assert (
        " PID RUNQ BLOCKED THROTTLED RUNQ-P50 RUNQ-P99 COMMAND\n"
        "5000003 700.00 ms 0.00 ms 700.00 ms n/a n/a capped\n"
    ) in squeezed(stat_table([noisy_interval()], "runq", 1, 90))
    wide = squeezed(stat_table([noisy_interval()], "runq", 1))
    assert " 450.00 ms 2,500.00 ms 0.00 ms ~1.8 ms ~230 ms [2 more" in wide
    assert " 1,150.00 ms 2,500.00 ms 700.00 ms ~1.8 ms ~230 ms [total]" in wide


@pytest.mark.parametrize(
    ("sort", "first"),
    [
        ("RUNQ%", "capped"),
        (" Blocked", "victim"),
        ("throttled", "capped"),
        ("p50", "hog"),
        ("runq-p99", "victim"),
    ],
)
def test_each_wait_sorts_and_scrolls_into_a_narrow_view(sort, first):
    view = view_of(noisy_interval(), sort)
    assert view.rows[0].comm == first
    assert "▼" in screen(view, 50)


def test_throttling_is_no_number_where_quotas_cannot_be_read():
    counts = with_waits(interval_of(["faults"], victim=[(1, 1)]), victim=sums_of(run_queue=400))
    counts = replace(counts, schema=replace(counts.schema, has_quotas=False))
    assert [THROTTLED.value(row) for row in (*counts.rows(), total_with_waits(counts, counts.rows()))] == [
        None
    ] * 2
    assert "n/a" in screen(view_of(counts, "throttled"), width=160)


def test_lost_waits_are_lower_bounds():
    table = squeezed(stat_table([replace(noisy_interval(), lost={Loss.WAITS_MAP_FULL: 1})], None, 0))
    assert " >1,150.00 ms >2,500.00 ms >700.00 ms " in table
    assert "waited >700 ms" in table


@pytest.mark.parametrize(
    ("sort", "order"), [(None, "cba"), ("LLC_MISSES", "cba"), ("name", "abc"), ("LLC_REFERENCES", "bac")]
)
def test_repeated_runs_have_one_order_in_every_format(sort, order):
    events = ["LLC_MISSES", "LLC_REFERENCES"]
    runs = [
        interval_of(events, a=[(3, 3), (5, 5)], c=[(1, 1), (1, 1)], b=[(2, 2), (1, 1)]),
        interval_of(events, a=[(1, 1), (5, 5)], c=[(9, 9), (1, 1)], b=[(4, 4), (20, 20)]),
    ]
    runs = [replace(run, schema=replace(run.schema, by=Grouping("comm"))) for run in runs]
    assert [row["comm"] for row in repeated_document(runs, sort=sort)["rows"]] == list(order)
    assert re.findall(r"  ([abc])$", stat_table(runs, sort, 0), re.MULTILINE) == list(order)


def test_a_row_that_one_run_lacks_waited_for_nothing_in_it():
    runs = [noisy_interval(), with_waits(interval_of(["LLC_MISSES"], hog=[(1, 1)]))]
    runs = [replace(run, schema=replace(run.schema, by=Grouping("comm"))) for run in runs]
    assert "victim waited 200 ms for a CPU: 75% behind hog," in stat_table(runs, None, 0)
    document = repeated_document(runs)
    waits = next(row["waits"] for row in document["rows"] if row["comm"] == "victim")
    assert waits["delayed_by"] == [{"comm": "hog", "ns": 150 * MS}, {"comm": "stranger", "ns": 30 * MS}]
    assert sum(waits["causes"].values()) == waits["run_queue_ns"] == 200 * MS
    assert waits["spread"]["run_queue_ns"]["max"] == 400 * MS
    assert waits["run_queue_p99_ns"] is None
    assert document["waits"]["run_queue_ns"] == 575 * MS
    lines = {line["comm"]: line for line in csv.DictReader(csv_text(document, True).splitlines())}
    assert float(lines["victim"]["run_queue_ns stddev"]) == pytest.approx(200 * MS * 2**0.5)


def test_csv_has_the_same_columns_in_every_line():
    counts = noisy_interval()
    counts = replace(counts, schema=replace(counts.schema, whole_machine=True))
    quiet = replace(counts, threads=[], delays={})
    text = "".join(csv_text(interval_document(each, each.rows()), each is counts) for each in (counts, quiet))
    assert len({len(line) for line in csv.reader(text.splitlines())}) == 1
    victim, _, capped, idle, _ = csv.DictReader(text.splitlines())
    assert (victim["delayed_by"], victim["delayed_by_ns"]) == ("hog (5000002)", str(300 * MS))
    assert (victim["run_queue_self_ns"], victim["io_ns"]) == (str(40 * MS), "n/a")
    assert (capped["delayed_by"], capped["throttled_ns"], idle["run_queue_ns"]) == ("", str(700 * MS), "")


def test_a_holders_name_stays_text():
    name = "=1\x1b[2J"
    counts = interval_of(["faults"], victim=[(2, 1)], **{name: [(1, 1)]})
    counts = with_waits(counts, {("victim", name): 5}, victim=sums_of(run_queue=5))
    assert r"behind =1\x1b[2J (" in stat_table([counts], None, 0)
    assert r"'=1\x1b[2J (" in csv_text(interval_document(counts, counts.rows()), True)


def test_plain_top_says_whom_rows_waited_for():
    view = view_of(noisy_interval())
    assert plain_frame(view).endswith(SENTENCES)
    assert "RUNQ% IOWAIT% BLOCKED% THROTTLED% RUNQ-P50 RUNQ-P99" in plain_frame(view)
    assert max(map(len, plain_frame(view, 80).splitlines())) <= 80


def test_the_selected_row_shows_both_directions_beside_their_llc_misses():
    view = view_of(noisy_interval())
    assert squeezed(screen(view)).splitlines()[-6:-3] == [
        "hog (5000002) waits 5.0% for a CPU: ~100% host",
        " RUNQ% LLCmiss/s WAITS FOR RUNQ% LLCmiss/s DELAYS",
        " ~5.0 2.00k victim (5000001) 30.0 2.00k victim (5000001)",
    ]
    press(view, "down")
    assert squeezed(screen(view)).splitlines()[-6:-2] == [
        "victim (5000001) waits 40.0% for a CPU: 90% host, 10% self",
        " RUNQ% LLCmiss/s WAITS FOR RUNQ% LLCmiss/s DELAYS",
        " 30.0 7.00M hog (5000002) ~5.0 7.00M hog (5000002)",
        " 6.0 n/a stranger (9)",
    ]
    for key in "/capped":
        press(view, key)
    assert re.search(r"100% throttled\n.*\n +no other row +no other row\n", screen(view))
    assert "LLC" not in screen(view_of(noisy_interval("faults")))


def test_every_size_and_grouping_draws():
    view = view_of(noisy_interval())
    for _ in range(9):
        for width, height in ((1, 1), (20, 8), (40, 16), (80, 24), (200, 70)):
            assert len(screen_lines(view, width, height)) == height
        if view.by.scope == "cpu":
            assert "Waits by cpu need `top --waits --by cpu`" in screen(view)
        press(view, "g")


def test_times_and_paths_keep_what_tells():
    times = [duration_text(ns) for ns in (0, 999, 999.6, 12_345, 999_600, 2.5e9, 3.6e12)]
    assert times == ["0 ns", "999 ns", "1 µs", "12.3 µs", "1 ms", "2.5 s", "3,600 s"]
    assert fit_path("/system.slice/redis-server.service", 24) == "…ce/redis-server.service"
    assert fit_path(f"/pods/docker-{'0123456789abcdef' * 4}.scope", 28) == "…/docker-0123456789ab….scope"
    chance = random.Random(14)
    for _ in range(500):
        path, room = (
            "".join(chance.choices("ab/\n", (9, 9, 1, 1), k=chance.randrange(80))),
            chance.randrange(8, 60),
        )
        assert len(fit_path(path, room)) <= room
        assert fit_path(path, room).isprintable()
