"""Puts Python frames in their place among native ones.

Each call of _PyEval_EvalFrameDefault runs one stretch of the interpreter's list of frames, here called a run.
Where it is not certain which call runs which, the native frames between them are left out.
"""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from ebpmu.model.cuts import Cut
from ebpmu.model.frames import JIT_MODULE, Frame, is_kernel_address
from ebpmu.sampling.precise_stacks import Stack
from ebpmu.sampling.python.builds import EVAL, Build

_TRAMPOLINE = "py::"
_HANDLER = "_TAIL_CALL_"


class PythonFrames(NamedTuple):
    runs: Sequence[Sequence[Frame]]
    """They and their frames come innermost first. A run is empty while its last function returns."""
    cut: Cut | None = None
    is_subinterpreter: bool = False


def eval_positions(native: Stack, build: Build) -> list[int]:
    """Returns the positions of the calls of _PyEval_EvalFrameDefault."""
    positions: list[int] = []
    for position, frame in enumerate(native):
        name = frame.symbol
        if frame.module.path == build.path:
            # A call may be a function's last instruction.
            address = frame.offset - _is_caller(native, position)
            if name.startswith(EVAL) if name else any(address in part for part in build.eval_parts):
                positions.append(position)
        # A trampoline of -X perf calls nothing else, so it marks a call that frame pointers have skipped.
        elif name and name.startswith(_TRAMPOLINE) and _is_caller(native, position):
            positions += [] if position - 1 in positions[-1:] else [position]
    return positions


def joined(
    native: Stack, cut: Cut | None, evals: list[int], python: PythonFrames
) -> tuple[Stack, Cut | None]:
    """Returns the stack with the Python frames, and why it lacks callers."""
    runs, surplus = python.runs, len(evals) - len(python.runs)
    sampled = next(
        (position for position in range(len(native)) if not _is_kernel(native[position])), len(native)
    )
    # A call that was itself interrupted may not have linked its run yet, or may have unlinked it.
    may_lack_run = bool(evals) and all(map(_is_handler, native[sampled : evals[0]]))
    if not cut and not python.cut:
        if surplus == 0:
            return _replaced(native, evals, runs), None
        if surplus < 0:  # frame pointers have skipped a call, and nothing tells which
            return _together(native[: sampled + 1], evals, runs), Cut.FRAME_POINTER
        if python.is_subinterpreter or any("greenlet" in frame.module.name for frame in native[evals[0] :]):
            # The outer calls run another list of frames.
            if may_lack_run:
                return _together(native[: evals[0] + 1], evals, runs) + native[evals[-1] + 1 :], None
            return _replaced(native, evals, runs), None
        if surplus == 1 and evals[0] <= sampled + 1:
            return _replaced(native, evals[1:], runs), None
        return native[: evals[0] + 1], Cut.PYTHON_FRAMES
    reason = python.cut or cut
    if not evals:
        return _together(native if cut else native[: sampled + 1], evals, runs), reason
    if cut is Cut.FRAME_POINTER and evals[0] != len(native) - 1:
        return _together(native[: sampled + 1], evals, runs), reason
    if may_lack_run or not runs:
        return _together(native[: evals[0] + 1], evals, runs), reason
    if python.cut and surplus >= 0:
        native = native[: evals[len(runs) - 1] + 1]
    return _replaced(native, evals, runs) + tuple(chain(*runs[len(evals) :])), reason


def _replaced(native: Stack, evals: Sequence[int], runs: Sequence[Sequence[Frame]]) -> Stack:
    """Replaces each call by its run, from the innermost on. The sampled instruction keeps its frame."""
    stack: list[Frame] = []
    done = 0
    for position, run in zip(evals, runs, strict=False):
        if not run:
            continue
        stack += native[done:position]
        if len(stack) > 1 and _is_handler(stack[-1]):
            stack.pop()
        stack += run if position else (native[0], *run)
        done = position + 1
        if done < len(native) and done not in evals and _is_trampoline(native[done]):
            done += 1
    return (*stack, *native[done:])


def _together(inner: Stack, evals: Sequence[int], runs: Sequence[Sequence[Frame]]) -> Stack:
    """Returns the inner native frames, and then all the Python frames."""
    frames = list(chain(*runs))
    return _replaced(inner, evals[:1], [frames]) if len(inner) - 1 in evals[:1] else (*inner, *frames)


def _is_kernel(frame: Frame) -> bool:
    return is_kernel_address(frame.address)


def _is_caller(native: Stack, position: int) -> bool:
    return position > 0 and not _is_kernel(native[position - 1])


def _is_handler(frame: Frame) -> bool:
    """Tells whether it is a part of the interpreter's loop in a build that makes tail calls."""
    return bool(frame.symbol and frame.symbol.startswith(_HANDLER))


def _is_trampoline(frame: Frame) -> bool:
    return frame.symbol.startswith(_TRAMPOLINE) if frame.symbol else frame.module.path == JIT_MODULE
