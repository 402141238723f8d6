"""A real Prometheus on loopback, with deploy/prometheus.yml aimed at one server."""

import json
import re
import subprocess
import time
import urllib.parse
import urllib.request
from pathlib import Path

import yaml

from support.checkout import DEPLOY
from support.server import wait_until
from support.tools import tool

_INTERVAL = "200ms"


def _address_in(log: Path) -> str:
    listening = re.compile(r'"Listening on" address=(\S+)\s')
    return wait_until(lambda: listening.search(log.read_text()), log.read_text)[1]


def _fetch(url: str) -> str:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(url, timeout=30) as response:
        return response.read().decode()


class Gateway:
    """A real Pushgateway."""

    def __init__(self, folder: Path):
        flags = "--web.listen-address=127.0.0.1:0", "--persistence.file="
        with (folder / "log").open("w") as log:
            self._process = subprocess.Popen([tool("prometheus-pushgateway"), *flags], stderr=log)
        self.url = f"http://{_address_in(folder / 'log')}"

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._process.kill()
        self._process.wait()

    def text(self) -> str:
        return _fetch(f"{self.url}/metrics")


class Prometheus:
    """It has scraped the server once it is entered."""

    def __init__(self, folder: Path, server, gateway: Gateway):
        config = yaml.safe_load((DEPLOY / "prometheus.yml").read_text())
        config["global"] = {"evaluation_interval": _INTERVAL}
        config["rule_files"] = [str(DEPLOY / name) for name in config["rule_files"]]
        for job, url in zip(
            config["scrape_configs"], (server.metrics_url, gateway.url), strict=True
        ):
            job["scrape_interval"] = _INTERVAL
            job["static_configs"] = [{"targets": [urllib.parse.urlsplit(url).netloc]}]
        (folder / "prometheus.yml").write_text(yaml.dump(config))

        self._log = folder / "log"
        flags = ["--config.file=prometheus.yml", "--web.listen-address=127.0.0.1:0"]
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [tool("prometheus"), *flags, "--storage.tsdb.path=data"], cwd=folder, stderr=log
            )

    def __enter__(self):
        try:
            wait_until(lambda: "Server is ready" in self._log.read_text(), self._log.read_text)
            self._address = _address_in(self._log)  # It may be logged second.
            wait_until(
                lambda: self.get("query", query="up{job='mxq'} == 1")["result"], self._log.read_text
            )
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self._process.kill()
        self._process.wait()

    def get(self, path: str, **parameters):
        """The data of a call to its HTTP API."""
        query = urllib.parse.urlencode(parameters)
        return json.loads(_fetch(f"http://{self._address}/api/v1/{path}?{query}"))["data"]

    def history(self, query: str) -> list[tuple[dict, list[float]]]:
        """Each series' labels, and its values over the last minute."""
        now = time.time()
        result = self.get("query_range", query=query, start=now - 60, end=now, step=0.2)["result"]
        return [(each["metric"], [float(value) for _, value in each["values"]]) for each in result]

    def alerts(self) -> dict[str, str]:
        """The state of each that is pending or firing."""
        return {each["labels"]["alertname"]: each["state"] for each in self.get("alerts")["alerts"]}
