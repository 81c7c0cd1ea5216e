"""The tables of system calls, against the kernel's headers."""

import re
import subprocess

import pytest

from ebpmu.events.system_calls import system_call_numbers

# A tracepoint has the name of the kernel's function, and the header that of the call.
CALLS = {f"new{name}": name for name in ("stat", "fstat", "lstat", "uname")}
CALLS |= {
    "sendfile64": "sendfile",
    "umount": "umount2",
    "fadvise64_64": "fadvise64",
    "arm64_personality": "personality",
}
WANTED_BY_ARM64 = ["RENAMEAT", "NEW_STAT", "SET_GET_RLIMIT", "SYS_CLONE3", "MEMFD_SECRET"]


@pytest.mark.slow
def test_arm64_has_the_numbers_of_the_generic_header():
    numbers = system_call_numbers(is_arm=True)
    source = "#include <asm-generic/unistd.h>\n"
    source += "".join(f'"{name}" __NR_{CALLS.get(name, name)}\n' for name in numbers)
    command = ["cc", "-E", "-P", *(f"-D__ARCH_WANT_{each}" for each in WANTED_BY_ARM64), "-"]
    expanded = subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout
    headers = {name: int(number) for name, number in re.findall(r'"(\w+)" (\d+)', expanded)}
    # Debian 12's headers end at 450.
    assert headers.keys() >= {name for name, number in numbers.items() if number <= 450}
    assert headers == {name: numbers[name] for name in headers}
