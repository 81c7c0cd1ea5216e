"""Recognises what perf or bpftrace takes for an event and ebpmu does not, and says what to do instead."""

import re

from ebpmu.errors import UsageError
from ebpmu.events.syntax import MAX_TEXT_LENGTH

_THEN = "then give -e the name that it prints"
_KPROBE = f"is a kprobe, which ebpmu does not create; make it with `perf probe FUNCTION`, {_THEN}"
_UPROBE = f"is a uprobe, which ebpmu does not create; make it with `perf probe -x FILE FUNCTION`, {_THEN}"
_SDT = (
    "is a static probe (SDT) of a program, which has to become a tracepoint first; "
    f"make it one with `perf probe -x FILE %sdt_PROVIDER:NAME`, {_THEN}"
)
_CONSTANTS = "has_pmem|num_(?:cores|cpus|cpus_online|dies|packages)|smt_on|system_tsc_freq|core_wide"
_END = r"(?=$|[\s,}:/])"
# Some have a path, whose slashes would be taken for terms, so these are sought before a list is split.
_FORMS = {
    r"(?:k|kr|k(?:ret)?probe|k(?:ret)?func|fentry|fexit):|kprobe/": _KPROBE,
    r"(?:u|ur|u(?:ret)?probe):|uprobe/": _UPROBE,
    r"%|usdt:|sdt_\w+:\w+@": _SDT,
    r"(?:t|tracepoint):[^:]+:|rawtracepoint:": "is in bpftrace's syntax; write SUBSYSTEM:NAME",
    r"ftrace:": "belongs to the function tracer; for one function, use `perf probe FUNCTION`",
    r"[^\s,=]*\.(?:c|o|bpf)(?=$|[\s,}])": "is a BPF program, and ebpmu loads only its own",
    rf"(?:dummy|bpf[-_]output){_END}": "only carries perf's own records, and counts nothing; leave it out",
    rf"(?:tool/)?(?:{_CONSTANTS}){_END}": "is a constant of perf's formulas, not an event; `lscpu` has such",
    r"(?:intel_pt|intel_bts|cs_etm|arm_spe\w*)/": (
        "is a hardware trace, which only `perf record` decodes; `ebpmu trace --branches` records branches"
    ),
    rf"\d+:(?:0x)?[0-9a-f]+{_END}": "is in perf's old form TYPE:CONFIG; write PMU/config=CONFIG/ or rCODE",
}
_ANY_FORM = re.compile("|".join(f"({form})" for form in _FORMS), re.IGNORECASE)
# Terms stand between two slashes, and name no event.
_TERMS = re.compile(r"(?<=\w/)[^/:]*/")
_SHELL_BRACES = re.compile(r"(?<![\w:])\w+:\w*\{")
_WORDS = re.compile(r"[^\s,{}]+")


def _without_commas(terms: re.Match[str]) -> str:
    return re.sub(r"[\s,]", ";", terms[0])


def refuse_foreign_forms(text: str) -> None:
    if braces := _SHELL_BRACES.search(text[:MAX_TEXT_LENGTH]):
        raise UsageError(
            f"the brace in {braces[0]!r} would begin a group; write each name in full, or use * or ?"
        )
    for word in _WORDS.findall(_TERMS.sub(_without_commas, text[:MAX_TEXT_LENGTH])):
        if form := _ANY_FORM.match(word):
            raise UsageError(f"{word.replace(';', ',')!r} {list(_FORMS.values())[(form.lastindex or 1) - 1]}")


def why_no_probe(name: str) -> str | None:
    """Explains a missing SUBSYSTEM:NAME in one of the groups that `perf probe` makes."""
    subsystem = name.partition(":")[0].lower()
    if subsystem.startswith("sdt_"):
        return f"{name!r} {_SDT}"
    if re.fullmatch(r"probe(_.*)?|[ku]probes", subsystem):
        command = (
            "perf probe FUNCTION" if subsystem in ("probe", "kprobes") else "perf probe -x FILE FUNCTION"
        )
        return f"there is no probe {name!r}; `perf probe -l` lists them, and `{command}` makes one"
    return None
