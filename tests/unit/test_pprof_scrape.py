"""The profile that /debug/pprof/profile serves, as Go's pprof reads it, and its query."""

import gzip
import random
import socket
from collections import Counter
from contextlib import closing
from types import SimpleNamespace

import pytest

from ebpmu.agent import pprof_endpoint
from ebpmu.agent.pprof_endpoint import parse_query, profile_answer
from ebpmu.agent.profile_requests import ProfileRequests
from ebpmu.errors import UsageError
from ebpmu.exporters import pprof_scrape
from ebpmu.exporters.pprof_scrape import OTHER, Labels, Scrape
from ebpmu.model.counts import EventInfo, Sampling
from ebpmu.model.frames import Frame, Module
from ebpmu.results.profile import Bin
from tests.go_pprof import read_pprof

CLOCK = EventInfo("cpu-clock", "cpu-clock", "cpu-clock", None, None, "ns")
MISSES = EventInfo("misses", "LLC_MISSES", "LLC_MISSES", None, None, None)
APP = Module("/app/server", "ab12")


def frame(name, offset, base=0x1000):
    return Frame(base + offset, APP, offset, name, 4)


def read(scrape, tmp_path):
    scrape.end(1_700_000_000.0, 14.0, 19)
    (tmp_path / "p.pb.gz").write_bytes(scrape.pprof_bytes())
    return read_pprof(tmp_path / "p.pb.gz")


@pytest.mark.needs("go")
def test_the_threads_and_drains_of_a_process_add_up_and_names_stay_text(tmp_path):
    scrape, labels = Scrape(CLOCK), Labels("shop", "web-0", "app", "a\x1bb", 7)
    frames = [frame("hot", 16), frame("main", 32)]
    bins = [Bin("cpu-clock", thread, (0, 1), None, 2, 200) for thread in (1, 2)]
    scrape.add(frames, [*bins, Bin("misses", 1, (1,), None, 5, 5)], {1: labels, 2: labels})
    later = [Bin("cpu-clock", 1, (1, 0), None, 1, 100), Bin("cpu-clock", 1, (1,), "depth", 1, 100)]
    scrape.add(frames[::-1], later, {1: labels})
    profile = read(scrape, tmp_path)
    expected = {"namespace": "shop", "pod": "web-0", "container": "app", "comm": "a\\x1bb", "pid": "7"}
    assert profile.samples == [(5, 500, ["hot", "main"], expected), (1, 100, ["hot", "[cut]"], expected)]
    assert profile.types == "samples/count cpu/nanoseconds[dflt]"
    assert (profile.period_type, profile.period, profile.duration) == ("cpu nanoseconds", 100, "14s")


@pytest.mark.needs("go")
def test_an_idle_node_gives_a_valid_profile(tmp_path):
    assert read(Scrape(CLOCK), tmp_path).period == 10**9 // 19
    profile = read(Scrape(MISSES), tmp_path)
    assert (profile.types, profile.samples) == ("samples/count misses/count[dflt]", [])


@pytest.mark.parametrize(("most_samples", "most_bytes"), [(60, 1 << 20), (1000, 6000)])
@pytest.mark.needs("go")
def test_past_the_limits_each_container_keeps_its_total(most_samples, most_bytes, monkeypatch, tmp_path):
    for name, value in (("MOST_SAMPLES", most_samples), ("_MOST_HELD", 2 * most_samples)):
        monkeypatch.setattr(pprof_scrape, name, value)
    monkeypatch.setattr(pprof_scrape, "MOST_BYTES", most_bytes)
    chance, scrape, totals = random.Random(1), Scrape(CLOCK), Counter()
    frames = [frame(f"function_{number}", 16 * number) for number in range(300)]
    labels = {thread: Labels("shop", "web", f"c{thread % 5}", "server", thread) for thread in range(1, 20)}
    for _ in range(10):
        bins = [Bin("cpu-clock", 1, (299, 298), None, 9, 900)] + [
            Bin("cpu-clock", chance.randrange(1, 20), tuple(chance.sample(range(298), 4)), None, 1, 100)
            for _ in range(50)
        ]
        scrape.add(frames, bins, labels)
        for each in bins:
            totals[labels[each.thread].container] += each.weight
    samples = read(scrape, tmp_path).samples
    assert 20 < len(samples) <= most_samples
    assert len(gzip.decompress(scrape.pprof_bytes())) <= most_bytes
    assert sum((Counter({each.labels["container"]: each.weight}) for each in samples), Counter()) == totals
    assert [each.samples for each in samples if each.stack == ["function_299", "function_298"]] == [90]
    assert sum(each.stack == [OTHER] for each in samples) == 5


def test_a_request_that_a_stalled_loop_never_begins_is_answered(monkeypatch):
    monkeypatch.setattr(pprof_endpoint, "_PATIENCE_SECONDS", -0.9)
    collector = SimpleNamespace(schema=SimpleNamespace(events=[CLOCK]))
    ours, theirs = socket.socketpair()
    with ours, theirs, closing(ProfileRequests(collector, [Sampling(CLOCK.name, None)], None)) as requests:
        assert profile_answer(requests, "seconds=1", False, ours).status == 503


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("", (30, CLOCK)),
        ("seconds=14", (14, CLOCK)),
        ("Seconds=+300+&event=MISSES", (300, MISSES)),
        ("event=llc-misses", (30, MISSES)),
    ],
)
def test_queries(query, expected):
    assert parse_query(query, [CLOCK, MISSES]) == expected


@pytest.mark.parametrize(
    "query",
    [
        *(f"seconds={text}" for text in ("", "0", "-1", "301", "1.5", "nan", "%D9%A1", "9" * 5000)),
        *("seconds=1&seconds=2", "event=", "event=cycles", "event=%ff", "pod=web", "=&&;"),
    ],
    ids=lambda query: query[:20],
)
def test_bad_queries(query):
    with pytest.raises(UsageError):
        parse_query(query, [CLOCK, MISSES])
