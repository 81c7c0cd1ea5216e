"""Finds out whether sched_switch passes the state of the task that leaves."""

import errno
from contextlib import ExitStack

from ebpmu.bpf.objects import Program
from ebpmu.host import uapi

_FOURTH_ARGUMENT = 24


def has_state_argument() -> bool:
    """Probes for commit 9c2136be0878 of Linux 5.18. A program that reads past the arguments cannot attach."""
    instructions = [
        uapi.bpf_insn(uapi.BPF_LDX | uapi.BPF_MEM | uapi.BPF_DW, src_reg=1, off=_FOURTH_ARGUMENT),
        uapi.bpf_insn(uapi.BPF_ALU64 | uapi.BPF_MOV),
        uapi.bpf_insn(uapi.BPF_JMP | uapi.BPF_EXIT),
    ]
    with ExitStack() as resources:
        probe = Program.load("probe", uapi.BPF_PROG_TYPE_RAW_TRACEPOINT, b"".join(instructions), resources)
        try:
            probe.attach("sched_switch", resources)
        except OSError as error:
            if error.errno == errno.EINVAL:
                return False
            raise
    return True
