"""Counting, CPU samples, branches, data accesses and the exporter's metrics, all from one drain."""

import gc
import math
import os
from collections import Counter

import pytest

import ebpmu
from ebpmu.exporters.prometheus.collector import render
from ebpmu.exporters.prometheus.store import Limits, MetricStore
from ebpmu.features.branches.source import all_branches
from ebpmu.features.sharing.source import data_accesses
from ebpmu.host.targets import find_target
from ebpmu.model.grouping import Grouping
from ebpmu.results.profile_sum import ProfileSum
from ebpmu.sampling.config import Request
from tests.exporter import Scrape
from tests.kernel.branch_stand_ins import stand_in
from tests.support import hidden_faults, lasting_descriptors, real_losses
from tests.tracers import new_tracer

FAULTS, WRITES, PAGES = "page-faults:u", 700, 3000


def test_every_source_and_the_exporter_agree_from_one_drain(backend, puppet, writes, monkeypatch):
    sharing = data_accesses(FAULTS, None, Request(period=1), find_target(pid=puppet.pid))
    branches = all_branches(stand_in(writes))
    puppet.do("pages 1 write 1")  # its code is then in memory
    with new_tracer([FAULTS], sharing, branches, period=1, pid=puppet.pid, backend=backend) as tracer:
        programs, first = tracer.collector.programs, tracer.start()
        names, total = (programs.cgroups, programs.containers), ProfileSum(first)
        store = MetricStore(first.counts, None, [Grouping("process")], *names, Limits(1, 300, 100))
        drains, drain = [], programs.drain
        monkeypatch.setattr(programs, "drain", lambda *given: drains.append(1) or drain(*given))
        for step in (f"pages {PAGES}", f"write {WRITES}", None):
            puppet.do(step) if step else tracer.stop()
            part = tracer.take_part()
            total.add(part)
            store.add(part.counts)
        profile = tracer.finished(total.whole())

    assert len(drains) == 3
    assert real_losses(profile.counts.lost) == {}
    faults = profile.counts.totals[FAULTS]
    by_function = Counter()
    for bin_ in profile.bins:
        by_function[profile.frames[bin_.stack[0]].symbol] += bin_.weight
    sampled = by_function.total()
    assert PAGES <= by_function.most_common(1)[0][1] <= sampled < PAGES + 10
    assert 0 <= faults - sampled <= hidden_faults(profile.counts.lost)
    assert sum(count.samples for count in profile.sections["sharing"].counts.values()) == sampled
    assert profile.sections["branches"].records == WRITES
    scrape = Scrape(render(store.snapshot(math.inf))[0].decode())
    assert scrape.by("pid", "process_events_total", event=FAULTS) == {str(puppet.pid): faults}


@pytest.mark.parametrize("kind", ["samples", "sharing"])
def test_a_stream_that_is_abandoned_detaches_without_the_garbage_collector(kind, puppet):
    options = {"interval": 0.01} if kind == "sharing" else {}
    before = lasting_descriptors()
    gc.disable()
    try:
        stream = getattr(ebpmu, kind)("page-faults", period=1, pid=puppet.pid, **options)
        puppet.do("pages 10")
        for _ in stream:
            assert len(os.listdir("/proc/self/fd")) > len(before)
            break
        del stream
        assert os.listdir("/proc/self/fd") == before
    finally:
        gc.enable()
