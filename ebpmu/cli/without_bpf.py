"""Measures a COMMAND where BPF is refused. It is imported only then."""

import argparse
from functools import partial
from typing import TYPE_CHECKING

from ebpmu.cli.options import command_of
from ebpmu.cli.target import counting_options, target_of
from ebpmu.counting.plan import Plan, make_plan
from ebpmu.features.unprivileged.collector import InheritedCollector, require_countable
from ebpmu.features.unprivileged.events import may_count_kernel_mode, resolver
from ebpmu.model.grouping import Grouping
from ebpmu.perf.probing import COUNTING, Purpose

if TYPE_CHECKING:
    from ebpmu.cli.record import TracerOpener
    from ebpmu.sampling.config import Request


def _plan(options: argparse.Namespace, by: str, purpose: Purpose, gains: str) -> tuple[Plan, str]:
    """Returns the plan, and the line that says what is missing."""
    has_kernel_mode = may_count_kernel_mode()
    require_countable(command_of(options)[0])
    counting = counting_options(options, by)._replace(regroup=purpose.is_sampling)
    plan = make_plan(options.events, target_of(options), counting, resolver(has_kernel_mode, purpose))
    if has_kernel_mode:
        return plan, f"BPF is refused (`ebpmu doctor` says why), so {gains} are not available"
    return plan, f"only user mode is counted (:u); root would add kernel mode, {gains}"


def open_inherited_collector(options: argparse.Namespace, by: Grouping) -> InheritedCollector:
    plan, note = _plan(options, str(by), COUNTING, "command lines, --waits and other targets")
    return InheritedCollector(plan._replace(notes=(note, *plan.notes)))


def tracer_opener(options: argparse.Namespace, request: "Request") -> "TracerOpener":
    from ebpmu.features.unprivileged.tracer import InheritedTracer
    from ebpmu.sampling.sampled_events import SAMPLING

    plan, note = _plan(
        options, options.by or "thread", SAMPLING, "Python frames, --off-cpu and other targets"
    )
    return partial(InheritedTracer, plan, request, note)
