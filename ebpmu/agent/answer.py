"""Defines what an endpoint answers."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import NamedTuple


class Answer(NamedTuple):
    status: HTTPStatus
    body: bytes
    headers: Mapping[str, str]


def plain_answer(status: HTTPStatus, line: str) -> Answer:
    return Answer(status, f"{line}\n".encode(), {"Content-Type": "text/plain; charset=utf-8"})
