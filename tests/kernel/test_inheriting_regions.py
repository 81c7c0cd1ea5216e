"""`measure(inherit=True)` against known numbers of page faults."""

import mmap
import subprocess
import sys
import threading

import pytest

import ebpmu
from tests.support import PATIENCE_SECONDS

pytestmark = pytest.mark.concurrent

FAULTS = "page-faults:u"
# Python's own faults, as for a new thread's stack, are far fewer than any of the known amounts.
SLACK = 400


def touch(pages):
    with mmap.mmap(-1, pages * mmap.PAGESIZE, mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        for page in range(pages):
            memory[page * mmap.PAGESIZE] = 1


def in_a_thread(job, *arguments):
    thread = threading.Thread(target=job, args=arguments)
    thread.start()
    thread.join()


class Worker:
    """A thread that touches pages on request."""

    def __init__(self):
        self._turn, self._pages = threading.Barrier(2, timeout=PATIENCE_SECONDS), 0
        self._thread = threading.Thread(target=self._serve)
        self._thread.start()

    def _serve(self):
        while self._turn.wait() >= 0 and self._pages:
            touch(self._pages)
            self._turn.wait()

    def touch(self, pages):
        self._pages = pages
        self._turn.wait()
        self._turn.wait() if pages else self._thread.join()


def has(region, faults):
    return faults <= region.counts[FAULTS] < faults + SLACK


def test_threads_and_their_threads_count_only_on_request():
    with ebpmu.measure(FAULTS) as alone, ebpmu.measure(FAULTS, inherit=True) as together:
        touch(1000)
        in_a_thread(in_a_thread, touch, 2000)
    assert has(alone, 1000), alone
    assert has(together, 3000), together
    assert together.coverage == {FAULTS: 1.0}


def test_a_block_has_the_threads_that_it_started_and_only_until_it_ends():
    older = Worker()
    with ebpmu.measure(FAULTS, inherit=True) as outer:
        of_outer = Worker()
        with ebpmu.measure(FAULTS, inherit=True) as inner:
            of_inner = Worker()
            older.touch(8000)
            of_outer.touch(1000)
            of_inner.touch(2000)
        of_inner.touch(4000)
    of_inner.touch(1000)
    for worker in (older, of_outer, of_inner):
        worker.touch(0)
    assert has(inner, 2000), inner
    assert has(outer, 7000), outer


def test_a_child_that_still_runs_counts_until_the_end(new_puppet):
    with ebpmu.measure(FAULTS, inherit=True) as region:
        puppet = new_puppet()
        puppet.do("pages 3000 fork pages 2000 end")
    puppet.do("pages 4000")
    assert 5000 <= region.counts[FAULTS] < 9000


def test_a_child_counts_exactly():
    calls = "syscalls:sys_enter_getppid"
    with ebpmu.measure(calls, inherit=True) as region:
        subprocess.run([sys.executable, "-Sc", "import os\nfor _ in range(77): os.getppid()"], check=True)
    assert region.counts == {calls: 77}
