"""npu-exporter, Prometheus and the API server misbehave, under the real `gpucollect serve`."""

import json
import ssl
import time

import pytest
import trustme

from gpucollect._kube.api import listing, watch
from gpucollect.upstream import Access, Exporter, UpstreamError
from support.cli import embedded, run
from support.cluster import gpu_node, gpu_pod
from support.npu import chip, chip_labels
from support.programs import eventually
from support.web import WebServer

TOKEN = "s3cr3t-t0ken"


def dripping(start):
    def answer(request):
        request.wfile.write(start)
        for _ in range(300):
            request.wfile.write(b"0")
            time.sleep(0.2)

    return answer


def status(code):
    def answer(request):
        quoted = f"refused {request.headers['Authorization']}"
        request.reply(code, json.dumps({"status": "error", "error": quoted, "message": quoted}))

    return answer


FAULTS = {
    "reset": lambda request: request.reset(),
    "dripping headers": dripping(b"HTTP/1.1 200 OK\r\nX: "),
    "dripping body": dripping(b"HTTP/1.1 200 OK\r\n\r\n"),
    "dripping chunk size": dripping(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"),
    "cut off": lambda request: request.reply(200, "{", Content_Length=900),
    "garbage body": lambda request: request.reply(200, b"\x00\xff" * 500),
    "not HTTP": lambda request: request.wfile.write(b"SSH-2.0\r\n\r\n"),
    "bad gzip": lambda request: request.reply(200, "plain", Content_Encoding="gzip"),
    **{str(code): status(code) for code in (401, 403, 429, 500, 503)},
}


def good(request):
    if "/query" in request.path:
        labels = {key: str(value) for key, value in chip_labels(0).items()}
        metric = labels | {"__name__": "npu_chip_info_utilization", "node": "n1"}
        result = [{"metric": metric, "values": [[time.time(), "60"]]}]
        body = {"status": "success", "data": {"resultType": "matrix", "result": result}}
        request.reply(200, json.dumps(body))
    elif "/api/" not in request.path:
        request.reply(200, chip(0, age=None))
    elif "watch=1" in request.path:
        request.reply(200, "")
    else:
        items = [gpu_node("GPU-a")] if "/nodes" in request.path else [gpu_pod("p", "GPU-a", 1)]
        request.reply(200, json.dumps({"metadata": {"resourceVersion": "1"}, "items": items}))


def kubeconfig(folder, url, **user):
    entries = {
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": url}}],
        "users": [{"name": "c", "user": user}],
    }
    (folder / "kubeconfig").write_text(json.dumps({"current-context": "c"} | entries))
    return folder / "kubeconfig"


@pytest.fixture
def token(tmp_path):
    (tmp_path / "token").write_text(TOKEN + "\n")
    return tmp_path / "token"


@pytest.mark.parametrize(
    "flags", [["--ascend.url"], ["--ascend.node-label=node", "--ascend.prometheus-url"]]
)
def test_each_fault_of_an_exporter_is_one_line_and_passes(serve, token, flags):
    with WebServer(good) as upstream, WebServer(good) as elsewhere:
        given = (*flags, upstream.url, "--ascend.bearer-token-file", token, "--timeout=1")
        server = serve("--demo", "--node-name=n1", *given)
        redirect = {"redirect": lambda r: r.reply(307, "", Location=elsewhere.url + r.path)}
        for name, fault in (FAULTS | redirect | {"refused": None}).items():
            server.scrape_until(lambda series: series.value("source_up", source="ascend"))
            lines = server.log.count("source ascend is down")
            upstream.answer = fault
            if fault is None:
                upstream.stop()
            for _ in range(2):
                assert server.scrape().value("source_up", source="ascend") == 0, name
            assert server.log.count("source ascend is down") == lines + 1, name
            assert server.scrape().value("source_up", source="demo") == 1
            assert TOKEN not in server.get("/api/v1/snapshot") + server.log, name
            upstream.answer = good
        upstream.start()
        server.scrape_until(lambda series: series.value("source_up", source="ascend"))
        assert elsewhere.requests == []


@pytest.mark.parametrize("name", [name for name in FAULTS if name.startswith("dripping")])
def test_the_deadline_covers_the_whole_exchange(name):
    with WebServer(FAULTS[name]) as upstream, pytest.raises(UpstreamError, match="timed out"):
        Exporter(upstream.url).fetch(["a"], 0.5)


def test_each_fault_of_the_api_server_keeps_the_old_allocations_and_passes(
    tmp_path, token, monkeypatch
):
    monkeypatch.setattr(listing, "_LIST_SECONDS", 0.6)
    monkeypatch.setattr(watch, "_EVENT_SECONDS", 0.6)
    monkeypatch.setattr(watch, "_LONGEST_PAUSE_SECONDS", 0.1)
    # A watch's own silence is normal, so a drip inside its framing is bounded only by its length.
    faults = {name: fault for name, fault in FAULTS.items() if "chunk" not in name}
    with WebServer(good) as upstream:
        given = {"kubeconfig": kubeconfig(tmp_path, upstream.url, tokenFile=str(token))}
        with embedded(kubernetes=given) as collector:
            for name, fault in faults.items():
                eventually(lambda: collector.snapshot().sources[0].up)
                upstream.answer = fault
                eventually(lambda: not collector.snapshot().sources[0].up)
                snapshot = collector.snapshot()
                assert [held.tenant.pod for held in snapshot.allocations] == ["p"], name
                assert TOKEN.encode() not in snapshot.to_json(), name
                upstream.answer = good
            eventually(lambda: collector.snapshot().sources[0].age_seconds == 0)


def test_a_rotated_token_and_a_password_file(token):
    with WebServer(good) as upstream:
        exporter = Exporter(upstream.url, access=Access(bearer_token_file=str(token)))
        exporter.fetch([], 30)
        token.write_text("new one\r\n", encoding="utf-16")
        exporter.fetch([], 30)
        Exporter(upstream.url, access=Access(username="u", password_file=str(token))).fetch([], 30)
        token.write_text("two\nlines")
        with pytest.raises(UpstreamError, match="does not hold a token"):
            exporter.fetch([], 30)
    sent = [request.headers["Authorization"] for request in upstream.requests]
    assert sent == [f"Bearer {TOKEN}", "Bearer new one", "Basic dTpuZXcgb25l"]


@pytest.mark.usefixtures("as_program")
def test_tls_is_verified_by_default_and_a_client_certificate_is_sent(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("agent").private_key_and_cert_chain_pem.write_to_path(tmp_path / "me.pem")
    trust, identity = f"--ascend.ca-file={tmp_path}/ca.pem", f"--ascend.cert-file={tmp_path}/me.pem"
    with WebServer(good, tls=context) as upstream:

        def listing(*flags):
            url = upstream.url.replace("http", "https")
            table = run("plugins", "--source=ascend", "--ascend.url", url, *flags).stdout
            return next(line for line in table.splitlines() if line.startswith("ascend"))

        assert "CERTIFICATE_VERIFY_FAILED" in listing(identity)
        assert " down " in listing(trust)
        assert listing(trust, identity).endswith(" up")
        assert listing("--ascend.insecure-skip-verify", identity).endswith(" up")
