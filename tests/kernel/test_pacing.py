"""Which drains the exporter leaves out, and that a scrape misses nothing by it."""

import threading
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from ebpmu.agent import pacing
from ebpmu.agent.plan import export_plan
from ebpmu.counting.collector import Collector
from ebpmu.counting.loop import DrainLoop
from ebpmu.counting.plan import CountingOptions
from ebpmu.model.grouping import Grouping
from tests.support import PATIENCE_SECONDS


def plan_by(group, **options):
    return export_plan(["page-faults"], [Grouping.parse(group)], CountingOptions(**options))


@pytest.fixture
def paced(monkeypatch):
    """A pacer on real programs, which only the test tells of new cgroups, since other tests make some too."""
    monkeypatch.setattr(pacing, "_LONGEST_GAP_SECONDS", PATIENCE_SECONDS)
    monkeypatch.setattr(pacing, "_PATIENCE_SECONDS", PATIENCE_SECONDS)
    with ExitStack() as resources:
        collector = resources.enter_context(Collector(plan_by("container")))
        state = SimpleNamespace(skipped=threading.Semaphore(0), forks=0, is_new=False)
        collector.programs.origins.has_news = lambda: state.skipped.release() or state.is_new
        collector.programs.forks_so_far = lambda: state.forks
        state.pacer = pacing.Pacer(collector, resources)
        state.loop = DrainLoop(0.01, watchers=[state.pacer])
        state.ticks = state.pacer.ticks(state.loop, 0.01)
        yield state


def after_skipped_ticks(paced, action):
    def wait_and_act():
        for _ in range(3):
            assert paced.skipped.acquire(timeout=PATIENCE_SECONDS)
        action()

    thread = threading.Thread(target=wait_and_act)
    thread.start()
    return thread


def test_a_scrape_waits_for_the_drain_that_it_brings_about(paced):
    order = []
    scrape = after_skipped_ticks(paced, lambda: (paced.pacer.freshen(), order.append("scraped")))
    next(paced.ticks)
    order.append("drained")
    paced.is_new = True
    next(paced.ticks)
    scrape.join()
    assert order == ["drained", "scraped"]
    paced.pacer.freshen()  # no tick has been skipped since
    assert not paced.pacer._is_wanted


@pytest.mark.parametrize("change", [{"forks": 20_000}, {"is_new": True}], ids=["forks", "cgroup"])
def test_no_drain_is_left_out_when_it_is_needed(paced, change):
    thread = after_skipped_ticks(paced, lambda: vars(paced).update(change))
    next(paced.ticks)
    assert vars(paced).items() >= change.items()
    thread.join()


def test_the_programs_tell_of_forks_and_new_cgroups(puppet, new_cgroup):
    if not pacing.can_skip_drains(plan := plan_by("container")):
        pytest.skip("perf reports no cgroups of v2 here")
    with Collector(plan) as collector:
        programs = collector.programs
        forks = programs.forks_so_far()
        puppet.do("times 50 fork end end")
        assert programs.forks_so_far() >= forks + 50
        collector.read()
        cgroup = new_cgroup("brief")
        puppet.do(f"fork cgroup {cgroup.folder} pages 100 end")
        cgroup.remove()
        assert programs.origins.has_news()
        assert cgroup.path in {each.cgroup for each in collector.read().threads}


def test_tasks_cores_and_waits_need_every_drain():
    plans = plan_by("process"), plan_by("container,core"), plan_by("container", waits=True)
    assert not any(map(pacing.can_skip_drains, plans))
