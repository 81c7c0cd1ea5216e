"""`measure`'s trial of groups on two core types, each of which is one CPU here."""

import os

import pytest

from ebpmu.events.event import Encoding, Event, PerfType, ResolvedEvent
from ebpmu.perf import perf_event
from ebpmu.perf.groups import Outcome, try_on_thread
from tests.support import CPUS

BIG, SMALL = CPUS[0], CPUS[-1]
PAGE_FAULTS, NO_SUCH_EVENT = 2, 999


@pytest.fixture(autouse=True)
def counts_on(monkeypatch):
    """Bound to a CPU, a thread's counter stands still elsewhere, as a hybrid PMU's does."""
    cpus, open_counter, affinity = (
        {"big": BIG, "small": SMALL},
        perf_event.open_counter,
        os.sched_getaffinity(0),
    )
    monkeypatch.setattr(
        perf_event,
        "open_counter",
        lambda event, encoding, task, _, leader, fields: open_counter(
            event, encoding, task, cpus[encoding.pmu], leader, fields=fields
        ),
    )
    yield cpus
    os.sched_setaffinity(0, affinity)


def _group(**configs):
    encodings = tuple(
        Encoding(pmu, PerfType.SOFTWARE, config, cpus=frozenset({BIG if pmu == "big" else SMALL}))
        for pmu, config in configs.items()
    )
    return [Event(name, ResolvedEvent(name, "hardware", "", encodings), group=0) for name in "ab"]


@pytest.mark.parametrize("affinity", [{SMALL}, {BIG, SMALL}], ids=["confined", "free"])
def test_a_group_for_the_other_core_type_is_not_called_starved(affinity):
    os.sched_setaffinity(0, {SMALL})
    os.sched_setaffinity(0, affinity)
    assert try_on_thread(_group(big=PAGE_FAULTS)) == Outcome.RUNS
    assert os.sched_getaffinity(0) == affinity


def test_a_group_has_to_open_and_run_on_every_kind(counts_on):
    both = _group(big=PAGE_FAULTS, small=PAGE_FAULTS)
    assert try_on_thread(both) == Outcome.RUNS
    assert try_on_thread(_group(big=PAGE_FAULTS, small=NO_SUCH_EVENT)) == Outcome.REFUSED
    counts_on["small"] = BIG
    assert try_on_thread(both) == Outcome.STARVES
