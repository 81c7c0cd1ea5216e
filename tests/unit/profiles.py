"""Profiles with given samples."""

import json
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from ebpmu.capture.writing import CaptureWriter
from ebpmu.exporters.profile_json import profile_json
from ebpmu.model.counts import Sampling
from ebpmu.model.frames import PYTHON_MODULE, Frame, InlinedCall, Module
from ebpmu.results.profile import Bin, Profile, Tick
from ebpmu.results.profile_sum import ProfileSum
from ebpmu.results.series import one_row
from tests.unit.intervals import interval_of

APP = Module("/opt/app/server", "ab" * 20)
LIBC = Module("/usr/lib/libc.so.6", "cd" * 20)
KERNEL = Module("[kernel]")
FIRST_PID = 5_000_001
BASE = 0x55550000_0000
EVENT = "page-faults"
BEGAN = datetime(2026, 3, 1, 14, 2, tzinfo=UTC)


def frame(symbol, start=None, at=0, module=APP, **source):
    """Unless told otherwise, each name has an address of its own."""
    start = int.from_bytes(symbol.encode()) % 999_983 * 0x100 if start is None else start
    address = (0xFFFFFFFF_00000000 if module == KERNEL else BASE) + start + at
    return Frame(
        address, module, address if module == KERNEL else start + at, symbol, at if symbol else 0, **source
    )


def python_frame(name, file="/srv/etl.py", line=1):
    return Frame(0, Module(PYTHON_MODULE), 0, name, 0, file, line)


# `main` calls `load` in its line 30, which calls `push` in its line 20. Both are inlined.
INLINED = frame(
    "main",
    0x1000,
    8,
    file="/src/list.h",
    line=5,
    inlined=(InlinedCall("push", "/src/load.h", 20), InlinedCall("load", "/src/main.c", 30)),
)


def profile_of(*stacks, period=10, counts=None, **fields):
    """A stack is (frames or names from the leaf up, samples), and then perhaps fields of its Bin.

    `counts` has a count by event for each process; by default one process counted what was sampled.
    """
    frames, bins = {}, []
    for stack, samples, *more in stacks:
        places = (frame(each) if isinstance(each, str) else each for each in stack)
        numbers = tuple(frames.setdefault(place, len(frames)) for place in places)
        bins.append(Bin(EVENT, FIRST_PID, numbers, None, samples, samples * period)._replace(**dict(*more)))
    if counts is None:
        counts = {"server": {} if bins else {EVENT: 0}}
        for bin_ in bins:
            counts["server"][bin_.event] = counts["server"].get(bin_.event, 0) + bin_.weight
    events = list(next(iter(counts.values())))
    readings = {
        comm: [count if isinstance(count, tuple) else (count, 1) for count in own.values()]
        for comm, own in counts.items()
    }
    interval = interval_of(events, **readings)
    defaults = {
        "target": "server",
        "machine": {},
        "counts": interval,
        "timeline": [Tick(1.0, 1.0, 10**9, interval.totals)],
        "sampling": [Sampling(event, None, f"every {period} events", "exact") for event in events],
        "has_stacks": any(len(bin_.stack) > 1 for bin_ in bins),
        "frames": list(frames),
        "bins": bins,
        "notes": [],
        "is_complete": True,
    }
    return Profile(**defaults | fields)


def profile_in_steps(*steps, seconds=0.1, **options):
    """Each step lasts `seconds`, and is a list of stacks as for `profile_of`, or else a profile from that."""
    total = None
    for number, step in enumerate(steps):
        part = as_step(step if isinstance(step, Profile) else profile_of(*step, **options), number, seconds)
        if total:
            total.add(part)
        total = total or ProfileSum(part)
    return total.whole()


def as_step(profile, number, seconds=0.1):
    """Makes a profile the part of a run that began at BEGAN, with this one step."""
    counts, end = profile.counts, (number + 1) * seconds
    counts = replace(
        counts,
        time=BEGAN + timedelta(seconds=end),
        seconds=seconds,
        threads=[each._replace(steps=one_row(0, each.usage)) for each in counts.threads],
        cpu_steps={place: one_row(0, sum(totals, ())) for place, totals in counts.cpus.items()},
    )
    return replace(
        profile,
        counts=counts,
        timeline=[Tick(end, seconds, counts.total.cpu_ns, counts.totals)],
        bins=[bin_._replace(steps=one_row(0, (bin_.samples, bin_.weight))) for bin_ in profile.bins],
    )


def saved(path, profile):
    with ExitStack() as resources:
        CaptureWriter(str(path), False, resources).begin(profile)
    return path


def profile_document(profile):
    return json.loads("".join(profile_json(profile)))
