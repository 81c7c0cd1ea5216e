"""Says how many samples have no function name, in which modules, and what would help."""

from collections import Counter
from collections.abc import Iterator

from ebpmu.analysis.hotspots import samples_in
from ebpmu.exporters.text.formatting import percent
from ebpmu.exporters.text.notes import NOTABLE_SHARE, Note
from ebpmu.model.frames import JIT_MODULE, UNKNOWN_MODULE, VDSO_MODULE, Frame, is_kernel_address
from ebpmu.results.profile import Bin, Profile

_MOST_MODULES = 3
_WORTH_A_REMEDY = 0.01
_FOR_FILES = "install debug symbols or add --debuginfod if the file is stripped, or build without stripping"
_FOR_KERNEL = "the kernel's names need root and kernel.kptr_restrict below 2"
_FOR_KERNEL_GAPS = "BPF programs and other code that the kernel generates have none"
_FOR_JITS = (
    "a JIT must write its names: run node with --perf-basic-prof or --perf-prof; a JVM needs --jvm-map"
)
_IN_A_HISTORY = {
    _FOR_FILES: _FOR_FILES.replace(" or add --debuginfod", ""),
    _FOR_JITS: _FOR_JITS.replace("--jvm-map", "`ebpmu trace --jvm-map`"),
}
"""The exporter lacks these options of `trace`."""


def missing_name_notes(profile: Profile, bins: list[Bin], prefix: str) -> Iterator[Note]:
    unnamed, remedies = Counter[str](), Counter[str]()
    kernel_has_names = any(frame.symbol and is_kernel_address(frame.address) for frame in profile.frames)
    for bin_ in bins:
        if not (frame := profile.frames[bin_.stack[0]]).symbol:
            unnamed[frame.module.name] += bin_.samples
            remedies[_remedy_for(frame, kernel_has_names)] += bin_.samples
    if total := unnamed.total() and samples_in(bins):
        least = _WORTH_A_REMEDY * total
        where = ", ".join(
            f"{module} {percent(samples / total)}"
            for module, samples in unnamed.most_common(_MOST_MODULES)
            if samples >= least
        )
        fact = f"{prefix}{percent(unnamed.total() / total)} of samples have no function name"
        if any(" runs code in " in note for note in profile.notes):  # that names the runtime and its option
            del remedies[_FOR_JITS]
        advice = (remedy for remedy, samples in remedies.most_common() if remedy and samples >= least)
        advice = (_IN_A_HISTORY.get(each, each) if profile.history else each for each in advice)
        text = "; ".join([f"{fact} ({where})" if where else fact, *advice])
        yield Note(text, unnamed.total() >= NOTABLE_SHARE * total)


def _remedy_for(frame: Frame, kernel_has_names: bool) -> str:
    """Returns how to get a frame's name, or "" where only the symbolizer knows, which says so in a note."""
    if is_kernel_address(frame.address):
        return _FOR_KERNEL_GAPS if kernel_has_names else _FOR_KERNEL
    return {JIT_MODULE: _FOR_JITS, UNKNOWN_MODULE: "", VDSO_MODULE: ""}.get(frame.module.path, _FOR_FILES)
