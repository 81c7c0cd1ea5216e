"""Asks one JVM for its map again and again while it is sampled, from a thread, so that no drain waits."""

import threading
import time
from collections import deque

from ebpmu.symbols.descriptors import explain
from ebpmu.symbols.jit.attach import MAX_SECONDS, DisabledError, Jvm, NotReadyError, RefusedError
from ebpmu.symbols.jit.jvm_map import Snapshot
from ebpmu.symbols.jit.locate import PerfMapLocator

_SOON_NS, _USUAL_NS = 50_000_000, 1_000_000_000
"""These are the least pauses when the map lacks sampled code, and when code may only have been replaced."""
_REST_FACTOR = 20
"""A JVM cannot install code while it writes its map, so it gets this much longer to itself."""
_EXIT_SECONDS = 0.5


class JvmRequests:
    def __init__(self, locator: PerfMapLocator, snapshots: deque[Snapshot], sampled_ns: int) -> None:
        self._locator, self._snapshots = locator, snapshots
        self._sampled_ns, self._lacking_ns, self._asked_ns = sampled_ns, 0, 0
        self.problem: str | None = None
        """It says why the last request failed, with the remedy."""
        self._is_ending = self._wants_last = False
        self._news = threading.Event()
        self._thread = threading.Thread(target=self._run, name="ebpmu-jvm-map", daemon=True)
        self._thread.start()

    def sampled(self, sampled_ns: int, lacking_ns: int) -> None:
        """Takes the time of the last sample, and of the last one in code that the map lacks."""
        is_news = (
            self._sampled_ns <= self._asked_ns < sampled_ns or self._lacking_ns <= self._asked_ns < lacking_ns
        )
        self._sampled_ns, self._lacking_ns = sampled_ns, lacking_ns
        if is_news:
            self._news.set()

    def end(self, with_last_request: bool) -> None:
        if not self._is_ending:
            self._wants_last, self._is_ending = with_last_request, True
            self._news.set()

    def wait(self) -> None:
        self._thread.join(2 * MAX_SECONDS + 1)

    def _run(self) -> None:
        jvm = None
        try:
            jvm = Jvm(self._locator, self._sampled_ns)
            self._ask_while_sampled(jvm)
        except ProcessLookupError:
            pass
        except DisabledError as error:
            self.problem = str(error)
        except (OSError, RefusedError) as error:
            if jvm and jvm.has_ended(_EXIT_SECONDS):  # it closes its socket some time before it is gone
                self.problem = None
            elif isinstance(error, TimeoutError):
                self.problem = f"it did not answer in {MAX_SECONDS} s; try again when it is less busy"
            elif isinstance(error, OSError):
                self.problem = f"{explain(error)}; run as root, and let the JVM write to its /tmp"
            else:
                self.problem = str(error)

    def _ask_while_sampled(self, jvm: Jvm) -> None:
        answered_ns = rest_ns = 0
        text, soon_ns = b"", _SOON_NS
        while True:
            self._news.clear()
            is_ending, is_wanted = self._is_ending, self._sampled_ns > self._asked_ns
            if is_ending and not (is_wanted and self._wants_last):
                return
            pause_ns = max(rest_ns, soon_ns if self._lacking_ns > self._asked_ns else _USUAL_NS)
            wait_ns = answered_ns + pause_ns - time.monotonic_ns()
            if not is_ending and (not is_wanted or wait_ns > 0):
                self._news.wait(wait_ns / 1e9 if is_wanted else None)
                continue
            asked_ns = time.monotonic_ns()
            try:
                snapshot = jvm.snapshot()
            except NotReadyError as error:
                self.problem, answered_ns = str(error), time.monotonic_ns()
                soon_ns = min(2 * soon_ns, _USUAL_NS)
            else:
                self._snapshots.append(snapshot)
                # Code that another compiler in the process generates will never be listed.
                soon_ns = min(2 * soon_ns, _USUAL_NS) if snapshot.text == text else _SOON_NS
                self.problem, self._asked_ns, text = None, asked_ns, snapshot.text
                answered_ns, rest_ns = time.monotonic_ns(), _REST_FACTOR * jvm.busy_ns
            if is_ending:
                return
