"""The arithmetic, the parsers and the reports of `trace --off-cpu`."""

import gzip
import random
from dataclasses import replace
from itertools import accumulate

import pytest

from ebpmu.analysis.switches import without_scheduler
from ebpmu.exporters.pprof import pprof_bytes
from ebpmu.exporters.text.profile import profile_text
from ebpmu.features.off_cpu.frame_pointer import find_frame_pointer
from ebpmu.features.off_cpu.sleepers import kernel_frames, stack_pointer_and_instruction
from ebpmu.model.counts import CPU_NS
from ebpmu.results.histogram import Histogram
from ebpmu.results.profile import Span, Tick
from ebpmu.results.row import Layout
from ebpmu.results.series import OF_SAMPLES, rows_of
from ebpmu.results.spans import add_spans
from tests.unit.pages import cells, pages_in
from tests.unit.profiles import EVENT, FIRST_PID, KERNEL, LIBC, frame, profile_in_steps, profile_of

SECOND = 10**9
STACK = (frame("take"), frame("main"))


@pytest.mark.parametrize("seed", range(50))
def test_a_wait_keeps_its_weight_and_one_sample_however_the_run_is_divided(seed):
    chance = random.Random(seed)
    lengths = [chance.choice((0.001, 0.1, chance.random())) for _ in range(12)]
    ticks = [Tick(end, seconds, 0, {}) for end, seconds in zip(accumulate(lengths), lengths, strict=True)]
    edges = [0, *accumulate(lengths)]
    start, end = sorted(chance.sample([*edges, *(chance.uniform(0, edges[-1]) for _ in edges)], 2))
    span, at = (
        Span(EVENT, 1, STACK, None, start, end, 1, round((end - start) * SECOND)),
        chance.randint(1, 11),
    )

    later, earlier = Histogram(), Histogram()
    assert add_spans(earlier, ticks[:at], add_spans(later, ticks[at:], [span])) == []
    rows = {
        first + step: (samples, weight)
        for first, histogram in ((0, earlier), (at, later))
        for series in histogram.all_steps()
        for step, samples, weight in rows_of(series, OF_SAMPLES)
    }
    assert sum(samples for samples, _ in rows.values()) == 1
    assert sum(weight for _, weight in rows.values()) == pytest.approx(span.weight, abs=1)
    for step in range(len(ticks)):
        overlap = max(0, min(end, edges[step + 1]) - max(start, edges[step]))
        assert rows.get(step, (0, 0))[1] == pytest.approx(overlap * SECOND, abs=3)


def test_what_lies_after_the_run_is_dropped():
    histogram = Histogram()
    add_spans(histogram, [Tick(1.0, 1.0, 0, {})], [Span(EVENT, 1, STACK, None, 0.5, 2.5, 1, 2 * SECOND)])
    assert [(each.samples, each.weight) for each in histogram.take()[1]] == [(1, SECOND // 2)]


def test_a_later_part_adds_to_earlier_steps():
    last = profile_of(earlier=[Span(EVENT, FIRST_PID, STACK, None, 0.05, 0.2, 0, 150)])
    whole = profile_in_steps([], [], last)
    assert [list(rows_of(each.steps, OF_SAMPLES)) for each in whole.bins] == [[(0, 0, 50), (1, 0, 100)]]
    assert not whole.earlier


def test_the_files_of_a_blocked_thread_are_parsed():
    text = b"[<0>] ep_poll+0x3a1/0x410\n[<ffffffff81>] xfs_log_force.part.0+0x1f/0x80 [xfs]\n[<0>] 0xffff\n"
    assert kernel_frames(text) == [(b"ep_poll", 0x3A1), (b"xfs_log_force.part.0", 0x1F)]
    assert stack_pointer_and_instruction(b"0 0x3 0x7f 0x20 0x7f 0xff 0x0 0x7ffd40 0x7fd3a\n") == (
        0x7FFD40,
        0x7FD3A,
    )
    assert stack_pointer_and_instruction(b"-1 0x7ffd40 0x7fd3a\n") == (0x7FFD40, 0x7FD3A)
    assert stack_pointer_and_instruction(b"running\n") is stack_pointer_and_instruction(b"") is None


@pytest.mark.parametrize(
    ("call", "stub"),
    [
        ("90 e8 00100000", ""),
        ("ff15 00030000", ""),
        ("90 e8 00020000", "ff25 fa000000"),
        ("90 e8 00020000", "f30f1efa f2 ff25 f5000000"),
    ],
)
def test_a_frame_counts_only_if_its_call_leads_to_the_function(call, stub):
    function, returns_to, stale, indirect = 0x1100, 0x100, 0x40, 0x60
    memory = bytearray(0x2000)
    code = {returns_to - 6: call, stale - 5: "e8 00100000", indirect - 2: "ffd0", 0x300: stub, 0x400: "0011"}
    for address, text in code.items():
        memory[address : address + len(bytes.fromhex(text))] = bytes.fromhex(text)

    def found(*words):
        stack = b"".join(word.to_bytes(8, "little") for word in words)
        return find_frame_pointer(
            function,
            0x7008,
            stack,
            range(6, 0x2000).__contains__,
            lambda at, size: bytes(memory[at : at + size]),
        )

    assert found(0, 0, stale, 0, indirect, 0, returns_to) == 0x7030
    assert found(0, 0, stale, 0, indirect, returns_to) is None


def test_the_frames_of_the_scheduler_and_of_our_hook_are_dropped():
    names = "bpf_trace_run1", "__schedule", "schedule", "schedule_timeout", "pipe_read", "vfs_read"
    stack = (*(frame(name, module=KERNEL) for name in names), frame("schedule"))
    assert without_scheduler(stack) == without_scheduler(stack[4:]) == stack[4:]


@pytest.fixture
def server():
    """One busy thread waits for a lock, and a pool of idle ones for far longer, but for one that is stuck."""
    in_kernel = frame("futex_wait", module=KERNEL)
    places = {
        "worker": (frame("pthread_mutex_lock", module=LIBC), "commit", "serve"),
        **{f"pool-{number}": (frame("pthread_cond_wait", module=LIBC), "next_job") for number in range(40)},
        "pool-40": (frame("read", module=LIBC), "fetch"),
    }
    blocked = {name: SECOND // 4 if name == "worker" else SECOND for name in places}
    profile = profile_of(
        *(
            ((in_kernel, *place), 1, {"event": "off-cpu", "thread": thread, "weight": blocked[name]})
            for thread, (name, place) in enumerate(places.items(), FIRST_PID)
        ),
        counts={name: {"off-cpu": blocked[name], "run-queue": 0} for name in places},
    )
    schema = profile.counts.schema
    columns = [each._replace(event=replace(each.event, unit="ns")) for each in schema.layout.columns]
    threads = [
        each._replace(usage=(SECOND - blocked[each.comm], *each.usage[CPU_NS + 1 :]))
        for each in profile.counts.threads
    ]
    counts = replace(profile.counts, threads=threads, schema=replace(schema, layout=Layout(columns)))
    return replace(profile, counts=counts)


THREADS = [
    ["750.00 ms", "0.00 ms", "250.00 ms", f"worker (TID {FIRST_PID})"],
    ["", "", "250.00 ms", "pthread_mutex_lock ← commit ← serve"],
    ["0.00 ms", "0.00 ms", "40,000.00 ms", "pool-* (40 threads)"],
    ["", "", "40,000.00 ms", "pthread_cond_wait ← next_job"],
    ["0.00 ms", "0.00 ms", "1,000.00 ms", f"pool-40 (TID {FIRST_PID + 41})"],
    ["", "", "1,000.00 ms", "read ← fetch"],
]


def test_idle_threads_share_a_row_below_the_busy_one(server):
    text = profile_text(server, 15, 100)
    lines = text.partition("WHERE IT WAS BLOCKED\n")[2].partition("\n\n")[0].splitlines()
    assert [line.split() for line in lines] == [" ".join(row).split() for row in THREADS]
    assert "so its shares are rough" not in text


def test_the_page_has_the_same_rows(server, browser, tmp_path):
    with pages_in(browser, tmp_path) as show:
        show(server)
        assert [[cell.strip() for cell in row] for row in cells(browser, "waits")[1:]] == THREADS


def test_pprof_gets_nanoseconds(server):
    assert b"nanoseconds" in gzip.decompress(pprof_bytes(server))
