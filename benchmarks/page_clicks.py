"""How long a report's page takes to load, and to answer real input, in Chromium."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks.confidence import FEWEST_ROUNDS
from tests.browser import Browser, running_browser

# A second frame begins only when the first has been painted.
_PAINTED = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
_SINCE_INPUT = """void (window.answered = new Promise(done => addEventListener(
    "{}", input => {}.then(() => done(performance.now() - input.timeStamp)), {{capture: true, once: true}}
)))"""
# The widest box that is not as wide as the graph, or else the last one.
_MARK_A_BOX = """{
    const boxes = [...document.querySelectorAll("#named div")];
    const narrower = boxes.filter(box => box.offsetWidth < box.parentNode.clientWidth);
    (narrower.sort((a, b) => b.offsetWidth - a.offsetWidth)[0] ?? boxes.at(-1)).id = "to-click";
}"""


class PageTimes(NamedTuple):
    """Each has milliseconds for every round, until the frame with the answer is painted."""

    load: list[float]
    """It counts from the start of the navigation, and the others from the input."""
    box_click: list[float]
    function_click: list[float]
    drag: list[float]
    """It counts from the button's release, after a drag over the middle 80% of the timeline."""
    inversion: list[float]
    search: list[float]
    """It is for one letter, which matches the most names."""


def page_times(page: Path, rounds: int = FEWEST_ROUNDS) -> PageTimes:
    """Loads the page anew for each round, and gives each input to its first view, so nothing is cached."""
    with tempfile.TemporaryDirectory() as folder, running_browser(folder) as browser:
        return PageTimes(
            *map(list, zip(*(_round(browser, page.resolve()) for _ in range(rounds)), strict=True))
        )


def _round(browser: Browser, page: Path) -> list[float]:
    def drag() -> None:
        browser.drag(*(browser.place_of("#timeline", across=part) for part in (0.1, 0.9)))

    browser.open(page)
    load = float(browser.value(f"{_PAINTED}.then(() => performance.now())"))
    browser.value(_MARK_A_BOX)
    return [
        load,
        _answer_ms(browser, "pointerup", "zoom", lambda: browser.click("#to-click")),
        _answer_ms(browser, "pointerup", "function", lambda: browser.click("#hotspots .name")),
        _answer_ms(browser, "pointerup", "time", drag),
        _answer_ms(browser, "pointerup", "inverted", lambda: browser.click("#invert")),
        _answer_ms(browser, "input", "search", lambda: browser.press("/", "e")),
    ]


def _answer_ms(browser: Browser, event: str, changed: str, give_input: Callable[[], None]) -> float:
    browser.value(_SINCE_INPUT.format(event, _PAINTED))
    give_input()
    milliseconds = float(browser.value("answered"))
    if not browser.value("location.hash").startswith(f"#{changed}="):
        raise SystemExit(f"the page did not change its {changed}; it needs samples in several steps")
    browser.go(-1)
    browser.value(_PAINTED)
    return milliseconds
