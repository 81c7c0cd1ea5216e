"""How many samples the stream's reader takes for its CPU time, and how late they come."""

import json
import os
import re
import resource
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice

import ebpmu
from benchmarks.harness import EBPMU, Figure, cpu_seconds_of, interleaved, running

_ROUNDS, _SAMPLES, _TIMED_SAMPLES = 6, 1_000_000, 3000
_PERF = ["perf", "record", "--no-bpf-event", "-q", "-o", "-"]


def _by_api(pid: int) -> float:
    with ebpmu.samples("page-faults", pid=pid) as stream:
        start = time.process_time()
        taken = sum(1 for _ in islice(stream, _SAMPLES))
        return taken / (time.process_time() - start) / 1000


def _as_json(pid: int) -> float:
    with running([EBPMU, "trace", "--stream", "-e", "page-faults", "-p", str(pid)], b"measuring") as reader:
        assert reader.stdout
        start, taken = cpu_seconds_of(reader.pid), 0
        while taken < _SAMPLES:
            taken += os.read(reader.stdout.fileno(), 1 << 20).count(b'sample","time')
        return taken / (cpu_seconds_of(reader.pid) - start) / 1000


def _by_perf_script(pid: int) -> float:
    """Only the printing is charged to perf, not the recording."""
    with tempfile.TemporaryFile() as records:
        record = [*_PERF, "-e", "page-faults", "-c", "1", "-d", "--sample-cpu", "-p", str(pid), "sleep", "2"]
        subprocess.run(record, stdout=records, check=True)
        records.seek(0)
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        script = ["perf", "script", "-i", "-", "-F", "time,cpu,pid,tid,event,ip,period,addr"]
        taken = subprocess.run(script, stdin=records, capture_output=True, check=True).stdout.count(b"\n")
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return taken / (sum(after[:2]) - sum(before[:2])) / 1000


def _late_ms(times_ns: Iterable[int]) -> float:
    """The 99th percentile."""
    delays = [time.monotonic_ns() - time_ns for time_ns in islice(times_ns, _TIMED_SAMPLES)]
    return statistics.quantiles(delays, n=100)[-1] / 1e6


def _late_by_api(pid: int) -> float:
    with ebpmu.samples("cpu-clock", pid=pid, frequency=1000) as stream:
        return _late_ms(sample.time_ns for sample in stream)


def _late_as_json(pid: int) -> float:
    command = [EBPMU, "trace", "--stream", "-e", "cpu-clock", "-F", "1000", "-p", str(pid)]
    with running(command, b"measuring") as reader:
        return _late_ms(json.loads(line)["time_ns"] for line in reader.stdout or ())


def _late_by_perf(pid: int) -> float:
    record = [*_PERF, "--no-buffering", "-k", "monotonic", "-e", "cpu-clock", "-F", "1000", "-p", str(pid)]
    script = ["stdbuf", "-oL", "perf", "script", "-i", "-", "--ns", "-F", "time"]
    with (
        subprocess.Popen([*record, "sleep", "5"], stdout=subprocess.PIPE) as recorder,
        subprocess.Popen(script, stdin=recorder.stdout, stdout=subprocess.PIPE) as printer,
    ):
        late_ms = _late_ms(int(re.sub(rb"\D", b"", line)) for line in printer.stdout or ())
        printer.communicate()
    return late_ms


def figures(workload: str) -> Iterator[Figure]:
    with running([workload, "faults"], b"ready") as target:
        for work, unit, arms, targets in (
            (
                "Samples a CPU second",
                "k",
                (_by_api, _as_json, _by_perf_script),
                ("at least 500k", "at least 250k"),
            ),
            ("Delay at 1 kHz", "ms", (_late_by_api, _late_as_json, _late_by_perf), ("at most 20 ms",) * 2),
        ):
            api, lines, perf = interleaved(
                {arm.__name__: partial(arm, target.pid) for arm in arms}, _ROUNDS
            ).values()
            yield Figure(f"{work}, `ebpmu.samples`", api, "`perf script`", perf, unit, targets[0])
            yield Figure(f"{work}, `--stream`", lines, "`perf script`", perf, unit, targets[1])
