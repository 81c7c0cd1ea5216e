"""Writes metrics in Prometheus's text format or in OpenMetrics.

prometheus_client checks and escapes every label of every sample anew, which was most of a scrape's cost.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

Samples = Iterable[tuple[Iterable[str], float]]
"""Each has the values of its labels, and its own."""


class Family(NamedTuple):
    name: str
    kind: str
    help: str
    lines: Iterable[str]


class _Quoted(dict[str, str]):
    def __missing__(self, value: str) -> str:
        escaped = self[value] = value.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")
        return escaped


def sample_lines(name: str, labels: Iterable[str], samples: Samples) -> Iterator[str]:
    names = list(labels)
    # The labels go in the order of their names.
    pairs = ",".join(f'{label}="{{{names.index(label) + 1}}}"' for label in sorted(names))
    line = (f"ebpmu_{name}{{{{{pairs}}}}} {{0}}\n" if names else f"ebpmu_{name} {{0}}\n").format
    quoted = _Quoted().__getitem__
    return (line(float(value), *map(quoted, own)) for own, value in samples)


def family_of(name: str, kind: str, help_: str, labels: Iterable[str], samples: Samples) -> Family:
    sample_name = f"{name}_total" if kind == "counter" else name
    return Family(f"ebpmu_{name}", kind, help_, sample_lines(sample_name, labels, samples))


def exposition(families: Iterable[Family], is_openmetrics: bool) -> bytes:
    """Leaves out the line that ends OpenMetrics. A help must need no escapes."""
    parts = []
    for name, kind, help_, lines in families:
        named = f"{name}_total" if kind == "counter" and not is_openmetrics else name
        parts.append(f"# HELP {named} {help_}\n# TYPE {named} {kind}\n{''.join(lines)}".encode())
    return b"".join(parts)
