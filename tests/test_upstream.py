"""`gpucollect.upstream`, over real sockets."""

import gzip
import json
import time
from contextlib import closing
from urllib.parse import parse_qs, urlsplit

import pytest

from gpucollect._io import limits
from gpucollect.upstream import Exporter, Point, Prometheus, UpstreamError, parse_text
from support.web import WebServer


def fetch(url, timeout=20, kind=Exporter, **options):
    with closing(kind(url, **options)) as upstream:
        return upstream.fetch({"a"}, timeout)


def good(request):
    request.reply(200, "a 1\n")


def test_parsing_is_loose_but_names_match_whole():
    page = (
        "\ufeff# HELP a A.\r\n\r\n"
        '  a{x="two words",y="",z="q\\"}\\\\"} 4.194304e+06 1787000000500\r\n'
        'a_b 2\nb_a 3\nother{ broken\na{x="cut\na{x="y"} none\na 7'
    )
    scrape = parse_text(page, {"a"})
    assert scrape.points == (
        Point(name="a", labels={"x": "two words", "z": 'q"}\\'}, value=4194304, time=1787000000.5),
        Point(name="a", labels={}, value=7),
    )
    assert scrape.warnings == ("skipped a line of a that is not a Prometheus sample",)


@pytest.mark.parametrize(
    ("typed", "path"),
    [
        ("http://{}", "/metrics"),
        ("{}", "/metrics"),
        (" http://{}/ ", "/metrics"),
        ("{}/metrics", "/metrics"),
        ("HTTP://{}/metrics/", "/metrics"),
        ("http://{}/npu/?x=1", "/npu/metrics?x=1"),
    ],
)
def test_urls_work_as_people_type_them(typed, path):
    with WebServer(good) as server:
        assert len(fetch(typed.format(f"127.0.0.1:{server.port}")).points) == 1
    assert [request.path for request in server.requests] == [path]


def test_gzip_is_read():
    body = gzip.compress(b"a 5\n")
    with WebServer(lambda request: request.reply(200, body, Content_Encoding="gzip")) as server:
        assert fetch(server.url).points[0].value == 5


@pytest.mark.parametrize("refuse", [lambda r: r.reply(503, "busy"), lambda r: r.reset()])
def test_a_busy_exporter_is_asked_once_more_after_a_pause(refuse):
    times, answers = [], iter([refuse, good, refuse, refuse])

    def answer(request):
        times.append(time.monotonic())
        next(answers)(request)

    with WebServer(answer) as server:
        assert len(fetch(server.url).points) == 1
        with pytest.raises(UpstreamError):
            fetch(server.url)
    assert len(times) == 4
    assert times[1] - times[0] >= 0.1


def drip(request):
    request.reply(200, "", Content_Length=10_000)
    for _ in range(600):
        request.wfile.write(b"#")
        time.sleep(0.05)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (lambda r: r.reply(500, ""), "HTTP 500"),
        (lambda r: r.reply(302, "", Location="/elsewhere"), "HTTP 302"),
        (lambda r: r.reply(200, "\n<html>"), "HTML page"),
        (lambda r: r.reply(200, "a 30", Content_Length=50), "IncompleteRead"),
        (lambda r: r.reply(200, "a 1\n" * 1000), "the reply is over"),
        (lambda r: time.sleep(3), "timed out"),
        (drip, "timed out"),
    ],
)
def test_a_failure_names_its_cause_and_not_the_password(answer, cause, monkeypatch):
    monkeypatch.setattr(limits, "UPSTREAM_BODY_BYTES", 1000)
    with WebServer(answer) as server, pytest.raises(UpstreamError, match=cause) as caught:
        fetch(f"http://user:secret@127.0.0.1:{server.port}", timeout=1)
    assert "secret" not in str(caught.value)
    assert {request.path for request in server.requests} == {"/metrics"}
    assert server.requests[0].headers["Authorization"] == "Basic dXNlcjpzZWNyZXQ="


def test_prometheus_gives_each_series_newest_sample_with_its_own_time():
    result = [
        {"metric": {"__name__": "a", "node": "n1"}, "values": [[10, "1"], [20.5, "+Inf"]]},
        {"metric": {"__name__": "a", "node": "n2"}, "values": [[10, "1"]]},
    ]
    data = {"resultType": "matrix", "result": result}
    body = json.dumps({"status": "success", "data": data, "warnings": ["partial"]})
    with WebServer(lambda request: request.reply(200, body)) as server:
        scrape = fetch(f"{server.url}/p/api/v1/query", kind=Prometheus, labels={"node": "n1"})
    assert scrape.points == (Point(name="a", labels={"node": "n1"}, value=float("inf"), time=20.5),)
    assert scrape.warnings == ("Prometheus warns: partial",)
    (url,) = (urlsplit(request.path) for request in server.requests)
    assert url.path == "/p/api/v1/query"
    assert parse_qs(url.query)["query"] == ['{__name__=~"a",node="n1"}[180s]']


@pytest.mark.parametrize(("status", "cause"), [(502, "HTTP 502"), (200, "not a Prometheus reply")])
def test_a_proxys_page_in_place_of_prometheus_is_a_failure(status, cause):
    server = WebServer(lambda request: request.reply(status, "<html>"))
    with server, pytest.raises(UpstreamError, match=cause):
        fetch(server.url, kind=Prometheus)
