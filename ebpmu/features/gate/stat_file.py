"""Reads a file of `stat --json`: one run, the runs of -r, the intervals of -I, or several appended."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from ebpmu.errors import UsageError
from ebpmu.exporters.json import SCHEMA, Document
from ebpmu.features.gate.runs import (
    CPU,
    ELAPSED,
    INCOMPLETE,
    Ending,
    Reading,
    Run,
    Side,
    first_process,
    with_times,
)
from ebpmu.model.counts import EventInfo, with_modifiers_on_each

MOST_BYTES = 64 << 20
_LARGEST_COUNT = 2.0**80
# An interval begins where the last one ended, whereas starting ebpmu again takes longer than this.
_LONGEST_GAP_SECONDS = 0.02
_NOT_SPACE = re.compile(r"[^\s\ufeff]")
_REMEDY = "`ebpmu stat --json -o FILE` writes such a file"


def read_stat_file(path: str) -> Side:
    sides: list[Side] = []
    may_go_on = False
    try:
        for document in _documents(path):
            for each in document.get("runs") or [document]:
                side = _side(path, each, document)
                if sides and side.events != sides[0].events:
                    raise UsageError(f"the results in {path!r} are of different events; keep one kind a file")
                if may_go_on and "runs" not in document and _follows(sides[-1], side):
                    side = _joined(sides.pop(), side)
                sides.append(side)
            may_go_on = "runs" not in document and document.get("exit_status") is None
    except KeyError as error:
        raise UsageError(f"{path!r} lacks the field {error} of a result; {_REMEDY}") from None
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise UsageError(f"{path!r} has a field that no result has ({error}); {_REMEDY}") from None
    if not sides:
        raise UsageError(f"{path!r} is empty, as after a run that could not start; {_REMEDY}")
    return _together(sides)


def _text(path: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(MOST_BYTES + 1)
        if len(data) > MOST_BYTES:
            raise UsageError(
                f"{path!r} is larger than {MOST_BYTES >> 20} MiB; count with fewer rows, as by --by cgroup"
            )
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise UsageError(f"cannot read {path!r}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise UsageError(f"{path!r} is not text in {error.encoding.upper()}; {_REMEDY}") from None


def _documents(path: str) -> Iterator[Document]:
    text, decoder, end = _text(path), json.JSONDecoder(), 0
    while start := _NOT_SPACE.search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            is_cut = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
            what = "is truncated" if is_cut else "is not JSON, or is truncated,"
            raise UsageError(
                f"{path!r} {what} at line {error.lineno}, column {error.colno}; {_REMEDY}"
            ) from None
        except RecursionError:
            raise UsageError(f"{path!r} is nested too deeply to be a result; {_REMEDY}") from None
        for document in value if isinstance(value, list) else [value]:  # `jq -s` makes a list
            if not isinstance(document, dict) or not {"schema", "events"} <= document.keys():
                raise UsageError(f"{path!r} holds something other than a result of stat; {_REMEDY}")
            if document["schema"] != SCHEMA:
                raise UsageError(
                    f"{path!r} has schema {document['schema']!r:.20}, not {SCHEMA}; "
                    "if it is from a newer release, upgrade ebpmu"
                )
            if (document.get("filter") or {}).get("code"):
                raise UsageError(f"{path!r} is a report of some code only, but its totals are of all code")
            yield document


def _number(value: object, what: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < _LARGEST_COUNT:
        raise ValueError(f"{what} is {value!r:.40}")
    return value


def _string(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{value!r:.40} stands where text belongs")
    return value


def _event(entry: dict[str, Any]) -> EventInfo:
    name, canonical, counted_as = (_string(entry[key]) for key in ("name", "canonical", "counted_as"))
    counted_as, reason = with_modifiers_on_each(counted_as), entry.get("reason")
    return EventInfo(name, canonical, counted_as, reason and _string(reason), None, entry.get("unit"))


def _side(path: str, run: Document, whole: Document) -> Side:
    """Reads one object. `whole` is the object of -r that holds it, or else the same one."""
    events = list(map(_event, run["events"]))
    rows = [*run["rows"], *filter(None, [run.get("idle")])] if "rows" in run else None
    readings = {
        ELAPSED.name: Reading(_number(run["seconds"], "seconds") * 1e9),
        CPU.name: Reading(None if rows is None else sum(_number(row["cpu_ns"], "cpu_ns") for row in rows)),
    }
    for event, entry in zip(events, run["events"], strict=True):
        count, coverage = run["totals"].get(event.name), _number(entry["coverage"] or 0, "coverage")
        readings[event.name] = Reading(None if count is None else _number(count, event.name), coverage)
    is_whole, failure = _ending(run, whole)
    return Side(
        path,
        with_times(events),
        [Run(datetime.fromisoformat(run["time"]).timestamp(), readings)],
        is_whole,
        {cause: int(_number(times, cause)) for cause, times in run["lost"].items()},
        list(map(_string, run["warnings"])),
        failure,
    )


def _ending(run: Document, whole: Document) -> tuple[bool | None, str | None]:
    """Tells whether the run is a whole command's, and how that failed."""
    if whole.get("complete") is False:
        return None, INCOMPLETE
    if whole.get("interrupted"):
        return False, "a signal interrupted the run"
    if "exit_status" in whole:
        status = whole["exit_status"]
        return status is not None, Ending(None, None, True, status).failure
    if "runs" in whole or run.get("idle"):
        return "runs" in whole, None
    # Without those fields, only rows by process or thread tell.
    rows = [row for row in run.get("rows", ()) if row.get("pid")]
    first = first_process(
        Ending(
            row["pid"], facts.get("parent_pid"), row["exited"], facts.get("exit_code"), facts.get("signal")
        )
        for row in rows
        for facts in [row.get("process") or {}]
    )
    if first:
        return first.exited, first.failure
    return False if rows and not any(row["exited"] for row in rows) else None, None


def _follows(earlier: Side, later: Side) -> bool:
    return abs(later.runs[0].end - later.seconds - earlier.runs[0].end) <= _LONGEST_GAP_SECONDS


def _joined(earlier: Side, later: Side) -> Side:
    """Adds an interval to those before it. They are parts of one run, and say nothing about its noise."""
    readings = {}
    for name, one in earlier.runs[0].readings.items():
        other = later.runs[0].readings[name]
        value = None if one.value is None or other.value is None else one.value + other.value
        readings[name] = Reading(value, min(one.coverage, other.coverage))
    # Only the last interval can tell how the run ended, and only if the command's own process is in it.
    return _together([earlier, later])._replace(
        runs=[Run(later.runs[0].end, readings)], is_whole=later.is_whole, failure=later.failure
    )


def _together(sides: list[Side]) -> Side:
    lost = Counter[str]()
    for side in sides:
        lost.update(side.lost)
    kinds = {side.is_whole for side in sides} - {None}
    failures = [side.failure for side in sides if side.failure]
    failures += ["the command ended in only some of the runs"] if len(kinds) > 1 else []
    return sides[0]._replace(
        runs=[run for side in sides for run in side.runs],
        is_whole=next(iter(kinds), None),
        lost=+lost,
        warnings=list(dict.fromkeys(line for side in sides for line in side.warnings)),
        failure=next(iter(failures), None),
    )
