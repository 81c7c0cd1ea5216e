"""Runs `ebpmu export` on loopback, and reads it."""

import http.client
import os
import signal
import subprocess
import urllib.parse
from contextlib import closing, contextmanager, suppress

from prometheus_client.parser import text_string_to_metric_families

from tests.support import EBPMU, PATIENCE_SECONDS, wait_until

AS_PROMETHEUS = {"X-Prometheus-Scrape-Timeout-Seconds": "10"}


class Scrape:
    def __init__(self, text):
        self.text = text
        self.samples = [each for family in text_string_to_metric_families(text) for each in family.samples]
        series = {(each.name, *sorted(each.labels.items())) for each in self.samples}
        assert len(series) == len(self.samples), text

    def by(self, label, metric, **labels):
        """Values by one label, or by a tuple of labels."""
        return {
            each.labels[label] if isinstance(label, str) else tuple(map(each.labels.get, label)): each.value
            for each in self.samples
            if each.name == f"ebpmu_{metric}" and labels.items() <= each.labels.items()
        }

    def value(self, metric, **labels):
        return self.by((), metric, **labels).get(())

    def writes(self, group="container", label=None):
        """The watched writes of the rows that made any."""
        found = self.by(label or group, f"{group}_events_total", event="writes")
        return {key: count for key, count in found.items() if count}


class Exporter:
    def __init__(self, process):
        self.process, self.messages = process, ""
        for line in process.stderr:
            self.messages += line
            if "measuring" in line:
                break
        assert "measuring" in self.messages, self.messages
        self.url = urllib.parse.urlsplit(line.split()[-1])

    def connect(self, tls=None):
        if tls:
            return http.client.HTTPSConnection(self.url.netloc, timeout=PATIENCE_SECONDS, context=tls)
        return http.client.HTTPConnection(self.url.netloc, timeout=PATIENCE_SECONDS)

    def get(self, path, headers=None, tls=None):
        with closing(self.connect(tls)) as connection:
            connection.request("GET", path, headers=headers or {})
            response = connection.getresponse()
            return response.status, response.read()

    def scrape(self, scraper=None):
        """As a person would, or over a scraper's lasting connection."""
        if scraper:
            scraper.request("GET", "/metrics", headers=AS_PROMETHEUS)
            return Scrape(scraper.getresponse().read().decode())
        status, body = self.get("/metrics")
        assert status == 200
        return Scrape(body.decode())

    def wait_for(self, condition):
        return wait_until(lambda: condition(scrape := self.scrape()) and scrape, lambda: self.scrape().text)

    def after_a_drain(self):
        """Has all that was done before the call. One drain may have been under way."""
        drains = self.scrape().value("drains_total")
        return self.wait_for(lambda scrape: scrape.value("drains_total") >= drains + 2)


@contextmanager
def running_exporter(*arguments, prefix=(), may_tell=False):
    command = [*prefix, EBPMU, "export", "--listen", "127.0.0.1:0", "-i", "0.1", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0) as process:
        try:
            yield (exporter := Exporter(process))
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)  # a prefix may have forked
            rest = process.communicate(timeout=PATIENCE_SECONDS)[1]
    exporter.messages += rest
    assert (process.returncode, "" if may_tell else rest) == (0, "")
