"""Unwinds the stacks of a trace, each by the code that its process had mapped at the time."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import NamedTuple, TypeVar

from ebpmu.model.cuts import Cut
from ebpmu.sampling.unwind.architectures import HERE
from ebpmu.sampling.unwind.go import go_rule
from ebpmu.sampling.unwind.libdw_child import LibdwChild
from ebpmu.sampling.unwind.rules import OUTERMOST, Rule
from ebpmu.sampling.unwind.tables import NotFetchedError, UnwindTables
from ebpmu.sampling.unwind.walk import RuleFinder, StackCopy, UserStack, followed, walk
from ebpmu.symbols.jit.runtimes import JVM
from ebpmu.symbols.symbolizer import Space, Symbolizer

_Found = Rule | Cut | None
_Result = TypeVar("_Result")
_FRAMES_BELOW_MAIN = 3


class Sampled(NamedTuple):
    pid: int
    time_ns: int
    callchain: Sequence[int]
    """The instruction in user code, and the return addresses that the kernel has found by frame pointers."""
    copy: StackCopy | None = None


class _Rules(dict[int, _Found]):
    """Has the rules of an address space. Its `__getitem__` is a RuleFinder that mostly runs no Python."""

    find: RuleFinder

    def __missing__(self, key: int) -> _Found:
        if (rule := self.find(key)) is not None:  # junk would fill it
            self[key] = rule
        return rule


class Unwinder:
    def __init__(self, symbolizer: Symbolizer, resources: ExitStack) -> None:
        self._child = resources.enter_context(closing(LibdwChild(HERE)))
        self._use(symbolizer)

    def renew(self, symbolizer: Symbolizer) -> None:
        """Forgets every rule, and ends the child, which holds files open."""
        self._child.close()
        self._use(symbolizer)

    def _use(self, symbolizer: Symbolizer) -> None:
        self._symbolizer, self._tables = symbolizer, UnwindTables(HERE, self._child)
        self._rules = symbolizer.new_cache(_Rules)
        self._thread_starts = symbolizer.new_cache(dict[int, tuple[int, ...]])
        """These have the C library's frames that whole stacks have ended with, by the first of them."""

    def unwind(self, samples: Sequence[Sampled]) -> list[UserStack]:
        """The sideband records must have been applied up to the time of the samples."""
        return _retried([partial(self._unwind, sample) for sample in samples], self._tables.fetch)

    def _unwind(self, sample: Sampled) -> UserStack:
        pid, time_ns, callchain, copy = sample
        if not (space := self._symbolizer.space_at(pid, callchain[0], time_ns)):
            return UserStack(tuple(callchain[:1]), Cut.UNREADABLE_CODE)
        rules = self._rules.of(space, time_ns)
        rules.find = partial(self._find_rule, space, time_ns)
        # A precise sample in user code has an empty copy if its interrupt came in the kernel.
        if copy and copy.memory:
            addresses, cut = stack = walk(HERE, rules.__getitem__, copy)
        else:
            addresses = followed(HERE, rules.__getitem__, callchain, is_caller=False) or (callchain[0],)
            is_whole = rules[addresses[-1] << 1 | (len(addresses) > 1)] is OUTERMOST
            cut = None if is_whole else Cut.NO_STACK if copy else Cut.DROPPED
            stack = UserStack(addresses, cut)
        starts = self._thread_starts.of(space, time_ns)
        if not cut:
            self._learn_start(space, time_ns, addresses, starts)
        elif cut in (Cut.DROPPED, Cut.STACK_SIZE, Cut.NO_STACK) and addresses[-1] in starts:
            # Frame pointers end in the C library, which keeps none.
            return UserStack((*addresses, *starts[addresses[-1]]), None)
        return stack

    def _learn_start(
        self, space: Space, time_ns: int, addresses: tuple[int, ...], starts: dict[int, tuple[int, ...]]
    ) -> None:
        """Learns what lies beyond `main` or a thread's function, where the code has only one caller."""
        for depth in range(max(1, len(addresses) - _FRAMES_BELOW_MAIN), len(addresses)):
            if addresses[depth] not in starts:
                mapping = self._symbolizer.mapping_at(space, addresses[depth] - 1, time_ns)
                is_last = depth == len(addresses) - 1
                if is_last or (mapping and mapping.binary and mapping.binary.module.is_c_library):
                    starts[addresses[depth]] = addresses[depth + 1 :]

    def _find_rule(self, space: Space, time_ns: int, key: int) -> _Found:
        address, is_caller = key >> 1, bool(key & 1)
        if not (mapping := self._symbolizer.mapping_at(space, address - is_caller, time_ns)):
            return None
        if not mapping.binary:
            return Cut.JVM_FRAME if space.runtime is JVM else Cut.JIT_FRAME
        binary, file_offset = self._symbolizer.loaded(space, mapping), address - mapping.base
        if binary.bits == 32:
            return Cut.BITS_32
        place = binary.address_of(file_offset - is_caller)
        if place is not None and (frame := binary.go_frame(place)):
            name = self._symbolizer.file_frame(space, mapping, address, is_caller).symbol
            return go_rule(HERE, frame, name or "", is_caller)
        rule = self._tables.rule(binary, file_offset, is_caller)
        if rule is Cut.NO_UNWIND_INFO and not is_caller:
            name = self._symbolizer.file_frame(space, mapping, address, is_caller).symbol
            return HERE.at_entry if name and name.endswith("@plt") else rule
        return rule

    def notes(self) -> list[str]:
        problems = self._tables.problems.items()
        return [f"the unwind table of {path} was not used: {problem}" for path, problem in problems]


def _retried(jobs: list[Callable[[], _Result]], fetch: Callable[[], None]) -> list[_Result]:
    """Runs each job until it lacks no rule. Each round takes every stack at least one frame further."""
    results: dict[int, _Result] = {}
    waiting = list(enumerate(jobs))
    while waiting:
        for index, job in waiting:
            try:
                results[index] = job()
            except NotFetchedError:
                continue
        fetch()
        waiting = [each for each in waiting if each[0] not in results]
    return [results[index] for index in range(len(jobs))]
