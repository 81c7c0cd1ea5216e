"""Holds all that a trace has found. A live run and a saved capture give the same value."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import takewhile
from operator import eq, itemgetter
from typing import Any, NamedTuple

from ebpmu.model.code import FunctionCode
from ebpmu.model.counts import Sampling
from ebpmu.model.frames import Frame
from ebpmu.results.counts import Counts
from ebpmu.results.recorded import Recorded
from ebpmu.results.section import Section
from ebpmu.results.series import Series


class Bin(NamedTuple):
    """Sums the samples of one event that one thread took with one stack."""

    event: str
    thread: int
    """It is the serial number of a thread in `Profile.counts`."""
    stack: tuple[int, ...]
    """It has indexes into `Profile.frames`: the sampled instruction, then its callers, the kernel's first."""
    cut: str | None
    """It says why outer callers are missing: a `Cut`, or a later release's word for it."""
    samples: int
    weight: int
    """It is the estimated number of events behind the samples."""
    steps: Series = b""
    """It has the samples and the weight in each step. Older captures lack it."""


class Span(NamedTuple):
    """Holds a sample that lasted, as a wait does. Its times are counted from the start of the run."""

    event: str
    thread: int
    stack: tuple[Frame, ...]
    cut: str | None
    start_seconds: float
    end_seconds: float
    samples: int
    weight: int


def shared_length(one: Sequence[object], other: Sequence[object]) -> int:
    """Returns how many items two stacks, or two names, have in common at their start."""
    return sum(takewhile(bool, map(eq, one, other)))


def renumbered_stack(stack: tuple[int, ...], numbers: Sequence[int] | Mapping[int, int]) -> tuple[int, ...]:
    return itemgetter(*stack)(numbers) if len(stack) > 1 else tuple(map(numbers.__getitem__, stack))


class Tick(NamedTuple):
    """Holds the target's exact totals in one step of the run."""

    end_seconds: float
    """They are counted from the start of the run."""
    seconds: float
    cpu_ns: int
    counts: Mapping[str, int | None]

    @property
    def start_seconds(self) -> float:
        return max(0.0, round(self.end_seconds - self.seconds, 9))

    @property
    def middle_seconds(self) -> float:
        return self.end_seconds - self.seconds / 2


class Stretch(NamedTuple):
    """Both ends are counted from the start of the run."""

    start_seconds: float
    end_seconds: float


class Selection(NamedTuple):
    """Says what filters have left of a profile."""

    tasks: tuple[str, ...] = ()
    """Each is in words, such as `PID 812`. The counts are of these tasks too."""
    code: tuple[str, ...] = ()
    """These have left out only samples, so the weights no longer add up to the counts."""
    kept_shares: Mapping[str, float] = {}
    """It has the part of each event's weight that is in that code, where that is known."""
    time: Stretch | None = None
    run_cpu_ns: int = 0
    run_samples: int = 0
    """These two are of the whole run, as the losses are."""
    history: Recorded | None = None
    """It is there if the profile is a stretch of a history."""

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> "Selection":
        time = fields["time"] and Stretch(fields["time"]["start_seconds"], fields["time"]["end_seconds"])
        whole = fields["run_cpu_ns"], fields["run_samples"]
        history = Recorded.from_fields(fields["history"]) if "history" in fields else None
        return cls(
            tuple(fields["tasks"]), tuple(fields["code"]), fields["kept_shares"], time, *whole, history
        )

    @property
    def fields(self) -> dict[str, object]:
        """Gives it as JSON and captures have it."""
        time = self.time and {"start_seconds": self.time.start_seconds, "end_seconds": self.time.end_seconds}
        whole = {"run_cpu_ns": self.run_cpu_ns, "run_samples": self.run_samples}
        return {
            "tasks": self.tasks,
            "code": self.code,
            "kept_shares": self.kept_shares,
            "time": time,
            **whole,
            **({"history": self.history.fields} if self.history else {}),
        }


@dataclass(frozen=True)
class Profile:
    target: str
    """It is in words, such as `PID 812`."""
    machine: Mapping[str, Any]
    """It has the same facts as `doctor --json`."""
    counts: Counts
    """They are exact, and their `lost` has the sampler's losses too."""
    timeline: Sequence[Tick]
    sampling: Sequence[Sampling] = ()
    """It has one for each event, in the order asked for."""
    has_stacks: bool = False
    frames: Sequence[Frame] = ()
    bins: Sequence[Bin] = ()
    notes: Sequence[str] = ()
    """They are lines for a person, such as why a module has no names."""
    is_complete: bool = True
    """It is false for the capture of a run that was killed or ran out of disk."""
    sections: Mapping[str, Section] = field(default_factory=dict)
    """They are what features have added, by their names in `FEATURES`."""
    command: Sequence[str] = ()
    """It has the arguments of the COMMAND that was the target, if one was."""
    selection: Selection | None = None
    code: Sequence[FunctionCode] = ()
    """It has the instructions of the sampled functions, for `annotate`."""
    earlier: Sequence[Span] = ()
    """These pieces of a part's waits came before it began. `ProfileSum` adds them to the earlier steps."""

    @property
    def history(self) -> Recorded | None:
        return self.selection.history if self.selection else None

    @property
    def start(self) -> datetime:
        return (
            self.history.start if self.history else self.counts.time - timedelta(seconds=self.counts.seconds)
        )

    @property
    def has_only_sections(self) -> bool:
        """Is true where no event was sampled for its code, and the counts only serve to name the threads."""
        return bool(self.sections) and not self.sampling
