"""The gate of `diff`, on given counts."""

import json
import random
import statistics
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from fractions import Fraction

import pytest
from markdown_it import MarkdownIt

from ebpmu.analysis.comparison import compare
from ebpmu.capture.reading import read_capture
from ebpmu.cli.sources import is_stat_file
from ebpmu.errors import UsageError
from ebpmu.exporters.diff import diff_remarks
from ebpmu.exporters.json import interval_document, json_line, repeated_document
from ebpmu.features.gate import stat_file, trust
from ebpmu.features.gate.capture import side_of_capture
from ebpmu.features.gate.limits import Limit
from ebpmu.features.gate.markdown import markdown
from ebpmu.features.gate.noise import FALSE_ALARM_RATE, critical_t, measured_noise, paired_noise
from ebpmu.features.gate.report import gate_fields, judgement_text
from ebpmu.features.gate.stat_file import read_stat_file
from ebpmu.features.gate.verdict import judge
from ebpmu.model.losses import Loss
from ebpmu.results.row import Layout
from tests.support import ROOT, ebpmu, sampling_noise
from tests.unit.intervals import interval_of
from tests.unit.profiles import profile_of, saved

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


def run_of(count, event="page-faults", coverage=1, at=0, **fields):
    counts = interval_of([event], program=[(round(count * coverage), coverage)])
    return replace(counts, time=NOON + timedelta(seconds=at), **fields)


def single(count, more=(), **options):
    run = run_of(count, **options)
    return json_line(interval_document(run, run.rows()) | dict(more))


def repeated(*counts, more=(), **options):
    return json_line(repeated_document([run_of(count, **options) for count in counts]) | dict(more))


@pytest.fixture
def files(tmp_path):
    def write(*contents):
        for name, content in zip(("old", "new"), contents, strict=True):
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return str(tmp_path / "old"), str(tmp_path / "new")

    return write


@pytest.fixture
def gate(files):
    def judged(old, new, *limits, **options):
        sides = map(read_stat_file, files(old, new))
        return judge(*sides, list(map(Limit.parse, limits or ["1%"])), **options)

    return judged


@pytest.mark.parametrize(
    ("old", "new", "limit", "verdict", "sees_limit"),
    [
        ((5000, 5001, 4999), (5500, 5501, 5499), "1%", "fail", True),
        ((5000, 5001, 4999), (5500, 5501, 5499), "10%", "pass", True),
        ((5000, 5001, 4999), (5500, 5501, 5499), "9.99%", "fail", True),
        ((5000, 5001, 4999), (4000, 4001, 3999), "1%", "pass", True),
        ((4000, 5000, 6000), (4500, 5500, 6500), "1%", "pass", False),
        ((50, 50, 50), (51, 51, 51), "0", "pass", False),
        ((5000,), (5500, 5501, 5499), "1%", "fail", True),
        ((5000,), (5500,), "1%", "fail", False),
        ((48,), (52,), "1%", "pass", False),
        ((0, 0, 0), (9, 9, 9), "1000%", "fail", False),
        ((0,), (0,), "0", "pass", True),
    ],
)
def test_a_rise_fails_only_beyond_both_the_limit_and_the_noise(gate, old, new, limit, verdict, sees_limit):
    result = gate(repeated(*old), repeated(*new), limit)
    (check,) = json.loads(json.dumps(gate_fields(result), allow_nan=False))["gate"]["checks"]
    assert (result.verdict, check["sees_limit"]) == (verdict, sees_limit)
    assert (check["old"], check["new"]) == (statistics.mean(old), statistics.mean(new))
    is_told = "cannot see a rise" in judgement_text(result, 200, only_gated=False)
    assert is_told == (verdict == "pass" and not sees_limit)


def test_what_depends_on_the_machines_speed_needs_runs_that_take_turns(gate):
    def side(mean, times):
        return "".join(single(mean + at % 3 * 10**5, event="cycles", at=10 * at) for at in times)

    old, new = side(10**8, range(0, 20, 2)), side(103 * 10**6, range(1, 20, 2))
    assert gate(old, new).verdict == "fail" and not gate(old, new).warnings
    later = gate(old, side(103 * 10**6, range(30, 40)))
    assert later.verdict == "pass" and "take turns" in later.warnings[0]
    later = gate(old, side(110 * 10**6, range(30, 40)))
    assert later.verdict == "fail" and "busier machine" in later.warnings[0]
    once = gate(side(10**8, [0]), side(130 * 10**6, [1]))
    assert once.verdict == "pass" and "one run a side" in once.warnings[0]


def changed(text, old, new):
    assert old in text
    return text.replace(old, new)


FAILED_ROW = {"pid": 7, "exited": True, "cpu_ns": 1, "process": {"parent_pid": 1, "exit_code": 4}}


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (changed(single(5000), '"page-faults": 5000', '"page-faults": null'), "has no count"),
        (changed(single(5000), '"reason": null', '"reason": "no PMU"'), "could not be counted: no PMU"),
        (changed(single(5000), '"counted_as": "page-faults"', '"counted_as": "r1"'), "counted as r1"),
        (single(5000, event="major-faults"), "page-faults was not counted"),
        (single(5000, event="page-faults:u"), "was not counted, but page-faults:u"),
        (single(5000, coverage=0.5), "only 50.0% of a run"),
        (repeated(5000, 5000, coverage=0.2), "only 20.0% of a run"),
        (single(5000, lost={"untracked_threads": 2}), "could not be followed"),
        (single(5000, lost={"of_a_later_release": 2}), "upgrade ebpmu"),
        (repeated(5000, 5000, more={"exit_status": 1}), "failed with status 1"),
        (repeated(5000, 5000, more={"interrupted": True}), "a signal interrupted"),
        (single(5000, more={"rows": [FAILED_ROW]}), "failed with status 4"),
        (single(5000, more={"complete": False}), "was killed"),
    ],
    ids=lambda value: value[:30],
)
def test_what_one_side_could_not_count_is_an_error(gate, bad, cause):
    for sides in ((bad, single(5000)), (single(5000), bad)):
        result = gate(*sides, "faults=1%")
        assert result.verdict == "error" and cause in " ".join(result.errors)


HYBRID = "cpu_atom/config=0xe08/u + cpu_core/config=0xe12/u"
OLDER_HYBRID = "cpu_atom/config=0xe08/ + cpu_core/config=0xe12/u"


@pytest.mark.parametrize(
    ("older", "verdict"), [(OLDER_HYBRID, "pass"), (OLDER_HYBRID.replace("e08", "108"), "error")]
)
def test_an_older_file_has_the_modifiers_on_its_last_core_type_only(gate, older, verdict):
    sides = (
        changed(single(5000), '"counted_as": "page-faults"', f'"counted_as": "{each}"')
        for each in (older, HYBRID)
    )
    assert gate(*sides).verdict == verdict


def test_an_older_capture_has_the_modifiers_on_its_last_core_type_only(tmp_path):
    profile = profile_of((["main"], 5))
    (column,) = profile.counts.schema.layout.columns
    layout = Layout([column._replace(event=replace(column.event, counted_as=OLDER_HYBRID))])
    older = replace(
        profile, counts=replace(profile.counts, schema=replace(profile.counts.schema, layout=layout))
    )
    (event,) = read_capture(str(saved(tmp_path / "older.ebpmu", older))).counts.events
    assert event.counted_as == HYBRID


@pytest.mark.parametrize(("event", "count"), [("instructions", 5), ("branches", 0)])
def test_an_implausible_count_is_an_error(gate, event, count):
    assert gate(*[single(count, event=event)] * 2).verdict == "error"


@pytest.mark.parametrize(
    ("cause", "harmed", "spared"),
    [
        ("switch_records", "context-switches cpu-migrations", "page-faults:u task-clock"),
        ("skipped_hooks", "sched:sched_switch", "page-faults context-switches"),
        ("dropped_samples", "task-clock branches LLC_MISSES", "page-faults branches:u mem:0x8/8:w"),
        ("waits_map_full", "off-cpu", "page-faults"),
        ("setuid_programs", "page-faults task-clock", "user_time duration_time"),
        ("replaced_cgroups", "user_time", "duration_time"),
        ("unread_threads", "", "page-faults task-clock"),
    ],
)
def test_a_loss_is_an_error_only_for_a_limit_on_an_event_that_it_harms(gate, cause, harmed, spared):
    for event in [*harmed.split(), *spared.split()]:
        result = gate(single(5000, event=event), single(5000, event=event, lost={cause: 77}))
        is_error, is_warning = ("77" in " ".join(lines) for lines in (result.errors, result.warnings))
        assert (result.verdict == "error", is_error, not is_warning) == (event in harmed.split(),) * 3, event


def test_every_loss_has_been_judged():
    assert sorted([*trust._HARMS, *trust._HARMLESS]) == sorted(Loss)


@pytest.mark.parametrize("event", ["user_time", "system_time"])
@pytest.mark.parametrize("runs", [1, 3, 40])
def test_times_that_are_split_by_ticks_have_a_tick_of_noise(gate, event, runs):
    def side(ms, first):
        lines = (single(round(ms * 1e6), event=event, at=20 * run + first) for run in range(runs))
        return changed("".join(lines), '"unit": null', '"unit": "ns"')

    result = gate(side(0, 0), side(3.65, 10), "10%")
    (check,) = result.gated
    assert (result.verdict, check.noise >= 10**7) == ("pass", True)
    assert judgement_text(result, 200, only_gated=True).count(f"{check.noise / 1e6:.2f} ms") == 2
    assert gate(side(100, 0), side(400, 10), "10%").verdict == "fail"


def test_the_table_says_that_a_limit_for_every_event_leaves_the_times_out(gate):
    for limits, is_told in ((["1%"], True), (["1%", "cpu=5", "elapsed=5"], False)):
        text = judgement_text(gate(single(5000), single(5000), *limits), 200, only_gated=False)
        assert ("has to name it" in text) == is_told


def test_a_diff_of_captures_without_a_limit_does_not_import_the_gate(tmp_path):
    capture = saved(tmp_path / "one.ebpmu", profile_of((["f"], 1)))
    imports = ebpmu("diff", capture, capture, prefix=("env", "PYTHONPROFILEIMPORTTIME=1")).stderr
    assert "ebpmu.analysis.comparison" in imports and "features.gate" not in imports


def test_estimates_pass_with_several_runs_and_are_marked(gate):
    result = gate(*[repeated(5000, 5002, coverage=0.5)] * 2)
    assert result.verdict == "pass" and "~5,001" in judgement_text(result, 80, only_gated=True)


@pytest.mark.parametrize("typed", ["1.5%", "1.5", " 1.5 % ", "+1.50%", "FAULTS = 1.5", "Page_Faults:u=1.5%"])
def test_a_limit_as_it_is_typed(gate, typed):
    (check,) = gate(*[single(5000, event="page-faults:u")] * 2, typed).gated
    assert (check.event.name, check.limit) == ("page-faults:u", Fraction(3, 200))


@pytest.mark.parametrize(
    ("limits", "cause"),
    [
        *(([each], "is no limit") for each in ("", "faults", "faults=", "=1", "-1", "nan", "1e3", "1%%")),
        (["1,5%"], "with a point"),
        (["faults=1%,cpu=2%"], "repeat --fail-above"),
        (["faults=1", "page-faults=2"], "two limits"),
        (["faults:k=1"], "neither side has counted faults:k; a limit can be on elapsed, cpu, page-faults"),
    ],
)
def test_a_wrong_limit_is_named(gate, limits, cause):
    with pytest.raises(UsageError, match=cause):
        gate(single(1), single(1), *limits)


def test_a_named_limit_overrides_the_one_for_every_event(gate):
    result = gate(single(5000), single(5500), "faults=20%", "1%", "task-clock=5%")
    assert {each.event.name: each.limit * 100 for each in result.gated} == {"page-faults": 20, "cpu": 5}


def test_intervals_add_up_to_one_run_and_appended_results_are_runs(files):
    intervals, runs = ("".join(single(100 + n, at=n * step) for n in range(3)) for step in (1, 1.1))
    sides = map(read_stat_file, files(intervals, runs + repeated(7, 8)))
    counts = [[run.readings["page-faults"].value for run in side.runs] for side in sides]
    assert counts == [[303], [100, 101, 102, 7, 8]]


def test_windows_are_compared_per_second_and_commands_per_run(gate):
    short, long = single(50_000), single(100_000, seconds=2.0)
    assert gate(short, long).verdict == "pass" and gate(short, long, per_second=False).verdict == "fail"
    ended = {"exit_status": 0}
    assert gate(single(50_000, ended), single(100_000, ended, seconds=2.0)).verdict == "fail"
    assert "only the old side ran to" in gate(single(50_000, ended), short).errors[0]


def test_a_file_as_it_is_saved(files):
    clean = repeated(5000, 5002, 5004)
    pretty = json.dumps(json.loads(clean), indent=2, sort_keys=True).replace("\n", "\r\n")
    for form in (pretty, f"\ufeff{clean}", f"\n\n{clean}\n", f"[{clean}]", pretty.encode("utf-16")):
        old, new = files(clean, form)
        assert is_stat_file(new) and read_stat_file(new) == read_stat_file(old)._replace(source=new)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        (single(1)[:200], "truncated"),
        (f"hello\n{single(1)}", "not JSON.* line 1"),
        ("[" * 90_000, "nested too deeply"),
        (" " * 100_001, "is larger than"),
        (b'{"a": "\xff"}', "not text"),
        ('{"counter-value": "1"}', "other than a result"),
        (single(1, {"schema": 2}), "upgrade ebpmu"),
        *(
            (single(1, {"totals": {"page-faults": each}}), "page-faults is")
            for each in (float("nan"), -1, "1")
        ),
        (single(1) + single(1, event="cycles"), "different events"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_a_bad_file_is_named(gate, monkeypatch, content, cause):
    monkeypatch.setattr(stat_file, "MOST_BYTES", 100_000)
    with pytest.raises(UsageError, match=cause):
        gate(single(1), content)


def test_no_damaged_field_gives_a_traceback(gate):
    def places(value):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key]) if isinstance(value[key], dict | list) else ()

    choose, verdicts = random.Random(16).choice, set()
    for _ in range(300):
        document = json.loads(choose([single(5000), repeated(5000, 5001)]))
        holder, key = choose(list(places(document)))
        holder[key] = choose([None, 0, -1, 1e-300, 1e300, 10**400, True, "", "x", [], [1], {}, {"a": 1}])
        try:
            result = gate(single(5000), json.dumps(document), per_second=choose([None, True]))
            json.dumps(gate_fields(result), allow_nan=False), markdown(result, None, [], 0)
            verdicts.add(result.verdict)
        except UsageError:
            verdicts.add("refused")
    assert verdicts >= {"pass", "error", "refused"}


def test_students_t_matches_its_table():
    table = {1: 318.309, 2: 22.327, 3: 10.215, 4: 7.173, 9: 4.297, 18: 3.610, 30: 3.385, 120: 3.160}
    assert {degrees: round(critical_t(degrees), 3) for degrees in table} == table


@pytest.mark.parametrize("runs", [(1, 5), (3, 3), (2, 10)])
def test_equal_runs_exceed_the_noise_as_seldom_as_promised(runs):
    gauss, trials, alarms = random.Random(16).gauss, 4000, 0
    for _ in range(trials):
        old, new = ([gauss(1000, 50) for _ in range(count)] for count in runs)
        alarms += statistics.fmean(new) - statistics.fmean(old) > measured_noise(old, new, 1)
    assert alarms / trials <= FALSE_ALARM_RATE + sampling_noise(FALSE_ALARM_RATE, trials)


def test_a_drift_cancels_out_of_pairs():
    gauss, trials, alarms = random.Random(16).gauss, 2000, 0
    for _ in range(trials):
        old, new = ([gauss(1000 * turn, 50) for turn in range(1, 6)] for _ in range(2))
        noise = paired_noise(old, new, 1)
        alarms += statistics.fmean(new) - statistics.fmean(old) > noise
        assert noise < 1000
    assert alarms / trials <= FALSE_ALARM_RATE + sampling_noise(FALSE_ALARM_RATE, trials)
    assert paired_noise([0, 100, 200], [9, 110, 211], 1) == pytest.approx(22.327 / 3**0.5, 1e-3)


def test_noise_is_symmetric_follows_the_unit_and_ignores_the_rise():
    chance = random.Random(16)
    for _ in range(100):
        old, new = ([chance.randrange(1000) for _ in range(chance.randint(least, 12))] for least in (1, 2))
        noise = pytest.approx(measured_noise(old, new, 1))
        assert measured_noise(new, old, 1) == noise == measured_noise(old, [each + 10**9 for each in new], 1)
        assert measured_noise([each * 7 for each in old], [each * 7 for each in new], 7) / 7 == noise
    assert measured_noise([9, 10, 11], [19, 20, 21], 1) == pytest.approx(7.173 * (2 / 3) ** 0.5, 1e-3)


HOSTILE = [
    "@octocat #1",
    "a|b",
    "`<img src=x>`",
    "``[x](http://a.b)",
    "a\\|b\\",
    "\n# $x$ :+1:",
    " ",
    "operator||",
]


@pytest.mark.parametrize("name", HOSTILE)
def test_names_stay_text_in_markdown(name):
    old, new = (profile_of(([name], samples, {"event": name})) for samples in (1000, 2000))
    sides = (side_of_capture(name, each, each, True) for each in (old, new))
    comparison = compare(old, new)
    text = markdown(judge(*sides, [Limit.parse("1")]), comparison, [*diff_remarks(comparison), name], 0)
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(text)
    inline = [child for token in tokens for child in token.children or ()]
    assert {each.type for each in inline} == {"text", "code_inline"}
    assert not set("@#|`[$") & set("".join(each.content for each in inline if each.type == "text"))
    cells = [tokens[at + 1].children for at, token in enumerate(tokens) if token.type == "td_open"]
    shown = [cell[0].content if cell else "" for cell in cells]
    assert shown[-6:-3] == [name.replace("\n", "\\n"), "server", "10.0k"]


def test_the_exit_status_and_the_outputs(files):
    paths = files(repeated(5000, 5001, 4999), repeated(5500, 5501, 5499))
    assert "5,000 5,500 +10.00% 0.12% page-faults" in " ".join(ebpmu("diff", *paths).stdout.split())
    failed = ebpmu("diff", *paths, "--fail-above", "faults=1%", "--json", status=3)
    assert json.loads(failed.stdout)["gate"]["verdict"] == "fail"
    assert "page-faults rose from 5,000 to 5,500" in failed.stderr
    piped = single(5000, event="page-faults:u")
    broken = ebpmu("diff", paths[0], "/dev/stdin", "--fail-above=1", "--markdown", input=piped, status=2)
    assert broken.stdout.startswith("### ebpmu gate has no verdict") and "same modifiers" in broken.stderr
    capture = ROOT / "tests/captures/version-1.ebpmu"
    assert "cannot be compared with" in ebpmu("diff", capture, paths[0], status=2).stderr
