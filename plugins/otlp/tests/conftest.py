from datetime import timedelta

import pytest

from gpucollect_otlp import OUTPUT, Settings
from support.otlp import StandIn


@pytest.fixture
def receiver():
    with StandIn() as server:
        yield server


@pytest.fixture
def open_output(receiver, timers):
    """Opens the output on the stand-in, to push every snapshot unless the test says otherwise."""
    timers({"gpucollect_otlp._client._FIRST_WAIT_SECONDS": 0.01})
    opened = []

    def open_one(**settings):
        usual = {"endpoint": receiver.url, "interval": timedelta(0)}
        opened.append(OUTPUT.open(Settings(**usual | settings)))
        return opened[-1]

    yield open_one
    for output in opened:
        output.close()
