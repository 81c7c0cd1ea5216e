"""Saves what the view has found of a row."""

import os
from contextlib import ExitStack

from ebpmu.errors import UsageError
from ebpmu.results.profile import Profile


def save_profile(profile: Profile) -> str:
    """Writes a capture in the current folder, and returns a line that says so."""
    from ebpmu.capture.writing import CaptureWriter, unused_name

    if not os.access(".", os.W_OK):
        raise UsageError("cannot save, since the folder in which top was started is read-only")
    with ExitStack() as resources:
        writer = CaptureWriter(unused_name(), False, resources)
        writer.begin(profile)
    return f"saved {writer.path}; `ebpmu report {writer.path}` opens it"
