"""The exporter's socket, TLS, health and endings. Every connection goes to an exporter of the test's own."""

import gzip
import os
import resource
import signal
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection

import pytest

from ebpmu.agent.connections import MAX_CONNECTIONS
from ebpmu.agent.endpoints import Endpoints
from ebpmu.agent.plan import export_plan
from ebpmu.agent.server import Address, Server
from ebpmu.counting.collector import Collector
from ebpmu.counting.plan import CountingOptions
from ebpmu.exporters.prometheus import store
from ebpmu.model.grouping import Grouping
from tests.exporter import Scrape, running_exporter
from tests.support import PATIENCE_SECONDS, ebpmu, wait_until

pytestmark = pytest.mark.concurrent


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """Self-signed, so each certificate is its own CA."""
    folder = tmp_path_factory.mktemp("keys")
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -days 2"
    for name in ("server", "client", "stranger", "locked"):
        command = [*request.split(), "-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
        command += ["-passout", "pass:secret"] if name == "locked" else ["-nodes"]
        command += ["-keyout", f"{name}.key", "-out", f"{name}.crt"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    (folder / "empty").touch()
    return folder


def serving_tls(keys):
    return ["--tls-cert", keys / "server.crt", "--tls-key", keys / "server.key"]


def client_context(keys, name=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(keys / "server.crt")
    if name:
        context.load_cert_chain(keys / f"{name}.crt", keys / f"{name}.key")
    return context


def test_formats_and_paths():
    with running_exporter() as exporter:
        exporter.after_a_drain()
        assert Scrape(
            gzip.decompress(exporter.get("/metrics", {"Accept-Encoding": "gzip"})[1]).decode()
        ).samples
        open_metrics = {"Accept": "application/openmetrics-text;version=1.0.0"}
        assert exporter.get("/metrics?x=1", open_metrics)[1].endswith(b"# EOF\n")
        assert exporter.get("/metrics", {"Accept": "application/openmetrics-text;version=x;;"})[0] == 200
        assert exporter.get("/") == (404, b"ebpmu serves /metrics and /healthz\n")


def test_concurrent_scrapes_are_consistent_and_never_fall(puppet):
    puppet.start("times 100000000 fork pages 3 end end")

    def follow(exporter):
        faults = []
        for _ in range(25):
            scrape = exporter.scrape()
            by_group = {
                sum(scrape.by(label, f"{group}_events_total").values())
                for group, label in (("container", ("namespace", "pod", "container")), ("cpu", "cpu"))
            }
            assert len(by_group) == 1
            faults += by_group
        return faults

    arguments = ("-e", "faults", "--by=container", "--by=cpu", "-i", "10ms")
    with running_exporter(*arguments, prefix=["env", "EBPMU_CONTAINER_LOGS=/dev/null"]) as exporter:
        exporter.after_a_drain()
        with ThreadPoolExecutor(4) as pool:
            for faults in pool.map(follow, [exporter] * 4):
                assert faults == sorted(faults) and faults[0] > 0


def test_client_certificates(keys):
    arguments = "--tls-client-ca", keys / "client.crt", "--profile", "-p", os.getpid()
    with running_exporter(*serving_tls(keys), *arguments) as exporter:
        assert exporter.url.scheme == "https"
        for refused in (None, client_context(keys), client_context(keys, "stranger")):
            with pytest.raises(OSError):
                exporter.get("/metrics", tls=refused)
        assert b"ebpmu_drains_total" in exporter.get("/metrics", tls=client_context(keys, "client"))[1]
        status, body = exporter.get("/debug/pprof/profile?seconds=1", tls=client_context(keys, "client"))
        assert status == 200 and b"nanoseconds" in gzip.decompress(body)


@pytest.mark.parametrize("uses_tls", [False, True])
def test_silent_and_slow_clients_block_nothing(keys, uses_tls):
    tls = client_context(keys) if uses_tls else None
    with ExitStack() as clients, running_exporter(*(serving_tls(keys) if tls else ())) as exporter:
        for number in range(3 * MAX_CONNECTIONS):
            client = clients.enter_context(socket.create_connection(("127.0.0.1", exporter.url.port)))
            if not tls:  # silent, half a request, or many requests whose answers it never reads
                client.sendall([b"", b"GET /metr", b"GET /metrics HTTP/1.1\r\n\r\n" * 20][number % 3])

        def drains():
            return Scrape(exporter.get("/metrics", tls=tls)[1].decode()).value("drains_total")

        def threads():
            return set(os.listdir(f"/proc/{exporter.process.pid}/task"))

        first, earlier = drains(), threads()
        wait_until(lambda: drains() > first + 1)
        # A thread gives up its place a moment before it is gone, so only those that last are counted.
        assert len(earlier & threads()) <= MAX_CONNECTIONS + 3


def test_requests_that_make_no_sense_end_only_their_connection():
    with running_exporter() as exporter:
        for request in (b"\xff\x00\r\n\r\n", b"POST /metrics HTTP/1.1\r\n\r\n", b"GET /" + b"x" * 20_000):
            with socket.create_connection(("127.0.0.1", exporter.url.port), PATIENCE_SECONDS) as client:
                client.sendall(request)
                with suppress(ConnectionResetError):
                    assert b"ebpmu_" not in client.makefile("rb").read()
        assert exporter.get("/healthz") == (200, b"ok\n")


def test_serving_goes_on_after_a_time_without_room_for_a_thread():
    with running_exporter("-i", 60) as exporter, ExitStack() as connections:
        pid = exporter.process.pid
        # These take the stacks that glibc has kept from the threads that timed a switch.
        for _ in range(2):
            connection = connections.enter_context(closing(exporter.connect()))
            connection.request("GET", "/healthz")
            connection.getresponse().read()
        with open(f"/proc/{pid}/statm") as statm:
            no_room_for_a_stack = int(statm.read().split()[0]) * resource.getpagesize() + (1 << 20)
        before = resource.prlimit(pid, resource.RLIMIT_AS, (no_room_for_a_stack, resource.RLIM_INFINITY))
        with pytest.raises(ConnectionError):
            exporter.get("/healthz")
        resource.prlimit(pid, resource.RLIMIT_AS, before)
        assert exporter.get("/healthz") == (200, b"ok\n")


def test_health_fails_while_nothing_drains(monkeypatch):
    with ExitStack() as resources:
        listener = Server(Address("127.0.0.1", 0), None, resources)
        groups = [Grouping("container")]
        collector = resources.enter_context(Collector(export_plan(["faults"], groups, CountingOptions())))
        names = collector.programs.cgroups, collector.programs.containers
        books = store.MetricStore(collector.read(), None, groups, *names, store.Limits(0.01, 300, 100))
        listener.start(Endpoints(books).serve)
        connection = resources.enter_context(closing(HTTPConnection(listener.url.removeprefix("http://"))))

        def status(path):
            connection.request("GET", path)
            with connection.getresponse() as response:
                response.read()
                return response.status

        assert status("/healthz") == 200
        monkeypatch.setattr(store, "_LEAST_STALL_SECONDS", 1)
        wait_until(lambda: status("/healthz") == 503)
        assert status("/metrics") == 503
        wait_until(lambda: books.add(collector.read()) or status("/healthz") == 200)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_it_without_waiting_for_the_next_drain_or_a_client(ending):
    with running_exporter("-i", 60) as exporter, closing(exporter.connect()) as scraper:
        exporter.scrape(scraper)
        exporter.process.send_signal(ending)
        assert exporter.process.wait(30) == 0


def test_a_busy_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        message = ebpmu("export", "--listen", address, status=1).stderr
    assert f"cannot listen on {address}: Address already in use" in message


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--listen 127.0.0.1:99999", "write HOST:PORT"),
        ("--listen a..b:0", "there is no host 'a..b'"),
        ("--tls-cert server.crt", "needs both"),
        ("--tls-client-ca client.crt", "needs both"),
        ("--tls-cert absent --tls-key server.key", "cannot read 'absent': No such file"),
        ("--tls-cert empty --tls-key server.key", "PEM"),
        ("--tls-cert server.crt --tls-key client.key", "key values mismatch"),
        ("--tls-cert locked.crt --tls-key locked.key", "needs a password"),
        ("--tls-cert server.crt --tls-key server.key --tls-client-ca empty", "client CA 'empty'"),
        ("--by pod", "cannot group by 'pod'"),
        ("--by container --by container,cpu", "the same work twice"),
        ("-e cs,faults --max-series 2", "at least 3"),
        ("-e cs,faults/name=context-switches/", "two different events"),
        ("-i 5m", "at most 60 seconds"),
    ],
)
def test_a_wrong_call_fails_at_start(keys, arguments, message):
    assert message in ebpmu("export", "--listen=127.0.0.1:0", *arguments.split(), status=2, cwd=keys).stderr
