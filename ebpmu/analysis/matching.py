"""Recognises a function after its program was rebuilt, moved or renamed."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable

from ebpmu.analysis.functions import Function, is_executable
from ebpmu.model.frames import JIT_MODULE, Frame, Module

_CLONE = r"\.(?:(?:isra|constprop|part|cold|lto_priv|llvm|__uniq|specialized)\.[0-9]+|cold|localalias)"
_OF_ONE_BUILD = re.compile(
    rf"""\ \[clone\ \.[\w.]+\]          # C++
       | \ \((?:{_CLONE})+\)$           # the same from LLVM's demangler
       | {_CLONE}(?=\.|::|$)
       | ::h[0-9a-f]{{16}}\b            # Rust
       | (?<=\w)\[[0-9a-f]{{12,16}}\]   # a Rust crate
    """,
    re.VERBOSE,
)
_OF_ONE_RUN = re.compile(
    r"""^(?:JS|LazyCompile|Function|InterpretedFunction):[*~^+']*   # V8's tiers
      | (?::[0-9]+){1,2}$                                           # its line and column
      | (?<=\$\$Lambda)(?:\$[0-9]+)?[./]0x[0-9a-f]+                 # a JVM's lambdas
    """,
    re.VERBOSE,
)
_VERSION = re.compile(r"-[0-9a-f]{8,}\b|[-_.]?[0-9]+(?:\.[0-9]+)*(?=\.so\b|$)| \(deleted\)$")
# A name that many modules have, such as _init, says nothing about which is which.
_MOST_OWNERS = 4


def stable_name(frame: Frame) -> str | None:
    """Returns the symbol without what a compiler adds for its own purposes, so clones join their original."""
    if frame.symbol and frame.module.path == JIT_MODULE:
        return _OF_ONE_RUN.sub("", frame.symbol) or frame.symbol
    return frame.symbol and without_build_marks(frame.symbol)


def original_of(function: Function) -> tuple[str, str]:
    """Returns a key that a function shares with its clones and JIT tiers, but with no other of its name."""
    frame = function.frame
    return function.module, (function.label == frame.symbol and stable_name(frame)) or function.label


def without_build_marks(symbol: str) -> str:
    return _OF_ONE_BUILD.sub("", symbol) or symbol


def _versionless(module: Module) -> str:
    return module.name if module.name.startswith("[") else _VERSION.sub("", module.name)


_LIKENESSES: tuple[Callable[[Module], Hashable], ...] = (
    lambda module: module,
    lambda module: module.build_id,
    lambda module: module.path,
    lambda module: module.name,
    _versionless,
)


def successors(old_frames: Iterable[Frame], new_frames: Iterable[Frame]) -> dict[Module, Module]:
    """Maps each old module to the new module that it has become, if there is one."""
    old, new = _names_by_module(old_frames), _names_by_module(new_frames)
    pairs: dict[Module, Module] = {}

    def pair(before: Module, after: Module) -> None:
        pairs[before] = after
        del old[before], new[after]

    for likeness in _LIKENESSES:
        candidates = _unique_by(likeness, new)
        for key, module in _unique_by(likeness, old).items():
            if key in candidates:
                pair(module, candidates[key])

    programs = [[module for module in side if is_executable(module)] for side in (old, new)]
    for (before, after), shared in _shared_names(old, new).most_common():
        if before in old and after in new:
            are_the_programs = programs == [[before], [after]]
            if are_the_programs or (shared > 1 and 2 * shared >= max(len(old[before]), len(new[after]))):
                pair(before, after)
    return pairs


def _names_by_module(frames: Iterable[Frame]) -> dict[Module, set[str]]:
    names: dict[Module, set[str]] = {}
    for frame in frames:
        names.setdefault(frame.module, set()).update(filter(None, [stable_name(frame)]))
    return names


def _unique_by(likeness: Callable[[Module], Hashable], modules: Iterable[Module]) -> dict[Hashable, Module]:
    keys = {module: likeness(module) for module in modules}
    uses = Counter(keys.values())
    return {key: module for module, key in keys.items() if key and uses[key] == 1}


def _shared_names(old: dict[Module, set[str]], new: dict[Module, set[str]]) -> Counter[tuple[Module, Module]]:
    owners: dict[str, list[Module]] = {}
    for module, names in new.items():
        for name in names:
            owners.setdefault(name, []).append(module)
    return Counter(
        (before, after)
        for before, names in old.items()
        for name in sorted(names)
        if len(owners.get(name, ())) <= _MOST_OWNERS
        for after in owners.get(name, ())
    )
