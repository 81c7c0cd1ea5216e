"""Answers requests for /debug/pprof/profile, as Go's net/http/pprof does."""

import re
import select
import socket
from http import HTTPStatus
from urllib.parse import parse_qsl

from ebpmu.agent.answer import Answer, plain_answer
from ebpmu.agent.profile_requests import MOST_REQUESTS, ProfileRequests, TooManyRequestsError
from ebpmu.errors import UsageError
from ebpmu.events.syntax import folded
from ebpmu.exporters.pprof_scrape import Scrape
from ebpmu.model.counts import EventInfo

DEFAULT_SECONDS, MOST_SECONDS = 30, 300
_CHECK_SECONDS = 0.25
_PATIENCE_SECONDS = 30
_HEADERS = {
    "Content-Type": "application/octet-stream",
    "Content-Disposition": 'attachment; filename="profile"',
}


def parse_query(query: str, events: list[EventInfo]) -> tuple[int, EventInfo]:
    """Returns the seconds and the event. It refuses other parameters, which would pass for filters."""
    pairs = parse_qsl(query, keep_blank_values=True)
    given = {name.strip().lower(): value.strip() for name, value in pairs}
    if len(given) < len(pairs) or given.keys() - {"seconds", "event"}:
        raise UsageError("the parameters are seconds and event, each at most once")
    seconds = given.get("seconds", str(DEFAULT_SECONDS))
    if not (re.fullmatch("[0-9]{1,9}", seconds) and 1 <= int(seconds) <= MOST_SECONDS):
        raise UsageError(f"seconds must be a whole number from 1 to {MOST_SECONDS}")
    name = given.get("event", events[0].name)
    found = [each for each in events if each.name == name] or [
        each for each in events if folded(name) in (folded(each.name), folded(each.canonical))
    ]
    if not found:
        raise UsageError(f"event must be one that is sampled: {', '.join(each.name for each in events)}")
    return int(seconds), found[0]


def profile_answer(requests: ProfileRequests, query: str, is_head: bool, client: socket.socket) -> Answer:
    """Returns when the profile is complete. It raises ConnectionAbortedError if the client hangs up."""
    try:
        seconds, event = parse_query(query, requests.events)
    except UsageError as error:
        return plain_answer(HTTPStatus.BAD_REQUEST, str(error))
    if is_head:
        return Answer(HTTPStatus.OK, b"", _HEADERS)
    hangup = select.poll()
    hangup.register(client, select.POLLRDHUP)
    try:
        with requests.gathering(Scrape(event), seconds) as request:
            left = float(seconds)
            while not request.is_done.wait(left if 0 < left < _CHECK_SECONDS else _CHECK_SECONDS):
                if hangup.poll(0):
                    raise ConnectionAbortedError("the client has hung up")
                if (left := requests.wake_if_due(request)) < -_PATIENCE_SECONDS:
                    return plain_answer(HTTPStatus.SERVICE_UNAVAILABLE, "the samples are not being read")
            return Answer(HTTPStatus.OK, request.scrape.pprof_bytes(), _HEADERS)
    except TooManyRequestsError:
        problem = f"{MOST_REQUESTS} profiles are being taken already; ask again later"
        return plain_answer(HTTPStatus.TOO_MANY_REQUESTS, problem)
