"""Lays out the help of the live view, which scrolls where the terminal is too small for it."""

import textwrap

from ebpmu.exporters.text.formatting import event_note_lines
from ebpmu.ui.grid import Line
from ebpmu.ui.keys import HELP, key_help
from ebpmu.ui.state import View

_KEY_WIDTH = 2 + max(len(key) for key, _ in HELP) + 2
_LEAST_TEXT_WIDTH = 16
_LEGEND = (
    "CPU% is a share of one CPU; k, M and G are powers of 1000.",
    "~ an estimate   > a lower bound   n/a not measured   MPKI misses/1000 instr.",
)
_WAITS_LEGEND = (
    "RUNQ% waiting for a CPU   THROTTLED% the part of it that a CPU quota caused",
    "BLOCKED% asleep   IOWAIT% the part of it on a disk   P50, P99 of single waits",
    "Waits are added over a row's threads, so they can exceed 100%.",
    "A wait's cause is self, another container, the host, throttled or an idle CPU.",
)


def help_lines(view: View, width: int, height: int) -> list[Line]:
    """Returns exactly `height` lines, the footer included."""
    lines = _all_lines(view, width)
    view.page_rows = room = max(1, height - 1)
    view.help_line = first = max(0, min(view.help_line, len(lines) - room))
    footer = "Any key returns"
    if len(lines) > room:
        footer = f"{first + 1}-{first + room}/{len(lines)}  ↑↓ scroll  other keys return"
    return [*(lines[first:] + [[]] * height)[: height - 1], [(footer, "dim")]]


def _all_lines(view: View, width: int) -> list[Line]:
    lines: list[Line] = [[("Keys", "bold")]]
    for key, action in key_help(view):
        for at, part in enumerate(textwrap.wrap(action, max(width - _KEY_WIDTH, _LEAST_TEXT_WIDTH))):
            lines.append([(f"  {'' if at else key}".ljust(_KEY_WIDTH), "cyan"), (part, "")])
    legend = _LEGEND + _WAITS_LEGEND * view.schema.has_waits
    for texts, style in ((legend, ""), (event_note_lines(view.schema.all_events), "dim")):
        parts = [part for text in texts for part in textwrap.wrap(text, max(width, _LEAST_TEXT_WIDTH))]
        lines += [[(part, style)] for part in ["", *parts]] if parts else []
    return lines
