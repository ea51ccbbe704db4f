"""A real Prometheus on loopback."""

import json
from contextlib import contextmanager
from urllib.parse import urlencode

from support.cli import http_get
from support.programs import end, eventually, free_ports, require, spawn

EXPORTERS_POD = {"namespace": "monitoring", "pod": "gpucollect-x", "container": "gpucollect"}
"""What Kubernetes service discovery adds to every series of a target."""


def job(name, *targets, **settings):
    """`targets` are pairs of a server and the labels to add to its series."""
    configs = [
        {"targets": [server.url.removeprefix("http://")], "labels": labels}
        for server, labels in targets
    ]
    return {"job_name": name, "static_configs": configs, **settings}


def query(url, expression):
    reply = json.loads(http_get(f"{url}/api/v1/query?{urlencode({'query': expression})}"))
    return [(row["metric"], float(row["value"][1])) for row in reply["data"]["result"]]


@contextmanager
def prometheus(folder, *jobs, prefix=""):
    """Gives the URL of a Prometheus that has scraped every target."""
    config = folder / "prometheus.yml"
    config.write_text(json.dumps({"global": {"scrape_interval": "500ms"}, "scrape_configs": jobs}))
    (port,) = free_ports(1)
    command = [
        require("prometheus"),
        f"--config.file={config}",
        f"--storage.tsdb.path={folder / 'data'}",
        f"--web.listen-address=127.0.0.1:{port}",
        f"--web.route-prefix={prefix or '/'}",
    ]
    process = spawn(command, folder / "prometheus.log")
    url = f"http://127.0.0.1:{port}{prefix}"
    targets = sum(len(one["static_configs"]) for one in jobs)
    try:
        eventually(lambda: len(query(url, "up == 1")) == targets)
        yield url
    finally:
        end(process)
