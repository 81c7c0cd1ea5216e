"""Remembers what the addresses of each process mean, for as long as its mappings stay the same."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from ebpmu.symbols.process.address_space import AddressSpace

Table = TypeVar("Table")


class AddressCache(Generic[Table]):
    def __init__(self, new_table: Callable[[], Table]) -> None:
        self._new_table = new_table
        self._tables: dict[AddressSpace[Any], tuple[object, int, Table]] = {}

    def of(self, space: AddressSpace[Any], time_ns: int) -> Table:
        """Returns the table for samples from this time on. One from before the latest change is not kept."""
        mappings = space.mappings
        if time_ns < mappings.changed_ns:
            return self._new_table()
        known = self._tables.get(space)
        if not known or known[0] is not mappings or known[1] != mappings.changes:
            known = self._tables[space] = mappings, mappings.changes, self._new_table()
        return known[2]

    def forget(self, space: AddressSpace[Any]) -> None:
        self._tables.pop(space, None)

    def clear(self) -> None:
        self._tables.clear()
