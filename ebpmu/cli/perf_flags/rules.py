"""Defines what a line of the table can say about one of perf's flags."""

import re
from collections.abc import Mapping
from typing import NamedTuple


class Same(NamedTuple):
    """The flag means what this argument of ours does, with {} for its value. Empty stands for our default."""

    ours: str = ""
    note: str = ""
    """It tells the user of a difference that remains."""


class Needless(NamedTuple):
    """The flag tunes a part of perf that we do not have, so the run goes on without it, and says so."""

    reason: str


class Use(NamedTuple):
    """We do the job in another way or form, so the call is refused with our spelling."""

    ours: str


class Missing(NamedTuple):
    """We do not do the job, so the call is refused."""

    nearest: str = ""


Rule = Same | Needless | Use | Missing
Table = Mapping[str, Rule | Mapping[str, Rule]]
"""A key lists flags. One with = takes a value, and one with ? may have a value attached to it.

Where the rule depends on the value, it is the first whose regular expression matches all of that.
"""


class PerfFlag(NamedTuple):
    mark: str
    rules: Mapping[str, Rule]

    def rule_for(self, value: str | None) -> Rule:
        typed = "".join((value or "").lower().split())
        return next(rule for pattern, rule in self.rules.items() if re.fullmatch(pattern, typed))


def flags_of(table: Table) -> dict[str, PerfFlag]:
    return {
        name: PerfFlag(word.removeprefix(name), rules if isinstance(rules, Mapping) else {".*": rules})
        for words, rules in table.items()
        for word in words.split()
        for name in [word.rstrip("=?")]
    }
