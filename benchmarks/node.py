"""A node as a kubelet makes it, and an exporter on it that is scraped as Prometheus would."""

import gzip
import http.client
import os
import re
import secrets
import subprocess
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from benchmarks.harness import EBPMU
from ebpmu.host.cgroups import folder_of

_AS_PROMETHEUS = {
    "Accept": "application/openmetrics-text;version=1.0.0",
    "Accept-Encoding": "gzip",
    "X-Prometheus-Scrape-Timeout-Seconds": "10",
}


class Node:
    def __init__(self, resources: ExitStack) -> None:
        self.folder = Path(resources.enter_context(tempfile.TemporaryDirectory()))
        self.logs = self.folder / "containers"
        self.logs.mkdir()
        self.root = _cgroup(Path(folder_of("/"), f"ebpmu-bench-{os.getpid()}"), resources)

    def containers(self, count: int, resources: ExitStack) -> list[Path]:
        """Their cgroups, two to a pod, each with its log link."""
        folders = []
        for _ in range(count // 2):
            uid = str(uuid.uuid4())
            pod = _cgroup(self.root / f"kubepods-burstable-pod{uid.replace('-', '_')}.slice", resources)
            for name in ("application", "sidecar"):
                id_ = secrets.token_hex(32)
                folders.append(_cgroup(pod / f"cri-containerd-{id_}.scope", resources))
                link = self.logs / f"checkout-{uid[:13]}_production_{name}-{id_}.log"
                link.symlink_to("absent")
                resources.callback(link.unlink)
        return folders


def inside(cgroup: Path, *command: object) -> list[str]:
    return ["sh", "-ec", 'echo $$ > "$0/cgroup.procs"; exec "$@"', *map(str, (cgroup, *command))]


def _cgroup(folder: Path, resources: ExitStack) -> Path:
    folder.mkdir()
    resources.callback(folder.rmdir)
    return folder


class Exporter:
    def __init__(self, pid: int, connection: http.client.HTTPConnection) -> None:
        self.pid, self._connection = pid, connection
        self.scraped = time.monotonic()

    def megabytes(self, field: str) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) * 1024 / 1e6

    def _gzipped_metrics(self) -> bytes:
        self.scraped = time.monotonic()
        self._connection.request("GET", "/metrics", headers=_AS_PROMETHEUS)
        return self._connection.getresponse().read()

    def value_of(self, series: str) -> float:
        """It is 0 for a series that is absent."""
        lines = gzip.decompress(self._gzipped_metrics()).decode().splitlines()
        return sum(float(line.removeprefix(series)) for line in lines if line.startswith(series))

    def scrape(self) -> tuple[float, int]:
        """Its milliseconds and its series."""
        body = self._gzipped_metrics()
        milliseconds = 1000 * (time.monotonic() - self.scraped)
        return milliseconds, gzip.decompress(body).count(b"\nebpmu_")


@contextmanager
def running_exporter(node: Node, *arguments: str) -> Iterator[Exporter]:
    command = [EBPMU, "export", "--listen", "127.0.0.1:0", *arguments]
    environment = os.environ | {"EBPMU_CONTAINER_LOGS": str(node.logs)}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            address = next(filter(None, (re.search(r"http://(.*)/", line) for line in process.stderr or ())))
            with closing(http.client.HTTPConnection(address[1])) as connection:
                yield Exporter(process.pid, connection)
        finally:
            process.terminate()
