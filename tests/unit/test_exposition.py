"""Our writer of Prometheus's formats, beside prometheus_client's."""

import random
from types import SimpleNamespace

import pytest
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.openmetrics.exposition import generate_latest as generate_openmetrics

from ebpmu.exporters.prometheus.exposition import exposition, family_of

PIECES = ['"', "\\", "\n", "{", "}", "{0}", ",", "=", " ", "#", "é", "n", "%s"]


@pytest.mark.parametrize(("encode", "end"), [(generate_latest, b""), (generate_openmetrics, b"# EOF\n")])
@pytest.mark.parametrize(("kind", "theirs"), [("counter", CounterMetricFamily), ("gauge", GaugeMetricFamily)])
@pytest.mark.parametrize("labels", [(), ("pod",), ("pod", "container", "event")])
def test_any_label_is_written_as_the_library_does(encode, end, kind, theirs, labels):
    generator = random.Random(16)
    samples = [
        (["".join(generator.choices(PIECES, k=generator.randrange(5))) for _ in labels], value)
        for value in (0, True, 1e-9, *(generator.uniform(0, 1e6) for _ in range(100)))
    ]
    family = theirs("ebpmu_some", "Its help.", labels=labels)
    for own, value in samples:
        family.add_metric(own, value)

    ours = exposition([family_of("some", kind, "Its help.", labels, samples)], is_openmetrics=bool(end))

    assert ours + end == encode(SimpleNamespace(collect=lambda: [family]))
