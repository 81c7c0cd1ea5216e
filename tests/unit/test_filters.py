"""The filters of `report` and `diff`, on a capture with known sums."""

import json
import random
import re
from dataclasses import replace

import pytest

from ebpmu.analysis.filters.filter import Filter, filtered
from ebpmu.capture.reading import read_capture
from ebpmu.cli.commands import diff, report
from ebpmu.cli.dispatch import _Parser
from ebpmu.errors import UsageError
from ebpmu.features.branches.analysis import Branch, Branches
from ebpmu.model.counts import Container
from tests.support import ebpmu
from tests.unit.profiles import (
    EVENT,
    FIRST_PID,
    INLINED,
    KERNEL,
    LIBC,
    frame,
    profile_document,
    profile_of,
    python_frame,
    saved,
)

WEB, WORKER, DB, SHELL = range(FIRST_PID, FIRST_PID + 4)
COPY = frame("copy(char*, int)", module=LIBC)


def node():
    """Each thread's weight is a power of ten, and the worker is a thread of the web server."""
    profile = profile_of(
        ([COPY, "parse", "main"], 600, {"thread": WEB}),
        ([INLINED], 400, {"thread": WEB}),
        ([frame("clear_page", module=KERNEL), COPY, python_frame("Job.step")], 100, {"thread": WORKER}),
        (["secret_query", "main"], 10, {"thread": DB}),
        (["parse"], 1, {"thread": SHELL}),
        period=1,
        counts={
            name: {EVENT: 10**power}
            for name, power in {"web": 3, "worker": 2, "postgres-replic": 1, "sh": 0}.items()
        },
    )
    web = {"cgroup": "/pods/a/web", "container": Container("shop", "cart-1", "app", "db12" + "0" * 60)}
    db = {"cgroup": "/pods/ab", "container": Container("store", "orders", "db", "f" * 64)}
    changes = web, web | {"pid": WEB, "process": WEB}, db, {}
    threads = [each._replace(**own) for each, own in zip(profile.counts.threads, changes, strict=True)]
    return replace(profile, counts=replace(profile.counts, threads=threads))


@pytest.fixture
def capture(tmp_path):
    return saved(tmp_path / "node.ebpmu", node())


@pytest.fixture
def run(capfd):
    def output_of(name, *arguments):
        """Runs the command in this process, but without its signal handlers."""
        command, parser = {"report": report, "diff": diff}[name], _Parser(name, "", "")
        command.add_arguments(parser)
        assert command.run(parser.parse_args(list(map(str, arguments)))) == 0
        return capfd.readouterr().out

    return output_of


@pytest.mark.parametrize(
    ("flags", "weight", "count"),
    [
        ((), 1111, 1111),
        (("--pid", WEB), 1100, 1100),
        (("-p", f"{DB}, {SHELL}"), 11, 11),
        (("--tid", WORKER), 100, 100),
        (("--comm", "web"), 1100, 1100),
        (("--comm", " WORK* "), 100, 100),
        (("--comm", "postgres-replica", "--comm", "sh"), 11, 11),
        (("--cgroup", "/pods/a"), 1100, 1100),
        (("--cgroup", "/sys/fs/cgroup/pods/"), 1110, 1110),
        (("--cgroup", "/sys/fs/cgroup/unified/pods"), 1110, 1110),
        (("--cgroup", "/"), 1111, 1111),
        (("--pod", "shop/cart-*"), 1100, 1100),
        (("--pod", "Orders"), 10, 10),
        (("--container", "db"), 10, 10),
        (("--container", "DB12"), 1100, 1100),
        (("--module", "libc"), 600, 1111),
        (("--module", "/opt/*"), 411, 1111),
        (("--module", "[kernel]"), 100, 1111),
        (("--module", "kernel", "--module", "libc.so.6"), 700, 1111),
        (("--focus", "^PARSE$"), 601, 1111),
        (("--focus", "copy(char*, int)"), 700, 1111),
        (("--focus", "push|job.step"), 500, 1111),
        (("--pod", "cart-1", "--focus", "copy", "--module", "libc"), 600, 1100),
    ],
    ids=str,
)
def test_each_filter_leaves_the_known_sums_also_in_a_saved_capture(
    run, capture, tmp_path, flags, weight, count
):
    result = json.loads(run("report", capture, "--json", *flags))
    assert sum(each["weight"] for each in result["functions"]) == weight
    assert result["totals"][EVENT] == sum(row["counts"][EVENT] for row in result["rows"]) == count
    assert sum(each["share"] for each in result["functions"]) == pytest.approx(1)
    assert not [line for line in result["warnings"] if "estimate" in line]
    folded = run("report", capture, "--format", "folded", *flags)
    assert sum(int(line.split()[-1]) for line in folded.splitlines()) == weight
    run("report", capture, "-o", tmp_path / "cut.ebpmu", *flags)
    assert json.loads(run("report", tmp_path / "cut.ebpmu", "--json")) == result


def test_every_output_says_what_its_numbers_are_of(run, capture):
    flags = "--pid", WEB, "--module", "libc"
    said = (
        f"filtered to PID {WEB}: totals and shares are of those tasks alone",
        "filtered to module libc: shares are of those samples, which have 54.5% of page-faults; exact totals",
    )
    assert run("report", capture, *flags).startswith("\n".join(said))
    for command in (
        ("report", capture, "--json"),
        ("report", capture, "--format", "html"),
        ("diff", capture, capture, "--json"),
    ):
        assert all(line in run(*command, *flags) for line in said)


def test_a_saved_capture_has_nothing_of_the_other_tasks(run, capture, tmp_path):
    run("report", capture, "--pid", WEB, "-o", tmp_path / "cut.ebpmu")
    assert "secret_query" not in [each.symbol for each in read_capture(str(tmp_path / "cut.ebpmu")).frames]
    assert b"postgres" in capture.read_bytes() and b"postgres" not in (tmp_path / "cut.ebpmu").read_bytes()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--pid", 7), rf"no task has the PID '7'; the capture has {WEB} \(web\), {DB} \(postgres-replic\)"),
        (("--comm", "web", "--comm", "nginx"), "no task has the name 'nginx'; the capture has web, worker"),
        (("--pid", SHELL, "--pod", "orders"), f"the capture with PID {SHELL} has none"),
        (("--cgroup", "/pods/abc"), "has /pods/a/web, /pods/ab, /"),
        (
            ("--module", "libssl"),
            r"no sample is in module libssl; the capture has samples in libc.so.6, server",
        ),
        (
            ("--tid", DB, "--focus", "copy"),
            f"function copy; the capture with TID {DB} has samples in .*secret_query",
        ),
        (("--focus", "parse("), r"no regular expression .* 'parse\|render'"),
        (("--comm", " "), "it is empty"),
        (("--pid", "web"), "for a name use --comm"),
        (("--by", "cpu", "--pid", WEB), "add --by thread"),
        (("--format", "capture"), "add -o CUT.ebpmu"),
    ],
    ids=str,
)
def test_a_filter_that_leaves_nothing_says_what_there_is(run, capture, flags, message):
    with pytest.raises(UsageError, match=message):
        run("report", capture, *flags)


def test_a_cut_replaces_no_capture(run, capture):
    before = capture.read_bytes()
    with pytest.raises(UsageError, match="never replaces"):
        run("report", capture, "--pid", WEB, "-o", capture, "--force")
    assert capture.read_bytes() == before


def test_diff_filters_both_sides_and_only_one_needs_the_code(run, capture, tmp_path):
    old = saved(tmp_path / "old.ebpmu", replace(node(), bins=node().bins[1:]))
    result = json.loads(run("diff", old, capture, "--json", "--comm", "web", "--module", "libc"))
    assert [(each["old"]["weight"], each["new"]["weight"]) for each in result["functions"]] == [(0, 600)]
    with pytest.raises(UsageError, match=r"node\.ebpmu', no sample is in function nothing"):
        run("diff", old, capture, "--focus", "nothing")


def test_a_functions_ratios_are_the_same_under_any_filter_of_code():
    chance = random.Random(13)
    for _ in range(30):
        stacks = [
            ([frame(name, module=module)], chance.randint(300, 3000), {"event": event})
            for name, module in (("a", LIBC), ("b", LIBC), ("c", KERNEL))
            for event in ("cycles", "instructions")
        ]
        profile = profile_of(*stacks)
        cut = filtered(filtered(profile, Filter(modules=["*"])), Filter(modules=["libc"]))
        whole, part = (
            {each["label"]: each["metrics"]["ipc"] for each in profile_document(each)["functions"]}
            for each in (profile, cut)
        )
        assert part == pytest.approx({name: whole[name] for name in "ab"})


def test_branches_are_cut_by_whole_processes_and_modules_and_else_left_out():
    ways = [(WEB, COPY, 1), (WEB, frame("parse"), 10), (DB, COPY, 100)]
    all_ = [Branch(pid, source, frame("main"), "return", taken, 0, 0) for pid, source, taken in ways]
    profile = replace(node(), sections={"branches": Branches("LBR", 1, all_)})

    def taken(*arguments, **options):
        cut = filtered(profile, Filter(*arguments, **options))
        assert bool(cut.sections) != any("branches is left out" in note for note in cut.notes)
        return cut.sections and cut.sections["branches"].records

    assert (taken({"pid": [str(WEB)]}), taken({"pod": ["orders"]})) == (11, 100)
    assert (taken(modules=["libc"]), taken({"comm": ["web"]}, ["libc"])) == (101, 1)
    assert not taken({"tid": [str(WORKER)]}) and not taken(functions=[re.compile("parse")])


def test_names_can_be_a_list_and_a_long_pattern_is_not_cut(tmp_path):
    path = saved(tmp_path / "node.ebpmu", node())
    result = ebpmu("report", path, "--json", "--comm", "sh, postgres-replication,")
    assert json.loads(result.stdout)["totals"] == {EVENT: 11}
    with pytest.raises(UsageError, match="no task has the name"):
        filtered(node(), Filter({"comm": ["[a-z][a-z][rt]*zzz"]}))
