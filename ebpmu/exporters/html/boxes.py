"""Names the boxes of the flame graph."""

import re
from collections.abc import Iterator

from ebpmu.analysis.functions import Function, Functions
from ebpmu.exporters.text.formatting import printable
from ebpmu.exporters.text.layout import fit, fit_function, fit_functions

TABLE_ROOM, SHORT_ROOM = 96, 48
_LEAST_NAME = 4
_LAST_SCOPE = re.compile(r"::(~?\w+|operator[^\w: ]{1,3})(<…>)?$")


class Boxes:
    """Numbers each function as `Functions` does, and then the names of threads and modules."""

    def __init__(self, functions: Functions) -> None:
        self.functions = functions
        labels = [each.label for each in functions.all]
        fitted = zip(fit_functions(labels, TABLE_ROOM), fit_functions(labels, SHORT_ROOM), strict=True)
        self.all = [_box(function, *names) for function, names in zip(functions.all, fitted, strict=True)]
        """Each has its names from the longest, the index of the table's one, its module and its category."""
        self._groups: dict[str, int] = {}

    def group(self, name: str) -> int:
        if name not in self._groups:
            self._groups[name] = len(self.all)
            self.all.append(([printable(name)], 0, "", "group"))
        return self._groups[name]


def _box(function: Function, in_table: str, short: str) -> tuple[list[str], int, str, str]:
    whole, *forms = all_forms = list(_shorter_names(printable(function.label)))
    # A form that tells namesakes apart replaces the longer ones. The browser can cut a name itself.
    if short not in all_forms and short != fit(all_forms[-1], SHORT_ROOM):
        forms = [short, *(each for each in forms if len(each) < len(short))]
    if scope := _LAST_SCOPE.search(all_forms[-1]):
        forms.append(scope[1])
    _, *shorter = dict.fromkeys([whole, in_table, *forms])
    names = [whole, *sorted(shorter, key=len, reverse=True)]
    module = printable(function.module) + (" (inlined)" if function.is_inlined else "")
    return names, names.index(in_table), module, _category(function)


def _shorter_names(name: str) -> Iterator[str]:
    """Yields the name, and then each shortening that does not just cut out its middle."""
    yield name
    while len(name) > _LEAST_NAME and not name.isidentifier():
        if (shorter := fit_function(name, len(name) - 1)) == fit(name, len(name) - 1):
            return
        yield (name := shorter)


def _category(function: Function) -> str:
    if not function.frame.symbol:
        return "unnamed"
    kind = "inlined" if function.is_inlined else function.frame.kind
    return "user" if kind == "native" else kind
