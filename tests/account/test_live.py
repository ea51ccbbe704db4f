"""One real exporter, scraped as it runs, so that Prometheus writes true stale markers."""

import time

import pytest

from support.account import column, document
from support.cluster import gpu_node, gpu_pod, save
from support.programs import eventually
from support.prometheus import EXPORTERS_POD, job, prometheus, query


def test_prometheus_and_the_history_bill_what_the_exporter_counted(serve, tmp_path, patient_exit):
    def place(*pods):
        draft = save(
            tmp_path, gpu_node("GPU-a"), gpu_pod("long", "GPU-a", 40960), *pods, name="new"
        )
        return draft.replace(tmp_path / "cluster.json")

    def scraped(expression):
        return lambda: len(query(url, expression)) == 2

    period, history = f"--from={int(time.time()) - 1}", f"--history={tmp_path}/history"
    agent = serve("--node-name=n1", "--source=kubernetes", "-f", place(), history)
    jobs = (job(f"{h}", (agent, EXPORTERS_POD), honor_labels=h) for h in (True, False))
    with prometheus(tmp_path, *jobs) as url:
        place(gpu_pod("short", "GPU-a", 20480))
        eventually(scraped("count by (job) (gpucollect_container_held_seconds_total > 0.2) == 2"))
        place()
        eventually(scraped("count by (job) (gpucollect_container_share_ratio) == 1"))
        short = agent.scrape().value("container_held_seconds_total", pod="short")
        agent.stop()
        eventually(scraped("up == 0"))
        # A period ends on a whole second.
        time.sleep(1)
        bills = [
            document("report", one, period, "--by=pod") for one in (history, f"--prometheus={url}")
        ]
    for bill in bills:
        held = column(bill, "pod")
        assert held.keys() == {"long", "short", "unheld"}
        assert held["short"] == pytest.approx(short, abs=0.2)
        assert held["long"] == pytest.approx(held["short"] + held["unheld"], abs=0.01)
