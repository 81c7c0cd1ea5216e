"""Asks a child process for unwind rules, since libdw is C code and the files are anyone's."""

import marshal
import socket
from contextlib import ExitStack, closing
from itertools import cycle
from subprocess import Popen

from ebpmu.sampling.unwind.architectures import Architecture
from ebpmu.sampling.unwind.rules import OUTERMOST, Expression, Rule
from ebpmu.symbols.children.group import ChildGroup
from ebpmu.symbols.elf.binary import Binary

MOST_ADDRESSES = 64
"""The answer to a question for this many fits one message."""
_OPEN_FILES, _ANSWER_BYTES = 256, 1 << 18
_MEMORY_BYTES, _CPU_SECONDS, _WALL_SECONDS = 2 << 30, 5, 30
_BREGX, _PLUS_UCONST = 0x92, 0x23
_CFA, _STACK_VALUE = (0x9C, 0, 0), (0x9F, 0, 0)

Row = tuple[int, int, Rule | None]
"""The rule holds from the first address to the second. It is None if the table is malformed there."""


class LibdwChild:
    def __init__(self, architecture: Architecture) -> None:
        self._architecture, self._running = architecture, ExitStack()
        own = architecture.return_address, architecture.frame_pointer, architecture.stack_pointer
        self._wanted = [*own, *architecture.callee_saved]
        self._rules: dict[object, Rule | None] = {}
        """A file has thousands of rows, and a few hundred different rules."""
        self._slots: dict[Binary, int] = {}
        self._process: Popen[bytes] | None = None
        self._start()

    def _start(self) -> None:
        self._next_slot = cycle(range(_OPEN_FILES))
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, ExitStack() as running:
            running.enter_context(self._socket).settimeout(_WALL_SECONDS)
            group = ChildGroup()
            limits = theirs.fileno(), _MEMORY_BYTES, _CPU_SECONDS
            process = running.enter_context(
                group.start("unwind_rules.py", *limits, pass_fds=[theirs.fileno()])
            )
            running.enter_context(closing(group))
            self._running, self._process = running.pop_all(), process

    def close(self) -> None:
        """Ends the child. The next question starts another."""
        self._slots, self._rules, self._process = {}, {}, None
        self._running.close()

    def can_read(self, binary: Binary) -> bool:
        return binary in self._slots or binary.is_unchanged()

    def rows(self, binary: Binary, addresses: list[int]) -> list[Row | None]:
        """Has None for an address without a rule. Raises OSError if the file ends or stalls the child."""
        # A child that was killed while it waited says nothing about this file.
        if not self._process or self._process.poll() is not None:
            self.close()
            self._start()
        files = []
        if binary not in self._slots:
            files = [each.number for each in (binary.file, binary.debug_frame_file) if each]
            slot = next(self._next_slot)
            self._slots = {other: own for other, own in self._slots.items() if own != slot} | {binary: slot}
        try:
            question = marshal.dumps((self._slots[binary], self._wanted, addresses))
            socket.send_fds(self._socket, [question], files, socket.MSG_NOSIGNAL)
            answer = marshal.loads(self._socket.recv(_ANSWER_BYTES))
        except (OSError, EOFError):
            self.close()
            raise OSError("libdw crashes on it, or takes too long") from None
        return [row and (row[0], row[1], self._known_rule(row[2:])) for row in answer]

    def _known_rule(
        self, parts: tuple[bool, Expression, tuple[tuple[int, Expression | None], ...]]
    ) -> Rule | None:
        if parts not in self._rules:
            self._rules[parts] = rule_of(self._architecture, parts[0], parts[1], dict(parts[2]))
        return self._rules[parts]


def _signed(number: int) -> int:
    return number - (number >> 63 << 64)


def rule_of(
    architecture: Architecture, is_signal_frame: bool, cfa: Expression, places: dict[int, Expression | None]
) -> Rule | None:
    """Turns libdw's expressions into plain offsets where it can. A place of None is DWARF's `undefined`."""
    if places.get(architecture.return_address, ()) is None and not is_signal_frame:
        return OUTERMOST
    if not cfa:
        return None
    saved, computed = {}, {}
    for number, place in places.items():
        if place == (_CFA,):
            saved[number] = 0
        elif place and len(place) == 2 and place[0] == _CFA and place[1][0] == _PLUS_UCONST:
            saved[number] = _signed(place[1][1])
        elif place and (number, place) != (architecture.stack_pointer, (_CFA, _STACK_VALUE)):
            computed[number] = place
    (code, register, offset), *rest = cfa
    offsets = saved.pop(architecture.return_address, None), saved.pop(architecture.frame_pointer, None)
    if code != _BREGX or rest:
        return Rule(-1, 0, *offsets, saved, cfa, computed, is_signal_frame)
    return Rule(register, _signed(offset), *offsets, saved, (), computed, is_signal_frame)
