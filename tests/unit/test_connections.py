"""Which connections the exporter cuts when it has too many. Each test has a server of its own on loopback."""

import socket
import threading
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import pytest
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily

from ebpmu.agent import endpoints
from ebpmu.agent.connections import MAX_CONNECTIONS, MAX_PROTECTED
from ebpmu.agent.server import Address, Server
from tests.support import PATIENCE_SECONDS, wait_until


class Exporter:
    """The real server and endpoints, over a store that renders only when the test lets it."""

    def __init__(self, resources):
        self.resources, self.help = resources, "text"
        self.may_render, self.requests = threading.Event(), threading.Semaphore(0)
        server = Server(Address("127.0.0.1", 0), None, resources)
        server.start(endpoints.Endpoints(self).serve)
        resources.callback(self.may_render.set)
        self.address = Address.parse(server.url.removeprefix("http://"))

    def stalled_seconds(self):
        self.requests.release()

    def snapshot(self, zero_from):
        self.may_render.wait()
        return self

    def collect(self):
        return [GaugeMetricFamily("whole", self.help, value=1)]

    def ask(self, path):
        """Returns the connection once the server has begun to answer."""
        client = self.resources.enter_context(closing(HTTPConnection(*self.address, PATIENCE_SECONDS)))
        client.request("GET", path)
        assert self.requests.acquire(timeout=PATIENCE_SECONDS)
        return client

    def crowd(self, clients):
        """Opens silent connections, and returns them once the server has accepted all."""
        silent = [socket.create_connection(self.address, PATIENCE_SECONDS) for _ in range(clients)]
        silent = list(map(self.resources.enter_context, silent))
        assert self.ask("/healthz").getresponse().read() == b"ok\n"
        return silent


@pytest.fixture
def exporter(monkeypatch):
    monkeypatch.setattr(endpoints, "render", lambda snapshot, _: (generate_latest(snapshot), "text/plain"))
    monkeypatch.setattr(endpoints._Handler, "timeout", None)
    with ExitStack() as resources:
        yield Exporter(resources)


def is_whole(response):
    return response.read().endswith(b"whole 1.0\n")


def test_scrapes_that_wait_to_be_rendered_outlast_silent_connections(exporter):
    scrapers = [exporter.ask("/metrics") for _ in range(MAX_PROTECTED)]
    silent = exporter.crowd(2 * MAX_CONNECTIONS)
    assert silent[0].recv(1) == b""
    exporter.may_render.set()
    assert all(is_whole(scraper.getresponse()) for scraper in scrapers)


def test_a_scraper_that_is_still_reading_outlasts_silent_connections(exporter):
    exporter.help = "more than the sockets' buffers hold " * 500_000
    exporter.may_render.set()
    response = exporter.ask("/metrics").getresponse()
    exporter.crowd(2 * MAX_CONNECTIONS)
    assert is_whole(response)


def test_a_connection_is_quiet_only_from_the_end_of_its_answer(exporter):
    scraper = exporter.ask("/metrics")
    silent = exporter.crowd(MAX_CONNECTIONS - 2)
    exporter.may_render.set()
    assert is_whole(scraper.getresponse())
    exporter.crowd(1)
    assert silent[0].recv(1) == b""
    scraper.request("GET", "/metrics")
    assert is_whole(scraper.getresponse())


def test_health_is_answered_while_more_scrapes_wait_than_there_is_room_for(exporter):
    threads = threading.active_count()
    scrapers = [exporter.ask("/metrics") for _ in range(3 * MAX_CONNECTIONS)]
    assert exporter.ask("/healthz").getresponse().read() == b"ok\n"
    wait_until(lambda: threading.active_count() <= threads + MAX_CONNECTIONS)
    with pytest.raises(ConnectionError):
        scrapers[MAX_PROTECTED].getresponse()
    exporter.may_render.set()
    assert all(is_whole(scraper.getresponse()) for scraper in (*scrapers[:MAX_PROTECTED], scrapers[-1]))
