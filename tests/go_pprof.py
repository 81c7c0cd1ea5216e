"""Reads a profile, from a file or from a URL, with `go tool pprof`."""

import os
import re
import subprocess
import tempfile
from typing import NamedTuple

from tests.support import PATIENCE_SECONDS


class Sample(NamedTuple):
    samples: int
    weight: int
    stack: list
    labels: dict


class Pprof(NamedTuple):
    types: str
    period_type: str
    period: int
    duration: str
    samples: list


def read_pprof(source):
    with tempfile.TemporaryDirectory() as folder:  # it keeps a copy of what it fetches
        text = subprocess.check_output(
            ["go", "tool", "pprof", "-raw", "-symbolize=none", source],
            text=True,
            env=os.environ | {"PPROF_TMPDIR": folder},
            timeout=PATIENCE_SECONDS,
        )
    head, _, rest = text.partition("Samples:\n")
    facts = dict(re.findall(r"(\w+): (.*)", head))
    samples, _, locations = rest.partition("Locations\n")
    names = dict(re.findall(r"^ *(\d+): 0x\w+ (?:M=\d+ )?(.*?) \S*:\d+ s=", locations, re.MULTILINE))
    found = [
        Sample(int(count), int(weight), [names[each] for each in stack.split()], _labels(labels))
        for count, weight, stack, labels in re.findall(r"(\d+) +(\d+): (.*)\n(.*:\[.*)", samples)
    ]
    return Pprof(rest.splitlines()[0], facts["PeriodType"], int(facts["Period"]), facts["Duration"], found)


def _labels(line):
    return dict(re.findall(r"(\w+):\[(.*?)\](?= |$)", line))
