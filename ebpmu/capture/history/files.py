"""Names the captures of a history, so that their order and their times are known without opening them."""

import os
import re
from datetime import UTC, datetime
from typing import NamedTuple

from ebpmu.capture.schema import SUFFIX

LONGEST_CAPTURE_SECONDS = 600
"""A capture is closed with the interval that makes it this long."""

_TIME = "%Y%m%dT%H%M%SZ"
_NAME = re.compile(rf"history-([0-9]{{8,18}})-([0-9]{{8}}T[0-9]{{6}})Z{re.escape(SUFFIX)}")


class HistoryFile(NamedTuple):
    number: int
    """The numbers give the order of recording, also where the clock has been set back."""
    start: datetime
    """It is cut to a whole second."""

    @property
    def name(self) -> str:
        return f"history-{self.number:08}-{self.start.astimezone(UTC):{_TIME}}{SUFFIX}"


def history_files(folder: str | int) -> list[HistoryFile]:
    """Lists the files that are named as the recorder's, the oldest first. `folder` may be a descriptor."""
    found = []
    for name in os.listdir(folder):
        if parts := _NAME.fullmatch(name):
            try:
                file = HistoryFile(int(parts[1]), datetime.fromisoformat(parts[2]).replace(tzinfo=UTC))
            except ValueError:
                continue
            found += [file] if file.name == name else []
    return sorted(found)
