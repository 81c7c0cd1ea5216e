"""Joins the Python frames that BPF has read to a sample's native frames."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

from ebpmu.bpf import abi
from ebpmu.bpf.objects import INDEX_BYTES, Map
from ebpmu.host import uapi
from ebpmu.host.processes import id_in_own_namespace
from ebpmu.model.cuts import Cut
from ebpmu.model.frames import Frame
from ebpmu.sampling.precise_stacks import Stack
from ebpmu.sampling.python.codes import RING_BYTES, Codes
from ebpmu.sampling.python.from_memory import Interpreter
from ebpmu.sampling.python.joining import PythonFrames, eval_positions, joined
from ebpmu.sampling.python.processes import MAX_PROCESSES, PythonProcesses
from ebpmu.sampling.source import TraceContext
from ebpmu.symbols.process.memory import read_memory

_MAX_NOTES = 5
_LAZY_RING_BYTES = 512 << 10
_BROKEN = (
    "{share:.1%} of the {stacks} in {path} are cut, since the interpreter's frames were corrupt or not in "
    "memory; if it happens again, look for an extension that overwrites memory, or for swapping"
)
_MISSED = (
    "{share:.1%} of the {stacks} in {path} have no Python functions, since they were sampled before ebpmu "
    "had found the interpreter or the thread; {remedy}"
)
_TRACE_LONGER = "trace for longer, or name the process with -p"
_AT_FIRST_SAMPLE = "it looks at a process's first sample, so use `ebpmu trace -g` for very short scripts"
_NOTED_SHARES = {_BROKEN: 0.001, _MISSED: 0.01}
_TOO_MANY = f"only {MAX_PROCESSES:,} processes at a time get Python functions; trace fewer"


class PythonStacks:
    def __init__(self, context: TraceContext) -> None:
        self._codes = Codes(context.resources, _LAZY_RING_BYTES if context.naming.is_lazy else RING_BYTES)
        self._processes = PythonProcesses(context)
        if context.naming.is_lazy:  # seconds pass between its drains
            context.on_stack_copy.append(lambda _: self._codes.take())
        shape = uapi.BPF_MAP_TYPE_PERCPU_ARRAY, INDEX_BYTES, abi.python_walk.SIZE, 1
        walks = {"python_walks": Map(context.resources, "python_walks", shape)}
        self.maps: Mapping[str, Map] = self._codes.maps | self._processes.maps | walks
        """These are the maps that python_frames.h declares."""
        self._stacks, self._failures = Counter[str](), Counter[tuple[str, str]]()
        self._problems: dict[str, str] = {}
        self._interpreters: dict[int, Interpreter] = {}
        self._remedy = _AT_FIRST_SAMPLE if context.naming.is_continuous else _TRACE_LONGER
        context.on_renewal.append(self._renew)

    def _renew(self) -> None:
        self._codes.renew()
        self._stacks, self._failures, self._problems = Counter(), Counter(), {}

    def before_joining(self) -> None:
        """Is called once in each drain, after its samples were taken and before any of them is joined."""
        self._codes.take()

    def joined(
        self, pid: int, native: Stack, cut: Cut | None, words: Sequence[int], samples: int
    ) -> tuple[Stack, Cut | None]:
        """Returns the stack with Python's functions. `words` are what read_python_frames wrote."""
        if not words:
            is_missed = self._note_lack(pid, native, samples)
            return native, cut or (Cut.PYTHON_FRAMES if is_missed else None)
        if not (build := self._processes.builds.get(words[0] >> abi.PYTHON_BUILD_SHIFT)):
            return native, cut or Cut.PYTHON_FRAMES  # its process ended just before a renewal
        evals = eval_positions(native, build)
        if words[0] & abi.PYTHON_GUESSED and not evals:
            return native, cut
        stack, cut = joined(native, cut, evals, self._python_frames(words))
        self._stacks[build.path] += samples
        # The interpreter's own loop may just have been linking a frame, which is no fault.
        self._failures[_BROKEN, build.path] += samples * (cut is Cut.PYTHON_FRAMES and evals[:1] != [0])
        return stack, cut

    def joined_from_memory(
        self, pid: int, tid: int, native: Stack, cut: Cut | None
    ) -> tuple[Stack, Cut | None]:
        """Does the same for a thread that is blocked. Pass the threads of a process one after another."""
        build, runtime = self._processes.build_of(pid), self._processes.runtime_of(pid)
        if build and build.layout and runtime:
            if pid not in self._interpreters:
                self._interpreters = {pid: Interpreter(runtime, build.layout, partial(read_memory, tid))}
            if frames := self._interpreters[pid].frames_of(id_in_own_namespace(tid)):
                self._stacks[build.path] += 1
                return joined(native, cut, eval_positions(native, build), frames)
        return self.joined(pid, native, cut, (), 1)

    def _python_frames(self, words: Sequence[int]) -> PythonFrames:
        flags, runs = words[0], []
        run: list[Frame] = []
        cut = Cut.DEPTH if flags & abi.PYTHON_TOO_DEEP else None
        for word in words[1:]:
            if (frames := self._codes.frames(word)) is None:
                flags |= abi.PYTHON_BROKEN
                break
            run += frames
            if word & abi.PYTHON_ENTRY:
                runs.append(run)
                run = []
        cut = Cut.PYTHON_FRAMES if flags & abi.PYTHON_BROKEN else cut
        return PythonFrames([*runs, run] if run else runs, cut, bool(flags & abi.PYTHON_SUBINTERPRETER))

    def _note_lack(self, pid: int, native: Stack, samples: int) -> bool:
        """Returns whether the stack would have had Python's functions, had we found them in time."""
        if not (build := self._processes.build_of(pid)):
            return False
        if build.problem:
            self._problems[build.path] = build.problem
        elif eval_positions(native, build):
            self._stacks[build.path] += samples
            self._failures[_MISSED, build.path] += samples
            return True
        return False

    def notes(self, noun: str = "stacks") -> list[str]:
        notes = [f"{path} gives no Python functions: {problem}" for path, problem in self._problems.items()]
        for (text, path), stacks in self._failures.items():
            if stacks > _NOTED_SHARES[text] * self._stacks[path]:
                notes.append(
                    text.format(
                        stacks=noun, remedy=self._remedy, path=path, share=stacks / self._stacks[path]
                    )
                )
        return notes[:_MAX_NOTES] + [_TOO_MANY] * self._processes.are_too_many
