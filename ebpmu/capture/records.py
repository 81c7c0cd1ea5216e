"""Converts between the parts of a profile and the rows of a capture's tables."""

import json
import re
import shlex
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from ebpmu.capture.function_code import code_from, code_records
from ebpmu.capture.old_cuts import with_inferred_reasons
from ebpmu.capture.packing import compact_json, pack, unpack
from ebpmu.capture.process_facts import fact_records, facts_from
from ebpmu.capture.schema import TABLES, Record, signed, unsigned
from ebpmu.capture.steps import pack_series, unpack_series
from ebpmu.model.counts import (
    Container,
    CpuTotals,
    EventColumn,
    EventInfo,
    Process,
    Sampling,
    ThreadUsage,
    with_modifiers_on_each,
)
from ebpmu.model.features import FEATURES, feature_module
from ebpmu.model.grouping import Grouping, TopologyScope
from ebpmu.results.counts import Counts, Schema
from ebpmu.results.profile import Profile, Selection, Tick
from ebpmu.results.row import Layout
from ebpmu.results.series import OF_SAMPLES

_KNOWN_TABLES = {*TABLES, *(table for feature in FEATURES.values() for table in feature.tables)}
_NO_WHOLE_COMMAND = re.compile(r"^(PID|TID|CPU|name|user|cgroup|pod|container) |^the whole machine$|…$")
_UNKNOWN_SECTION = "the capture has a section {!r} that this release cannot show; upgrade ebpmu"


def checksum(run: Sequence[Record], records: Mapping[str, Sequence[Record]]) -> int:
    """Returns the CRC of a part and its run, since SQLite would not notice a changed digit."""
    tables = {table: rows for table, rows in records.items() if rows and table != "checksums"}
    return zlib.crc32(json.dumps({"run": run, **tables}, sort_keys=True, default=zlib.crc32).encode())


def all_tables() -> dict[str, str]:
    """Returns the columns of each table. The format has every section's tables, even where they are empty."""
    storages = [feature_module(name, "storage") for name, feature in FEATURES.items() if feature.tables]
    return TABLES | {table: columns for each in storages for table, columns in each.TABLES.items()}


def run_records(profile: Profile) -> Iterator[Record]:
    """Yields the rows of the table `run`, which has what all parts have in common."""
    schema = profile.counts.schema
    facts = {
        "target": profile.target,
        "command": profile.command,
        "machine": profile.machine,
        "events": list(map(_event_entry, schema.layout.counted)),
        "sampling": [
            {"event": each.event, "reason": each.reason, "rate": each.rate, "precision": each.precision}
            for each in profile.sampling
        ],
        "has_stacks": profile.has_stacks,
        "usage_fields": len(schema.empty),
        "whole_machine": schema.whole_machine,
        "by": str(schema.by),
        "why_no_cgroups": schema.why_no_cgroups,
    }
    if not schema.has_quotas:
        facts["has_quotas"] = False
    if selection := profile.selection:
        facts["filter"] = selection.fields
    return ((key, compact_json(value)) for key, value in facts.items())


def _event_entry(column: EventColumn) -> dict[str, Any]:
    event = column.event
    names = {"name": event.name, "canonical": event.canonical, "counted_as": event.counted_as}
    words = {"reason": event.reason, "note": event.note, "unit": event.unit}
    return {**names, **words, "positions": column.positions, "shared_by": column.shared_by}


def _event_column(entry: Mapping[str, Any]) -> EventColumn:
    names = entry["name"], entry["canonical"], with_modifiers_on_each(entry["counted_as"])
    event = EventInfo(*names, reason=entry["reason"], note=entry["note"], unit=entry["unit"])
    return EventColumn(event, tuple(entry["positions"]), entry["shared_by"])


def _place_text(place: TopologyScope) -> str:
    return compact_json([place.cpu, place.core, place.socket, place.kind])


def _place(text: str) -> TopologyScope:
    cpu, core, socket, kind = json.loads(text)
    return TopologyScope(cpu=cpu, core=core, socket=socket, kind=kind)


def _container(text: str) -> Container:
    namespace, pod, name, id_ = json.loads(text)
    return Container(namespace=namespace, pod=pod, name=name, id=id_)


def _thread_record(thread: ThreadUsage) -> Record:
    serials = signed(thread.thread), signed(thread.process), thread.sequence, thread.leader_since_ns
    names = thread.tid, thread.pid, thread.comm, thread.cgroup, _place_text(thread.place)
    own = thread.container
    container = own and compact_json([own.namespace, own.pod, own.name, own.id])
    return (
        *serials,
        *names,
        int(thread.exited),
        int(thread.only_thread),
        compact_json(thread.usage),
        container,
    )


def _thread_usage(record: Record) -> ThreadUsage:
    thread, process, sequence, leader_since_ns, tid, pid, comm, cgroup, place, *rest = record
    exited, only_thread, usage, container = rest
    identity = unsigned(thread), unsigned(process), sequence, leader_since_ns, tid, pid, comm, cgroup
    flags, own = (bool(exited), bool(only_thread)), container and _container(container)
    return ThreadUsage(*identity, _place(place), *flags, tuple(json.loads(usage)), own)


def _steps_record(part: Profile) -> Record:
    counts, width = part.counts, len(part.counts.schema.empty)
    return (
        pack_series([bin_.steps for bin_ in part.bins], OF_SAMPLES),
        pack_series([each.steps for each in counts.threads], width),
        compact_json(list(map(_place_text, counts.cpu_steps))),
        pack_series(list(counts.cpu_steps.values()), 3 * width),
    )


def _with_steps(counts: Counts, record: Record) -> Counts:
    (_, of_threads, places, of_cpus), width = record, len(counts.schema.empty)
    pairs = zip(counts.threads, unpack_series(of_threads, len(counts.threads), width), strict=True)
    scopes = list(map(_place, json.loads(places)))
    cpu_steps = dict(zip(scopes, unpack_series(of_cpus, len(scopes), 3 * width), strict=True))
    return replace(counts, threads=[each._replace(steps=own) for each, own in pairs], cpu_steps=cpu_steps)


def part_records(part: Profile) -> dict[str, list[Record]]:
    """Returns a part's rows by table, without the part's number."""
    counts = part.counts
    head = counts.time.isoformat(), float(counts.seconds), compact_json(counts.lost), compact_json(part.notes)
    records: dict[str, list[Record]] = {
        "parts": [(*head, int(part.is_complete), pack(part.frames, part.bins))],
        "timeline": [
            (tick.end_seconds, tick.seconds, tick.cpu_ns, compact_json(tick.counts)) for tick in part.timeline
        ],
        "processes": [
            (signed(serial), process.pid, process.comm, process.cgroup, int(process.exited))
            for serial, process in counts.processes.items()
        ],
        "process_facts": fact_records(counts.processes),
        "threads": list(map(_thread_record, counts.threads)),
        "cpus": [
            (
                _place_text(place),
                compact_json(totals.targets),
                compact_json(totals.overflow),
                compact_json(totals.others),
            )
            for place, totals in counts.cpus.items()
        ],
        "steps": [_steps_record(part)] if counts.cpu_steps or any(each.steps for each in part.bins) else [],
        "missed_switches": [(counts.missed_switch_ns,)] if counts.missed_switch_ns else [],
        "code": code_records(part.code),
    }
    for name, section in part.sections.items():
        records |= feature_module(name, "storage").to_records(section)
    return records


def _command_in(label: str) -> list[str]:
    """Recovers the COMMAND of a capture that lacks the key `command`, unless the label has it cut short."""
    with suppress(ValueError):
        words = [] if _NO_WHOLE_COMMAND.search(label) else shlex.split(label)
        return words if shlex.join(words) == label else []
    return []


class PartReader:
    """Turns rows back into profiles. Where they are damaged it raises ValueError, KeyError and the like."""

    def __init__(self, run: Sequence[Record]) -> None:
        self._run = run
        self.facts = facts = {key: json.loads(value) for key, value in run}
        self._command = tuple(facts["command"] if "command" in facts else _command_in(facts["target"]))
        self._selection = Selection.from_fields(facts["filter"]) if "filter" in facts else None
        self.schema = Schema(
            Layout(map(_event_column, facts["events"])),
            (0,) * facts["usage_fields"],
            whole_machine=facts["whole_machine"],
            by=Grouping.parse(facts["by"]),
            why_no_cgroups=facts["why_no_cgroups"],
            has_quotas=facts.get("has_quotas", True),
        )

    def require_checksum(self, records: Mapping[str, Sequence[Record]]) -> None:
        if records["checksums"] != [(checksum(self._run, records),)]:
            raise ValueError("its checksum is wrong")

    def part(self, records: Mapping[str, Sequence[Record]]) -> Profile:
        self.require_checksum(records)
        ((time, seconds, lost, notes, is_complete, samples),) = records["parts"]
        facts = facts_from(records.get("process_facts", ()))
        processes = {
            unsigned(serial): Process(pid, comm, cgroup, bool(exited), facts.get(unsigned(serial)))
            for serial, pid, comm, cgroup, exited in records["processes"]
        }
        cpus = {
            _place(place): CpuTotals(*(tuple(json.loads(usage)) for usage in (targets, overflow, others)))
            for place, targets, overflow, others in records["cpus"]
        }
        threads = list(map(_thread_usage, records["threads"]))
        counts = Counts(
            datetime.fromisoformat(time), seconds, json.loads(lost), self.schema, threads, processes, cpus
        )
        counts = replace(counts, missed_switch_ns=sum(each for (each,) in records.get("missed_switches", ())))
        steps_of = None
        for steps in records.get("steps", ()):
            counts, steps_of = _with_steps(counts, steps), partial(unpack_series, steps[0], width=OF_SAMPLES)
        frames, bins = unpack(samples, steps_of)
        sampling = [
            Sampling(each["event"], each["reason"], each["rate"], each["precision"])
            for each in self.facts["sampling"]
        ]
        return Profile(
            target=self.facts["target"],
            machine=self.facts["machine"],
            counts=counts,
            timeline=[
                Tick(end, length, cpu_ns, json.loads(totals))
                for end, length, cpu_ns, totals in records["timeline"]
            ],
            sampling=sampling,
            has_stacks=self.facts["has_stacks"],
            frames=frames,
            bins=with_inferred_reasons(bins, frames, sampling),
            notes=[*json.loads(notes), *map(_UNKNOWN_SECTION.format, sorted(records.keys() - _KNOWN_TABLES))],
            is_complete=bool(is_complete),
            sections={
                name: feature_module(name, "storage").from_records(records)
                for name, feature in FEATURES.items()
                if any(map(records.get, feature.tables))
            },
            command=self._command,
            selection=self._selection,
            code=code_from(records.get("code", ())),
        )
