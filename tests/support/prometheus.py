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


class Prometheus:
    """It has scraped the server once it is entered."""

    def __init__(self, folder: Path, server):
        config = yaml.safe_load((DEPLOY / "prometheus.yml").read_text())
        config["global"] = {"evaluation_interval": _INTERVAL}
        config["rule_files"] = [str(DEPLOY / name) for name in config["rule_files"]]
        (job,) = config["scrape_configs"]
        job["scrape_interval"] = _INTERVAL
        job["static_configs"] = [{"targets": [urllib.parse.urlsplit(server.metrics_url).netloc]}]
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
            listening = re.compile(r'"Listening on" address=(\S+)\s')  # It may be logged second.
            self._address = wait_until(lambda: listening.search(self._log.read_text()))[1]
            wait_until(lambda: self.get("query", query="up == 1")["result"], self._log.read_text)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self._process.kill()
        self._process.wait()

    def get(self, path: str, **parameters):
        """The data of a call to its HTTP API."""
        url = f"http://{self._address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(url, timeout=30) as response:
            return json.load(response)["data"]

    def history(self, query: str) -> list[tuple[dict, list[float]]]:
        """Each series' labels, and its values over the last minute."""
        now = time.time()
        result = self.get("query_range", query=query, start=now - 60, end=now, step=0.2)["result"]
        return [(each["metric"], [float(value) for _, value in each["values"]]) for each in result]

    def alerts(self) -> dict[str, str]:
        """The state of each that is pending or firing."""
        return {each["labels"]["alertname"]: each["state"] for each in self.get("alerts")["alerts"]}
