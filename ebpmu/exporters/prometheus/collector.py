"""Turns a snapshot of the store into Prometheus metrics."""

from collections.abc import Iterable, Iterator

from prometheus_client import ProcessCollector
from prometheus_client.exposition import choose_encoder

from ebpmu.exporters.prometheus.exposition import Family, Samples, exposition, family_of
from ebpmu.exporters.prometheus.store import GroupSnapshot, Snapshot
from ebpmu.exporters.text.formatting import printable
from ebpmu.model.losses import Loss

# The exporter always has BPF.
_ONLY_WITHOUT_BPF = (Loss.UNREAD_THREADS, Loss.SWITCH_RECORDS, Loss.TASK_RECORDS, Loss.SETUID_PROGRAMS)
_EVENT_FACTS = ("counted_as", "reason", "note", "unit")
# These describe the events and the exporter itself. Each has its type and its help.
_OWN_METRICS = {
    "event_available": ("gauge", "Whether this machine can count the event."),
    "event_coverage_ratio": (
        "gauge",
        "The share of the time between the last two drains that it was counted.",
    ),
    "event_info": ("gauge", "What the event resolved to, or why it cannot be counted."),
    "lost": ("counter", "How often something went uncounted or unattributed."),
    "missed_switch_seconds": (
        "counter",
        "The most CPU time that hidden switches can have put in a wrong row.",
    ),
    "warnings": ("gauge", "Events whose counts in the latest drain were implausible or missing."),
    "series": ("gauge", "The series in the metrics of a group."),
    "series_limit": ("gauge", "The series of a group beyond which new rows go to its remainder."),
    "drains": ("counter", "How often the counts were read from the kernel, which is called a drain."),
    "drain_seconds": ("counter", "CPU time spent on reading the counts from the kernel."),
    "history_saved_intervals": ("counter", "Intervals that --record has saved."),
    "history_waiting_intervals": ("gauge", "Intervals that wait in memory, since the disk is slow or full."),
    "history_dropped_intervals": (
        "counter",
        "Intervals that could not be saved, and are a gap in the history.",
    ),
    "history_bytes": ("gauge", "The size of the history's captures."),
}


def _own(name: str, labels: Iterable[str], samples: Samples) -> Family:
    return family_of(name, *_OWN_METRICS[name], labels, samples)


def render(snapshot: Snapshot, accept: str = "") -> tuple[bytes, str]:
    """Returns a scrape and its content type, for a client that has sent this Accept header."""
    encode, content_type = choose_encoder(accept)
    ours = exposition(_families(snapshot), "openmetrics" in content_type)
    return ours + encode(ProcessCollector(registry=None)), content_type


def _families(snapshot: Snapshot) -> Iterator[Family]:
    for group in snapshot.groups:
        yield from _counts(snapshot, group)
        if group.waits:
            yield from group.waits.families()
    for series in snapshot.sockets:
        if series.column.event.available:
            yield family_of(series.metric, "counter", series.help, ["socket"], series.totals)
    yield from _events(snapshot)
    yield from _health(snapshot)
    yield from snapshot.overhead


def _counts(snapshot: Snapshot, group: GroupSnapshot) -> Iterator[Family]:
    name, task_labels, scope_labels = group.shape
    names = task_labels + scope_labels
    whose = f"by {name}" if names else "of the idle CPUs"
    events = [label for label, event in snapshot.events.items() if event.available]
    counts = (
        ((*labels, event), count)
        for labels, values in group.rows
        for event, count in zip(events, values[1:], strict=True)
        if count is not None
    )
    help_ = f"Events {whose}. An estimate while ebpmu_event_coverage_ratio is below 1."
    yield family_of(f"{name}_events", "counter", help_, (*names, "event"), counts)
    seconds = ((labels, (values[0] or 0) / 1e9) for labels, values in group.rows)
    yield family_of(f"{name}_cpu_seconds", "counter", f"CPU time {whose}.", names, seconds)


def _events(snapshot: Snapshot) -> Iterator[Family]:
    events, by_name = dict(snapshot.events), snapshot.latest.total.coverage
    coverage = {label: by_name[event.name] or 0 for label, event in events.items()}
    for series in snapshot.sockets:
        label = series.column.event.canonical
        events[label], coverage[label] = series.column.event, series.coverage
    available = (([label], event.available) for label, event in events.items())
    yield _own("event_available", ["event"], available)
    ratios = (([label], coverage[label]) for label, event in events.items() if event.available)
    yield _own("event_coverage_ratio", ["event"], ratios)
    facts = (
        ([label, *(printable(getattr(event, fact) or "") for fact in _EVENT_FACTS)], 1)
        for label, event in events.items()
    )
    yield _own("event_info", ["event", *_EVENT_FACTS], facts)


def _health(snapshot: Snapshot) -> Iterator[Family]:
    lost = {str(cause): 0 for cause in Loss if cause not in _ONLY_WITHOUT_BPF} | snapshot.lost
    yield _own("lost", ["cause"], (([cause], times) for cause, times in lost.items()))
    yield _own("missed_switch_seconds", (), [((), snapshot.missed_switch_ns / 1e9)])
    yield _own("warnings", (), [((), len(snapshot.latest.warnings))])
    limited = [([group.shape.name], group) for group in snapshot.groups if group.series_limit]
    yield _own("series", ["group"], ((name, _series_in(group)) for name, group in limited))
    yield _own("series_limit", ["group"], ((name, group.series_limit or 0) for name, group in limited))
    yield _own("drains", (), [((), snapshot.drains)])
    yield _own("drain_seconds", (), [((), snapshot.drain_seconds)])
    for name, value in snapshot.history.items():
        yield _own(f"history_{name}", (), [((), value)])


def _series_in(group: GroupSnapshot) -> int:
    of_waits = group.waits.series_count() if group.waits else 0
    return sum(len(values) - values.count(None) for _, values in group.rows) + of_waits
