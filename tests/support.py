"""Helpers that tests of several kinds share."""

import functools
import gc
import json
import os
import re
import struct
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest

from ebpmu.host.polling import wait_readable

ROOT = Path(__file__).parent.parent
EBPMU = str(Path(sys.executable).with_name("ebpmu"))
CPUS = sorted(os.sched_getaffinity(0))
NOBODY = 65534
PATIENCE_SECONDS = 60
NEW_PID_NAMESPACE = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]


def as_nobody(*capabilities):
    """A command prefix. The interpreter may be in root's home, so the user keeps the right to read."""
    kept = ",".join(f"+{name}" for name in ("dac_read_search", *capabilities))
    return [
        "setpriv",
        f"--reuid={NOBODY}",
        f"--regid={NOBODY}",
        "--clear-groups",
        f"--inh-caps={kept}",
        f"--ambient-caps={kept}",
    ]


def after_mounts(script):
    """A command prefix that changes the mounts for that command alone."""
    return ["unshare", "--mount", "sh", "-ec", f'{script}\nexec "$@"', "sh"]


@contextmanager
def time_zone(name):
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TZ", name)
            time.tzset()
            yield
    finally:
        time.tzset()


def write_files(folder, files):
    """A line in each, as in sysfs."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n")


def ring_record(kind, body, flags=0):
    return struct.pack("IHH", kind, flags, 8 + len(body)) + body


def only_child(pid):
    return int(subprocess.check_output(["pgrep", "-P", str(pid)]))


def is_blocked_on_output(pid, pipe):
    """Whether the pipe holds data, and the process sleeps in a write or in a wait for room."""
    sleeps_in = Path(f"/proc/{pid}/wchan").read_text()
    return bool(
        wait_readable([pipe], 0) and re.search("pipe_write|poll_schedule_timeout|do_sys_poll", sleeps_in)
    )


def is_polling(pid):
    """Whether the process sleeps until one of its descriptors is ready."""
    return bool(re.search("poll_schedule_timeout|do_sys_poll", Path(f"/proc/{pid}/wchan").read_text()))


def lasting_descriptors():
    """Ours, without those of earlier tests that the garbage collector could close at any moment."""
    gc.collect()
    return os.listdir("/proc/self/fd")


def ebpmu(*arguments, prefix=(), status=0, **options):
    """With `status=None` the caller checks the status."""
    command = [*prefix, EBPMU, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=2 * PATIENCE_SECONDS, **options)
    assert "Traceback" not in result.stderr, result.stderr
    assert status is None or result.returncode == status, result.stderr
    return result


def stat_json(*arguments, **options):
    return json.loads(ebpmu("stat", "--json", *arguments, **options).stdout)


STARTED = []
"""The runs of the present test. One that a failure left behind would keep its debug registers."""


def start_ebpmu(*arguments, prefix=()):
    """Returns once it is measuring."""
    command = [*prefix, EBPMU, *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    STARTED.append(process)
    assert any("measuring" in line for line in process.stderr)
    return process


def trace_json(*arguments, **options):
    return json.loads(ebpmu("trace", "--json", "--no-capture", *arguments, **options).stdout)


def function_shares(result, event):
    return {entry["label"]: entry["share"] for entry in result["functions"] if entry["event"] == event}


def whole_paths(result, names):
    """The shares of the whole stacks, by which of these functions they have, innermost first."""
    shares, total = Counter(), sum(stack["weight"] for stack in result["stacks"])
    for stack in result["stacks"]:
        symbols = ((result["frames"][index]["symbol"] or "").removeprefix("__") for index in stack["frames"])
        shares[tuple(each for each in symbols if each in names)] += (
            0 if stack["cut"] else stack["weight"] / total
        )
    return shares


def sampling_noise(share, samples):
    """Five standard deviations of a share: chance exceeds that in one run of two million."""
    assert samples > 300
    return 5 * (share * (1 - share) / samples) ** 0.5


def stream_samples(lines):
    """The samples of `trace --stream`. A line may also tell of a loss, on any run."""
    return [each for each in map(json.loads, lines) if each["type"] == "sample"]


def weights_by(result, key):
    weights = Counter()
    for hotspot in result["hotspots"]:
        weights[hotspot[key]] += hotspot["weight"]
    return weights


def finish_json(process):
    """The result of a `start_ebpmu` that is about to end."""
    output, errors = process.communicate(timeout=2 * PATIENCE_SECONDS)
    assert process.returncode == 0, errors
    return json.loads(output)


def wait_until(condition, describe=lambda: "the condition never held"):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, describe()
        time.sleep(0.01)
    return result


def writes_by(interval, by, key=None):
    """The watched writes of the rows that made any."""
    key = key or {"process": "pid", "thread": "tid"}.get(by, by)
    return {getattr(row, key): row.counts["writes"] for row in interval.rows(by) if row.counts["writes"]}


def writes_by_pid(result):
    """The same from a JSON result."""
    writes = Counter()
    for row in result["rows"]:
        writes[row["pid"]] += row["counts"]["writes"]
    return +writes


FEW_SKIPPED = 20


@functools.cache
def _may_hide_switches():
    """Some VMs keep their own agent out of every tracepoint, which we count but cannot help."""
    is_strict = os.environ.get("EBPMU_STRICT_SWITCHES") == "1"
    return not is_strict and subprocess.run(["systemd-detect-virt", "--vm", "--quiet"]).returncode == 0


def real_losses(lost):
    """The losses that are not the host's doing."""
    # A hidden task's events are counted, but run no program.
    is_hiding = "missed_switches" in lost and _may_hide_switches()
    excused = ["missed_switches", "skipped_samples"] if is_hiding else []
    # It also wakes others unseen, and need not be switched meanwhile.
    excused += ["missed_wakeups"] if _may_hide_switches() else []
    # The kernel also skips an overflow on a CPU that is in a map's system call, as a test beside us may be.
    if lost.get("skipped_samples", 0) <= FEW_SKIPPED:
        excused.append("skipped_samples")
    return {cause: times for cause, times in lost.items() if cause not in excused}


def hidden_faults(lost):
    """The most page faults that a hidden task may have added to a count. It runs for some ms at a time."""
    return 1000 * lost.get("missed_switches", 0) if _may_hide_switches() else 0


def perf_stat(events, command):
    """Unscaled, since on a hybrid CPU perf would stretch each core type's count over the whole run."""
    perf = ["perf", "stat", "--no-scale", "-x,", "-e", events, "--", *command]
    return perf_totals(subprocess.run(perf, capture_output=True, text=True, check=True).stderr)


def perf_totals(csv):
    """Adds up the core types, which perf spells cpu_core/cycles:u/ or cpu_core/cycles/u."""
    totals = {}
    for count, _, name, *_ in (line.split(",") for line in csv.splitlines() if line[:1].isdigit()):
        if on_one_kind := re.fullmatch(r"(?:cpu_|armv[89]_|apple_)\w+/(.+)/(\w*)", name):
            name = ":".join(filter(None, on_one_kind.groups()))
        totals[name] = totals.get(name, 0) + float(count)
    return totals


def has_pmu():
    """perf's opinion, not ours."""
    return bool(perf_stat("instructions", ["true"]))
