"""The real command, pushing to a real VictoriaMetrics and to receivers that fail."""

import threading

import pytest
import yaml

from support.chart import pod_of, rendered, values_file
from support.cli import http_get
from support.docs import blocks
from support.otlp import victoria_metrics
from support.programs import ROOT, eventually
from support.prometheus import query

DEMO = "--demo", "--node-name=n1", "--otlp.interval=0"


def test_victoria_metrics_holds_what_a_scrape_has_until_the_exporter_stops(
    serve, tmp_path, timers, patient_exit
):
    timers({"gpucollect_otlp._output._CLOSE_SECONDS": 9})
    with victoria_metrics(tmp_path) as url:

        def stored(expression):
            http_get(f"{url}/internal/force_flush")
            return query(url, expression)

        exporter = serve(*DEMO, "--interval=1h", f"--otlp.endpoint={url}/opentelemetry")
        eventually(lambda: "sources: " in exporter.log)  # That is the one collection.
        scraped = exporter.scrape()
        everything = '{__name__=~"gpucollect_.*"}'
        eventually(lambda: len(stored(everything)) == len(scraped.samples))
        for labels, value in stored(everything):
            name = labels.pop("__name__").removeprefix("gpucollect_")
            who = [labels.pop(key) for key in ("service_name", "host_name")]
            assert (who, bool(labels.pop("service_instance_id"))) == (["gpucollect", "n1"], True)
            assert scraped.value(name, **labels) == pytest.approx(value, rel=1e-9)
        for theirs, ours in {
            "hw_gpu_utilization_ratio": "utilization_ratio",
            "hw_gpu_memory_usage_bytes": "memory_used_bytes",
            "hw_gpu_memory_limit_bytes": "memory_total_bytes",
            "hw_power_watts": "power_watts",
            "hw_temperature_celsius": "temperature_celsius",
        }.items():
            cards = {s.labels["device_uuid"]: s.value for s in scraped.find(f"device_{ours}")}
            assert len(cards) >= 6  # A card under MIG has no utilization.
            assert {labels["hw_id"]: value for labels, value in stored(theirs)} == pytest.approx(
                cards
            )

        assert exporter.stop() == 0
        eventually(lambda: stored('{node="n1"}') == [])


def test_a_receiver_that_hangs_or_is_dead_costs_no_scrape(serve, receiver, monkeypatch):
    def says(value):
        def check(series):
            assert len(series.find("device_up")) == 7
            return series.value("output_up", output="otlp") == value

        return check

    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "500")
    released = threading.Event()
    receiver.answer = lambda request: released.wait(60)
    exporter = serve(*DEMO, f"--otlp.endpoint={receiver.url}")
    exporter.scrape_until(says(0))
    eventually(lambda: f"output otlp is down: {receiver.url}/v1/metrics: timed out" in exporter.log)
    receiver.stop()
    released.set()
    exporter.scrape_until(lambda series: says(0)(series) and "Connection refused" in exporter.log)
    del receiver.answer
    receiver.start()
    exporter.scrape_until(says(1))


def test_without_the_extra_it_says_what_to_install(serve, receiver, tmp_path, monkeypatch):
    (tmp_path / "opentelemetry.py").touch()  # It hides the installed package.
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    exporter = serve(*DEMO, f"--otlp.endpoint={receiver.url}")
    exporter.scrape_until(lambda series: series.value("output_up") == 0)
    eventually(lambda: "pip install 'gpucollect[otlp]'" in exporter.log)


def test_the_readmes_chart_values_reach_the_agent(tmp_path):
    (values,) = blocks((ROOT / "plugins/otlp/README.md").read_text(), "yaml")
    objects = rendered(values_file(tmp_path, yaml.safe_load(values)))
    (container,) = pod_of(objects["DaemonSet", "gpucollect-nvidia"])["containers"]
    assert "--otlp.endpoint=http://otel-collector.monitoring:4318" in container["args"]
    assert "OTEL_EXPORTER_OTLP_HEADERS" in [variable["name"] for variable in container["env"]]
