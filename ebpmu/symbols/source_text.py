"""Reads the text of source lines from files that a capture names, which may be anything."""

import os
import re
from collections.abc import Iterable

from ebpmu.model.grouping import grouped
from ebpmu.symbols.descriptors import locate, open_regular

MOST_FILE_BYTES = 16 << 20
MOST_BYTES = 64 << 20
LONGEST_LINE = 400
_LINE_END = re.compile(rb"\r\n?|\n")


class SourceText:
    def __init__(self, places: Iterable[tuple[str, int]], began_seconds: float) -> None:
        """Takes files with line numbers, and the time at which the run began."""
        self.lines: dict[tuple[str, int], str] = {}
        self.newer: list[str] = []
        """These files have changed since then, so their lines may be others."""
        self._began_seconds, self._room = began_seconds, MOST_BYTES
        for path, own in grouped(set(places), lambda place: place[0]).items():
            lines = _LINE_END.split(self._content(path), max(number for _, number in own))
            for _, number in own:
                if 0 < number <= len(lines) and (text := lines[number - 1].strip()[:LONGEST_LINE]):
                    self.lines[path, number] = text.decode(errors="replace").expandtabs(1)
        self.newer.sort()

    def _content(self, path: str) -> bytes:
        # A relative path was so in some other folder, and here might be a namesake.
        if not os.path.isabs(path):
            return b""
        try:
            file = open_regular(locate(path))
            status = file.status()
            # The files of /proc have no size, so they are never read.
            if not 0 < status.st_size <= min(MOST_FILE_BYTES, self._room):
                return b""
            if status.st_mtime > self._began_seconds:
                self.newer.append(path)
                return b""
            self._room -= status.st_size
            return file.read(0, status.st_size)
        except (OSError, ValueError):
            return b""
