"""Joins a drain's waits to the usages that counting has found for the same threads."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache

from ebpmu.counting.origins import Origin
from ebpmu.features.waits.records import WaitRecord
from ebpmu.host.processes import decode_name
from ebpmu.model.counts import ThreadUsage, Usage, sum_usage, with_waits
from ebpmu.model.grouping import TopologyScope
from ebpmu.model.waits import WaitSums, blocked_for

_Key = tuple[int, str, str | None, TopologyScope]


class UsagesWithWaits:
    def __init__(self, counted: list[ThreadUsage], empty: Usage) -> None:
        self._usages, self._empty = {each.key: each for each in counted}, empty
        self._waits = defaultdict[_Key, list[WaitSums]](list)

    def add_records(
        self,
        records: list[WaitRecord],
        places: Sequence[TopologyScope | None],
        origins: Mapping[int, Origin],
        known: Mapping[int, ThreadUsage] | None,
    ) -> list[ThreadUsage | None]:
        """Returns the usage that each belongs to, or None if its CPU is not counted.

        `known` has the ids of threads. Without it, the records are summed by cgroup.
        """
        name_of, found = cache(decode_name), list[ThreadUsage | None]()
        for record in records:
            usage = None
            if place := places[record.scope]:
                thread, comm = (0, "") if known is None else (record.thread, name_of(record.name))
                key = thread, comm, origins[record.cgroup][0], place
                if not (usage := self._usages.get(key)):
                    usage = self._usages[key] = self._new_usage(key, record, origins, known)
                self._waits[key].append(record.sums)
            found.append(usage)
        return found

    def _new_usage(
        self,
        key: _Key,
        record: WaitRecord,
        origins: Mapping[int, Origin],
        known: Mapping[int, ThreadUsage] | None,
    ) -> ThreadUsage:
        """Returns an empty usage for a thread that has only waited. Any counted one ranks as newer."""
        usage = ThreadUsage(
            0, 0, 0, 0, None, None, *key[1:], False, False, self._empty, origins[record.cgroup][1]
        )
        if known is None:
            return usage
        other = known.get(record.thread)
        tid, pid = (other.tid, other.pid) if other else (record.tid or None, record.pid or None)
        return usage._replace(
            thread=record.thread,
            process=record.process,
            leader_since_ns=other.leader_since_ns if other else int(tid is not None and tid == pid),
            tid=tid,
            pid=pid,
            exited=bool(record.exiting),
            only_thread=bool(other and other.only_thread),
        )

    def add_sleeps(self, sleeps: list[tuple[ThreadUsage, int]]) -> None:
        for thread, blocked_ns in sleeps:
            if (key := thread.key) not in self._usages:
                self._usages[key] = thread._replace(usage=self._empty)
            self._waits[key].append(blocked_for(blocked_ns))

    def joined(self) -> list[ThreadUsage]:
        for key, (first, *rest) in self._waits.items():
            self._usages[key] = with_waits(self._usages[key], sum_usage(first, rest) if rest else first)
        return list(self._usages.values())
