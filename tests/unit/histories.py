"""Made-up intervals of a machine, and a recorder for them."""

import random
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from ebpmu.agent.recorder.recorder import Recorder
from ebpmu.agent.recorder.retention import Retention
from ebpmu.capture.history.files import history_files
from ebpmu.capture.reading import read_recording
from ebpmu.model.counts import UNKNOWN_CONTAINER, Container, CpuTotals, Process, Task, ThreadUsage, sum_usage
from ebpmu.model.grouping import TopologyScope
from ebpmu.model.waits import FIRST_BUCKET, NO_WAITS
from ebpmu.results.counts import Counts
from ebpmu.results.profile import Profile
from tests.unit.intervals import CPU, interval_of

SCHEMA = replace(interval_of(["faults", "cycles"]).schema, has_waits=True)
SOCKET = TopologyScope(None, None, 0)
START = datetime(2026, 3, 1, 14, tzinfo=UTC)
_HOMES = [
    ("/", None),
    ("/../elsewhere", UNKNOWN_CONTAINER),
    ("/pod/a", Container("shop", "web", "app", "a" * 64)),
    ("/pod/a/below", Container("shop", "web", "app", "a" * 64)),
    ("/pod/b", Container(None, None, "b" * 12, "b" * 64)),
]


def _thread(chance, number):
    process = number // 3
    cgroup, container = _HOMES[process % len(_HOMES)]
    serial = (number | 1 << 63) if number % 2 else (number % 5 + 1) << 48 | number
    ids = (None, None) if process == 7 else (100 + number, 100 + 3 * process)
    usage = tuple(chance.choice((0, chance.randrange(10**4), chance.randrange(10**12))) for _ in SCHEMA.empty)
    buckets = (chance.choice((0, 0, chance.randrange(10**6))) for _ in NO_WAITS[FIRST_BUCKET:])
    waits = 10**12, *(chance.randrange(10**9) for _ in range(1, FIRST_BUCKET)), *buckets
    comm = chance.choice(("worker", "worker", "w\x1b[2J\\xff'é"))
    flags = chance.random() < 0.1, process == 2
    return ThreadUsage(
        serial,
        process + 1,
        1,
        int(number % 3 == 0),
        *ids,
        comm,
        cgroup,
        SOCKET,
        *flags,
        usage,
        container,
        b"",
        waits,
    )


def task_of(each):
    return Task(
        each.thread, each.process, each.tid, each.pid, each.comm, each.cgroup, each.place, each.container
    )


def made_up_counts(seed, time=START, seconds=5.0, threads=30):
    chance = random.Random(seed)
    everyone = [_thread(chance, number) for number in range(2 * threads)]
    chance.shuffle(everyone)
    ran, sleepers = everyone[:threads], everyone[threads : threads + chance.randrange(threads + 1)]
    ran += [each._replace(comm="renamed", sequence=2) for each in ran[:2]]
    processes = {
        each.process: Process(each.pid, f"p{each.process}", each.cgroup, each.process == 4)
        for each in everyone
    }
    pairs = ((chance.choice(ran), chance.choice(ran)) for _ in range(4 * threads))
    delays = {
        (task_of(one), task_of(other)): round(10 ** chance.uniform(2, 8))
        for one, other in pairs
        if one is not other
    }
    cpus = {CPU: CpuTotals(sum_usage(SCHEMA.empty, (each.usage for each in ran)), SCHEMA.empty, SCHEMA.empty)}
    lost = {"missed_switches": seed} if seed % 2 else {}
    more = {
        "missed_switch_ns": seed,
        "delays": delays,
        "sleepers": sleepers,
        "slept_ns": round(seconds * 1e9),
    }
    return Counts(time, seconds, lost, SCHEMA, ran, processes, cpus, **more)


def made_up_part(number, start=START, seconds=5.0, threads=30):
    time = start + timedelta(seconds=seconds * (number + 1))
    return Profile("the whole machine", {}, made_up_counts(number, time, seconds, threads), ())


@contextmanager
def recording(folder, retention=None, told=None):
    with closing(
        Recorder(str(folder), retention or Retention(), 5.0, (told if told is not None else []).append)
    ) as recorder:
        yield recorder


def recordings_in(folder):
    return [read_recording(f"{folder}/{file.name}") for file in history_files(str(folder))]


def intervals_in(folder):
    return [each.counts(index) for each in recordings_in(folder) for index in range(len(each.heads))]
