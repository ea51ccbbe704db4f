"""What a real API server does only rarely, from a scripted one."""

import json
import threading
import time
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

import pytest
from msgspec import convert

from gpucollect._kube.api import watch
from gpucollect._kube.objects import Pod
from gpucollect._kube.scheduler.dra import Dra
from gpucollect._kube.scheduler.hami import pods as hami
from gpucollect._kube.scheduler.reading import ObjectReader
from gpucollect._vendors.table import VendorTable
from support.cli import embedded
from support.cluster import gpu_node, gpu_pod
from support.programs import eventually
from support.web import WebServer


def query(request):
    fields = parse_qs(urlsplit(request.path).query)
    return {name: values[0] for name, values in fields.items()}


def event(kind, item):
    return json.dumps({"type": kind, "object": item}).encode() + b"\n"


@contextmanager
def watching(tmp_path, *script, node="n1"):
    """Each step of `script` answers one watch of the bound pods. All other watches stay quiet."""
    steps, over = iter(script), threading.Event()

    def answer(request):
        if "watch" not in query(request):
            items = [gpu_node("GPU-a")] if "/nodes" in request.path else []
            request.reply(200, json.dumps({"metadata": {"resourceVersion": "1"}, "items": items}))
        elif is_bound(request) and (step := next(steps, None)):
            step(request)
        else:
            request.reply(200, "", Content_Length=1)
            over.wait(60)

    with WebServer(answer) as server:
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": server.url}}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        with embedded(node, kubernetes={"kubeconfig": tmp_path / "kubeconfig"}) as collector:
            collector.snapshot()
            yield collector, server
        over.set()


def is_bound(request):
    return "/pods" in request.path and query(request)["fieldSelector"] == "spec.nodeName=n1"


def versions(server):
    """For each request for the bound pods: the version it watched from, or None for a list."""
    return [query(r).get("resourceVersion") for r in server.requests if is_bound(r)]


def test_lines_may_span_reads_and_a_clean_end_resumes_from_the_bookmark(tmp_path):
    bookmark = {"metadata": {"resourceVersion": "opaque-9"}, "spec": {"containers": None}}
    added = gpu_pod("p", "GPU-a", 1) | {"status": {"containerStatuses": None}}
    data = event("ADDED", added) + b"\n" + event("BOOKMARK", bookmark)

    def in_pieces(request):
        request.reply(200, data[:50], Content_Length=len(data))
        time.sleep(0.1)
        request.wfile.write(data[50:])

    with watching(tmp_path, in_pieces) as (collector, server):
        eventually(lambda: versions(server) == [None, "1", "opaque-9"])
        assert [row.tenant.pod for row in collector.snapshot().allocations] == ["p"]


@pytest.mark.parametrize(
    "failure",
    [
        lambda request: request.reply(410, "{}"),
        lambda request: request.reply(200, event("ERROR", {"code": 504, "message": "slow"})),
        lambda request: request.reply(200, "not json\n"),
        lambda request: request.reply(200, "<html>"),
        lambda request: request.reply(502, "<html>"),
        lambda request: request.reset(),
    ],
)
def test_a_failed_watch_is_followed_by_a_new_list(tmp_path, failure):
    with watching(tmp_path, failure) as (collector, server):
        eventually(lambda: versions(server) == [None, "1", None, "1"])
        eventually(lambda: collector.snapshot().sources[0].up)


def test_a_new_watch_that_gets_no_answer_is_stale_before_its_own_time_out(tmp_path, monkeypatch):
    monkeypatch.setattr(watch, "_EVENT_SECONDS", 600)
    monkeypatch.setattr(watch, "_SILENT_SECONDS", 0.2)
    over = threading.Event()
    with watching(tmp_path, lambda _: over.wait(60)) as (collector, _):
        assert "no sign of life" in eventually(lambda: collector.snapshot().sources[0].error)
        assert collector.snapshot().sources[0].age_seconds >= 0.2
        over.set()


def test_a_quiet_watch_is_renewed_from_its_version_without_a_list(tmp_path, monkeypatch):
    monkeypatch.setattr(watch, "_QUIET_SECONDS", 1)
    over = threading.Event()

    def falls_silent(request):
        bookmark = event("BOOKMARK", {"metadata": {"resourceVersion": "2"}})
        request.reply(200, bookmark + b'{"type": "ADD', Content_Length=999)
        over.wait(60)

    with watching(tmp_path, falls_silent) as (_, server):
        eventually(lambda: versions(server)[:3] == [None, "1", "2"])
        over.set()


def test_retry_after_is_honoured(tmp_path):
    times = []

    def throttle(request):
        times.append(time.monotonic())
        request.reply(429, "", Retry_After=1)

    with watching(tmp_path, throttle, throttle):
        eventually(lambda: len(times) == 2)
    assert times[1] - times[0] >= 1


def test_only_this_nodes_objects_are_asked_for_and_never_by_a_scrape(tmp_path):
    with watching(tmp_path) as (collector, server):
        eventually(lambda: len(server.requests) == 8)
        for _ in range(5):
            collector.snapshot()
        assert len(server.requests) == 8
    selectors = {(q["fieldSelector"], q.get("labelSelector")) for q in map(query, server.requests)}
    assert selectors == {
        ("metadata.name=n1", None),
        ("spec.nodeName=n1", None),
        ("spec.nodeName=", "hami.io/vgpu-node=n1"),
    }


@pytest.mark.parametrize(("node", "cause"), [(None, "node name"), ("a,b!=c", "cannot be the name")])
def test_without_a_usable_node_name_nothing_is_listed(tmp_path, node, cause):
    with watching(tmp_path, node=node) as (collector, server):
        assert cause in collector.snapshot().sources[0].error
    assert server.requests == []


def test_agents_whose_settled_watches_end_together_do_not_list_together(tmp_path, monkeypatch):
    pauses = []
    monkeypatch.setattr(watch, "_LONGEST_PAUSE_SECONDS", 0.2)
    monkeypatch.setattr(watch.Watch, "_back_off", lambda _, at_least=0: pauses.append(at_least))
    expired = event("ERROR", {"code": 410})

    def ends_later(request):
        request.reply(200, "", Content_Length=len(expired))
        time.sleep(0.25)
        request.wfile.write(expired)

    def ends_at_once(request):
        monkeypatch.setattr(watch, "_LONGEST_PAUSE_SECONDS", 600)
        request.reply(200, expired)

    with watching(tmp_path, *[ends_later] * 5, ends_at_once):
        eventually(lambda: len(pauses) == 6)
    assert len({pause for pause in pauses[:5] if 0 < pause <= 0.2}) == 5
    assert pauses[5] == 0


def test_a_changed_pod_is_the_only_one_read_again(monkeypatch):
    pods = [convert(gpu_pod(f"p{n}", "GPU-a", 1, on=f"n{n % 3}"), Pod) for n in range(9)]
    reader, read, grants = ObjectReader(VendorTable()), [], hami.grants
    reader.reading([], pods, Dra([], []))
    monkeypatch.setattr(hami, "grants", lambda pod, *rest: read.append(pod) or grants(pod, *rest))
    pods[4] = convert(gpu_pod("p4", "GPU-a", 2, on="n1"), Pod)
    held = reader.reading([], pods, Dra([], [])).allocations
    assert {pod.metadata.name for pod in read} == {"p4"}
    assert sum(one.memory_bytes for one in held) == 10 << 20
