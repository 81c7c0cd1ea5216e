"""What counting adds to a switch in the x86 guest, where an instruction takes exactly a nanosecond."""

import statistics
import subprocess
import sys
from collections.abc import Iterator

from benchmarks.harness import Fact
from benchmarks.switches import READ_CASES

_HARDWARE = "cycles,instructions,cache-references,cache-misses"
_BURSTS = "11 2000"
# The kernel has a tracepoint at each access. Those take instructions too, so they get runs of their own.
_COUNT_ACCESSES = "perf stat -a -x, -o accesses -e context-switches,msr:rdpmc,msr:read_msr,msr:write_msr --"

# perf can give rows only to threads that exist, so the workload waits for it.
_PER_THREAD = """
rm -f ended; mkfifo ended
$WORK 3<>ended & first=$!
until second=$(pgrep -P $first); do :; done
kill -STOP $first $second
perf stat -o /dev/null -e $EVENTS --per-thread -p $first,$second -- \\
    $AROUND sh -c "exec <ended; kill -CONT $first $second; cat"
"""
_ARMS = {
    "bare": "$AROUND $WORK",
    "total": "$AROUND perf stat -o /dev/null -e $EVENTS -- $WORK",
    "rows": _PER_THREAD,
    "process": "$AROUND ebpmu stat -o /dev/null -e $EVENTS -- $WORK",
    "cgroup": "$AROUND ebpmu stat -o /dev/null -e $EVENTS --by cgroup -- $WORK",
}
_PEERS = {"total": "`perf stat COMMAND`", "rows": "`perf stat --per-thread`"}
_ROWS = [
    ("four hardware events, by process", _HARDWARE, "process", "total", "at most 1.75"),
    ("the same", _HARDWARE, "process", "rows", ""),
    ("the same by cgroup, both tasks in one", _HARDWARE, "cgroup", "total", ""),
    ("one hardware event", "instructions", "process", "total", ""),
    *((f"{kind}: {len(events)}", ",".join(events), "process", "total", "") for kind, events in READ_CASES),
]


def _in_guest(processor: str, kernel: str, scripts: list[str]) -> list[str]:
    """Returns what each script prints. With one CPU, the guest's clock counts that CPU's instructions."""
    command = [
        sys.executable,
        "-m",
        "tests.vm.x86",
        "--cpus=1",
        "--timeout=3000",
        f"--kernel={kernel}",
        processor,
    ]
    # The kernel is still busy with its boot at first, and the guest skips idle time.
    # Linux leaves perf's scheduler hooks on for a second after a run, which the next must not pay for.
    script = "sleep 30\n" + "\necho ===; sleep 2\n".join(scripts)
    ended = subprocess.run([*command, script], text=True, capture_output=True, check=False)
    if ended.returncode:
        raise SystemExit(ended.stderr)
    return ended.stdout.split("===\n")


def _script(workload: str, arm: str, events: str, around: str = "") -> str:
    return f"WORK='{workload} pingpong {_BURSTS}' EVENTS={events} AROUND='{around}'\n{_ARMS[arm]}"


def _accesses_a_switch(output: str) -> list[float]:
    """Returns the reads of counters, and the writes of MSRs."""
    switches, by_rdpmc, by_rdmsr, writes = (
        int(line.split(",")[0]) for line in output.splitlines() if "," in line
    )
    return [(by_rdpmc + by_rdmsr) / switches, writes / switches]


def figures(workload: str, kernel: str = "6.12", processor: str = "sapphirerapids") -> Iterator[Fact]:
    timed = [("bare", ""), *dict.fromkeys((arm, events) for _, events, *arms, _ in _ROWS for arm in arms)]
    scripts = [_script(workload, *each) for each in timed]
    for arm in "bare", "process", "rows":
        scripts.append(f"{_script(workload, arm, _HARDWARE, _COUNT_ACCESSES)}\ngrep -v '^#' accesses")
    *outputs, without, ours, perfs = _in_guest(processor, kernel, scripts)

    bare, *counted = (statistics.median(map(float, output.split())) for output in outputs)
    added = {each: instructions - bare for each, instructions in zip(timed[1:], counted, strict=True)}
    yield Fact(f"Instructions of a bare switch, as {processor} under Linux {kernel}", f"{bare:,.0f}", "", "")
    for work, events, arm, peer, target in _ROWS:
        mine, theirs = added[arm, events], added[peer, events]
        yield Fact(
            f"Added by {work}", f"{mine:,.0f}", f"{_PEERS[peer]}: {theirs:,.0f}", target, mine / theirs
        )
    works = {"Counter reads added to a switch": "at most 4", "MSR writes added to a switch": ""}
    for (work, target), *accesses in zip(
        works.items(), *map(_accesses_a_switch, (without, ours, perfs)), strict=True
    ):
        mine, theirs = (max(0, each - accesses[0]) for each in accesses[1:])
        yield Fact(work, f"{mine:.1f}", f"{_PEERS['rows']}: {theirs:.1f}", target)
