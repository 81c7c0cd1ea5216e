"""perf's flags, against docs/from-perf.md and the help of the installed perf."""

import importlib
import random
import re
import shlex
import subprocess
import sys

import pytest

from ebpmu.cli import dispatch
from ebpmu.cli.options import command_of
from ebpmu.cli.perf_flags.rules import flags_of
from ebpmu.cli.perf_flags.table import FLAGS
from ebpmu.errors import UsageError
from ebpmu.host.sample_rate import max_sample_rate
from tests.support import ROOT, ebpmu

CAPTURE = ROOT / "tests/captures/version-2-stacks.ebpmu"


def module_of(name):
    name = "trace" if name == "record" else name
    return name, importlib.import_module(f"ebpmu.cli.commands.{name}")


def parsed(call):
    """Returns the options of a call that begins with a command's name."""
    name, *arguments = shlex.split(call) if isinstance(call, str) else call
    if name not in (*dispatch._COMMANDS, "record"):
        dispatch._dispatch([name, *arguments])
    options = dispatch._options(*module_of(name), arguments)
    if hasattr(options, "command"):
        options.command = command_of(options)
    if getattr(options, "events", None):
        options.events = ",".join(options.events)
    return options


def refusal(call):
    with pytest.raises(UsageError) as raised:
        parsed(call)
    return str(raised.value)


def parser_of(name):
    parser = dispatch._Parser(name, "")
    module_of(name)[1].add_arguments(parser)
    return parser


def rows_under(heading):
    section = (ROOT / "docs/from-perf.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    rows = [line.strip("|").split("|") for line in section.splitlines() if line.startswith("|")][2:]
    assert rows
    return [[calls_in(cell) for cell in row] for row in rows]


def calls_in(cell):
    """Reads `perf stat -x,`, `-j` as the calls `stat -x,` and `stat -j`."""
    spans = re.findall("`(.*?)`", cell)
    if not spans:
        return []
    first = spans[0].partition(" ")[2]
    return [first, *(f"{first.split()[0]} {span}" for span in spans[1:])]


def pairs_under(heading):
    return [
        pair
        for perfs, ours in rows_under(heading)
        for pair in zip(perfs, ours or [""] * len(perfs), strict=True)
    ]


@pytest.mark.parametrize(("perfs", "ours"), pairs_under("Works as typed"))
def test_the_page_on_what_works(perfs, ours):
    assert parsed(perfs) == parsed(ours)


@pytest.mark.parametrize(("perfs", "ours"), pairs_under("Refused, with our spelling"))
def test_the_page_on_what_is_refused(perfs, ours):
    message = refusal(perfs)
    if not ours:
        assert f"nothing like perf's {perfs.split()[1]}" in message
        return
    parsed(ours)
    name, *words = ours.split()
    new_flags = [word for word in words if word.startswith("-") and word not in perfs.split()]
    is_same_command = perfs.split()[0].replace("record", "trace") == name
    wanted = new_flags + ([] if is_same_command else [f"ebpmu {name}"])
    assert [each for each in wanted or words[-1:] if each not in message] == []


@pytest.mark.parametrize(
    ("ours", "perfs"), [(row[0][0], row[2][0]) for row in rows_under("Same flag, another meaning")]
)
def test_the_page_on_flags_with_two_meanings(ours, perfs, capfd):
    name, *arguments = ours.split()
    flag, value = arguments[-2:]
    assert getattr(parsed(ours), parser_of(name).flags[flag].dest) in (int(value), [int(value)])
    assert capfd.readouterr().err == ""
    try:
        parsed(perfs)
        said = capfd.readouterr().err
    except UsageError as error:
        said = str(error)
    assert f"perf's {flag} " in said or f"{flag} is taken as perf's" in said


def perfs_help(command):
    """Returns each flag with its mark, as the table writes it."""
    text = subprocess.run(["perf", command, "-h"], capture_output=True, text=True).stderr
    marks = {}
    for short, long, after in re.findall(r"^ {4}(?:(-\w),? |    )(--[\w-]+)?(\[=| <)?", text, re.MULTILINE):
        marks |= dict.fromkeys(filter(None, (short, long)), {"[=": "?", " <": "=", "": ""}[after])
    assert len(marks) > 30
    return marks


@pytest.mark.needs("perf")
@pytest.mark.parametrize("command", ["stat", "record", "report", "annotate", "diff"])
def test_every_flag_of_the_installed_perf_is_known(command):
    name = module_of(command)[0]
    ours, table = parser_of(name).flags, flags_of(FLAGS[name])
    for flag, mark in perfs_help(command).items():
        if flag in table:
            assert table[flag].mark == mark, flag
        else:
            # A flag that is left to our parser must at least take a value where perf's does.
            assert flag in ours and (ours[flag].nargs != 0) == (mark == "="), flag
        try:
            parsed([command, *(["a", "b"] if name == "diff" else []), flag, *(["1"] if mark == "=" else [])])
        except UsageError as error:
            assert "unrecognized" not in str(error) and "expected" not in str(error), flag


@pytest.mark.parametrize(
    ("perfs", "ours"),
    [
        ("stat -d 10 -i ls", "stat -d 10 --no-inherit ls"),
        ("stat -id5m ls", "stat -d 5m --no-inherit ls"),
        ("stat -i -n=5 --comm= ls", "stat -n 5 --comm '' --no-inherit ls"),
        ("stat -dd ls", "stat -d --detailed -- ls"),
        ("stat -da -d 2", "stat --detailed -a -d 2"),
        ("stat -d ./7z", "stat --detailed ./7z"),
        ("stat -A --by process", "stat --by cpu,process"),
        ("stat --topdown -B ls", "stat --topdown -- ls"),
        ("stat --topdown ls", "stat --topdown -- ls"),
        ("stat --td-level 0 --topdown", "stat --topdown=2"),
        ("stat -M ' topdownL2'", "stat --topdown=2"),
        ("stat -e faults -Gweb -a", "stat -e faults --cgroup web"),
        ("stat -e a -e b --all-kernel", "stat -e a:k,b:k"),
        ("record -agF99 -z3 --uid=root", "trace -a -g -F 99 -u root"),
        ("record --count 7 -j any ls", "trace -c 7 --branches -- ls"),
        ("report --children --no-children", "report"),
        ("report --no-children --children", "report --children"),
        ("report -n -n 5 -g", "report -n 5 --tree"),
        ("report --stdio --time -5m.. -ix", "report --time=-5m.. x"),
        ("diff a -d libc b -C cc1", "diff a b --module libc --comm cc1"),
        ("top --stdio --delay 2", "top -b -i 2"),
    ],
)
def test_flags_together(perfs, ours):
    assert parsed(perfs) == parsed(ours)


def test_the_highest_frequency():
    assert parsed("record -F max").frequency == parsed("record --freq=MAX").frequency
    assert parsed("record -Fmax").frequency == min(max_sample_rate(), 100_000)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("stat -d 1,5 -i ls", "'1,5' is not a time"),
        ("stat -d 5sec ls", "'5sec' is not a time"),
        ("stat -i --colour", "unrecognized arguments: --colour"),
        ("stat --per-thread=1", "unrecognized arguments: --per-thread=1"),
        ("stat --all-user -e task-clock,faults ls", "times, switches, migrations and tracepoints take none"),
        ("stat --timeout", "perf's --timeout needs a value"),
        ("stat --pre='make clean' ls", "nothing like perf's --pre"),
        ("stat -x ' ' -j", "whose columns are not perf's; for perf's -j use --json"),
        ("stat -e a -G web -e b", "all events have one target"),
        ("stat -e a,b -G x,y", "--by cgroup"),
        ("stat --all-user ls", "-e cycles:u"),
        ("stat --all-user -e cycles:k ls", "-e cycles:u"),
        ("record -F fast", "'fast' is not a whole number"),
        ("report -n many", "'many' is not a whole number"),
        ("report -p ''", "nothing matched"),
    ],
)
def test_mistakes(call, expected):
    assert expected in refusal(call)


def test_a_command_keeps_its_arguments():
    chance = random.Random(16)
    words = [*flags_of(FLAGS["stat"]), *flags_of(FLAGS["trace"]), "--", "", "-d 1", "10", "-dd"]
    for _ in range(60):
        command = ["ls", *chance.choices(words, k=chance.randrange(6))]
        flags = chance.choice(["stat", "stat -d", "stat -idd", "stat -d 1 -A", "record -z", "record -m 8 -i"])
        assert parsed([*flags.split(), *chance.choice([[], ["--"]]), *command]).command == command


def test_any_flags_end_in_options_or_a_message():
    chance = random.Random(16)
    for name, table in FLAGS.items():
        words = [*flags_of(table), *set(parser_of(name).flags) - {"-h", "--help"}]
        words = [*sorted(words), *["1", "", " ", "{", "-", "--", "-=", "--=", "max", "a\nb"] * 8]
        for _ in range(40):
            try:
                parsed([name, *chance.choices(words, k=4)])
            except UsageError as error:
                assert str(error)


def test_perfs_sort_keys():
    plain = ebpmu("report", CAPTURE).stdout
    assert ebpmu("report", "-i", CAPTURE, "--stdio", "--sort", "dso, Symbol").stdout == plain
    assert "unlike perf's" in ebpmu("report", CAPTURE, "--sort", "dso").stderr
    assert "--comm, --pid" in ebpmu("report", CAPTURE, "-s", "comm,dso", status=2).stderr


def test_our_own_flags_do_not_import_the_table():
    code = (
        "import sys; from ebpmu.cli import dispatch; from ebpmu.cli.commands import stat;"
        "dispatch._options('stat', stat, ['-d', '1', '-n', '5', 'ls', '-i']);"
        "sys.exit('ebpmu.cli.perf_flags' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
