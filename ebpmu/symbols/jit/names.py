"""Names the generated code of all the processes of a trace."""

import itertools
import math
from collections import deque
from typing import TYPE_CHECKING

from ebpmu.model.frames import Frame
from ebpmu.symbols.diagnostics import Diagnostics
from ebpmu.symbols.jit import runtimes
from ebpmu.symbols.jit.ancestry import Ancestry
from ebpmu.symbols.jit.code import JitCode
from ebpmu.symbols.jit.jvm_map import JvmMap
from ebpmu.symbols.jit.notes import notes_on
from ebpmu.symbols.options import NamingOptions
from ebpmu.symbols.process.address_space import AddressSpace
from ebpmu.symbols.process.code_mappings import CodeMapping, jit_files_of
from ebpmu.symbols.process.file_cache import FileCache

if TYPE_CHECKING:
    from ebpmu.symbols.jit.jvm_requests import JvmRequests

_Space = AddressSpace[CodeMapping]
_MAX_WAITING = 256


class JitNames:
    def __init__(self, files: FileCache, diagnostics: Diagnostics, options: NamingOptions) -> None:
        self._files, self._diagnostics, self._ask_jvms = files, diagnostics, options.ask_jvms
        self._unfinished: dict[_Space, JitCode] = {}
        self._requests: dict[_Space, JvmRequests] = {}
        self._waiting: deque[tuple[JitCode, runtimes.Runtime]] = deque()
        """These workers have ended, but the names that they inherited may still be in a parent's buffer."""
        self._ancestry = Ancestry()
        self._instances = itertools.count(1)
        self._late: dict[Frame, Frame] = {}

    def close(self) -> None:
        for requests in self._requests.values():
            requests.end(with_last_request=False)
        while self._requests:
            self._requests.popitem()[1].wait()
        self._unfinished.clear()
        self._waiting.clear()

    def frame(self, space: _Space, address: int, is_caller: bool, first_ns: int, last_ns: int) -> Frame:
        """Names an address that was sampled at these two times, and perhaps between them."""
        jit = self._unfinished.get(space) or self._begin(space, last_ns)
        frame = jit.frame(address, is_caller, first_ns, last_ns)
        if self._requests and (requests := self._requests.get(space)):
            requests.sampled(jit.last_ns, jit.lacking_ns)
        return frame

    def _begin(self, space: _Space, sampled_ns: int) -> JitCode:
        files = jit_files_of(space, self._files)
        *_, oldest = files.lineage()
        if oldest.has_unseen_past and oldest.locator.end_ns == math.inf:  # or /proc would show its successor
            oldest.has_unseen_past = False
            self._ancestry.link(oldest, space.root)
        if space.runtime is runtimes.JVM and not isinstance(files.perf_map, JvmMap):
            files.perf_map = JvmMap(files.locator)
            if self._ask_jvms:
                from ebpmu.symbols.jit.jvm_requests import JvmRequests

                self._requests[space] = JvmRequests(files.locator, files.perf_map.requested, sampled_ns)
        jit = self._unfinished[space] = JitCode(files, self._instances)
        return jit

    def finish(self, space: _Space) -> None:
        """Is called when no more samples of this address space will come."""
        if not (jit := self._unfinished.pop(space, None)):
            return
        requests, runtime = self._requests.pop(space, None), space.runtime or runtimes.OTHER
        if requests:
            requests.end(with_last_request=False)
            requests.wait()
            if problem := requests.problem:
                self._diagnostics.add(
                    f"the JVM of process {space.pid} gave no map: {problem}", "JVMs without maps"
                )
        _, *ancestors = jit.files.lineage()
        if any(files.is_buffered for files in ancestors):
            self._waiting.append((jit, runtime))
            if len(self._waiting) > _MAX_WAITING:
                self._conclude(*self._waiting.popleft())
        else:
            self._conclude(jit, runtime, requests)

    def _conclude(
        self, jit: JitCode, runtime: runtimes.Runtime, requests: "JvmRequests | None" = None
    ) -> None:
        self._late.update(jit.finish(may_be_late=runtime is not runtimes.NODE))
        if requests and requests.problem:  # its own note says why
            jit.lacks_names = False
        for line, kind in notes_on(jit, runtime, was_asked=bool(requests)):
            self._diagnostics.add(line, kind)

    def late_names(self) -> dict[Frame, Frame]:
        """Returns replacements for the frames whose names turned up later. Call it at the end."""
        for requests in self._requests.values():
            requests.end(with_last_request=True)
        for space in list(self._unfinished):
            self.finish(space)
        while self._waiting:
            self._conclude(*self._waiting.popleft())
        return self._late
