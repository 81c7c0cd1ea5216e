"""Opening rows of the live view, and its help, on given counts."""

from dataclasses import replace

import pytest

from ebpmu.model.grouping import Grouping
from ebpmu.ui.keys import HELP, press
from tests.unit.intervals import interval_of
from tests.unit.test_wait_views import screen, view_of

LONG = "/user.slice/user-1000.slice/user@1000.service/app.slice/app-org.gnome.Terminal.slice/"


def two_cgroups(by):
    counts = interval_of(["faults"], a=[(9, 1)], b=[(3, 1)], c=[(2, 1)])
    cgroups = {"a": LONG + "first.scope", "b": LONG + "second.scope", "c": LONG + "second.scope"}
    threads = [each._replace(cgroup=cgroups[each.comm]) for each in counts.threads]
    return view_of(replace(counts, threads=threads, schema=replace(counts.schema, by=Grouping.parse(by))))


@pytest.mark.parametrize("by", ["cgroup", "cgroup,socket"])
def test_a_cgroup_opens_and_the_way_back_keeps_the_selection(by):
    view, seen = two_cgroups(by), []
    for key in ("down", "enter", "down", "enter", "enter", "escape", "escape"):
        press(view, key)
        seen.append((view.shown_by.task_key, [row.comm for row in view.rows], view.cursor))
    cgroups, processes, threads = ("cgroup", [None, None]), ("process", ["b", "c"]), ("thread", ["c"], 0)
    assert seen == [
        (*cgroups, 1),
        (*processes, 0),
        (*processes, 1),
        threads,
        threads,
        (*processes, 1),
        (*cgroups, 1),
    ]


def test_a_name_opens_its_threads():
    view = two_cgroups("comm")
    press(view, "enter")
    assert [(row.tid, row.comm) for row in view.rows] == [(5_000_001, "a")]


@pytest.mark.parametrize("width", [40, 80])
def test_a_long_path_keeps_its_end(width):
    view = two_cgroups("cgroup")
    rows = [line for line in screen(view, width).splitlines() if "…" in line]
    assert [(len(row), row.rpartition("/")[2]) for row in rows] == [
        (width, "first.scope"),
        (width, "second.scope"),
    ]
    press(view, "enter")
    assert "first.scope" in screen(view).splitlines()[0]


@pytest.mark.parametrize(("width", "height"), [(80, 24), (60, 10), (40, 5)])
def test_all_of_the_help_can_be_read(width, height):
    view = two_cgroups("process")
    press(view, "?")
    *lines, _ = screen(view, width, height).split("\n")
    for _ in range(100):
        before = view.help_line
        press(view, "down")
        last = screen(view, width, height).split("\n")[-2]
        lines += [last] * (view.help_line - before)
    assert max(map(len, lines)) <= width
    text = " ".join(" ".join(lines).split())
    assert all(" ".join(f"{key} {action}".split()) in text for key, action in HELP)
