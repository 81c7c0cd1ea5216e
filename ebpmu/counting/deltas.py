"""Empties one buffer's delta map, and returns what each thread has used there and in fast slots."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, reduce
from struct import Struct
from typing import Any

from ebpmu.bpf.abi import delta, delta_key
from ebpmu.bpf.layout import Field, struct_of
from ebpmu.bpf.objects import Map
from ebpmu.counting.fast_slots import KEY_FIELDS, DeltaKey, Slot
from ebpmu.counting.origins import Origin
from ebpmu.host.processes import decode_name
from ebpmu.model.counts import ThreadUsage, Usage, add_usage, sum_usage
from ebpmu.model.grouping import TopologyScope

_Origins = Callable[[set[int]], dict[int, Origin]]
"""It finds the path and the container of each cgroup id."""

_KEY = struct_of(delta_key.SIZE, *KEY_FIELDS)
_CGROUP_AND_SCOPE = struct_of(delta_key.SIZE, delta_key.cgroup, delta_key.scope)
_IDS = delta.process, delta.sequence, delta.leader_since_ns, delta.tid, delta.pid
_FEW_USAGES = 3
"""Up to so many, adding them one by one is quicker."""
_NO_TASK = (0, 0, 0, 0, None, None, "")


class Deltas:
    def __init__(self, maps: dict[str, Map], usage: Struct, fill_times: Callable[[Usage], Usage]) -> None:
        self._maps = maps["deltas_0"], maps["deltas_1"]
        self.scopes: list[TopologyScope] = []
        self._fill_times = fill_times
        delta_bytes = delta.usage.offset + usage.size
        self._delta_head = struct_of(delta_bytes, *_IDS, delta.exiting, delta.only_thread)
        self._delta_usage = struct_of(delta_bytes, Field(delta.usage.offset, usage.format))

    def number_of(self, scope: TopologyScope) -> int:
        """Returns the number that stands for a topology scope in the kernel's keys."""
        if scope not in self.scopes:
            self.scopes.append(scope)
        return self.scopes.index(scope)

    def take(
        self, buffer: int, slots: Iterable[Slot], nested_ids: dict[int, tuple[int, int]], origins_of: _Origins
    ) -> list[ThreadUsage]:
        heads: list[tuple[Any, ...]] = []
        usages: dict[DeltaKey, Usage] = {}
        for keys, values in self._maps[buffer].take_all():
            heads += self._delta_head.iter_unpack(values)
            usages.update(zip(_KEY.iter_unpack(keys), self._delta_usage.iter_unpack(values), strict=True))
        for key, used in slots:
            usages[key] = add_usage(usages[key], used)

        origins = origins_of({key[1] for key in usages})
        name_of = cache(decode_name)
        taken = []
        filled = map(self._fill_times, usages.values())
        for (thread, cgroup, scope, name), used, head in zip(usages, filled, heads, strict=True):
            process, sequence, leader_since_ns, tid, pid, exited, only_thread = head
            if not pid:
                tid, pid = nested_ids.get(thread, (None, None))
            path, container = origins[cgroup]
            identity = (thread, process, sequence, leader_since_ns, tid, pid, name_of(name), path)
            taken.append(
                ThreadUsage(*identity, self.scopes[scope], exited != 0, only_thread != 0, used, container)
            )
        return taken

    def take_by_cgroup(self, buffer: int, slots: Iterable[Slot], origins_of: _Origins) -> list[ThreadUsage]:
        """Returns one sum for each cgroup and topology scope, and names no task."""
        usages: defaultdict[tuple[int, ...], list[Usage]] = defaultdict(list)
        for keys, values in self._maps[buffer].take_all():
            wheres = _CGROUP_AND_SCOPE.iter_unpack(keys)
            for where, used in zip(wheres, self._delta_usage.iter_unpack(values), strict=True):
                usages[where].append(used)
        for key, used in slots:
            usages[key[1:3]].append(used)

        origins = origins_of({where[0] for where in usages})
        taken = []
        for (cgroup, scope), own in usages.items():
            path, container = origins[cgroup]
            read = reduce(add_usage, own) if len(own) <= _FEW_USAGES else sum_usage(own[0], own[1:])
            used = self._fill_times(read)
            taken.append(ThreadUsage(*_NO_TASK, path, self.scopes[scope], False, False, used, container))
        return taken
