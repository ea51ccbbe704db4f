"""An output that raises, hangs or is badly declared costs only itself."""

import threading
from types import SimpleNamespace

import pytest
from msgspec import Struct

from gpucollect import OutputSpec, Unavailable, testing
from support.cli import run
from support.programs import eventually

OUTPUT = """
import pathlib, sys, time
import msgspec, gpucollect as g

HERE = pathlib.Path(__file__).parent

def note(text):
    with (HERE / "NAME.notes").open("a") as file:
        print(text, file=file)

def act(step):
    order = HERE / f"NAME.{step}"
    if order.exists():
        exec(order.read_text())

class Settings(msgspec.Struct):
    size: int
    colour: str = "red"
    collector: g.Context = g.Context()
    def __post_init__(self):
        act("settings")

class Output:
    def __init__(self, settings):
        act("open")
        note(f"open {settings.size} {settings.collector.node_name}")
    def send(self, snapshot):
        act("send")
        note(f"send {snapshot.time}")
    def close(self):
        act("close")
        note("close")

@g.hookimpl
def gpucollect_outputs():
    return [g.OutputSpec(name="NAME", open=Output, settings=Settings)]
"""
DEMO = "--demo", "--node-name=n1"
BOTH = *DEMO, "--good.size=1", "--bad.size=2"
HANG = "note('hangs')\nwhile order.exists(): time.sleep(0.02)"


@pytest.fixture
def notes(install, tmp_path):
    """Installs the outputs `good` and `bad`, and reads what either has been called with."""
    for name in ("good", "bad"):
        install(f"of_{name}", OUTPUT.replace("NAME", name))
        (tmp_path / f"{name}.notes").touch()
    return lambda name: (tmp_path / f"{name}.notes").read_text().splitlines()


def shows(**expected):
    def check(series):
        assert len(series.find("device_up")) == 7
        found = series.find("output_up")
        return {one.labels["output"]: one.value for one in found} == expected

    return check


def test_an_output_runs_only_when_asked_for_and_needs_no_scrape(serve, notes, timers, patient_exit):
    timers({"gpucollect._runtime.schedule._UNASKED_SECONDS": 0.1})
    exporter = serve(*DEMO, "--good.size=3")
    eventually(lambda: len(notes("good")) > 3)
    exporter.scrape_until(shows(good=1))
    assert exporter.stop() == 0
    first, *sent, last = notes("good")
    assert (first, last, notes("bad")) == ("open 3 n1", "close", [])
    assert sent == sorted(set(sent))


@pytest.mark.parametrize(
    ("step", "order", "words"),
    [
        ("open", "raise OSError('no disk')", "no disk"),
        ("send", "raise ValueError('two\\nlines')", "two lines"),
        ("send", "sys.exit(3)", "SystemExit: 3"),
        ("send", "raise g.Unavailable('away')", "Unavailable: away"),
        ("settings", "1 / 0", "its settings class failed: ZeroDivisionError"),
    ],
)
def test_one_that_raises_is_down_until_it_stops(serve, notes, tmp_path, step, order, words):
    (tmp_path / f"bad.{step}").write_text(order)
    exporter = serve(*BOTH)
    for _ in range(3):
        exporter.scrape_until(shows(good=1, bad=0))
    (tmp_path / f"bad.{step}").unlink()
    exporter.scrape_until(shows(good=1, bad=1))
    eventually(lambda: "output bad is up again" in exporter.log)
    assert exporter.log.count(f"output bad is down: {words}") == 1


@pytest.mark.parametrize("step", ["open", "send"])
def test_one_that_hangs_is_down_and_has_nothing_queued(serve, notes, tmp_path, timers, step):
    timers({"gpucollect._runtime.outputs.STUCK_SECONDS": 0.5})
    (tmp_path / f"bad.{step}").write_text(HANG)
    exporter = serve(*BOTH)
    exporter.scrape_until(shows(good=1, bad=0))
    newest = [exporter.snapshot().time for _ in range(5)][-1]
    (tmp_path / f"bad.{step}").unlink()
    eventually(lambda: notes("bad")[-1] == f"send {newest}")
    assert sum(line.startswith("send") for line in notes("bad")) == 2
    exporter.scrape_until(shows(good=1, bad=1))


@pytest.mark.parametrize(("step", "order"), [("send", HANG), ("close", HANG), ("close", "1 / 0")])
def test_it_cannot_keep_the_exporter_from_stopping(serve, notes, tmp_path, step, order):
    (tmp_path / f"bad.{step}").write_text(order)
    exporter = serve(*BOTH)
    eventually(lambda: bool(notes("bad") and notes("good")))
    assert exporter.stop() == 0
    assert notes("good")[-1] == "close"


def test_one_that_turns_out_to_be_off_is_no_longer_down(serve, notes, tmp_path):
    (tmp_path / "bad.open").write_text("1 / 0")
    exporter = serve(*BOTH)
    exporter.scrape_until(shows(good=1, bad=0))
    (tmp_path / "next").write_text("raise g.Unavailable")
    (tmp_path / "next").rename(tmp_path / "bad.open")
    exporter.scrape_until(shows(good=1))


@pytest.mark.parametrize(
    ("command", "flag", "words"),
    [
        ("serve", "--bad.size=big", "bad.size: Expected `int`"),
        ("serve", "--bad.colour=blue", "bad needs --bad.size"),
        ("collect", "--bad.size=1", "No such option"),
    ],
)
def test_a_mistake_in_its_settings_is_a_usage_error(notes, command, flag, words):
    assert words in run(command, *DEMO, flag, status=2).stderr


def test_one_config_file_suits_every_command(serve, notes, tmp_path):
    config = tmp_path / "gpucollect.toml"
    config.write_text("[good]\nsize = 4\n")
    assert run("collect", *DEMO, "--config", config).stderr == ""
    assert notes("good") == []
    serve(*DEMO, "--config", config).scrape_until(shows(good=1))
    assert notes("good")[0] == "open 4 n1"


@pytest.mark.parametrize("name", ["bad", "of_bad"])
def test_disabling_it_or_its_plugin_leaves_its_flags_harmless(serve, notes, name):
    serve(*BOTH, "--disable", name).scrape_until(shows(good=1))
    assert notes("bad") == []
    lines = run("plugins", *DEMO, "--disable", name).stdout.splitlines()
    assert ["disabled" in line for line in lines if line.startswith("of_")] == [True, False]


def test_a_name_that_is_taken_costs_only_the_latecomer(serve, notes, install):
    names = {"x": "good", "y": "nvidia", "z": "web"}
    for plugin, name in names.items():
        install(plugin, OUTPUT.replace("NAME", name).replace('act("open")', "1 / 0"))
    exporter = serve(*BOTH)
    exporter.scrape_until(shows(good=1, bad=1))
    for words in ("'good' is already taken", "'nvidia' is already taken", "'web' is reserved"):
        assert f"the output name {words}" in exporter.log


def test_a_built_in_output_gives_way_to_an_installed_one(serve, install):
    install("mine", OUTPUT.replace("NAME", "otlp"))
    serve(*DEMO, "--otlp.size=1").scrape_until(shows(otlp=1))


def fake(send=lambda snapshot: None, close=lambda: None, **fields):
    output = SimpleNamespace(send=send, close=close)
    return OutputSpec(**{"name": "fake", "open": lambda settings: output} | fields)


class Needy(Struct):
    url: str


def unavailable(settings):
    raise Unavailable("no flag")


def relabel(snapshot):
    for card in snapshot.account.devices:
        card.conditions["seen"] = 1


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (fake(lambda s: s.devices[0]), "send() of a node with no device raised: IndexError"),
        (fake(lambda s: [d.utilization_ratio * 100 for d in s.devices]), "figures are all None"),
        (fake(lambda s: [(d.model or "").encode("ascii") for d in s.devices]), "with odd text"),
        (fake(relabel), "send() changed a busy card"),
        (fake(close=lambda: 1 / 0), "close() raised: ZeroDivisionError"),
        (fake(close=None), "must return an object with send() and close()"),
        (fake(settings=Needy), "needs --fake.url"),
        (fake(open=unavailable), "it is off (no flag)"),
        (fake(name="a b"), "must be a letter"),
    ],
)
def test_the_kit_finds_the_fault(spec, words):
    with pytest.raises(AssertionError) as caught:
        testing.check_output(spec)
    assert words in str(caught.value)


def test_the_kit_finds_a_hang_and_an_output_that_cannot_restart(timers, tmp_path):
    def open_once(settings):
        (tmp_path / "store").mkdir()
        return fake().open(None)

    with pytest.raises(AssertionError, match=r"open\(\) after a restart raised: .*File exists"):
        testing.check_output(fake(open=open_once))
    timers({"gpucollect._testing.outputs._CLOSE_SECONDS": 0.05})
    released = threading.Event()
    with pytest.raises(AssertionError, match=r"close\(\) has not returned after 0.05 s"):
        testing.check_output(fake(close=released.wait))
    released.set()
