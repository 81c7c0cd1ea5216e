"""Holds the parts of naming that reach outside ebpmu or cost extra, and so are done only on request."""

from typing import NamedTuple


class NamingOptions(NamedTuple):
    debuginfod: bool = False
    """Whether to fetch missing debug files from the servers in DEBUGINFOD_URLS."""
    ask_jvms: bool = False
    """Whether to attach to each sampled JVM, and have it write its perf map."""
    keep_code: bool = False
    """Whether the finished profile gets the machine code of its sampled functions."""
    code_bytes: int | None = None
    """It gets only so much, in place of the usual limit."""
    is_continuous: bool = False
    """Whether this runs on a node all the time, and so has to be sparing with CPU time and memory."""
    is_lazy: bool = False
    """Whether a process's files are opened only at its first sample, which then has to be read at once."""
