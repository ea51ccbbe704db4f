import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpucollect._outputs.web.request import Refused, read_request


def test_requests_follow_one_another_as_clients_write_them():
    first = b"GET //metrics?a=1 HTTP/1.1\r\nAccept: a\r\nACCEPT:  b \r\n\r\n"
    stream = io.BytesIO(first + b"\r\nHEAD / HTTP/1.0\n\n")
    assert read_request(stream) == ("GET", "/metrics", {"accept": "a, b"}, False)
    assert read_request(stream) == ("HEAD", "/", {}, True)
    assert read_request(stream) is None


@pytest.mark.parametrize(
    "header", ["Connection: Close", "Content-Length: 4", "Transfer-Encoding: x"]
)
def test_nothing_is_read_after_a_body_or_a_goodbye(header):
    assert read_request(io.BytesIO(f"GET / HTTP/1.1\r\n{header}\r\n\r\n".encode())).is_last


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (b"POST / HTTP/1.1\r\n\r\n", 501),
        (b"PRI * HTTP/2.0\r\n\r\n", 400),
        (b"GET / HTTP/1.1\r\nContent-Length : 4\r\n\r\n", 400),
        (b"GET / HTTP/1.1\r\nHost: cut", 400),
    ],
)
def test_what_is_refused(data, status):
    with pytest.raises(Refused) as refusal:
        read_request(io.BytesIO(data))
    assert refusal.value.status == status


@given(st.binary(max_size=20))
def test_any_bytes_in_a_header_are_read_or_refused(noise):
    try:
        outcome = read_request(io.BytesIO(b"GET / HTTP/1.1\r\nA: " + noise + b"\r\n\r\n")).path
    except Refused as refusal:
        outcome = refusal.status
    assert outcome in ("/", 400)
