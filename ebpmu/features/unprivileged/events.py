"""Fits a run's events to what `perf_event_paranoid` allows, and names them for what they then count."""

import os
from dataclasses import replace
from functools import partial

from ebpmu.counting.plan import EventNames, Resolver
from ebpmu.errors import PrivilegeError
from ebpmu.events.event import Event
from ebpmu.host.privileges import explain_thread_refusal
from ebpmu.host.syscalls import filter_on
from ebpmu.perf.perf_event import ANY, DUMMY, THIS_THREAD, exclude_flags, open_event
from ebpmu.perf.probing import COUNTING, Purpose, resolve_events

_NEEDS_KERNEL_MODE = "it needs kernel mode, which takes root, or kernel.perf_event_paranoid below 2"
_CLOCK_HAS_NO_MODES = "a clock counts kernel mode too, so see the CPU column; its samples are not affected"


def _may_open(modifiers: str) -> bool:
    try:
        os.close(open_event(DUMMY, THIS_THREAD, ANY, disabled=1, **exclude_flags(modifiers)))
    except PermissionError:
        return False
    return True


def may_count_kernel_mode() -> bool:
    """Tells whether kernel mode may be counted. It raises PrivilegeError if not even user mode may."""
    if filtered := filter_on("perf_event_open"):
        raise PrivilegeError(filtered)
    if not _may_open("u"):
        raise PrivilegeError(explain_thread_refusal(is_user_mode_only=True))
    return _may_open("")


def in_user_mode(event: Event, is_sampled: bool = False) -> Event:
    """Returns the event with :u in its name too, as perf does, so that nobody takes it for the whole."""
    resolved = event.resolved
    if resolved.reason or ("u" in event.modifiers and "k" not in event.modifiers):
        return event
    if resolved.scheduler_field is not None and not is_sampled:
        return event  # the records of switches tell all of it
    is_clock = resolved.unit == "ns"
    is_of_kernel = resolved.kind == "tracepoint" or (resolved.scheduler_field is not None and not is_clock)
    if is_of_kernel or resolved.shared_by or "k" in event.modifiers:
        return replace(event, resolved=replace(resolved, reason=_NEEDS_KERNEL_MODE))
    if is_clock:
        resolved = replace(resolved, scheduler_field=None)
        event = replace(event, resolved=resolved, why_only_sampled=_CLOCK_HAS_NO_MODES)
    head, _, typed = event.name.replace("/", ":").rpartition(":")
    ends_in_modifiers = head and set(typed) <= set("GHpP")
    name = f"{event.name}{'' if ends_in_modifiers else ':'}u"
    return replace(event, name=name, modifiers=f"u{event.modifiers}")


def resolver(has_kernel_mode: bool, purpose: Purpose = COUNTING) -> Resolver:
    if has_kernel_mode:
        return partial(resolve_events, purpose=purpose)
    fitted = partial(in_user_mode, is_sampled=purpose.is_sampling)

    def resolve(names: EventNames) -> tuple[list[Event], str | None]:
        events, note = resolve_events(
            names, purpose._replace(why_not=lambda event: purpose.why_not(fitted(event)))
        )
        return list({event.name: event for event in map(fitted, events)}.values()), note

    return resolve
