"""What the exporter says of its cost, and what it counts past `--max-overhead`."""

import json
import os
import re
import statistics
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from ebpmu.counting.collector import Collector
from ebpmu.counting.loop import DrainLoop
from ebpmu.counting.plan import CountingOptions, make_plan
from ebpmu.features.overhead.limiter import Limiter
from ebpmu.host.polling import wait_readable
from ebpmu.model.counts import CPU_NS
from ebpmu.model.target import Target
from ebpmu.results.public_waits import public_waits
from tests.exporter import running_exporter
from tests.kernel.test_tracepoints import WITH_TRACEFS
from tests.support import CPUS, ebpmu

TURNS, SECONDS = 150_000, 0.1


def collector_of(puppet, events, waits=False):
    target = Target(pids=frozenset([puppet.pid]))
    return Collector(make_plan(events, target, CountingOptions(waits=waits, io_waits=False)))


def intervals(collector, budget):
    """Runs the exporter's loop, with the test in the place of the budget's decisions."""
    budget.add, budget.is_out_of_reach = lambda *_: None, False
    limiter = Limiter(budget, collector, SimpleNamespace(take=lambda _: None), print)
    return (limiter.account(collector.read()) for _ in limiter.ticks(DrainLoop(SECONDS), SECONDS))


def links_at_the_switch():
    texts = []
    for name in os.listdir("/proc/self/fdinfo"):
        with suppress(FileNotFoundError):
            texts.append(Path("/proc/self/fdinfo", name).read_text())
    return sum("sched_switch" in text for text in texts)


def test_a_pause_detaches_and_counts_nothing_and_what_follows_is_exact(puppet, writes):
    before = links_at_the_switch()
    with collector_of(puppet, writes) as collector:
        programs = collector.programs
        puppet.do("write 100")
        programs.pause()
        assert links_at_the_switch() == before
        puppet.do("write 1000 fork name other write 1000 end")
        assert collector.read().totals["writes"] == 100
        puppet.do("write 1000")
        programs.resume()
        assert links_at_the_switch() == before + 1
        seen, reads = programs.switches_so_far()
        puppet.do(f"cpu {CPUS[0]} turns 50 1 2")
        programs.pause()
        puppet.do("write 1000")
        programs.resume()
        puppet.do("write 7")
        assert sorted(row.counts["writes"] for row in collector.read().rows()) == [57, 100]
        seen_now, reads_now = programs.switches_so_far()
        assert seen_now - seen >= reads_now - reads >= 99


def test_a_storm_is_estimated_and_marked_and_then_all_is_exact_again(puppet, writes):
    budget = SimpleNamespace(share=0.25, has_waits=False)
    with collector_of(puppet, f"context-switches,{writes}", waits=True) as collector:
        stream = intervals(collector, budget)
        next(stream)
        puppet.start(f"cpu {CPUS[0]} turns {TURNS} 0 0")
        storm = [next(stream)]
        while not wait_readable([puppet.process.stdout.fileno()], 0):
            storm.append(next(stream))
        puppet.wait()
        budget.share, budget.has_waits = 1, True
        next(stream)
        puppet.do("turns 50 1 2")
        calm = next(stream)

    for each in storm:
        share = 1 - each.lost.get("paused_counting_ms", 0) / 1000 / each.seconds
        assert each.total.coverage == {"context-switches": share, "writes": share}
        assert each.lost["paused_waits_ms"] > 0
        assert not any(public_waits(row.waits).complete for row in each.rows())
    assert any("paused_counting_ms" in each.lost for each in storm)
    # The spread of the intervals holds that of the windows. A window also slows the storm that it counts.
    estimates = [each.totals["context-switches"] for each in storm]
    noise = 5 * statistics.stdev([0, *estimates]) * len(estimates) ** 0.5
    assert sum(estimates) == pytest.approx(2 * TURNS, abs=noise + 0.2 * TURNS)
    # All CPUs' time, idle included, is a known answer without noise.
    for each in storm:
        charged_ns = sum(usage[CPU_NS] for totals in each.cpus.values() for usage in totals)
        assert charged_ns / 1e9 == pytest.approx(each.seconds * len(each.cpus), rel=0.01) or (
            "paused_counting_ms" not in each.lost
        )

    assert not calm.lost.keys() & {"paused_counting_ms", "paused_waits_ms"}
    assert sorted(row.counts["writes"] for row in calm.rows()) == [50, 100]
    assert all(row.coverage["writes"] == 1 and row.waits.run_queue_ns > 0 for row in calm.rows())


def test_metrics_and_history_past_the_budget_are_marked_and_never_fall(puppet, tmp_path):
    options = "-e", "context-switches", "-p", puppet.pid, "--record", tmp_path, "--max-overhead", "0.001%"
    with running_exporter(*options, may_tell=True) as exporter:
        puppet.start(f"cpu {CPUS[0]} turns 1000000000 0 0")
        scrapes = [exporter.wait_for(lambda scrape: scrape.value("event_coverage_ratio") < 0.5)]
        scrapes.append(exporter.after_a_drain())
        puppet.kill()
    assert "counts are estimates" in exporter.messages
    assert "waits are not measured" in exporter.messages
    earlier, later = (
        {(each.name, *each.labels.values()): each.value for each in scrape.samples if "_total" in each.name}
        for scrape in scrapes
    )
    assert all(later[series] >= value for series, value in earlier.items())
    last = scrapes[-1]
    assert last.value("lost_total", cause="paused_counting_ms") > 0
    assert last.value("overhead_limit_ratio") == pytest.approx(1e-5)
    parts = last.by("part", "overhead_seconds_total")
    assert parts.keys() == {"counting", "waits", "exporter"}
    assert 0 < parts["counting"] < last.value("cpu_capacity_seconds_total")
    assert last.by("kind", "switch_cost_seconds").keys() == {"with_read", "without_read", "waits"}

    frames = map(json.loads, ebpmu("top", "--replay", tmp_path, "--json").stdout.splitlines())
    marks = {("paused_counting_ms" in each["lost"], each["events"][0]["coverage"] < 1) for each in frames}
    assert marks == {(False, False), (True, True)}
    report = ebpmu("report", tmp_path).stdout
    assert "counts and CPU times are estimates" in report
    assert next(line for line in report.splitlines() if "[total]" in line).split()[0].startswith("~")
    assert re.search(r">[\d.,]+ ms +\[total\]", report), "the paused run-queue time is a lower bound"


def test_the_exporter_starts_at_idle_priority_and_where_it_cannot_time_a_switch():
    export = "export", "--listen", "127.0.0.1:0", "-e", "page-faults", "--", "true"
    without_nice = "setpriv", "--bounding-set=-sys_nice", "prlimit", "--nice=0"
    assert "left out" not in ebpmu(*export, prefix=("chrt", "--idle", "0", *without_nice)).stderr
    script = "import sys; from ebpmu.cli.main import main; sys.executable = '/nonexistent'; sys.exit(main())"
    ended = subprocess.run(
        [sys.executable, "-c", script, *export], capture_output=True, text=True, check=True
    )
    assert "the metrics of overhead are left out" in ended.stderr


def test_what_a_budget_cannot_limit_is_refused():
    assert (
        "cannot limit --profile"
        in ebpmu("export", "--max-overhead", 1, "--profile", "--listen", 0, status=2).stderr
    )
    calls = ",".join(f"syscalls:sys_enter_{name}" for name in ("read", "write", "close"))
    result = ebpmu("export", "--max-overhead", 1, "-e", calls, "--listen", 0, prefix=WITH_TRACEFS, status=2)
    assert "cannot limit 3 tracepoints" in result.stderr
