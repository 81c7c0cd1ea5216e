"""A note is printed if it could change the conclusion. The rest waits for -v, and stays in JSON."""

import re
from dataclasses import replace

import pytest

from ebpmu.analysis.filters.filter import Filter, filtered
from ebpmu.capture.reading import read_capture
from ebpmu.exporters.text.notes import loss_notes, texts_of
from ebpmu.exporters.text.warnings import closing_lines
from ebpmu.model.code import FunctionCode
from ebpmu.model.counts import Sampling
from ebpmu.model.cuts import Cut
from tests.support import ebpmu
from tests.unit.profiles import APP, EVENT, FIRST_PID, LIBC, frame, profile_document, profile_of, saved

STRIPPED = "/bin/xz is stripped; install its debug symbols (build id ab) or run an unstripped build"
ON_A_JIT = "process 7 runs code in Node.js that has no names; start node with --perf-basic-prof"


def run_with(unnamed=1, cut=1, dropped=1, hidden_ms=1, python="0.1"):
    """It has 1,000 samples in a second."""
    profile = profile_of(
        (["hot", "main"], 1000 - unnamed - cut),
        ([frame(None, 0x10), "main"], unnamed),
        (["deep"], cut, {"cut": Cut.STACK_SIZE}),
        notes=[STRIPPED, ON_A_JIT, f"{python}% of the stacks in python3 have no Python functions"],
    )
    lost = {"missed_switches": 9, "dropped_samples": dropped}
    return replace(profile, counts=replace(profile.counts, lost=lost, missed_switch_ns=hidden_ms * 10**6))


def test_small_notes_wait_for_the_flag(tmp_path):
    assert closing_lines(run_with(), False) == ["-v shows 8 more notes"]
    _, *all_notes = closing_lines(run_with(), True)
    assert (len(all_notes), all_notes) == (7, profile_document(run_with())["warnings"])
    path = saved(tmp_path / "run.ebpmu", run_with())
    for command in (["report", path], ["report", path, "--format", "folded"], ["diff", path, path]):
        plain, verbose = ebpmu(*command), ebpmu(*command, "-v")
        assert "hid 9" not in plain.stdout + plain.stderr and "hid 9" in verbose.stdout + verbose.stderr


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        ({"unnamed": 50}, ["5.0% of samples have no function name", ON_A_JIT]),
        ({"cut": 50}, ["5.0% of stacks are cut short"]),
        ({"dropped": 11}, ["behind; raise -c (1.1% of all samples)"]),
        ({"hidden_ms": 50}, ["(at most 50.00 ms, 5.0% of all CPU time)"]),
        ({"python": "5.0"}, ["5.0% of the stacks in python3"]),
    ],
)
def test_a_large_one_is_printed_with_its_size(size, expected):
    *shown, _ = closing_lines(run_with(**size), False)
    assert [part in line for part, line in zip(expected, shown, strict=True)] == [True] * len(expected)


def test_a_filter_does_not_make_the_runs_losses_look_larger(tmp_path):
    cut = filtered(run_with(), Filter(functions=[re.compile("deep")]))
    again = read_capture(str(saved(tmp_path / "cut.ebpmu", cut)))
    assert [line for line in closing_lines(again, True) if line.endswith("(0.1% of all samples)")]


def test_a_loss_matters_by_what_a_filter_leaves_and_notes_on_the_rest_go():
    *shown, _ = closing_lines(filtered(run_with(unnamed=0), Filter(functions=[re.compile("deep")])), False)
    assert shown[0].startswith("in the whole run, 1 sample was dropped")
    notes = [
        f"{APP.path} is stripped; x",
        f"{LIBC.path} is stripped; y",
        ON_A_JIT,
        f"process {FIRST_PID} runs",
    ]
    profile = profile_of((["f"], 1), ([frame("g", module=LIBC)], 1), notes=notes)
    assert filtered(profile, Filter(modules=["libc"])).notes == notes[1::2]


def test_choosing_an_event_changes_no_share_of_a_loss_and_keeps_no_other_code(tmp_path):
    code = [FunctionCode(APP, frame(name).offset, b"\xc3", "x86_64") for name in ("a", "b")]
    profile = profile_of((["a"], 998), (["b"], 1, {"event": "cs"}), code=code)
    path = saved(
        tmp_path / "run.ebpmu", replace(profile, counts=replace(profile.counts, lost={"dropped_samples": 1}))
    )
    assert "mind its machine code" in ebpmu("report", path, "-e", "cs", "-o", tmp_path / "cut.ebpmu").stderr
    cut = read_capture(str(tmp_path / "cut.ebpmu"))
    assert (list(cut.code), cut.frames) == (code[1:], [frame("b")])
    assert closing_lines(cut, False)[0].endswith("(0.1% of all samples)")
    assert "mind" not in ebpmu("report", path, "--no-code", "-o", tmp_path / "bare.ebpmu").stderr
    assert not read_capture(str(tmp_path / "bare.ebpmu")).code


def test_a_loss_of_unknown_size_is_printed():
    counts = replace(
        profile_of().counts, lost={"throttled": 1, "of_a_later_release": 2, "missed_switches": 3}
    )
    assert [text[:10] for text in texts_of(loss_notes([counts]), False)] == ["the kernel", "2 lost to "]


def test_skid_is_told_in_the_last_line():
    profile = replace(
        profile_of((["f"], 500)), sampling=[Sampling(EVENT, None, "997 Hz", "addresses may skid: far")]
    )
    assert closing_lines(profile, False) == [f"addresses of {EVENT} may skid; -v shows 1 more note"]
