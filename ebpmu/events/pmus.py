"""Reads the PMUs in /sys/bus/event_source/devices, and encodes events that are written as their terms."""

import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from ebpmu.errors import UsageError
from ebpmu.events.event import Encoding, ResolvedEvent
from ebpmu.events.syntax import parse_list, parse_number
from ebpmu.host.machine import Machine, parse_cpu_list, read_attribute
from ebpmu.model.wording import close_matches

_CONFIG_WORDS = ("config", "config1", "config2")
_SAMPLING_TERMS = ("period", "freq", "call-graph", "stack-size", "branch_type", "time")


def parse_format(text: str) -> tuple[str, int]:
    """Returns the word and the mask of bits that a format such as config:0-7,32-35 stands for."""
    word, _, spans = text.partition(":")
    ends = re.findall(r"(\d+)-?(\d*)", spans)
    return word, sum((2 << int(last or first)) - (1 << int(first)) for first, last in ends)


def spread_bits(number: int, mask: int) -> int:
    """Places the bits of a term's value at the bits of its mask, lowest first."""
    positions = (bit for bit in range(mask.bit_length()) if mask >> bit & 1)
    return sum((number >> index & 1) << bit for index, bit in enumerate(positions))


class Pmu:
    def __init__(self, folder: Path) -> None:
        self.name = folder.name
        self._folder = folder

    @cached_property
    def type(self) -> int:
        return int((self._folder / "type").read_text())

    @cached_property
    def cpus(self) -> frozenset[int] | None:
        return self._read_cpus("cpus")

    @property
    def is_core(self) -> bool:
        return self.name == "cpu" or self.cpus is not None

    @cached_property
    def uncore_cpus(self) -> frozenset[int] | None:
        """A PMU outside the cores is read through these CPUs, one for each socket or die."""
        return self.read_cpumask()

    def read_cpumask(self) -> frozenset[int] | None:
        """Returns `uncore_cpus` as they are now. They change as CPUs go offline, and may all be gone."""
        return None if self.is_core else self._read_cpus("cpumask")

    def _read_cpus(self, name: str) -> frozenset[int] | None:
        listed = read_attribute(self._folder / name)
        return None if listed is None else parse_cpu_list(listed)

    @cached_property
    def named_events(self) -> dict[str, Path]:
        """Lists the files in events/ by lower-case name. Those with a suffix describe their neighbour."""
        return {path.name.lower(): path for path in sorted(self._folder.glob("events/*")) if not path.suffix}

    @cached_property
    def named_configs(self) -> dict[str, int]:
        configs = {}
        for name in self.named_events:
            with suppress(UsageError):  # one that needs a value from the user
                configs[name] = self.resolve({name: None}).encodings[0].config
        return configs

    @cached_property
    def _formats(self) -> dict[str, tuple[str, int]]:
        texts = {word: f"{word}:0-63" for word in _CONFIG_WORDS}
        texts |= {path.name.lower(): read_attribute(path) or "" for path in self._folder.glob("format/*")}
        return {term: parse_format(text) for term, text in texts.items()}

    def encoding(self, config: int, config1: int = 0, config2: int = 0) -> Encoding:
        cpus = self.cpus if self.uncore_cpus is None else self.uncore_cpus
        return Encoding(self.name, self.type, config, config1, config2, cpus=cpus)

    def resolve(self, terms: dict[str, str | None]) -> ResolvedEvent:
        named = [term for term, value in terms.items() if value is None and term in self.named_events]
        if len(named) > 1 or not terms:
            raise UsageError(f"{self.name}/.../ takes one event: a name, or terms such as event=0x3c")
        values = self._named_terms(named[0]) if named else {}
        values |= {term: value for term, value in terms.items() if term not in named}
        numbers = {term: self._number(term, value) for term, value in values.items()}
        words = dict.fromkeys(_CONFIG_WORDS, 0)
        for term, number in numbers.items():
            word, mask = self._formats[term]
            if word not in _CONFIG_WORDS:
                raise UsageError(f"the term {term} sets {word}, which ebpmu does not support")
            if number >> mask.bit_count():
                room = f"the {mask.bit_count()} bits that {self.name} has for it"
                raise UsageError(f"{term}={number:#x} does not fit {room}")
            if term != word and numbers.get(word, 0) & mask:
                raise UsageError(f"the code {numbers[word]:#x} already sets {term}; give it only once")
            words[word] |= spread_bits(number, mask)
        scale = self.scale_and_unit(named[0])[0] if named else None
        spelt = [*named, *(f"{term}={numbers[term]:#x}" for term in sorted(terms) if term not in named)]
        return ResolvedEvent(
            canonical=f"{self.name}/{','.join(spelt)}/",
            kind="hardware" if self.is_core else "pmu",
            description=f"event of the {self.name} PMU",
            encodings=(self.encoding(*words.values()),),
            shared_by=self.shared_by(*words.values()),
            note=scale and f"raw counts; perf multiplies them by {scale}",
        )

    def _named_terms(self, name: str) -> dict[str, str | None]:
        (spec,) = parse_list(f"{self.name}/{read_attribute(self.named_events[name])}/")
        return spec.terms or {}

    def _number(self, term: str, value: str | None) -> int:
        if term in _SAMPLING_TERMS and term not in self._formats:
            raise UsageError(f"the term {term!r} would be ignored; only `trace` takes period= and freq=")
        if term not in self._formats:
            nearest = close_matches(term, [*self._formats, *self.named_events]) or sorted(self._formats)
            raise UsageError(f"the {self.name} PMU has no term or event {term!r}; try {', '.join(nearest)}")
        if value == "?":
            raise UsageError(f"this event of the {self.name} PMU needs a value for {term}=")
        return 1 if value is None else parse_number(value, f"the term {term}")

    def bits_without_field(self, *configs: int) -> str | None:
        """Names the bits of config, config1 or config2 that no term of this PMU could have set."""
        stray = dict(zip(_CONFIG_WORDS, configs, strict=True))
        for term, (word, mask) in self._formats.items():
            if word in stray and term not in _CONFIG_WORDS:
                stray[word] &= ~mask
        return next((f"{word} bits {bits:#x}" for word, bits in stray.items() if bits), None)

    def has_term(self, term: str) -> bool:
        return term in self._formats or term in self.named_events

    def shared_by(self, config: int, config1: int = 0, config2: int = 0) -> str | None:
        if self.uncore_cpus is not None:
            return "socket"
        word, any_thread = self._formats.get("any", ("config", 0))
        return "core" if (config, config1, config2)[_CONFIG_WORDS.index(word)] & any_thread else None

    def scale_and_unit(self, name: str) -> tuple[str | None, str | None]:
        """Returns what one count of a named event is, such as 6.103515625e-5 and MiB."""
        file = self.named_events[name]
        return read_attribute(file.with_suffix(".scale")), read_attribute(file.with_suffix(".unit"))


class Pmus:
    def __init__(self, machine: Machine) -> None:
        folders = sorted((machine.sys / "bus/event_source/devices").glob("*"))
        self.by_name = {folder.name.lower(): Pmu(folder) for folder in folders}
        self.machine = machine

    @cached_property
    def cores(self) -> list[Pmu]:
        """Lists the PMUs of the cores, one for each core type."""
        return [pmu for pmu in self.by_name.values() if pmu.is_core]

    @property
    def why_no_hardware(self) -> str | None:
        if self.cores:
            return None
        if self.machine.is_virtual:
            return "this VM has no PMU; enable its vPMU or use bare metal"
        return "the kernel found no PMU; in a VM, enable its vPMU"
