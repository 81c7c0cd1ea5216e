"""Describes the CPUs of the machine, as /proc and /sys do."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from ebpmu.errors import UsageError

MAX_CPU_NUMBER = 65535


def read_attribute(file: Path) -> str | None:
    """Returns the text of a file in sysfs, or None if there is no such file."""
    try:
        # Linux's events_hybrid_sysfs_show pads the events of E cores with NUL bytes.
        return file.read_text().partition("\0")[0].strip()
    except FileNotFoundError:
        return None


def parse_cpu_list(text: str) -> frozenset[int]:
    """Reads the kernel's `0-3,8` form, with any spacing."""
    spans = set()
    for part in re.sub(r"\s*-\s*", "-", " ".join(text.split())).replace(",", " ").split():
        span = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", part)
        if not span:
            raise UsageError(f"{part!r} is not a CPU or a range of CPUs; write a list such as 0-3,8")
        first, last = int(span[1]), int(span[2] or span[1])
        if first > last:
            raise UsageError(f"the CPU range {part} runs backwards; write {last}-{first}")
        if last > MAX_CPU_NUMBER:
            raise UsageError(f"there is no CPU {last}")
        spans.add((first, last))
    cpus: list[int] = []
    for first, last in sorted(spans):
        cpus += range(max(first, cpus[-1] + 1) if cpus else first, last + 1)
    return frozenset(cpus)


def format_cpu_list(cpus: frozenset[int]) -> str:
    firsts = sorted(cpu for cpu in cpus if cpu - 1 not in cpus)
    lasts = sorted(cpu for cpu in cpus if cpu + 1 not in cpus)
    return ",".join(str(a) if a == b else f"{a}-{b}" for a, b in zip(firsts, lasts, strict=True))


@dataclass(frozen=True)
class Machine:
    """Reads the two file systems, which tests replace with folders of their own."""

    proc: Path = Path("/proc")
    sys: Path = Path("/sys")

    def online_cpus(self) -> frozenset[int]:
        return parse_cpu_list((self.sys / "devices/system/cpu/online").read_text())

    def possible_cpus(self) -> frozenset[int]:
        return parse_cpu_list((self.sys / "devices/system/cpu/possible").read_text())

    def cpu_slots(self) -> int:
        """Returns the length of an array that is indexed by CPU."""
        return max(self.possible_cpus()) + 1

    @cached_property
    def cpuinfo(self) -> dict[str, str]:
        """Holds the first CPU's fields. The rest is not read, since it is slow on large machines."""
        with (self.proc / "cpuinfo").open(errors="replace") as lines:
            fields = (line.partition(":") for line in takewhile(str.strip, lines))
            return {key.strip(): value.strip() for key, _, value in fields}

    @property
    def is_intel(self) -> bool:
        return self.cpuinfo.get("vendor_id") == "GenuineIntel"

    @property
    def is_amd(self) -> bool:
        return self.cpuinfo.get("vendor_id") == "AuthenticAMD"

    @property
    def is_arm(self) -> bool:
        return "CPU implementer" in self.cpuinfo

    @cached_property
    def is_virtual(self) -> bool:
        return "hypervisor" in self.cpuinfo.get("flags", "").split()

    def sysctl(self, name: str) -> int | None:
        try:
            return int((self.proc / "sys" / name.replace(".", "/")).read_text())
        except OSError:
            return None
