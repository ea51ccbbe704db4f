"""Standard streams that are closed, or that nobody reads."""

import os
import re
import subprocess
from contextlib import suppress

import pytest

from support.cli import PROGRAM, http_get
from support.programs import end, eventually, free_ports
from support.series import Series

CHATTY = """
import logging, os, gpucollect as g

class Chatty:
    def read(self, timeout):
        print("p" * 100_000)
        logging.getLogger("gpucollect").warning("l" * 100_000)
        os.system("head -c 100000 /dev/zero")
        return g.Reading()
    def close(self): ...

@g.hookimpl
def gpucollect_sources():
    places = {"inside": False, "apart": True}
    return [g.SourceSpec(name=n, open=lambda _: Chatty(), isolate=i) for n, i in places.items()]
"""


def fill(pipe):
    os.set_blocking(pipe, False)
    with suppress(BlockingIOError):
        while True:
            os.write(pipe, b"x" * 4096)
    os.set_blocking(pipe, True)


def test_a_log_that_nobody_reads_holds_nothing_up_and_its_gap_is_named(install):
    """The pipe is full from the start, as when a supervisor keeps it across restarts."""
    install("chatty", CHATTY)
    install("broken", "raise OSError")
    (port,), (outlet, inlet) = free_ports(1), os.pipe()
    fill(inlet)
    flags = ("--source=inside", "--source=apart", "--cache-seconds=0", "--timeout=30")
    command = [PROGRAM, "serve", f"--web.listen-address=127.0.0.1:{port}", *flags]
    server, log = subprocess.Popen(command, stdout=inlet, stderr=inlet), bytearray()

    def scrape():
        series = Series(http_get(f"http://127.0.0.1:{port}/metrics"))
        return series.by("source", "source_up")

    def names_the_gap():
        with suppress(BlockingIOError):
            while True:
                log.extend(os.read(outlet, 1 << 20))
        scrape()
        return re.search(rb"\n\d+ bytes of log were dropped\n", log)

    try:
        assert [eventually(scrape, 20) for _ in range(3)] == [{"inside": 1, "apart": 1}] * 3
        os.set_blocking(outlet, False)
        eventually(names_the_gap)
        scrape()
        assert end(server) == 0
    finally:
        end(server)
        os.close(outlet)
        os.close(inlet)


@pytest.mark.parametrize("closed", [">&-", "<&- >&- 2>&-"])
def test_closed_streams_do_not_stop_a_command_that_writes_a_file(driver, tmp_path, closed):
    line = f'"$0" collect --source=nvidia --timeout=60 --output "$1" {closed}'
    subprocess.run(["sh", "-c", line, PROGRAM, tmp_path / "out"], check=True)
    assert Series((tmp_path / "out").read_text()).value("device_power_watts") == 312.5
