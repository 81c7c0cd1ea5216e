"""Reads what `report`, `annotate` and `diff` are given: a capture, a history or a file of `stat --json`."""

import json
import os
import stat
from contextlib import suppress

from ebpmu.analysis.filters.code import why_no_samples
from ebpmu.analysis.filters.filter import Filter, filtered
from ebpmu.capture.header import is_ours, is_recording, read_header
from ebpmu.capture.reading import read_capture
from ebpmu.errors import UsageError
from ebpmu.results.profile import Profile

CAPTURE_HELP = "a capture, or a folder of `export --record` (default: the newest capture in this folder)"


def is_history(path: str) -> bool:
    return os.path.isdir(path) or is_recording(path)


def is_stat_file(path: str) -> bool:
    """Tells by the first bytes, or else by the name. A pipe is taken for one, since no capture is a pipe."""
    with suppress(OSError):
        if stat.S_ISFIFO(mode := os.stat(path).st_mode):
            return True
        if not stat.S_ISREG(mode) or is_ours(head := read_header(path)):
            return False
        if head.decode(json.detect_encoding(head), "replace").lstrip().startswith(("{", "[")):
            return True
    return path.lower().endswith((".json", ".jsonl"))


def read_filtered(path: str, chosen: Filter, by: str | None = None, may_lack_code: bool = False) -> Profile:
    if is_history(path):
        from ebpmu.cli.history_reading import read_history

        return read_history(path, chosen, by, may_lack_code)
    return filtered(read_capture(path, by), chosen, may_lack_code)


def require_samples(profile: Profile) -> None:
    if reason := why_no_samples(profile):
        raise UsageError(reason)
