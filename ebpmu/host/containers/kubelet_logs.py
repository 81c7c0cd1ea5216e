"""Names pods and containers from the kubelet's links to their logs. No log is opened."""

import os
import re
import time
from collections import deque

from ebpmu.host.containers.paths import ID_LENGTH
from ebpmu.host.processes import decode_name
from ebpmu.model.counts import Container

_FOLDER_VARIABLE = "EBPMU_CONTAINER_LOGS"
_LINK = rb"(?s)([^_]+)_([^_]+)_(.+)-([0-9a-f]{6,64})\.log"
_LONGEST_LINK_BYTES = 255
_TIMESTAMP_GRAIN_SECONDS = 2
_MEMORY_SECONDS = 10


def log_folder() -> str:
    return os.environ.get(_FOLDER_VARIABLE) or "/var/log/containers"


def parse_link(name: bytes) -> Container | None:
    """Parses a link's name. The kubelet cuts a long one, which leaves only the start of the id."""
    parts = re.fullmatch(_LINK, name)
    if not parts or (len(parts[4]) < ID_LENGTH and len(name) < _LONGEST_LINK_BYTES):
        return None
    pod, namespace, container, id_ = map(decode_name, parts.groups())
    return Container(namespace, pod, container, id_)


class ContainerLogs:
    """Remembers a link for a while, since a container's last counts can come after it has gone."""

    def __init__(self) -> None:
        self._folder = os.fsencode(log_folder())
        self._stamp: tuple[int, float] | None = None
        self._links: set[bytes] = set()
        self._removed: deque[tuple[float, set[bytes]]] = deque()
        self._by_id: dict[str | None, Container] = {}
        self._id_lengths: set[int] = set()
        self.is_readable = False
        self.refresh()

    def find(self, id_: str) -> Container | None:
        for length in self._id_lengths:
            if listed := self._by_id.get(id_[:length]):
                return listed if listed.id == id_ else listed._replace(id=id_)
        return None

    def refresh(self) -> bool:
        """Lists the folder again, and tells whether `find` may now give other answers."""
        links, now = self._list(), time.monotonic()
        added: set[bytes] = set()
        if links is not self._links:
            added = links - self._links
            if removed := self._links - links:
                self._removed.append((now, removed))
            self._links = links
        forgotten: set[bytes] = set()
        while self._removed and self._removed[0][0] < now - _MEMORY_SECONDS:
            forgotten |= self._removed.popleft()[1] - links
        if forgotten:
            ids = {container.id for container in filter(None, map(parse_link, forgotten))}
            self._by_id = {id_: container for id_, container in self._by_id.items() if id_ not in ids}
        for container in filter(None, map(parse_link, added)):
            self._by_id[container.id] = container
            self._id_lengths.add(len(container.id or ""))
        return bool(added or forgotten)

    def _list(self) -> set[bytes]:
        try:
            status = os.stat(self._folder)
            stamp = status.st_ino, status.st_mtime
            if stamp == self._stamp:
                return self._links
            # A second change within one tick of the file system's clock would leave the stamp as it is.
            is_settled = time.time() - status.st_mtime > _TIMESTAMP_GRAIN_SECONDS
            links = set(os.listdir(self._folder))
        except OSError:
            self._stamp, self.is_readable = None, False
            return set()
        self._stamp, self.is_readable = stamp if is_settled else None, True
        return links
