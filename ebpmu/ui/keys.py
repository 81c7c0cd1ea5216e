"""Names the keys in the terminal's bytes, and says what each does to the view."""

import re
import sys
from collections.abc import Iterator

from ebpmu.ui import seeking
from ebpmu.ui.state import Mode, View

_MAX_TYPED_LENGTH = 64
_SKIP_SECONDS = 60
_KEY = re.compile(r"\x1b[\[O][0-9;]*[A-Za-z~]|.", re.DOTALL)
_NAMES = {
    "[A": "up",
    "[B": "down",
    "[C": "right",
    "[D": "left",
    "[5~": "page-up",
    "[6~": "page-down",
    **dict.fromkeys(("[H", "[1~", "[7~"), "home"),
    **dict.fromkeys(("[F", "[4~", "[8~"), "end"),
    "[P": "f1",
    "\x1b": "escape",
    "\r": "enter",
    "\n": "enter",
    "\x7f": "backspace",
    "\b": "backspace",
    "\x15": "erase",
}

HELP = (
    ("Up Down, k j", "select a row; also PgUp, PgDn, Home and End"),
    ("Left Right, < > s", "sort by another column; the +N that do not fit scroll in"),
    ("r", "reverse the order"),
    ("/", "filter by name, id, command line or cgroup"),
    ("g G", "group by process, thread, comm, cgroup, container or CPU"),
    ("H", "switch between processes and threads"),
    ("Enter", "open the selected row: its processes, then its threads"),
    ("t", "trace the row for the sort column's event; then s saves"),
    ("Esc", "clear the filter, or go back"),
    ("c", "show or hide command lines"),
    ("Space, p", "pause, or return to the present; counting goes on"),
    ("[ ]  { }", "go back or forward by one interval, or by a minute"),
    ("@", "go to a time, such as 14:02:30 or -90s"),
    ("P", "go to the peak of the sort column's total"),
    ("? h", "this help"),
    ("q", "quit"),
)
_OF_REPLAY = {
    "t": "show the row's hot functions then; + - widen, s saves",
    "Space, p": "go to the end and follow it, or stop following",
    "@": "go to a time, such as 14:02:30, 2026-03-01 14:02 or -2h",
    "P": "go to the sort column's peak, for the rows that are listed",
}


def key_help(view: View) -> list[tuple[str, str]]:
    if not view.replay:
        return list(HELP)
    own = [(key, _OF_REPLAY.get(key, action)) for key, action in HELP]
    return [*own[:-2], ("w", "show or hide the waits"), *own[-2:]]


def decode_keys(typed: bytes) -> Iterator[str]:
    for key in _KEY.findall(typed.decode(errors="ignore")):
        yield _NAMES.get(key if len(key) == 1 else f"[{key[2:]}", key)


def press(view: View, key: str) -> bool:
    """Applies a key to the view, and returns False if the key quits."""
    view.message = ""
    if view.search:
        seeking.end_search(view)
        return key not in ("q", "Q")
    if view.mode == Mode.HELP:
        if (lines := _cursor_step(view, key)) is None:
            view.mode, view.help_line = Mode.TABLE, 0
        else:
            view.help_line += lines
    elif view.mode == Mode.FILTER:
        view.filter = _edited(view, view.filter, key)
        view.arrange()
    elif view.mode == Mode.TIME:
        view.typed_time = _edited(view, view.typed_time, key)
        if key == "enter":
            seeking.go_to_typed_time(view)
    elif key in ("q", "Q"):
        return False
    elif key == "t":
        view.trace()
    elif view.mode == Mode.TRACE and view.replay and key in ("+", "=", "-"):
        view.widen(-1 if key == "-" else 1)
    elif view.mode == Mode.TRACE and view.replay and key in ("[", "]", "{", "}"):
        _seek(view, key)
        view.trace()
    elif view.mode == Mode.TRACE:
        view.mode = Mode.TABLE if key in ("escape", "backspace", "enter") else Mode.TRACE
        view.wants_saving |= key in ("s", "S")
    elif (rows := _cursor_step(view, key)) is not None:
        view.move(rows)
    elif not _seek(view, key):
        _command(view, key)
        view.arrange()
    return True


def _cursor_step(view: View, key: str) -> int | None:
    everything = sys.maxsize
    steps = {"down": 1, "j": 1, "page-down": view.page_rows, "end": everything}
    return (steps | {"up": -1, "k": -1, "page-up": -view.page_rows, "home": -everything}).get(key)


def _edited(view: View, text: str, key: str) -> str:
    """Returns what is typed at a prompt after this key. Esc and Enter also leave the prompt."""
    if key in ("escape", "enter"):
        view.mode = Mode.TABLE
    if key in ("escape", "erase"):
        return ""
    if key == "backspace":
        return text[:-1]
    return (text + key)[:_MAX_TYPED_LENGTH] if len(key) == 1 and key.isprintable() else text


def _seek(view: View, key: str) -> bool:
    """Applies a key that moves in time, and returns False for any other."""
    match key:
        case " " | "p":
            view.toggle_pause()
        case "[" | "]":
            seeking.step(view, 1 if key == "]" else -1)
        case "{" | "}":
            seeking.skip(view, _SKIP_SECONDS if key == "}" else -_SKIP_SECONDS)
        case "@":
            view.mode, view.typed_time = Mode.TIME, ""
        case "P":
            seeking.go_to_peak(view)
        case _:
            return False
    return True


def _command(view: View, key: str) -> None:
    match key:
        case "right" | ">" | "s":
            view.shift_sort(1)
        case "left" | "<":
            view.shift_sort(-1)
        case "r" | "R":
            view.reverse = not view.reverse
        case "/":
            view.mode = Mode.FILTER
        case "g" | "G":
            view.shift_group(1 if key == "g" else -1)
        case "H":
            view.toggle_threads()
        case "enter":
            view.open_selected()
        case "escape" | "backspace":
            view.go_back()
        case "w" | "W":
            view.toggle_waits()
        case "c":
            view.shows_arguments = not view.shows_arguments
        case "?" | "h" | "f1":
            view.mode = Mode.HELP
