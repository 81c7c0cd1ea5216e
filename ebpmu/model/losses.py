"""Lists the reasons why something can go uncounted or unattributed, and what users are told of each."""

import re
from collections.abc import Mapping
from enum import StrEnum
from typing import Self

_ONE_OR_MANY = r"<(.*?)\|(.*?)>"


class Loss(StrEnum):
    """Names a cause. Its value is the key in `Interval.lost`, JSON, labels and captures, so it must stay.

    Its sentence takes the number at `{:,}`, and has `<singular|plural>` where the number decides.
    """

    sentence: str

    def __new__(cls, key: str, sentence: str) -> Self:
        member = str.__new__(cls, key)
        member._value_, member.sentence = key, sentence
        return member

    MAP_FULL = (
        "map_full",
        "{:,} <slice or hit|slices or hits> went to [overflow]: too many threads ran; raise --max-threads",
    )
    UNTRACKED_THREADS = (
        "untracked_threads",
        "{:,} new <thread|threads> could not be followed; raise --max-threads",
    )
    MISSED_SWITCHES = (
        "missed_switches",
        "the kernel hid {:,} <switch|switches>; "
        "the next task's row, or [overflow], has the hidden one's counts",
    )
    JOINED_MID_SLICE = (
        "joined_mid_slice",
        "{:,} <task|tasks> changed cgroup or name unseen; that slice is not counted",
    )
    SKIPPED_HOOKS = (
        "skipped_hooks",
        "the kernel skipped {:,} <run|runs> of our programs; rows may be misnamed, or lack hits",
    )
    NESTED_IDS = "nested_ids", "the ids of {:,} <task|tasks> in nested PID namespaces were dropped"
    CPU_HOTPLUG = "cpu_hotplug", "{:,} <time|times> a CPU came online and ran uncounted until the next drain"
    REPLACED_CGROUPS = (
        "replaced_cgroups",
        "{:,} of the target's cgroups <was|were> made anew, as by a restart, and <is|are> not counted since; "
        "name a parent cgroup or the pod",
    )
    WAITS_MAP_FULL = (
        "waits_map_full",
        "{:,} <wait is|waits are> left out: too many threads ran; raise --max-threads",
    )
    DELAYS_MAP_FULL = (
        "delays_map_full",
        "{:,} <part of a wait blames|parts of waits blame> nobody, since too many tasks shared a CPU",
    )
    MISSED_WAKEUPS = (
        "missed_wakeups",
        "{:,} <time|times> a task ran with no wake-up that we saw; its wait for a CPU counts as blocked",
    )
    PAUSED_COUNTING = (
        "paused_counting_ms",
        "counting was paused for {:,} ms to keep to --max-overhead, so counts and CPU times are estimates",
    )
    PAUSED_WAITS = "paused_waits_ms", "waits were not measured for {:,} ms, to keep to --max-overhead"
    DROPPED_SAMPLES = (
        "dropped_samples",
        "{:,} <sample was|samples were> dropped because we fell behind; lower -F or raise -c",
    )
    THROTTLED = (
        "throttled",
        "the kernel paused sampling {:,} <time|times>, so weights are too low; lower -F or raise -c",
    )
    UNOWNED_SAMPLES = (
        "unowned_samples",
        "{:,} <sample is|samples are> left out because <its|their> thread was not counted",
    )
    BYPASSED_SAMPLES = (
        "bypassed_samples",
        "the CPU delivered {:,} <sample|samples> in batches that BPF cannot see; <it is|they are> left out",
    )
    BRANCH_RECORDS = (
        "branch_records",
        "{:,} branch <record was|records were> dropped because we fell behind; raise --branch-period",
    )
    BRANCH_BATCHES = (
        "branch_batches",
        "{:,} <batch|batches> of branches <was|were> dropped because we fell behind; counts are too low",
    )
    SKIPPED_SAMPLES = (
        "skipped_samples",
        "the kernel skipped {:,} <sample|samples>, of any task, so weights may be too low",
    )
    COLD_SAMPLES = (
        "cold_samples",
        "{:,} <sample|samples> of the coldest addresses <was|were> dropped to bound memory",
    )
    MAPPING_RECORDS = (
        "mapping_records",
        "{:,} <record|records> of new code <was|were> dropped; some addresses may lack their names",
    )
    UNREAD_THREADS = (
        "unread_threads",
        "the counts of {:,} <thread|threads> are in [overflow]: without BPF the kernel gives a thread's own "
        "only at its exit, and only from Linux 6.19 on; the totals include them",
    )
    SWITCH_RECORDS = (
        "switch_records",
        "{:,} <record|records> of switches <was|were> dropped because we fell behind; "
        "that CPU time is in [overflow], and switches and migrations may be too low",
    )
    TASK_RECORDS = (
        "task_records",
        "{:,} <record|records> of forks, execs and exits <was|were> dropped; some names may be wrong",
    )
    SETUID_PROGRAMS = (
        "setuid_programs",
        "{:,} <process|processes> began a setuid or unreadable program, which is not counted without BPF, "
        "nor are its descendants",
    )


_SENTENCES = {cause.value: cause.sentence for cause in Loss}


def lacks_waits(lost: Mapping[str, int]) -> bool:
    return Loss.WAITS_MAP_FULL in lost or Loss.PAUSED_WAITS in lost


def plain_losses(lost: Mapping[str, int]) -> dict[str, int]:
    """Returns the losses that happened, under keys of plain `str`, as users get them."""
    return {str(cause): times for cause, times in lost.items() if times > 0}


def loss_lines(lost: Mapping[str, int]) -> list[str]:
    """Returns a sentence for each cause, also for one that a later release has written to a capture."""
    return [
        re.sub(_ONE_OR_MANY, r"\1" if times == 1 else r"\2", _SENTENCES[cause]).format(times)
        if cause in _SENTENCES
        else f"{times:,} lost to {cause!r}, a cause that this release does not know; upgrade ebpmu"
        for cause, times in lost.items()
    ]
