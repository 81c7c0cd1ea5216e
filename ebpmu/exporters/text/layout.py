"""Fits names, sentences and tables to the width of a terminal."""

import re
import string
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from ebpmu.analysis.matching import without_build_marks
from ebpmu.exporters.text.formatting import GAP, printable
from ebpmu.model.counts import SHORT_ID_LENGTH
from ebpmu.model.frames import Frame
from ebpmu.model.grouping import grouped
from ebpmu.results.profile import shared_length

LEAST_WIDTH = 60
ELLIPSIS = "…"
ARROW = " ← "
"""It stands between a function and its caller."""
_BRACKETS = re.compile(r"operator(?:\(\)|<=>|<<=?|>>=?|->\*?|[<>]=?)|\(anonymous namespace\)|->|[<>()]")
_DECORATION = re.compile(r"\[abi:\w+\]")
_RETURN_TYPE = re.compile(r"^[\w:<>…*& ]+ ")
_LAST_PARAMETERS = re.compile(r"(?<!operator)\(…?\)( const)?$")
_PYTHON_FUNCTION = re.compile(r"((?:\w+|<[\w ]+>)(?:\.(?:\w+|<[\w ]+>))*) \([^()]*\)")
_CONTAINER_ID = re.compile(r"[0-9a-f]{64}")
_LIBRARY_VERSION = re.compile(r"(?<=\.so)\.[0-9.]+$")
_WORD, _WORD_CHARACTERS = re.compile(r"\W*\w*"), string.ascii_letters + string.digits + "_"
_MOST_SCOPES = _LEAST_NAME = 8


def fit(text: str, room: int) -> str:
    text = printable(text)
    if len(text) <= room:
        return text
    head = (room - 1) // 2
    return text[:head] + ELLIPSIS + text[len(text) - (room - 1 - head) :]


def fit_path(path: str, room: int) -> str:
    """Shortens a cgroup's path or a container's name, whose end tells it from the others."""
    path, room = printable(path), max(room, _LEAST_NAME)
    if len(path) <= room:
        return path
    path = _CONTAINER_ID.sub(lambda id_: id_[0][:SHORT_ID_LENGTH] + ELLIPSIS, path)
    return path if len(path) <= room else ELLIPSIS + path[1 - room :]


def fit_module(name: str, room: int) -> str:
    return fit(name if len(name) <= room else _LIBRARY_VERSION.sub(ELLIPSIS, name), room)


def fit_function(name: str, room: int) -> str:
    """Shortens a function's name, and gives up the least telling parts first."""
    for shorter in _shortenings(name):
        if len(shorter) <= room:
            break
    return fit(shorter, room)


def fit_functions(names: Sequence[str], room: int) -> list[str]:
    """Shortens names. Those that would become alike, as a template's instances do, keep where they differ."""
    fitted = {name: fit_function(name, room) for name in names}
    for alike in grouped(sorted(fitted), fitted.__getitem__).values():
        start = len(alike[0][: shared_length(alike[0], alike[-1])].rstrip(_WORD_CHARACTERS))
        for at, name in enumerate(alike if len(alike) > 1 else ()):
            same = max(
                shared_length(name, other) for other in alike[max(at - 1, 0) : at + 2] if other != name
            )
            end = word.end() if (word := _WORD.match(name, same)) else same
            telling = f" [{ELLIPSIS}{fit(name[start:end], room // 3)}{ELLIPSIS * (end < len(name))}]"
            fitted[name] = fit_function(name, max(room - len(telling), 3)) + telling
    return [fitted[name] for name in names]


def fit_frame(frame: Frame, room: int) -> str:
    """Returns an instruction's function, offset and source line. The offset is never cut."""
    offset = frame.symbol_offset if frame.symbol else frame.offset
    tail = f"+{offset:#x}" if offset or not frame.symbol else ""
    name = fit_function(frame.symbol or frame.module.name, max(room - len(tail), _LEAST_NAME)) + tail
    line = printable(f" ({frame.source_line})") if frame.source_line else ""
    return name + line if len(name + line) <= room else name


def _shortenings(name: str) -> Iterator[str]:
    yield name
    if python := _PYTHON_FUNCTION.fullmatch(name):
        yield python[1]
        return
    yield (name := _DECORATION.sub("", without_build_marks(name)))
    yield (name := _emptied(name, "("))
    yield (name := _emptied(name, "(<"))
    if name.endswith(("()", "(…)", ") const")) and "operator" not in name and name[0] != "<":
        yield (name := _RETURN_TYPE.sub("", name))
    yield (name := _LAST_PARAMETERS.sub("", name))
    # Of a qualified name the class and the method stay.
    scopes = name.split("::")[-_MOST_SCOPES:]
    for first in range(1, len(scopes) - 1):
        yield "::".join([ELLIPSIS, *scopes[first:]])


def _emptied(name: str, openers: str) -> str:
    pieces, kept_from, depth, opened = [], 0, 0, 0
    for match in _BRACKETS.finditer(name):
        if match[0] in ("(", "<"):
            depth += 1
            opened = match.end() if depth == 1 else opened
        elif match[0] in (")", ">") and depth:
            depth -= 1
            # Rust's `<Type as Trait>::method` has its subject in the first brackets.
            if not depth and opened > 1 and name[opened - 1] in openers and match.start() > opened:
                pieces += [name[kept_from:opened], ELLIPSIS]
                kept_from = match.start()
    return "".join(pieces) + name[kept_from:]


def wrapped(line: str, width: int) -> list[str]:
    return textwrap.wrap(printable(line), width, subsequent_indent="  ", break_on_hyphens=False)


def paragraph(sentences: Iterable[str], width: int) -> list[str]:
    """Wraps sentences so that each begins a line."""
    return [line for sentence in sentences for line in wrapped(sentence, width)]


def joined(paragraphs: Iterable[list[str]]) -> str:
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines) + "\n"


def aligned(rows: list[list[str]], numbers: int) -> list[str]:
    """Aligns the first `numbers` columns to the right, and the others to the left."""
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    return [
        GAP.join(
            cell.rjust(widths[at]) if at < numbers else cell.ljust(widths[at]) for at, cell in enumerate(row)
        ).rstrip()
        for row in rows
    ]


def function_table(lines: list[list[str]], name_column: int, width: int) -> list[str]:
    """Lays out numbers, and then a function that takes whatever room the cells after it leave."""
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    others = sum(widths) - widths[name_column] + len(GAP) * (len(widths) - 1)
    room = max(width - others, 10)
    names = fit_functions([line[name_column] for line in lines], room)
    fitted = [
        [*line[:name_column], name, *line[name_column + 1 :]] for line, name in zip(lines, names, strict=True)
    ]
    return aligned(fitted, name_column)
