"""Shares with callees, the trees of calls, and finding a function by name, on given samples."""

import json
import random
import re
from collections import Counter

import pytest

from ebpmu.analysis.call_tree import callee_tree, caller_tree, total_weights
from ebpmu.analysis.function_search import find_function
from ebpmu.analysis.functions import Functions
from ebpmu.errors import UsageError
from ebpmu.exporters.profile_json import profile_json
from ebpmu.exporters.text.layout import fit_function, fit_functions
from ebpmu.exporters.text.profile import profile_text
from ebpmu.exporters.text.view import View
from tests.unit.profiles import INLINED, LIBC, frame, profile_document, profile_of, python_frame

COPY = frame("copy", module=LIBC)
PROFILE = profile_of(
    ([COPY, "parse", "parse", "parse", "load", "main"], 500),
    ([COPY, "render", "main"], 200),
    (["parse", "value", "parse", "load", "main"], 196),
    (["rare", "main"], 4),
    ([COPY], 100, {"cut": "dropped"}),
)


def table(profile=PROFILE, most_rows=15, **view):
    text = profile_text(profile, most_rows, 80, View(**view))
    block = next(each for each in text.split("\n\n") if each.startswith("page-faults"))
    return block.splitlines()


def words(lines):
    return [" ".join(line.split()) for line in lines]


def test_a_sample_counts_once_for_each_function_however_deep_the_recursion():
    assert words(table(children=True))[1:] == [
        "TOTAL SELF FUNCTION MODULE",
        "90.0% - main server",
        "80.0% 80.0% copy libc.so.6",
        "69.6% - load server",
        "69.6% 19.6% parse server",
        "20.0% - render server",
        "19.6% - value server",
        "0.4% 0.4% rare server",
    ]


@pytest.mark.parametrize(
    ("view", "names"),
    [
        ({"children": True, "sort": "self"}, ["copy", "parse"]),
        ({"children": True, "sort": "function"}, ["copy", "main"]),
        ({"children": True, "sort": "module"}, ["copy", "main"]),
    ],
)
def test_the_order_of_functions_with_callees(view, names):
    assert [line.split()[2] for line in table(most_rows=2, **view)[2:4]] == names


def test_the_plain_table_by_name():
    profile = profile_of((["b"], 5), (["Z"], 9), (["a"], 1))
    assert [line.split()[2] for line in table(profile, sort="function")[2:]] == ["a", "b", "Z"]


def test_the_tree_goes_from_the_outermost_frame_and_has_cut_stacks_apart():
    assert table(tree=True)[1:] == [
        "SHARE  FUNCTION     MODULE",
        "90.0%  ├ main       server",
        "69.6%  │ ├ load     server",
        "69.6%  │ │ parse    server",
        "50.0%  │ │ ├ copy   libc.so.6",
        "19.6%  │ │ └ value  server",
        "19.6%  │ │   parse  server",
        "20.0%  │ └ render   server",
        "20.0%  │   copy     libc.so.6",
        "10.0%  └ [cut]",
        "10.0%    copy       libc.so.6",
    ]
    assert "0.4% │ └ rare server" in words(table(tree=True, most_rows=0))


def test_a_long_tree_is_pruned_further_and_says_so():
    profile = profile_of((["big", "main"], 80), *(([f"f{n}", f"g{n}", "main"], 3) for n in range(40)))
    assert words(table(profile, tree=True))[2:] == [
        "100.0% main server",
        "40.0% ├ big server",
        "60.0% └ [40 more]",
        "calls below 2% are left out; a larger -n shows more",
    ]
    assert len(table(profile, tree=True, most_rows=25)) == 84


def test_callers_have_their_shares_of_the_function():
    heading, *rows = words(table(callers="copy"))
    assert heading.startswith("page-faults in and below copy: 80.0% of all, estimated total 8,000")
    assert rows[-6:] == [
        "62.5% ├ parse server",
        "62.5% │ load server",
        "62.5% │ main server",
        "25.0% ├ render server",
        "25.0% │ main server",
        "12.5% └ [cut]",
    ]


def test_long_chains_of_callers_give_way_to_the_direct_ones():
    profile = profile_of(*((["hot", f"by{n}", *(f"f{at}" for at in range(30))], 9 - n) for n in range(5)))
    lines = table(profile, most_rows=3, callers="hot")
    assert [line.split()[2] for line in lines if " by" in line and "%  " in line] == [
        f"by{n}" for n in range(5)
    ]
    assert lines[-1].startswith("callers beyond the nearest 2 are left out")


def test_the_clones_of_a_function_count_as_one():
    profile = profile_of((["fill.part.0", "fill.cold", "a"], 3), (["fill.cold", "b"], 1))
    assert words(table(profile, callers="fill"))[-2:] == ["75.0% ├ a server", "25.0% └ b server"]


def test_the_callers_of_a_recursion_are_those_of_its_outermost_call():
    assert words(table(callers="parse"))[-3:] == [
        "SHARE FUNCTION MODULE",
        "100.0% load server",
        "100.0% main server",
    ]


def test_an_inlined_function_has_callers_and_a_share_with_callees():
    profile = profile_of(([INLINED, "_start"], 3), (["_start"], 1))
    assert "75.0% - push server (inlined)" in words(table(profile, children=True))
    assert words(table(profile, callers="push"))[-3:-1] == [
        "100.0% load server (inlined)",
        "100.0% main server",
    ]


def test_a_stack_of_a_thousand_functions_and_a_hostile_name():
    profile = profile_of(([f"f{depth}" for depth in range(1100)] + ["\x1b[2J"], 1))
    lines = table(profile, most_rows=0, tree=True)
    assert len(lines) == 1103 and "\x1b" not in "".join(lines + table(profile, callers="f0"))


def test_json_has_weights_with_callees_and_on_request_the_callers_too():
    weights = {each["label"]: each["total_weight"] for each in profile_document(PROFILE)["functions"]}
    assert weights == {"copy": 8000, "parse": 6960, "rare": 40}
    functions = json.loads("".join(profile_json(PROFILE, with_callers=True)))["functions"]
    assert [(each["label"], each["weight"], each["total_weight"]) for each in functions[3:5]] == [
        ("main", 0, 9000),
        ("load", 0, 6960),
    ]
    assert profile_document(profile_of((["flat"], 1)))["functions"][0]["total_weight"] is None


def test_the_trees_and_the_totals_agree_with_plain_sums():
    chance = random.Random(13)
    for _ in range(60):
        stacks = [(chance.choices("abcde", k=chance.randint(1, 7)), chance.randint(1, 50)) for _ in range(25)]
        profile = profile_of(*stacks, period=1)
        functions, expected = Functions(profile.frames), Counter()
        for names, samples in stacks:
            expected.update(dict.fromkeys(names, samples))
        totals = total_weights(functions, profile.bins)
        assert {functions.all[number].label: weight for number, weight in totals.items()} == expected
        assert {
            number: caller_tree(functions, profile.bins, {number}, 0).weight for number in totals
        } == totals
        waiting, own = list(callee_tree(functions, profile.bins, 0).children.items()), Counter()
        for number, node in waiting:
            own[functions.all[number].label] += node.weight - sum(c.weight for c in node.children.values())
            waiting += node.children.items()
        assert +own == sum((Counter({names[0]: samples}) for names, samples in stacks), Counter())


SORT = "void std::__sort<std::vector<{0}, std::allocator<{0}>>::iterator>(std::vector<{0}>::iterator, bool)"
NAMED = profile_of(
    (["parse", "parse_list", "Parser::run(int, char const*)", python_frame("Job.step")], 9),
    ([SORT.format("long"), SORT.format("int"), frame("init"), frame("init", module=LIBC)], 1),
)


def found(typed):
    functions = Functions(NAMED.frames)
    (number,) = find_function(functions, total_weights(functions, NAMED.bins), typed)
    return functions.titles()[number]


@pytest.mark.parametrize(
    ("typed", "title"),
    [
        (" PARSE\r\n", "parse"),
        ("_list", "parse_list"),
        ("parser::run", "Parser::run(int, char const*)"),
        ("Parser::run(int,char const *)", "Parser::run(int, char const*)"),
        ("Parser::run(…)", "Parser::run(int, char const*)"),
        ("job.step", "Job.step (etl.py)"),
        ("init [libc.so.6]", "init [libc.so.6]"),
        ("std::__sort<…> […long…]", SORT.format("long")),
    ],
)
def test_a_function_is_found_as_people_type_it(typed, title):
    assert found(typed) == title


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("init", r"several functions; choose one of 'init \[server\]', 'init \[libc.so.6\]'"),
        ("__sort", "several functions"),
        ("prase", r"did you mean 'parse'\?"),
        ("(zzz[", "the capture has '"),
        (" ", "name is empty"),
    ],
)
def test_a_name_that_fits_none_or_several_says_what_there_is(typed, message):
    with pytest.raises(UsageError, match=message):
        found(typed)


@pytest.mark.parametrize("room", [24, 40, 60])
def test_instances_of_a_template_are_told_apart_when_they_are_shortened(room):
    names = [SORT.format(each) for each in ("int", "long", "long long", "unsigned int", "unsigned char")]
    assert len({fit_function(name, room) for name in names}) == 1
    fitted = fit_functions([*names, "main"], room)
    assert len(set(fitted)) == 6 and max(map(len, fitted)) <= room and fitted[-1] == "main"


def test_no_chain_of_callers_has_a_share_of_nothing():
    profile = profile_of((["leaf"], 999), (["leaf", "main"], 1))
    assert not [line for line in table(profile) if "←" in line]


def test_a_recursion_through_a_clone_is_one_row():
    profile = profile_of((["cmp", *["sort.part.0", "sort"] * 9, "main"], 100))
    text = profile_text(profile, 15, 100, View(tree=True))
    assert re.findall(r"100.0% +(\S+) ", text) == ["main", "sort", "cmp"]
    assert "100% ← sort.part.0 ← main" in profile_text(profile, 15, 100)


def test_an_exact_name_with_few_samples_points_to_the_heavy_one():
    profile = profile_of((["memmove", "load"], 1), (["__memmove_avx", "main"], 100))
    assert "__memmove_avx has far more samples" in profile_text(profile, 15, 100, View(callers="memmove"))
