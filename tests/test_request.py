"""Requests as clients write them, on a socket of the real server."""

import re
import socket
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpucollect._outputs.web.routes import Response, Route
from gpucollect._outputs.web.server import Server

NEXT = b"GET /metrics HTTP/1.1\r\n\r\n"


@pytest.fixture(scope="module")
def exchange():
    echo = Route("text/plain", lambda accepted: Response(f"<{accepted.types}>".encode()))
    with Server("127.0.0.1", 0, {"/metrics": echo, "/": echo}) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def send(data):
            with socket.create_connection(server.server_address, 60) as client:
                client.sendall(data)
                client.shutdown(socket.SHUT_WR)
                with client.makefile("rb") as stream:
                    return stream.read()

        yield send
        server.shutdown()


def statuses(replies):
    return [int(code) for code in re.findall(rb"HTTP/1\.1 (\d{3}) ", replies)]


def test_requests_follow_one_another_as_clients_write_them(exchange):
    first = b"GET //metrics?a=1 HTTP/1.1\r\nAccept: a\r\nACCEPT:  b\r\n"
    first += b"Content-Type: multipart/mixed\r\n\r\n"
    replies = exchange(first + b"\r\nHEAD / HTTP/1.0\n\n" + NEXT)
    assert statuses(replies) == [200, 200]
    assert re.findall(rb"<.*?>", replies) == [b"<a, b>"]
    assert b"Python" not in replies


@pytest.mark.parametrize(
    "header", ["Connection: TE, Close", "Content-Length: 4", "Transfer-Encoding: x"]
)
def test_nothing_is_read_after_a_body_or_a_goodbye(exchange, header):
    replies = exchange(f"GET / HTTP/1.1\r\n{header}\r\n\r\n".encode() + NEXT)
    assert statuses(replies) == [200]
    assert b"Connection: close" in replies


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (b"POST / HTTP/1.1\r\n\r\n", 501),
        (b"PRI * HTTP/2.0\r\n\r\n", 505),
        (b"GET / HTTP/1.1\r\nContent-Length : 4\r\n\r\n", 400),
        (b"GET / HTTP/1.1\r\nHost\r\n\r\n", 400),
        (b"<script>\r\n\r\n", 400),
    ],
)
def test_what_is_refused_ends_the_connection_and_is_not_repeated(exchange, data, status):
    replies = exchange(data + NEXT)
    assert statuses(replies) == [status]
    assert b"<" not in replies


@given(st.binary(max_size=20))
def test_any_bytes_in_a_header_are_read_or_refused(exchange, noise):
    assert statuses(exchange(b"GET / HTTP/1.1\r\nA: " + noise + b"\r\n\r\n"))[0] in (200, 400)
