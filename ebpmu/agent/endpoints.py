"""Answers requests for /metrics and /healthz, and passes on those for a profile."""

import gzip
import io
import math
import socket
import time
from collections.abc import Callable, Mapping
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import cast

from prometheus_client.exposition import gzip_accepted

from ebpmu.agent.answer import Answer, plain_answer
from ebpmu.agent.server import Server
from ebpmu.exporters.prometheus.collector import render
from ebpmu.exporters.prometheus.scrapers import LONGEST_GAP_SECONDS, Client, Scrapers
from ebpmu.exporters.prometheus.store import MetricStore

# Prometheus and the agents that follow it send this. A person's curl does not, and gets the true values.
_SCRAPER_HEADER = "X-Prometheus-Scrape-Timeout-Seconds"
_PATIENCE_SECONDS = 10
_MOST_REQUEST_BYTES = 1 << 14
_GZIP_LEVEL = 3
PROFILE_PATH = "/debug/pprof/profile"

ProfileEndpoint = Callable[[str, bool, socket.socket], Answer]
"""It takes the query, whether the method is HEAD, and the client's connection."""


class Endpoints:
    """Holds what the requests of all connections share. `serve` handles one connection of a Server."""

    def __init__(
        self,
        store: MetricStore,
        profile: ProfileEndpoint | None = None,
        freshen: Callable[[], None] | None = None,
    ) -> None:
        """`freshen` brings the store up to date before a scrape."""
        self.store, self.scrapers, self.profile, self.freshen = store, Scrapers(), profile, freshen
        self.serve = partial(_Handler, self)


class _BoundedReader(io.BufferedReader):
    """Limits the size of a request. http.server alone would take megabytes of headers."""

    allowance = 0

    def readline(self, size: int | None = -1, /) -> bytes:
        line = super().readline(self.allowance + 1)
        self.allowance -= len(line)
        if self.allowance < 0:
            raise ConnectionAbortedError("the request is too long")
        return line


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    timeout = _PATIENCE_SECONDS
    rbufsize = 0
    disable_nagle_algorithm = True

    def __init__(self, endpoints: Endpoints, request: socket.socket, client: Client, server: Server) -> None:
        self._store, self._scrapers, self._freshen = endpoints.store, endpoints.scrapers, endpoints.freshen
        self._connections, self._profile = server.connections, endpoints.profile
        try:
            super().__init__(request, client, server)
        finally:
            self._scrapers.disconnected(client)

    def setup(self) -> None:
        super().setup()
        self.rfile = self._reader = _BoundedReader(cast(io.RawIOBase, self.rfile))

    def handle_one_request(self) -> None:
        self._reader.allowance = _MOST_REQUEST_BYTES
        super().handle_one_request()
        self.connection.settimeout(LONGEST_GAP_SECONDS)

    def do_GET(self) -> None:
        self.connection.settimeout(_PATIENCE_SECONDS)
        path, _, query = self.path.partition("?")
        path, paths = path.rstrip("/"), ["/metrics", "/healthz", *([PROFILE_PATH] if self._profile else [])]
        with self._connections.answering(self.connection):
            if path not in paths:
                served = f"ebpmu serves {', '.join(paths[:-1])} and {paths[-1]}"
                self._answer(*plain_answer(HTTPStatus.NOT_FOUND, served))
            elif seconds := self._store.stalled_seconds():
                # Counters that stand still would pass for an idle machine.
                problem = f"the counts have not been read from the kernel for {seconds:.0f} seconds"
                self._answer(*plain_answer(HTTPStatus.SERVICE_UNAVAILABLE, problem))
            elif path == "/healthz":
                self._answer(*plain_answer(HTTPStatus.OK, "ok"))
            elif self._profile and path == PROFILE_PATH:
                self._answer(*self._profile(query, self.command == "HEAD", self.connection))
            else:
                self._answer_with_metrics()

    do_HEAD = do_GET

    def _answer_with_metrics(self) -> None:
        client, is_scraper = self.client_address, _SCRAPER_HEADER in self.headers and self.command == "GET"
        if self._freshen:
            self._freshen()
        with self._connections.turn_to_render(self.connection):
            zero_from = self._scrapers.begin(client, time.monotonic()) if is_scraper else math.inf
            body, content_type = render(self._store.snapshot(zero_from), self.headers.get("Accept", ""))
            headers = {"Content-Type": content_type}
            if gzip_accepted(self.headers.get("Accept-Encoding", "")):
                body, headers["Content-Encoding"] = gzip.compress(body, _GZIP_LEVEL), "gzip"
        self._answer(HTTPStatus.OK, body, headers)
        if is_scraper:
            self._scrapers.delivered(client)

    def _answer(self, status: HTTPStatus, body: bytes, headers: Mapping[str, str]) -> None:
        self.send_response(status)
        for name, value in (*headers.items(), ("Content-Length", str(len(body)))):
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def version_string(self) -> str:
        return "ebpmu"

    def log_message(self, format: str, *arguments: object) -> None:
        """Clients do not get to write in our log."""
