"""Stores the machine code of sampled functions. docs/annotate.md describes the format."""

import io
import json
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, count
from operator import attrgetter, index
from typing import Any

from ebpmu.capture.packing import compact_json, differences, inflated_bytes
from ebpmu.capture.schema import Record
from ebpmu.model.code import FunctionCode, LineRow, in_order
from ebpmu.model.frames import InlinedCall, Module
from ebpmu.model.grouping import grouped

_Chain = tuple[InlinedCall, ...]


class _Tables:
    """Numbers each name and each chain of inlined calls once. A chain is a call and the chain around it."""

    def __init__(self) -> None:
        self.names = defaultdict[str | None, int](count().__next__)
        self.calls: list[list[int | None]] = []
        self._chains: dict[_Chain, int] = {(): 0}

    def chain(self, chain: _Chain) -> int:
        if chain not in self._chains:
            (symbol, file, line), outer = chain[0], self.chain(chain[1:])
            self.calls.append([self.names[symbol], self.names[file], line, outer])
            self._chains[chain] = len(self.calls)
        return self._chains[chain]


def _packed_function(function: FunctionCode, tables: _Tables) -> dict[str, Any]:
    rows = function.lines
    return {
        "start": function.start,
        "size": len(function.code),
        "architecture": function.architecture,
        "steps": differences([row.address for row in rows], function.start),
        "files": [tables.names[row.file] for row in rows],
        "lines": [row.line for row in rows],
        "inlined": [tables.chain(row.inlined) for row in rows],
        "callees": [[start, tables.names[name]] for start, name in function.callees],
    }


def code_records(functions: Sequence[FunctionCode]) -> list[Record]:
    if not functions:
        return []
    functions, tables, modules = in_order(functions), _Tables(), []
    for module, own in grouped(functions, attrgetter("module")).items():
        missing = grouped((each for each in own if not each.code), attrgetter("why_missing"))
        modules.append(
            {
                "path": module.path,
                "build_id": module.build_id,
                "functions": [_packed_function(each, tables) for each in own if each.code],
                "missing": {why: differences([each.start for each in some]) for why, some in missing.items()},
            }
        )
    document = {"modules": modules, "names": list(tables.names), "inlined_calls": tables.calls}
    text = compact_json(document).encode()
    return [(zlib.compress(b"".join([text, b"\n", *(each.code for each in functions)])),)]


def _functions(blob: bytes) -> Iterator[FunctionCode]:
    content = io.BytesIO(inflated_bytes(blob))
    document = json.loads(content.readline())
    names, chains = document["names"], list[_Chain]([()])
    for symbol, file, line, outer in document["inlined_calls"]:
        chains.append((InlinedCall(names[symbol], names[file], line), *chains[outer]))
    for entry in document["modules"]:
        module = Module(entry["path"], entry["build_id"])
        for each in entry["functions"]:
            start, code = index(each["start"]), content.read(each["size"])
            if len(code) != each["size"]:
                raise ValueError("its code is cut short")
            columns = (
                (start + distance for distance in accumulate(each["steps"])),
                map(names.__getitem__, each["files"]),
                each["lines"],
                map(chains.__getitem__, each["inlined"]),
            )
            rows = tuple(map(LineRow._make, zip(*columns, strict=True)))
            callees = tuple((address, names[name]) for address, name in each["callees"])
            yield FunctionCode(module, start, code, each["architecture"], rows, callees)
        for why, steps in entry["missing"].items():
            yield from (FunctionCode(module, start, why_missing=why) for start in accumulate(steps))


def code_from(records: Sequence[Record]) -> Sequence[FunctionCode]:
    return in_order(function for (blob,) in records for function in _functions(blob))
