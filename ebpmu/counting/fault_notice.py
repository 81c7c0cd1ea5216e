"""Loads the program that runs at each fault. bpf/src/fault_notice.h explains it."""

from contextlib import ExitStack

from ebpmu.bpf import abi, loaders
from ebpmu.bpf.load_request import LoadRequest
from ebpmu.bpf.objects import Map, Program
from ebpmu.host import uapi

_SOURCE = loaders.SOURCES / "fault_notice.bpf.c"


def load_fault_notice(cpus: Map, backend: str, resources: ExitStack) -> Program:
    request = LoadRequest(
        _SOURCE,
        abi.counting_settings,
        {"counters": 0},
        {"cpus": cpus},
        ["on_fault"],
        uapi.BPF_PROG_TYPE_PERF_EVENT,
    )
    return loaders.load(request, backend, resources)[1]["on_fault"]
