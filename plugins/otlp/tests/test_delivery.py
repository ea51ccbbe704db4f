"""Retries, refusals and the standard variables, against a stand-in."""

import ssl
import time
from datetime import timedelta
from email.utils import formatdate
from types import SimpleNamespace

import pytest
import trustme
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceResponse,
)

from gpucollect import Unavailable, build_snapshot
from gpucollect.upstream import UpstreamError
from gpucollect_otlp import _client
from support.cli import run
from support.otlp import StandIn, labels_of

PROTOBUF = {"Content_Type": "application/x-protobuf"}
OTLP = "OTEL_EXPORTER_OTLP_"


def push(output, seconds=0):
    output.send(build_snapshot([], node="n1", time=1_800_000_000 + seconds))


def partly(rejected, words):
    partial = {"rejected_data_points": rejected, "error_message": words}
    return 200, ExportMetricsServiceResponse(partial_success=partial).SerializeToString(), PROTOBUF


@pytest.fixture
def waits(open_output, monkeypatch):
    """The client's pauses, which take no real time. One that a test adds moves the clock on."""
    taken = []
    clock = SimpleNamespace(
        monotonic=lambda: time.monotonic() + sum(taken), time=time.time, sleep=taken.append
    )
    monkeypatch.setattr(_client, "time", clock)
    monkeypatch.setattr("gpucollect_otlp._output.time", clock)
    monkeypatch.setattr(_client, "_FIRST_WAIT_SECONDS", 1)
    return taken


@pytest.mark.parametrize("status", [429, 502, 503, 504, None])
def test_a_passing_failure_is_tried_again(receiver, open_output, waits, status):
    receiver.script = [(status, "", {})] * 2
    push(open_output())
    assert len(receiver.requests) == 3
    assert len({request.body for request in receiver.requests}) == 1
    assert waits == pytest.approx([1, 2], rel=0.2)


def test_retries_end_with_the_time_out(receiver, open_output, waits, monkeypatch):
    monkeypatch.setenv(f"{OTLP}TIMEOUT", "5500")
    receiver.script = [(503, "busy", {})] * 9
    with pytest.raises(UpstreamError, match="/v1/metrics: HTTP 503: busy"):
        push(open_output())
    assert len(receiver.requests) == 3


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ((500, "out of\n\x1b[2Jdisk", {}), r"HTTP 500: out of \x1b[2Jdisk"),
        ((400, Status(code=3, message="bad").SerializeToString(), PROTOBUF), "HTTP 400: bad"),
        ((404, "no route", PROTOBUF), "HTTP 404: no route"),
        (
            (307, "", {"Location": "/other"}),
            "HTTP 307; redirects are not followed, so give the final URL",
        ),
        (
            (200, "<p>Sign in", {"Content_Type": "text/html"}),
            "it answers with a web page, not with OTLP",
        ),
        (partly(1, "too old"), "it rejected 1 of 1 points: too old"),
    ],
)
def test_a_refusal_is_not_repeated_and_stands_until_the_next_push(
    receiver, open_output, answer, words
):
    receiver.script, output = [answer], open_output(interval=None)
    for seconds in (0, 30):
        with pytest.raises(UpstreamError) as caught:
            push(output, seconds)
        assert str(caught.value) == f"{receiver.url}/v1/metrics: {words}"
    assert len(receiver.requests) == 1
    push(output, 60)
    assert len(receiver.requests) == 2


def test_a_receivers_warning_is_logged_once(receiver, open_output, caplog):
    receiver.script, output = [partly(0, "slow down")] * 2, open_output()
    push(output), push(output, 1)
    assert caplog.messages == [f"output otlp: {receiver.url}/v1/metrics: slow down"]


@pytest.mark.parametrize(("text", "seconds"), [("5", 5), ("soon", 1), ("-3", 1), ("0", 1)])
def test_a_short_retry_after_is_waited_for(receiver, open_output, waits, text, seconds):
    receiver.script = [(429, "", {"retry_after": text})]
    push(open_output())
    assert waits == pytest.approx([seconds], abs=0.2)


@pytest.mark.parametrize("form", ["seconds", "date", "absurd"])
def test_a_long_retry_after_pauses_the_pushes(receiver, open_output, waits, form):
    date = formatdate(time.time() + 800, usegmt=True)
    text = {"seconds": "800", "date": date, "absurd": "9" * 400}[form]
    receiver.script, output = [(503, "", {"Retry_After": text})], open_output()
    for seconds in (0, 700):
        waits.append(seconds)
        with pytest.raises(UpstreamError, match="503"):
            push(output, seconds)
    assert len(receiver.requests) == 1
    waits.append(201)
    push(output, 901)
    assert len(receiver.requests) == 2


@pytest.mark.parametrize(
    ("variables", "flag", "path"),
    [
        ({}, "/", "/v1/metrics"),
        ({}, "/otlp/v1/metrics?tenant=a", "/otlp/v1/metrics?tenant=a"),
        ({"ENDPOINT": "/base/"}, None, "/base/v1/metrics"),
        ({"ENDPOINT": "/base", "METRICS_ENDPOINT": "/own/"}, None, "/own/"),
        ({"METRICS_ENDPOINT": "/own"}, "/flag", "/flag/v1/metrics"),
    ],
)
def test_the_address(receiver, open_output, monkeypatch, variables, flag, path):
    for name, value in variables.items():
        monkeypatch.setenv(OTLP + name, receiver.url + value)
    push(open_output(endpoint=receiver.url + flag if flag else "", enabled=True))
    assert receiver.requests[0].path == path


def test_an_address_without_a_scheme_is_not_plain_if_that_is_forbidden(
    receiver, open_output, monkeypatch
):
    monkeypatch.setenv(f"{OTLP}INSECURE", "False")
    monkeypatch.setenv(f"{OTLP}TIMEOUT", "500")
    with pytest.raises(Exception, match="https://127"):
        push(open_output(endpoint=receiver.url.removeprefix("http://")))
    assert not receiver.requests


def test_variables_alone_start_nothing_but_can_stop_it(receiver, open_output, monkeypatch):
    monkeypatch.setenv(f"{OTLP}ENDPOINT", receiver.url)
    for settings in ({"endpoint": ""}, {"enabled": False}):
        with pytest.raises(Unavailable):
            open_output(**settings)
    for name, value in (("OTEL_SDK_DISABLED", "TRUE"), ("OTEL_METRICS_EXPORTER", "none")):
        monkeypatch.setenv(name, value)
        with pytest.raises(Unavailable, match=name):
            open_output()
        monkeypatch.setenv(name, "")
    monkeypatch.setenv(f"{OTLP}PROTOCOL", "grpc")
    with pytest.raises(ValueError, match="PROTOCOL is grpc; give the receiver's HTTP port"):
        open_output(endpoint="", enabled=True)
    push(open_output())


def test_the_other_variables(receiver, open_output, monkeypatch, caplog):
    for name, value in {
        f"{OTLP}HEADERS": "x-lost=1",
        f"{OTLP}METRICS_HEADERS": "authorization=Bearer%20c2VjcmV0cw==, X-Org = 1,hush-hush,",
        f"{OTLP}COMPRESSION": "NONE",
        f"{OTLP}TIMEOUT": "10s",
        "OTEL_METRIC_EXPORT_INTERVAL": "5000",
        "OTEL_RESOURCE_ATTRIBUTES": "service.name=lost,service.instance.id=a%2Cb,zone=z",
        "OTEL_SERVICE_NAME": "cards",
    }.items():
        monkeypatch.setenv(name, value)
    output = open_output(interval=None)
    push(output), push(output, 2)
    receiver.script = [(401, "no such key: c2VjcmV0cw==", {})]
    with pytest.raises(UpstreamError, match=r"HTTP 401: no such key: \.\.\.$"):
        push(output, 5)

    headers = receiver.requests[0].headers
    sent = [headers[name] for name in ("Authorization", "X-Org", "X-Lost", "Content-Encoding")]
    assert sent == ["Bearer c2VjcmV0cw==", "1", None, None]
    assert labels_of(receiver.message().resource_metrics[0].resource) == {
        "host.name": "n1",
        "service.name": "cards",
        "service.instance.id": "a,b",
        "zone": "z",
    }
    assert caplog.messages == [
        f"a part of {OTLP}METRICS_HEADERS is ignored: each must look like key=value",
        f"{OTLP}TIMEOUT is ignored: it must be a whole number of milliseconds above 0",
    ]


def test_a_header_that_http_forbids_is_refused_unquoted(open_output, monkeypatch):
    monkeypatch.setenv(f"{OTLP}HEADERS", "key=secret%0D%0AHost:x")
    with pytest.raises(ValueError, match=r"^a header's name or value has a character that HTTP"):
        open_output()


def test_mutual_tls_and_a_token(open_output, monkeypatch, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    client = authority.issue_cert("agent")
    files = {
        "CERTIFICATE": authority.cert_pem,
        "CLIENT_CERTIFICATE": client.cert_chain_pems[0],
        "CLIENT_KEY": client.private_key_pem,
    }
    for name, blob in files.items():
        blob.write_to_path(tmp_path / name)
        monkeypatch.setenv(OTLP + name, str(tmp_path / name))
    monkeypatch.setenv(f"{OTLP}HEADERS", "authorization=lost")
    (tmp_path / "token").write_text("abc\r\n")
    with StandIn(tls=context) as server:
        output = open_output(
            endpoint=server.url.replace("http", "https"), bearer_token_file=str(tmp_path / "token")
        )
        push(output)
        output.close()
    assert server.requests[0].headers.get_all("Authorization") == ["Bearer abc"]


def test_a_bad_address_is_a_usage_error(as_program):
    stderr = run("serve", "--otlp.endpoint=grpc://127.0.0.1:1", status=2).stderr
    assert "otlp: the URL must look like http://HOST:PORT" in stderr


@pytest.mark.parametrize("answer", [(500, "", {}), partly(1, "too old")])
def test_an_earlier_failure_does_not_stop_the_last_push(receiver, open_output, answer):
    receiver.script, output = [answer], open_output(interval=timedelta(hours=1))
    for seconds in 0, 10:
        with pytest.raises(UpstreamError):
            push(output, seconds)
    output.close()
    assert {point.has_ended for point in receiver.points(number=1)} == {False}
    assert {point.has_ended for point in receiver.points(number=2)} == {True}


def test_a_mistake_in_a_variable_names_it(open_output, monkeypatch):
    monkeypatch.setenv(f"{OTLP}CLIENT_KEY", "/nowhere")
    with pytest.raises(ValueError, match=f"check {OTLP}CLIENT_KEY$"):
        open_output()
