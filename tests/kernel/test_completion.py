"""Through bash's own completion function."""

import os
import subprocess
from pathlib import Path

import pytest

from ebpmu.cli.dispatch import _COMMANDS
from tests.support import EBPMU, ebpmu

pytestmark = pytest.mark.concurrent

PRESS_TAB = """
eval "$(ebpmu completion bash)"
COMP_LINE=$1 COMP_POINT=${#1} COMP_TYPE=9
$(complete -p ebpmu | sed 's/.*-F \\([^ ]*\\).*/\\1/') ebpmu
printf '%s\\n' "${COMPREPLY[@]}"
"""


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("ebpmu tr", ["trace"]),
        ("ebpmu stat --no-i", ["--no-inherit"]),
        ("ebpmu top -e cs,page-f", ["cs,page-faults"]),
        ("ebpmu top --event LLC_MI", ["LLC_MISSES"]),
        ("ebpmu stat --by c", ["cgroup", "comm", "container", "core", "cpu"]),
        ("ebpmu export --by container,s", ["container,socket"]),
        ("ebpmu report --format f", ["folded"]),
        ("ebpmu diff old.ebpmu n", ["new.ebpmu"]),
        ("ebpmu top --replay n", ["new.ebpmu"]),
        ("ebpmu trace -o n", ["new.ebpmu"]),
        ("ebpmu export --record /sys/fs/cgr", ["/sys/fs/cgroup/"]),
        ("ebpmu stat -p ", []),
        ("ebpmu top -e llc_mi", ["llc_misses"]),
        ("ebpmu top -e cs,PAGE-F", ["cs,PAGE-FAULTS"]),
        ("ebpmu stat --cgroup /sys/fs/cgr", ["/sys/fs/cgroup/"]),
    ],
)
def test_tab(typed, offered, tmp_path):
    (tmp_path / "new.ebpmu").touch()
    environment = os.environ | {"PATH": f"{Path(EBPMU).parent}:{os.environ['PATH']}"}
    shell = ["bash", "-c", PRESS_TAB, "bash", typed]
    assert sorted(subprocess.check_output(shell, text=True, env=environment, cwd=tmp_path).split()) == offered


@pytest.mark.parametrize("command", _COMMANDS)
def test_each_help_ends_with_examples_of_its_command(command):
    assert f"ebpmu {command}" in ebpmu(command, "--help").stdout.partition("\nexamples:\n")[2]


def test_help_is_also_a_word():
    assert ebpmu("help", "stat").stdout == ebpmu("stat", "--help").stdout
    overview = ebpmu("help").stdout
    assert overview == ebpmu("--help").stdout == ebpmu(status=2).stderr
    assert all(f"\n  {command} " in overview for command in _COMMANDS)
    assert "ebpmu top" in overview.partition("\nexamples:\n")[2]
