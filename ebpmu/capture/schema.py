"""Defines the tables of a capture. docs/captures.md says which changes need a new version."""

from typing import Any

Record = tuple[Any, ...]

APPLICATION_ID = int.from_bytes(b"ePMU")
TRACE_VERSION, RECORDING_VERSION = 3, 4
"""A trace needs nothing of the later version, so releases that lack that can open it."""
FORMAT_VERSION = RECORDING_VERSION
SUFFIX = ".ebpmu"

# A feature with a section has further tables, in its storage.py.
TABLES = {
    "run": "key TEXT, value TEXT",
    "parts": "part INTEGER, time TEXT, seconds REAL, lost TEXT, notes TEXT, is_complete INTEGER, "
    "samples BLOB",
    "timeline": "part INTEGER, end_seconds REAL, seconds REAL, cpu_ns INTEGER, counts TEXT",
    "processes": "part INTEGER, process INTEGER, pid INTEGER, comm TEXT, cgroup TEXT, exited INTEGER",
    "process_facts": "part INTEGER, process INTEGER, parent_pid INTEGER, command_line BLOB, "
    "is_truncated INTEGER, exit_code INTEGER, signal INTEGER, peak_rss_bytes INTEGER, user_ns INTEGER, "
    "system_ns INTEGER, why_no_command_line TEXT, why_no_exit TEXT",
    "threads": "part INTEGER, thread INTEGER, process INTEGER, sequence INTEGER, leader_since_ns INTEGER, "
    "tid INTEGER, pid INTEGER, comm TEXT, cgroup TEXT, place TEXT, exited INTEGER, only_thread INTEGER, "
    "usage TEXT, container TEXT",
    "cpus": "part INTEGER, place TEXT, targets TEXT, overflow TEXT, others TEXT",
    "steps": "part INTEGER, samples BLOB, threads BLOB, places TEXT, cpus BLOB",
    "missed_switches": "part INTEGER, cpu_ns INTEGER",
    "code": "part INTEGER, functions BLOB",
    "checksums": "part INTEGER, crc INTEGER",
}


def signed(number: int) -> int:
    """Makes a serial number fit SQLite's integers, which have 64 bits with the sign."""
    return number - (number >> 63 << 64)


def unsigned(number: int) -> int:
    return number % (1 << 64)
