"""Turns a call that has perf's flags into one of ours, or refuses it with what to write instead."""

from typing import NamedTuple

from ebpmu.cli.perf_flags.combinations import combined
from ebpmu.cli.perf_flags.rules import Missing, Needless, Same, Use, flags_of
from ebpmu.cli.perf_flags.table import FLAGS
from ebpmu.cli.perf_flags.words import Flag, OurFlags, split
from ebpmu.errors import UsageError

_WITH_COMMAND = ("stat", "trace", "top")


class Translation(NamedTuple):
    arguments: list[str]
    notes: list[str]


def translated(command: str, arguments: list[str], ours: OurFlags) -> Translation | None:
    """Returns None if the call has none of perf's flags."""
    words = split(arguments, ours, flags_of(FLAGS.get(command, {})), command in _WITH_COMMAND)
    if not any(flag.rule for flag in words.flags):
        return None
    if refusals := dict.fromkeys(filter(None, map(_refusal, words.flags))):
        raise UsageError("; ".join(refusals))
    flags, operands = list[str](), list[str]()
    for flag in words.flags:
        if isinstance(flag.rule, Same) and flag.rule.ours == "{}" and flag.value:
            operands.append(f"./{flag.value}" if flag.value.startswith("-") else flag.value)
        elif argument := _argument(flag, ours):
            flags.append(argument)
    flags = combined(flags, [flag.name for flag in words.flags])
    notes = dict.fromkeys(filter(None, map(_note, words.flags)))
    return Translation([*operands, *words.operands, *flags, *words.rest], list(notes))


def _argument(flag: Flag, ours: OurFlags) -> str:
    if flag.rule:
        return flag.rule.ours.format((flag.value or "").strip()) if isinstance(flag.rule, Same) else ""
    name = ours[flag.name].option_strings[-1] if flag.name in ours else flag.name
    return name if flag.value is None else f"{name}={flag.value}"


def _refusal(flag: Flag) -> str:
    match flag.rule:
        case Use(ours):
            return f"for perf's {flag.name} use {ours}"
        case Missing(nearest):
            return f"ebpmu has nothing like perf's {flag.name}" + (f" ({nearest})" if nearest else "")
        case Same(ours) if "{}" in ours and not (flag.value or "").strip():
            return f"perf's {flag.name} needs a value"
    return ""


def _note(flag: Flag) -> str:
    match flag.rule:
        case Same(_, note) if note:
            return f"{flag.name} is taken as perf's: {note}"
        case Needless(reason):
            return f"perf's {flag.name} is ignored: {reason}"
    return ""
