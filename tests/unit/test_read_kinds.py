"""Which counters are read with their times, and where the times of the others come from."""

from dataclasses import replace

import pytest

from ebpmu.bpf.abi import READ_AFTER_FAULT, READ_COUNT, READ_WITH_TIMES
from ebpmu.counting.fault_notice import noticed_faults
from ebpmu.counting.read_kinds import read_kinds, times_filler
from ebpmu.events.event import Encoding, Event, PerfType, ResolvedEvent


def software(config, modifiers=""):
    resolved = ResolvedEvent("", "software", "", (Encoding("software", PerfType.SOFTWARE, config),))
    return Event(f"{config}:{modifiers}", resolved, modifiers=modifiers)


def hardware(group, cpus=None):
    encoding = Encoding("cpu", PerfType.HARDWARE, 0, cpus=cpus)
    return Event("", ResolvedEvent("", "hardware", "", (encoding,)), group=group)


@pytest.mark.parametrize(
    ("events", "kinds"),
    [
        ([hardware(-1), hardware(-1), hardware(-3), hardware(-3)], [READ_WITH_TIMES, READ_COUNT] * 2),
        ([hardware(None), hardware(None)], [READ_WITH_TIMES] * 2),
        ([hardware(-1), hardware(-1, frozenset({0}))], [READ_WITH_TIMES] * 2),
        ([hardware(-1), software(2), software(5)], [READ_WITH_TIMES, READ_WITH_TIMES, READ_COUNT]),
        ([software(2), replace(software(5), group=0)], [READ_WITH_TIMES] * 2),
        (
            [software(2), hardware(-1), software(5), software(6)],
            [READ_AFTER_FAULT, READ_WITH_TIMES] + [READ_AFTER_FAULT] * 2,
        ),
    ],
)
def test_only_counters_that_run_together_share_their_times(events, kinds):
    assert read_kinds(events, noticed_faults(events)) == kinds


def test_times_come_from_the_counter_before_or_from_the_cpu_time():
    fill = times_filler([READ_WITH_TIMES, READ_COUNT, READ_COUNT, READ_AFTER_FAULT, READ_COUNT])
    read = (100, 7, 1, *(11, 90, 45), *(12, 0, 0), *(13, 0, 0), *(14, 0, 0), *(15, 0, 0))
    assert fill(read) == (
        100,
        7,
        1,
        *(11, 90, 45),
        *(12, 90, 45),
        *(13, 90, 45),
        *(14, 100, 100),
        *(15, 100, 100),
    )
