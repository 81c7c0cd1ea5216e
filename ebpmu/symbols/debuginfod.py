"""Fetches debug files by build id from the servers in DEBUGINFOD_URLS, into the cache of gdb and perf."""

import json
import os
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from urllib.parse import urlsplit

from ebpmu.errors import UsageError
from ebpmu.host.limits import allow_descriptors
from ebpmu.host.sudo import sudo_caller
from ebpmu.model.frames import Frame, Module
from ebpmu.model.wording import first_few
from ebpmu.symbols.children.group import ChildGroup
from ebpmu.symbols.demangle import Demangler
from ebpmu.symbols.descriptors import Descriptor, locate
from ebpmu.symbols.diagnostics import Diagnostics
from ebpmu.symbols.elf.binary import Binary, DebugRoots
from ebpmu.symbols.elf.reader import Elf, ElfError, Segment

MAX_FILES = 256
MAX_SECONDS = 120
MAX_BYTES = 4 << 30
_NAMES_IN_A_NOTE = 5


class Debuginfod:
    def __init__(self, diagnostics: Diagnostics) -> None:
        self._servers = _servers()
        self._diagnostics = diagnostics
        self._cache = _cache_folder()
        self._held: dict[Module, Descriptor] = {}
        self._completed: dict[Module, tuple[Binary, list[Segment]]] = {}
        self._asked: set[str] = set()
        allow_descriptors(2 * MAX_FILES)

    def close(self) -> None:
        self._held.clear()
        self._completed.clear()

    def hold(self, binary: Binary) -> None:
        """Keeps a file that lacks symbols or DWARF open, since it is read again with its debug file."""
        if not (binary.file and binary.module.build_id):
            return
        if len(self._held) < MAX_FILES or binary.module in self._held:
            self._held[binary.module] = binary.file
        else:
            limit = f"debug files were sought for only the first {MAX_FILES} files"
            self._diagnostics.add(f"{limit}; trace fewer processes")

    def complete(self, modules: Sequence[Module], alternates: Mapping[str, str]) -> list[Binary]:
        """Returns the held files among `modules` that now have debug files. The first are fetched first.

        It also fetches dwz's alternate files, which are given as paths by their build ids.
        """
        files = {module: self._held.pop(module) for module in modules if module in self._held}
        self._fetch({module.build_id or "": module.path for module in files} | dict(alternates))
        completed = []
        for module, file in files.items():
            if (cache := self.cache()) and os.path.exists(f"{self._cache}/{module.build_id}/debuginfo"):
                binary = Binary(module.path.encode(), file, DebugRoots(cache, cache))
                binary.load()
                with suppress(OSError, ElfError):
                    if binary.module == module and not binary.problem:
                        self._completed[module] = binary, Elf(file).segments()
                        completed.append(binary)
                if module in self._completed and not binary.is_stripped:
                    self._diagnostics.got_symbols(module)
        return completed

    def cache(self) -> Descriptor | None:
        with suppress(OSError):
            return locate(self._cache)
        return None

    def named(self, frame: Frame, is_caller: bool, demangler: Demangler) -> Frame:
        """Returns the frame as it would have been with the debug file installed."""
        binary, segments = self._completed.get(frame.module, (None, []))
        for segment in segments:
            if binary and 0 <= frame.offset - is_caller - segment.address < segment.size:
                file_offset = frame.offset - segment.address + segment.offset
                found = binary.frame(frame.address, file_offset, is_caller, demangler)
                if found.symbol:
                    return frame._replace(symbol=found.symbol, symbol_offset=found.symbol_offset)
        return frame

    def _fetch(self, paths: Mapping[str, str]) -> None:
        if not (build_ids := [each for each in paths if each not in self._asked]):
            return
        self._asked.update(build_ids)
        question = json.dumps([self._servers, self._cache, sudo_caller(), build_ids]).encode()
        with ChildGroup().start_here("fetch_debug_files.py", MAX_BYTES, os.getpid()) as child:
            try:
                answers, _ = child.communicate(question, MAX_SECONDS)
                unfinished = f"the downloader ended with status {child.returncode}; try again"
            except subprocess.TimeoutExpired as timeout:
                answers = timeout.stdout or b""
                unfinished = f"that takes more than {MAX_SECONDS} s; what arrived is cached, so try again"
            finally:
                child.kill()
                child.wait()
        problems = dict.fromkeys(build_ids, unfinished) | dict(map(json.loads, answers.split(b"\n")[:-1]))
        for problem in filter(None, dict.fromkeys(problems.values())):
            names = [os.path.basename(paths[each]) for each in build_ids if problems[each] == problem]
            line = f"no debug file was fetched for {first_few(names, _NAMES_IN_A_NOTE)}: {problem}"
            self._diagnostics.add(line, "debug files that were not fetched")


def _servers() -> list[str]:
    if not (servers := os.environ.get("DEBUGINFOD_URLS", "").split()):
        remedy = "set it to the URLs of your servers, with spaces between them"
        if sudo_caller():
            remedy = "sudo drops it, so run `sudo --preserve-env=DEBUGINFOD_URLS ebpmu ...`"
        raise UsageError(f"--debuginfod needs DEBUGINFOD_URLS, which is not set; {remedy}")
    for number, server in enumerate(servers, 1):
        with suppress(ValueError):
            parts = urlsplit(server)
            is_remote = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
            if (is_remote or server.startswith("file:///")) and server.isascii() and "://" not in parts.path:
                continue
        # It may hold a password, so it is not repeated.
        remedy = "give URLs that start with http://, https:// or file:///, with spaces between them"
        raise UsageError(f"entry {number} of DEBUGINFOD_URLS is not a server's URL; {remedy}")
    return servers


def _cache_folder() -> str:
    """Chooses as libdebuginfod does. Under sudo the cache is the caller's."""
    caller = sudo_caller()
    home = os.fsdecode(caller.environment().get(b"HOME", b"/")) if caller else os.path.expanduser("~")
    older = os.path.join(home, ".debuginfod_client_cache")
    usual = os.path.join(
        os.environ.get("XDG_CACHE_HOME") or os.path.join(home, ".cache"), "debuginfod_client"
    )
    return os.environ.get("DEBUGINFOD_CACHE_PATH") or (older if os.path.exists(older) else usual)
