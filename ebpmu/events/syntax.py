"""Splits perf's event lists into events and groups, without knowing any event."""

import re
from typing import NamedTuple

from ebpmu.errors import UsageError

MAX_TEXT_LENGTH = 16384
MAX_NAME_LENGTH = 1024

_WORD = r"[^\s,{}/]"
# A breakpoint's /LENGTH is the one slash that has no partner.
_TOKEN = re.compile(
    rf"""(?P<open>\{{)
      | \}}(?P<close>(?::{_WORD}*)?)
      | (?P<head>mem:{_WORD}*(?:/[0-9]{_WORD}*)?|{_WORD}+)(?:/(?P<terms>[^/{{}}]*)/(?P<tail>{_WORD}*))?
      | (?P<stray>/)""",
    re.VERBOSE | re.IGNORECASE,
)
_SEPARATOR = re.compile(r"[\s,{}]|$")


class Spec(NamedTuple):
    text: str
    """This is the whole event as it was typed."""
    head: str
    """It stands before the terms. Without terms it includes the modifiers."""
    terms: dict[str, str | None] | None
    tail: str
    """These are the modifiers after the terms."""
    group: int | None = None
    group_modifiers: str = ""


def folded(name: str) -> str:
    """Returns the form in which names are compared, so that letter case and separator do not matter."""
    return name.lower().replace("_", "-")


def check_name_length(name: str) -> None:
    """Refuses a long name. It may be a shell pattern, and compiling one can take the square of its length."""
    if len(name) > MAX_NAME_LENGTH:
        raise UsageError(f"an event's name or pattern is longer than {MAX_NAME_LENGTH} characters")


def parse_list(text: str) -> list[Spec]:
    if len(text) > MAX_TEXT_LENGTH:
        raise UsageError(f"the event list is longer than {MAX_TEXT_LENGTH} characters")
    specs: list[Spec] = []
    members: list[Spec] | None = None
    for token in _TOKEN.finditer(text):
        if token["open"]:
            if members is not None:
                raise UsageError(f"groups cannot be nested: {text!r}")
            members = []
        elif token["close"] is not None:
            if not members:
                raise UsageError(f"a }} closes no group of events in {text!r}; write {{cycles,instructions}}")
            modifiers = token["close"].lstrip(":")
            specs += (member._replace(group=token.start(), group_modifiers=modifiers) for member in members)
            members = None
        elif token["stray"] or not _SEPARATOR.match(text, token.end()):
            raise UsageError(
                f"a / has no partner in {text!r}; terms stand between two, as in cpu/event=0x3c/"
            )
        else:
            check_name_length(token["head"])
            terms = None if token["terms"] is None else _terms(token["terms"])
            spec = Spec(token[0], token["head"], terms, (token["tail"] or "").lstrip(":"))
            (specs if members is None else members).append(spec)
    if members is not None:
        raise UsageError(f"a {{ is never closed in {text!r}")
    return specs


def _terms(text: str) -> dict[str, str | None]:
    terms: dict[str, str | None] = {}
    for term in filter(str.strip, text.split(",")):
        key, equals, value = term.partition("=")
        key = key.strip().lower()
        if key in terms:
            raise UsageError(f"the term {key!r} is given twice in {text!r}")
        terms[key] = value.strip().strip("'\"") if equals else None
    return terms


def parse_number(text: str, what: str) -> int:
    if re.fullmatch(r"0[xX][0-9a-fA-F]{1,32}|[0-9]{1,32}", text):
        number = int(text, 16 if "x" in text.lower() else 10)
        if number < 2**64:
            return number
    raise UsageError(f"{what} must be a decimal or 0x number of at most 64 bits, not {text!r}")


def without_modifiers(name: str) -> str:
    return re.sub(r"(?::|(?<=/))[ukhGH]+$", "", name)
