"""Compiles the source at start with the distribution's BCC.

BCC runs in the distribution's own Python, as a child. That finds the real `bcc` rather than PyPI's namesake,
returns LLVM's 100 MB once it is done, and keeps BCC's chdir away from the caller's threads.
"""

import json
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from ebpmu.bpf import bcc_child
from ebpmu.bpf.load_request import LoaderMissingError, LoadRequest
from ebpmu.bpf.objects import Program
from ebpmu.errors import UnavailableError
from ebpmu.host.packages import BCC, install_hint

_SYSTEM_PYTHON = Path("/usr/bin/python3")

# BCC's preamble includes these kernel headers, and needs only this much of them.
_INTEGERS = "".join(
    f"typedef unsigned {type_} u{bits}, __u{bits}, __be{bits}, __le{bits};"
    f"typedef signed {type_} s{bits}, __s{bits};\n"
    for bits, type_ in {8: "char", 16: "short", 32: "int", 64: "long long"}.items()
)
_STAND_IN_HEADERS = {
    "linux/kconfig.h": "#define CONFIG_BPF_SYSCALL 1\n",
    "linux/types.h": f"""#pragma once
{_INTEGERS}
typedef u32 __wsum; typedef unsigned long size_t, uintptr_t; typedef _Bool bool;
#define __aligned_u64 u64 __attribute__((aligned(8)))
#define NULL ((void *)0)
""",
    "linux/version.h": "#define LINUX_VERSION_CODE 0x050a00\n"
    "#define KERNEL_VERSION(a, b, c) ((a) << 16 | (b) << 8 | (c))\n",
    "asm/page.h": "#define PAGE_SIZE 4096\n",
    "linux/log2.h": "",
    "linux/bpf_common.h": "",
    "uapi/linux/bpf.h": "",
    "uapi/linux/if_packet.h": "",
}


def _not_installed() -> LoaderMissingError:
    return LoaderMissingError(f"BCC was not found; {install_hint(BCC)} (PyPI's bcc is something else)")


def load_programs(request: LoadRequest, resources: ExitStack) -> dict[str, Program]:
    if not _SYSTEM_PYTHON.exists():
        raise _not_installed()
    flags = [
        "-DEBPMU_BCC",
        f"-I{request.source.parent}",
        "-DEBPMU_SETTINGS=" + ",".join(f".{name}={value:d}ULL" for name, value in request.settings.items()),
        *(f"-DMAP_FD_{name}={map_.fd}" for name, map_ in request.maps.items()),
    ]
    with tempfile.TemporaryDirectory(prefix="ebpmu-") as kernel_source:
        for name, text in _STAND_IN_HEADERS.items():
            header = Path(kernel_source, "include", name)
            header.parent.mkdir(parents=True, exist_ok=True)
            header.write_text(text)
        compiler = subprocess.run(
            [_SYSTEM_PYTHON, "-I", bcc_child.__file__],
            input=json.dumps([request.source.read_text(), flags, request.programs]),
            env={"BCC_KERNEL_SOURCE": kernel_source},
            capture_output=True,
            text=True,
            process_group=0,
        )
    if compiler.returncode == bcc_child.NOT_INSTALLED_STATUS:
        raise _not_installed()
    if compiler.returncode:
        errors = [line for line in compiler.stderr.splitlines() if "error" in line.lower()]
        problem = errors[0] if errors else compiler.stderr
        raise UnavailableError(f"BCC cannot compile {request.source.name}: {problem}")
    programs = dict[str, Program]()
    for name, code in json.loads(compiler.stdout).items():
        if name in request.copies:
            programs |= request.load_copies(name, bytes.fromhex(code), resources)
        else:
            programs[name] = Program.load(name, request.type, bytes.fromhex(code), resources)
    return programs
