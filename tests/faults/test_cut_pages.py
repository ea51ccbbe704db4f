"""A page that ends early is not believed."""

import gzip
import zlib

import pytest

from gpucollect.upstream import Exporter, UpstreamError
from support import MIB
from support.web import WebServer

PAGE = (
    b'DCGM_FI_DEV_GPU_UTIL{gpu="0",UUID="GPU-a"} 57\n'
    b'DCGM_FI_DEV_FB_FREE{gpu="0",UUID="GPU-a"} 9000\n'
    b'DCGM_FI_DEV_FB_USED{gpu="0",UUID="GPU-a"} 71000\n'
)
HALF = PAGE[: -len("000\n")]
HEAD = b"HTTP/1.1 200 OK\r\nConnection: close\r\n"
CHUNKED = HEAD + b"Transfer-Encoding: chunked\r\n\r\n"


def unfinished_gzip(data):
    packer = zlib.compressobj(wbits=31)
    return packer.compress(data) + packer.flush(zlib.Z_SYNC_FLUSH)


def raw(data):
    return lambda request: request.wfile.write(data)


def packed(data):
    return lambda request: request.reply(200, data, Content_Encoding="gzip")


CUT = {
    "no length": raw(HEAD + b"\r\n" + HALF),
    "a proxy's new length": lambda request: request.reply(200, HALF),
    "its own length": lambda request: request.reply(200, HALF, Content_Length=len(PAGE)),
    "a proxy's new chunks": raw(CHUNKED + b"%x\r\n%b\r\n0\r\n\r\n" % (len(HALF), HALF)),
    "no last chunk": raw(CHUNKED + b"%x\r\n%b\r\n" % (len(PAGE), PAGE)),
    "a proxy's new gzip": packed(gzip.compress(HALF)),
    "unfinished gzip": packed(unfinished_gzip(HALF)),
    "gzip that ends between lines": packed(unfinished_gzip(PAGE)),
    "gzip with a wrong sum": packed(gzip.compress(PAGE)[:-8] + bytes(8)),
}
WHOLE = {
    "no length": raw(HEAD + b"\r\n" + PAGE),
    "OpenMetrics": lambda request: request.reply(200, PAGE + b"# EOF"),
    "Windows' line ends": lambda request: request.reply(200, PAGE.replace(b"\n", b"\r\n")),
    "blanks at the end": lambda request: request.reply(200, PAGE + b"  "),
    "gzip in two members": packed(gzip.compress(HALF) + gzip.compress(b"000\n")),
}


def test_the_source_is_down_while_its_page_is_cut(serve):
    with WebServer(WHOLE["no length"]) as upstream:
        server = serve("--source=dcgm", "--dcgm.url", upstream.url, "--timeout=60")
        server.scrape()  # The collection that starts with the server may still be under way.
        for name, upstream.answer in CUT.items():
            series = server.scrape()
            assert series.value("source_up") == 0, name
            assert not series.find("device_memory_used_bytes"), name
        for name, upstream.answer in WHOLE.items():
            assert server.scrape().value("device_memory_used_bytes") == 71000 * MIB, name
    assert "the page is cut off" in server.log


def test_no_cut_at_any_byte_gives_a_wrong_value():
    true = {"DCGM_FI_DEV_GPU_UTIL": 57, "DCGM_FI_DEV_FB_FREE": 9000, "DCGM_FI_DEV_FB_USED": 71000}
    with WebServer() as upstream:
        exporter = Exporter(upstream.url)
        for length in range(1, len(PAGE) + 1):
            upstream.answer = lambda request, length=length: request.reply(200, PAGE[:length])
            if PAGE[:length].endswith(b"\n"):
                found = {point.name: point.value for point in exporter.fetch(true, 60).points}
                assert list(found.items()) == list(true.items())[: PAGE[:length].count(b"\n")]
            else:
                with pytest.raises(UpstreamError, match="cut off"):
                    exporter.fetch(true, 60)
