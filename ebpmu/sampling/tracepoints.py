"""Samples tracepoints. perf runs no overflow program on one, so ours goes on the raw tracepoint."""

import re
from itertools import islice
from pathlib import Path

from ebpmu.bpf.loaders import SOURCES
from ebpmu.events.event import SYS_EXIT, Hook
from ebpmu.model.counts import AT_A_TRACEPOINT, Sampling
from ebpmu.model.frames import Frame

PROGRAM = "on_tracepoint"
COUNTERPARTS: dict[Path, Path] = {
    SOURCES / f"{name}.bpf.c": SOURCES / f"tracepoint_{name}.bpf.c" for name in ("sampling", "stacks")
}
"""It has the source that does at a tracepoint what another does at an overflow."""

_TRACING = re.compile(r"bpf_prog_|_*bpf_trace_|bpf_get_stack|__traceiter_")
_MOST_TRACING_FRAMES = 6


def settings_for(hook: Hook) -> dict[str, int]:
    return {
        "is_system_call": hook.system_call is not None,
        "system_call": hook.system_call or 0,
        "is_call_exit": hook.tracepoint == SYS_EXIT,
        "counts_ns": hook.counts_ns,
    }


def from_the_hit(sampling: Sampling, stack: tuple[Frame, ...]) -> tuple[Frame, ...]:
    """Drops the frames by which a tracepoint has called our program. Other events' stacks stay."""
    if sampling.precision != AT_A_TRACEPOINT or not stack or stack[0].kind != "kernel":
        return stack
    # The program's own frame comes first, and may have no name.
    ours = [
        at
        for at, frame in enumerate(islice(stack, _MOST_TRACING_FRAMES))
        if frame.kind == "kernel" and _TRACING.match(frame.symbol or "")
    ]
    return stack[max(ours, default=0) + 1 :] or stack
