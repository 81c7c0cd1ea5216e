"""Exact CPU performance counts per process, thread and cgroup. Only the names in `__all__` are public."""

import importlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ebpmu.counting.region import Region, measure
    from ebpmu.counting.session import Session
    from ebpmu.errors import Error, PrivilegeError, UnavailableError, UsageError
    from ebpmu.features.sharing.result import Shared
    from ebpmu.features.sharing.stream import SharingStream, sharing
    from ebpmu.model.counts import EventInfo
    from ebpmu.results.public import Interval, Row
    from ebpmu.results.public_waits import Waits
    from ebpmu.results.stack_sample import Frame, StackSample
    from ebpmu.sampling.sample_reader import Sample
    from ebpmu.sampling.stream import SampleStream, samples

__all__ = [
    "Error",
    "EventInfo",
    "Frame",
    "Interval",
    "PrivilegeError",
    "Region",
    "Row",
    "Sample",
    "SampleStream",
    "Session",
    "Shared",
    "SharingStream",
    "StackSample",
    "UnavailableError",
    "UsageError",
    "Waits",
    "measure",
    "samples",
    "sharing",
]

# Each is imported at first use, since every command passes through this file before it can handle a signal.
_NAMES_BY_MODULE = {
    "counting.region": ("Region", "measure"),
    "counting.session": ("Session",),
    "errors": ("Error", "PrivilegeError", "UnavailableError", "UsageError"),
    "features.sharing.result": ("Shared",),
    "features.sharing.stream": ("SharingStream", "sharing"),
    "model.counts": ("EventInfo",),
    "results.public": ("Interval", "Row"),
    "results.public_waits": ("Waits",),
    "results.stack_sample": ("Frame", "StackSample"),
    "sampling.sample_reader": ("Sample",),
    "sampling.stream": ("SampleStream", "samples"),
}

if not TYPE_CHECKING:  # which would let any misspelt name pass

    def __getattr__(name: str) -> object:
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                return globals().setdefault(name, getattr(importlib.import_module(f"ebpmu.{module}"), name))
        raise AttributeError(f"module 'ebpmu' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
