"""Splits a command line into flags, operands and the COMMAND, and tells perf's flags from ours."""

import argparse
import os
import re
import shutil
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

from ebpmu.cli.perf_flags.rules import Needless, PerfFlag, Rule, Same

OurFlags = Mapping[str, argparse.Action]


class Flag(NamedTuple):
    name: str
    value: str | None
    rule: Rule | None = None
    """Only a flag that is meant as perf's has one."""


class Words(NamedTuple):
    flags: list[Flag]
    operands: list[str]
    rest: list[str]
    """It is empty, or has -- and then the COMMAND or the last operands, as they were typed."""


def split(arguments: list[str], ours: OurFlags, perfs: Mapping[str, PerfFlag], has_command: bool) -> Words:
    left, flags, operands = deque(arguments), list[Flag](), list[str]()
    while left and left[0] != "--":
        if _is_flag(left[0]):
            flags.append(_take_flag(left, ours, perfs))
        elif has_command:
            left.appendleft("--")
        else:
            operands.append(left.popleft())
    return Words(flags, operands, list(left))


def _is_flag(word: str) -> bool:
    return bool(re.match(r"-[^0-9.]", word))


def _take_flag(left: deque[str], ours: OurFlags, perfs: Mapping[str, PerfFlag]) -> Flag:
    word = left.popleft()
    is_long = word.startswith("--")
    name, equals, tail = word.partition("=") if is_long else (word[:2], "", word[2:])
    attached = tail if equals or tail else None
    following = left[0] if left and not _is_flag(left[0]) else None
    action, perf = ours.get(name), perfs.get(name)
    if action and perf and not _is_meant_as_perfs(action, perf, attached, following):
        perf = None
    if perf:
        mark = perf.mark
    elif action:
        mark = "" if action.nargs == 0 else "="
        # argparse takes -n=5 for -n 5.
        attached = attached.removeprefix("=") if attached and mark and not is_long else attached
    else:
        return Flag(word, None)

    value = attached
    if mark == "=" and attached is None and following is not None:
        value = left.popleft()
    elif not mark and attached is not None:
        if is_long or not _is_flag(f"-{attached}") or attached.startswith("-"):
            return Flag(word, None)
        left.appendleft(f"-{attached}")
        value = None
    return Flag(name, value, perf.rule_for(value) if perf else None)


def _is_meant_as_perfs(
    action: argparse.Action, perf: PerfFlag, attached: str | None, following: str | None
) -> bool:
    """Decides on a flag that both have. It is ours wherever ours can take what follows."""
    if action.nargs == 0:
        return attached is not None
    value = following if attached is None else attached.removeprefix("=")
    if value is None:
        return perf.mark != "="
    if _accepts(action, value):
        return False
    if perf.mark == "=":
        return bool(re.match(r"\s*[^\s0-9]", value))
    if attached is not None:
        return attached[:1].isalpha()
    if "/" in value or shutil.which(value) or os.path.exists(value):
        return True
    # A run must not start because a value of ours was mistyped, as in -d 1,5.
    return not isinstance(perf.rule_for(None), Same | Needless) and value[:1].isalpha()


def _accepts(action: argparse.Action, value: str) -> bool:
    try:
        if callable(action.type):
            action.type(value)
    except argparse.ArgumentTypeError:
        return False
    return True
