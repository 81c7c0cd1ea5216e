"""Reads and writes the records of waits.h."""

import struct
from typing import NamedTuple

from ebpmu.bpf import abi
from ebpmu.bpf.layout import Field, struct_of

Identity = tuple[int, int, int, bytes, int, int]
"""These are the fields of struct identity: thread, process, cgroup, name, tid and pid."""

_NAME = Field(abi.identity.name.offset, f"{abi.TASK_COMM_LEN}s")
_WHO = (
    abi.identity.thread,
    abi.identity.process,
    abi.identity.cgroup,
    _NAME,
    abi.identity.tid,
    abi.identity.pid,
)


class Waiter(NamedTuple):
    """Has the fields of struct waiter, which explains them."""

    thread: int
    process: int
    cgroup: int
    name: bytes
    tid: int
    pid: int
    since_ns: int
    ready_ns: int
    queued_ns: int
    end_ns: int
    cut_ns: int
    cpu: int
    departure: int
    is_target: int
    exiting: int
    has_arrived: int


class WaitRecord(NamedTuple):
    """Has the fields of struct wait_record, and the scope from its key."""

    thread: int
    process: int
    cgroup: int
    name: bytes
    tid: int
    pid: int
    row: int
    until_ns: int
    is_target: int
    exiting: int
    scope: int
    sums: tuple[int, ...]


class DelayRecords(NamedTuple):
    delays: list[tuple[int, int, int, int]]
    """Each has the row that waited, the row that held the CPU, the scope, and the nanoseconds."""
    tasks: dict[int, Identity]
    """It has a task of each of those rows."""


def _moved(fields: tuple[Field, ...], offset: int) -> tuple[Field, ...]:
    return tuple(Field(field.offset + offset, field.format) for field in fields)


def _fields(layout: type, names: tuple[str, ...]) -> tuple[Field, ...]:
    return tuple(getattr(layout, name) for name in names)


POINTER = struct.Struct("8s")
WAITER = struct_of(abi.waiter.SIZE, *_WHO, *_fields(abi.waiter, Waiter._fields[len(_WHO) :]))
WAITER_TIMES = struct_of(abi.waiter.SIZE, abi.waiter.since_ns, abi.waiter.ready_ns, abi.waiter.departure)
RECORD_SCOPE = struct_of(abi.wait_key.SIZE, abi.wait_key.scope)
RECORD_HEAD = struct_of(
    abi.wait_record.SIZE, *_WHO, *_fields(abi.wait_record, WaitRecord._fields[len(_WHO) : -2])
)
_SUMS = f"{abi.wait_sums.buckets.offset // 8}Q{abi.wait_sums.buckets.format}"
RECORD_SUMS = struct_of(abi.wait_record.SIZE, Field(abi.wait_record.sums.offset, _SUMS))
DELAY_KEY = struct_of(
    abi.delay_key.SIZE, abi.delay_key.waiting_row, abi.delay_key.holding_row, abi.delay_key.scope
)
DELAY_WAITER = struct_of(abi.delay.SIZE, *_WHO)
DELAY_HOLDER = struct_of(abi.delay.SIZE, *_moved(_WHO, abi.delay.holder.offset))
DELAY_NS = struct_of(abi.delay.SIZE, abi.delay.ns)
