"""The exporter's choice of holders and its histogram, on given delays."""

import math
import random
from bisect import bisect_right
from collections import Counter

from prometheus_client.openmetrics.parser import text_string_to_metric_families

from ebpmu.exporters.prometheus.exposition import exposition
from ebpmu.exporters.prometheus.series import Shape
from ebpmu.features.waits.prometheus_holders import HALF_LIFE_SECONDS, MOST_HOLDERS, LargestHolders
from ebpmu.features.waits.prometheus_metrics import RowSnapshot, WaitsSnapshot
from ebpmu.model.waits import BUCKET_ENDS_NS

MS = 10**6


def each_second(holders, seconds, delays):
    """Yields the series after each drain."""
    for now in seconds:
        holders.add(delays(), now)
        if not now % HALF_LIFE_SECONDS:
            holders.halve()
        yield dict(holders.snapshot(math.inf, now))


def test_a_new_neighbour_displaces_those_of_a_whole_day():
    holders, old = LargestHolders(), {(str(number),): 50 * MS for number in range(MOST_HOLDERS)}
    *_, before = each_second(holders, range(86400), lambda: old)
    *_, after = each_second(holders, range(86400, 86460), lambda: old | {("new",): 200 * MS})

    assert before == dict.fromkeys(old, 86400 * 50 * MS)
    assert len(after) == MOST_HOLDERS
    assert ("new",) in after


def test_a_crowd_of_equals_makes_few_series_and_does_not_hide_a_larger_holder():
    generator, holders, true, before, ever = random.Random(14), LargestHolders(), Counter(), {}, set()

    def delays():
        drawn = {(str(number),): round(generator.expovariate(1 / MS)) for number in range(100)}
        drawn["large",] = 10 * MS
        true.update(drawn)
        return drawn

    for series in each_second(holders, range(1, 1800), delays):
        assert len(series) <= MOST_HOLDERS
        assert all(before.get(holder, 0) <= ns <= true[holder] for holder, ns in series.items())
        before, ever = series, ever | series.keys()
    assert before["large",] == true["large",]
    assert len(ever) <= 2 * MOST_HOLDERS


def test_a_millisecond_a_second_gets_a_series_and_a_tenth_of_that_does_not():
    *_, series = each_second(LargestHolders(), range(1, 600), lambda: {("a",): MS, ("b",): MS // 10})

    assert series.keys() == {("a",)}


def test_a_holder_expires_only_after_its_time_could_be_scraped():
    holders = LargestHolders()
    holders.add({("a",): 40 * MS}, now=10)
    assert holders.snapshot(zero_from=5, now=100) == [(("a",), 0)]
    holders.expire(now=105, seconds=10)
    assert holders.snapshot(zero_from=100, now=106) == [(("a",), 40 * MS)]
    holders.expire(now=111, seconds=10)
    assert holders.snapshot(zero_from=100, now=112) == []


def test_each_bound_of_the_histogram_counts_the_waits_below_it():
    generator, buckets = random.Random(15), [0] * (len(BUCKET_ENDS_NS) + 1)
    waits_ns = [round(10 ** generator.uniform(2, 11)) for _ in range(2000)]
    for ns in waits_ns:
        buckets[bisect_right(BUCKET_ENDS_NS, ns)] += 1
    snapshot = WaitsSnapshot(
        Shape("comm", ("comm",)), [RowSnapshot(("a",), {}, 0, buckets, sum(waits_ns), [])]
    )

    families = text_string_to_metric_families(exposition(snapshot.families(), True).decode() + "# EOF\n")
    (histogram,) = (family for family in families if family.type == "histogram")

    *bounded, count, sum_ = histogram.samples
    assert len(bounded) == 7
    assert all(each.value == sum(ns / 1e9 < float(each.labels["le"]) for ns in waits_ns) for each in bounded)
    assert (count.value, sum_.value) == (2000, sum(waits_ns) / 1e9)
