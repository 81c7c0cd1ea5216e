"""Finds where switches, migrations and waits happened, since the instruction is always the scheduler's."""

import re
from itertools import dropwhile

from ebpmu.analysis.functions import Functions
from ebpmu.analysis.hotspots import Hotspot, ranked_from
from ebpmu.model.counts import is_of_scheduler
from ebpmu.model.frames import Frame
from ebpmu.model.waits import WAIT_EVENTS
from ebpmu.results.profile import Profile

_SCHEDULER = re.compile(
    r"_*(io_|preempt_)?schedule(_|\.|$)|_*(dynamic_|raw_irqentry_exit_)?cond_resched|__switch_to$"
)


def is_wait(profile: Profile, event: str) -> bool:
    """Tells whether the event's samples are waits, each with a length of its own."""
    return any(each.canonical in WAIT_EVENTS for each in profile.counts.events if each.name == event)


def has_switches(profile: Profile, event: str) -> bool:
    return is_wait(profile, event) or (
        profile.has_stacks
        and any(is_of_scheduler(each.canonical) for each in profile.counts.events if each.name == event)
    )


def _is_outside_scheduler(frame: Frame) -> bool:
    return not (frame.kind == "kernel" and _SCHEDULER.match(frame.symbol or ""))


def without_scheduler(stack: tuple[Frame, ...]) -> tuple[Frame, ...]:
    """Drops the scheduler's frames and all within them, such as those of a tracepoint."""
    inner = next((at for at, frame in enumerate(stack) if not _is_outside_scheduler(frame)), 0)
    return tuple(dropwhile(lambda frame: not _is_outside_scheduler(frame), stack[inner:])) or stack[-1:]


def ranked_scheduler_callers(profile: Profile, event: str, functions: Functions) -> list[Hotspot]:
    """Gives each sample to the function that called the scheduler, as /proc/PID/wchan does."""
    return ranked_from(profile, event, functions, _is_outside_scheduler, keeps_others=True)


def is_of_program(frame: Frame) -> bool:
    return frame.kind != "kernel" and not frame.module.is_c_library


def ranked_user_functions(
    profile: Profile, event: str, functions: Functions, keeps_others: bool = False
) -> list[Hotspot]:
    """Gives each sample to its innermost function outside the kernel and libc's system call wrappers."""
    return ranked_from(profile, event, functions, is_of_program, keeps_others)
