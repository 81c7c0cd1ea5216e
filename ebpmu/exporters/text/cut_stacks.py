"""Says how many stacks lack their outer callers, why, and what would help."""

from collections import Counter
from collections.abc import Iterator

from ebpmu.analysis.hotspots import weight_of
from ebpmu.bpf.abi import MAX_DEPTH
from ebpmu.exporters.text.formatting import percent
from ebpmu.exporters.text.notes import NOTABLE_SHARE, Note
from ebpmu.host.packages import LIBDW, install_hint
from ebpmu.model.cuts import Cut
from ebpmu.model.grouping import grouped
from ebpmu.model.wording import first_few
from ebpmu.results.profile import Bin, Profile

_WORTH_A_REMEDY = 0.01
_MOST_FILES = 3
# In perf's callchain: two context marks, and calls made between a precise sample and its interrupt.
_ENTRIES_THAT_ARE_NO_FRAMES = 4
_REASONS: dict[str, str] = {
    Cut.FRAME_POINTER: "only frame pointers were followed, so drop --call-graph fp if you gave it, "
    "or else {install_libdw}",
    Cut.BITS_32: "32-bit code is unwound by frame pointers alone, so build it with -fno-omit-frame-pointer",
    Cut.NO_UNWIND_INFO: "code in {files} has neither an unwind table nor frame pointers, "
    "so build it with -fasynchronous-unwind-tables, or add .cfi directives if it is assembly",
    Cut.BAD_UNWIND_INFO: "the unwind table of {files} is corrupt or does not fit the code",
    Cut.UNREADABLE_CODE: "the code of {files} could not be read; `ebpmu doctor` checks the permissions",
    Cut.JIT_FRAME: "generated code keeps no frame pointers, which only an option of its JIT can change",
    Cut.JVM_FRAME: "compiled Java keeps no frame pointers, so run the JVM with -XX:+PreserveFramePointer",
    Cut.STACK_SIZE: "the stack is larger than its copy, and --call-graph dwarf,65528 copies the most",
    Cut.NO_STACK: "the process was in exec or exit, or its stack was not in memory, which nothing can change",
    Cut.DROPPED: "samples came too fast for their stacks to be copied, so {slower}",
    Cut.DEPTH: "only the innermost {depth} calls are recorded",
    Cut.SKID: "a precise sample has no callers if its function returned before the interrupt",
    Cut.PYTHON_FRAMES: "the interpreter's list of frames was not found in time, or not read to its end",
    Cut.STILL_WAITING: "the thread still waited at the end, and /proc gave too little of its stack, "
    "so trace until it wakes",
    Cut.UNRECORDED: "the capture is from a release that followed only frame pointers "
    "and did not notice most cuts, so trace again",
}
_REASONS_IN_A_HISTORY: dict[str, str] = _REASONS | {
    Cut.FRAME_POINTER: "only frame pointers were followed, so {install_libdw} where the exporter runs",
    Cut.STACK_SIZE: "the stack is larger than the exporter's copy, "
    "and `ebpmu trace --call-graph dwarf,65528` copies more",
    Cut.DROPPED: "samples came too fast for their stacks to be copied, "
    "so give the exporter a lower rate, as in --profile=EVENT/freq=9/",
}
_UNKNOWN_REASON = "the reason is {cut!r}, which this release does not know; upgrade ebpmu"


def cut_notes(profile: Profile, bins: list[Bin], prefix: str) -> Iterator[Note]:
    """Goes by weight, as the root that these stacks hang under does, since a sample's weight can vary."""
    by_reason = grouped((bin_ for bin_ in bins if bin_.cut), lambda bin_: bin_.cut or "")
    if not by_reason or not profile.has_stacks:
        return
    total, weights = weight_of(bins) or 1, Counter({cut: weight_of(own) for cut, own in by_reason.items()})
    share = percent(weights.total() / total)
    sentences = [f"{prefix}{share} of stacks are cut short, so their outer callers are missing"]
    for cut, weight in weights.most_common():
        if weight >= _WORTH_A_REMEDY * total:
            facts = {"files": _last_files(profile, by_reason[cut]), "depth": _depth_limit(by_reason[cut])}
            reason = (_REASONS_IN_A_HISTORY if profile.history else _REASONS).get(cut, _UNKNOWN_REASON)
            part = f"in {percent(weight / total)} " if len(weights) > 1 else ""
            slower = _slower(profile) if cut == Cut.DROPPED else ""
            advice = reason.format(cut=cut, install_libdw=install_hint(LIBDW), slower=slower, **facts)
            sentences.append(part + advice)
    yield Note("; ".join(sentences), weights.total() >= NOTABLE_SHARE * total)


def _slower(profile: Profile) -> str:
    """The events share one ring, so the one to slow down may be another than the one that suffers."""
    samples = Counter[str]()
    for bin_ in profile.bins:
        samples[bin_.event] += bin_.samples
    if len(samples) < 2:
        return "lower -F or raise -c"
    ((busiest, _),) = samples.most_common(1)
    return f"lower -F, or give {busiest}, which has the most, a period as in EVENT/period=100/"


def _depth_limit(bins: list[Bin]) -> int:
    """Goes by the stacks, since the limit depends on how they were taken."""
    depth = min(len(bin_.stack) for bin_ in bins)
    return MAX_DEPTH if MAX_DEPTH - _ENTRIES_THAT_ARE_NO_FRAMES <= depth < MAX_DEPTH else depth


def _last_files(profile: Profile, bins: list[Bin]) -> str:
    """Names the files in which these stacks end."""
    weights = Counter[str]()
    for bin_ in bins:
        frames = (profile.frames[index] for index in reversed(bin_.stack))
        last = next((each for each in frames if each.kind != "python"), profile.frames[bin_.stack[-1]])
        weights[last.module.name] += bin_.weight
    return first_few([name for name, _ in weights.most_common()], _MOST_FILES)
