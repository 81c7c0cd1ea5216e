"""Python's view of each C constant and struct is the compiler's."""

import subprocess
from ctypes import Structure, sizeof
from struct import calcsize

import pytest

from ebpmu.bpf import abi
from ebpmu.events.catalog import MAX_EVENTS, MAX_TRACEPOINTS
from ebpmu.host import uapi
from ebpmu.model import counts
from ebpmu.model.target import MAX_TARGET_CGROUPS
from tests.support import ROOT


def require_values(folder, headers, facts):
    """Compiles a program that prints each C expression in `facts`, and compares the values."""
    source = "".join(f"#include <{name}>\n" for name in ("stddef.h", "stdio.h", "string.h", *headers))
    prints = "".join(f'printf("%llu ", (unsigned long long)({fact}));' for fact in facts)
    compiler = ["cc", "-w", "-I", ROOT / "ebpmu/bpf/src", "-xc", "-", "-o", folder / "print"]
    subprocess.run(compiler, input=f"{source} int main(void) {{ {prints} }}", text=True, check=True)
    assert dict(zip(facts, map(int, subprocess.check_output(folder / "print").split()), strict=True)) == facts


@pytest.mark.needs("cc")
def test_the_generated_abi_has_the_offsets_sizes_and_constants_of_the_c(tmp_path):
    facts = {name: value for name, value in vars(abi).items() if type(value) is int}
    for name, class_ in vars(abi).items():
        for field, value in vars(class_).items() if hasattr(class_, "SIZE") else ():
            if isinstance(value, abi.Field) and calcsize(value.format):
                field = field.removesuffix("_")
                facts[f"offsetof(struct {name}, {field})"] = value.offset
                facts[f"sizeof(((struct {name} *)0)->{field})"] = calcsize(value.format)
                facts[f"sizeof(struct {name})"] = class_.SIZE
    assert facts["offsetof(struct sample_entry, user_depth)"] == 45
    require_values(tmp_path, ["abi.c"], facts)


def test_the_layers_that_cannot_import_the_abi_agree_with_it():
    assert (abi.MAX_COUNTERS, abi.MAX_SAMPLED_EVENTS) == (MAX_EVENTS, MAX_EVENTS)
    assert abi.MAX_TRACEPOINTS == MAX_TRACEPOINTS
    assert abi.MAX_TARGET_CGROUPS == MAX_TARGET_CGROUPS
    usage = abi.usage.cpu_ns, abi.usage.switches, abi.usage.migrations, abi.usage.readings
    words = [counts.CPU_NS, counts.SWITCHES, counts.MIGRATIONS, counts.FIRST_READING]
    assert [field.offset // 8 for field in usage] == words
    reading = abi.reading.count, abi.reading.enabled_ns, abi.reading.running_ns
    assert [field.offset // 8 for field in reading] == [counts.COUNT, counts.ENABLED_NS, counts.RUNNING_NS]


@pytest.mark.needs("cc")
def test_uapi_matches_the_kernels_headers(tmp_path):
    """Each field is filled with ones in both languages, which also compares the bit fields."""
    facts = {name: value for name, value in vars(uapi).items() if type(value) is int}
    for class_ in vars(uapi).values():
        if isinstance(class_, type) and Structure in class_.__bases__:
            name, dot, member = class_.__name__.partition(".")
            type_ = f"union {name}" if name == "bpf_attr" else f"struct {name}"
            for field, field_type, *_ in class_._fields_:
                if not hasattr(field_type, "_length_"):
                    ones = "".join(f"\\{byte:o}" for byte in bytes(class_(**{field: -1})))
                    in_c = f"({{ static {type_} x = {{.{member}{dot}{field} = -1}}; &x; }})"
                    facts[f'memcmp({in_c}, "{ones}", {sizeof(class_)})'] = 0
    headers = "auxvec", "bpf", "perf_event", "acct", "genetlink", "taskstats"
    require_values(tmp_path, [f"linux/{name}.h" for name in headers] + ["asm/socket.h"], facts)
